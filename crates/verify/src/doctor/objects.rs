//! Whether the definitions and the webhook are those that this version installs.

use laneway_api::{API_VERSION, json::Json, kind::Kind, meta::Key};
use laneway_kubernetes::{Cluster, ClusterError, names::INSTALLATION};
use serde_json::{Value, json};

use super::{REINSTALL, unchecked};
use crate::report::{Checked, Outcome};

fn of_kind(objects: &[Value], kind: Kind) -> impl Iterator<Item = &Value> {
    objects.iter().filter(move |object| Kind::of(object) == kind)
}

pub async fn definitions(cluster: &Cluster, expected: &[Value]) -> Checked {
    let mut faults = Vec::new();
    for wanted in of_kind(expected, Kind::DEFINITION) {
        match cluster.get(&Kind::DEFINITION, &Key::new("", wanted.name())).await.map_err(unchecked)? {
            None => faults.push(format!("{} is missing", wanted.name())),
            Some(live) if !wanted["spec"].is_within(&live["spec"]) => {
                faults.push(format!("{} is of another version", wanted.name()));
            }
            Some(_) => {}
        }
    }
    if !faults.is_empty() {
        return Err(Outcome::Failed.because(format!("{}; {REINSTALL}", faults.join(", "))));
    }
    Ok(format!("all {} are current", of_kind(expected, Kind::DEFINITION).count()))
}

pub async fn webhook(cluster: &Cluster, namespace: &str, expected: &[Value]) -> Checked {
    let live = cluster.get(&Kind::WEBHOOKS, &Key::new("", INSTALLATION)).await.map_err(unchecked)?.unwrap_or_default();
    let wanted = of_kind(expected, Kind::WEBHOOKS).flat_map(|configuration| configuration["webhooks"].items());
    for hook in wanted {
        let name = hook["name"].text();
        let found = live["webhooks"].items().iter().find(|live| live["name"] == name);
        if found.is_none_or(|live| !hook["rules"].is_within(&live["rules"])) {
            return Err(Outcome::Failed.because(format!("{name} is missing, or has other rules; {REINSTALL}")));
        }
    }
    // Only the API server can tell whether it reaches the webhook and trusts its certificate.
    let rollout = json!({
        "apiVersion": API_VERSION,
        "kind": Kind::ROLLOUT.name,
        "metadata": {"generateName": "doctor-", "namespace": namespace},
        "spec": {"workloadRef": {"kind": "Deployment", "name": "doctor"}, "steps": [{"pause": {}}]},
    });
    match cluster.dry().create(&rollout).await {
        Ok(_) => Ok("the API server reaches it, and trusts its certificate".to_owned()),
        Err(ClusterError::Unavailable(why)) => {
            let remedy = "check that the controller runs, and that the API server may reach its pods on port 9443";
            Err(Outcome::Failed.because(format!("{why}; {remedy}")))
        }
        Err(error) => Err(unchecked(error)),
    }
}
