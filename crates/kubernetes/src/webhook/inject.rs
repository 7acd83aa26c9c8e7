//! Giving a pod its sidecar.

use laneway_api::{
    json::{Json, items_mut},
    problem::Problem,
};
use serde_json::{Value, json};

use super::admission::{Answer, Request};
use crate::{
    built_in::{OUTBOUND, RESERVED_PORTS, callees},
    model,
};

/// `parts` is a pod that has nothing but the sidecar.
pub fn inject(request: &Request, parts: Value) -> Answer {
    let mut answer = Answer::unchanged(request);
    answer.refusal = refusal(&answer.object).map(|problem| problem.to_string());
    let pod = &mut answer.object;
    json_patch::merge(pod, &json!({"metadata": parts["metadata"]}));
    // The sidecar starts first and ends last. A copy of a pod has one already.
    for field in ["initContainers", "volumes"] {
        let ours = parts["spec"][field].items();
        let theirs =
            pod["spec"][field].items().iter().filter(|item| ours.iter().all(|own| own["name"] != item["name"]));
        pod.put(&["spec", field], Vec::from_iter(ours.iter().chain(theirs).cloned()));
    }
    let proxy = format!("http://{OUTBOUND}");
    for container in items_mut(pod, "/spec/containers") {
        let mut variables = container["env"].items().to_vec();
        match variables.iter().find(|variable| variable["name"].text().eq_ignore_ascii_case("http_proxy")) {
            None => {
                variables.push(json!({"name": "http_proxy", "value": proxy}));
                container.put(&["env"], variables);
            }
            Some(own) if own["value"].text().trim_end_matches('/') != proxy => answer.warnings.push(format!(
                "the container {} sets {}, so its calls bypass Laneway's sidecar; remove it, or set it to {proxy}",
                container["name"].text(),
                own["name"].text()
            )),
            Some(_) => {}
        }
    }
    answer
}

fn refusal(pod: &Value) -> Option<Problem> {
    let spec = model::pod::spec(pod);
    if spec.host_network {
        let message = "a sidecar here would let the whole node call as this pod";
        return Some(Problem::new("spec.hostNetwork", message, "do without one of the two"));
    }
    let mut ports =
        spec.containers.iter().flat_map(|container| &container.ports).filter_map(|port| port.container_port);
    if let Some(port) = ports.find(|port| RESERVED_PORTS.map(i32::from).contains(port)) {
        return Some(Problem::new("spec.containers", format!("the sidecar needs port {port}"), "use another"));
    }
    callees(pod).err().map(|invalid| invalid.at(format!("metadata.annotations.{}", crate::names::CALLS)))
}
