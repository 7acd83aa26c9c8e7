//! Removing the canary. The pins are lifted after this, so no pod of the other version may be left to come back.

use laneway_api::{json::Json, kind::Kind, status::Outcome};
use laneway_planner::stall::StallReason;
use serde_json::{Value, json};

use super::{ReleaseView, deployment::DeploymentView, generated::remove_rest};
use crate::{
    names,
    store::{IndexKey, LEAVING_PODS},
    write::Write,
};

impl ReleaseView<'_> {
    pub(super) fn remove(&self, workload: &DeploymentView) -> Option<Write> {
        match &workload.canary {
            Some(set) if set.wanted > 0 => Some(set.scale(0)),
            Some(set) if !set.is_empty() => Some(Write::Wait),
            Some(set) => Some(Write::delete(&set.object)),
            None => {
                // A Service goes before the policies that guard it.
                let policies = self.reader.policy_kinds();
                let turn = |one: &&Value| (policies.contains(&Kind::of(one)), one.label(names::LEAVING).is_some());
                let next = workload.supporting_objects.iter().min_by_key(turn)?;
                Some(self.await_leaving_pods(workload).unwrap_or_else(|| Write::delete(next)))
            }
        }
    }

    /// Some routers send to a terminating pod for as long as a Service lists it. The canary's Service, which no route
    /// names by now, is pointed at all the Deployment's pods to show those. That spares a watch on every pod.
    fn await_leaving_pods(&self, workload: &DeploymentView) -> Option<Write> {
        let ending = self.status.release.as_ref()?.ending.as_ref()?;
        let overdue = self
            .status
            .conditions
            .iter()
            .any(|condition| condition.reason == StallReason::DeadlineExceeded.to_string());
        let mut selector = workload.deployment.as_ref()?.object["spec"]["selector"].get("matchLabels")?.clone();
        // The next release keeps the pins.
        if overdue || ending.result == Outcome::Superseded || !self.status.traffic.routed {
            return None;
        }
        let services = workload.supporting_objects.iter().filter(|one| Kind::of(one) == Kind::SERVICE);
        let service = services.max_by_key(|one| one.label(names::LEAVING).is_some())?;
        if service.label(names::LEAVING).is_none() {
            remove_rest(&mut selector, &service["spec"]["selector"]);
            let patch = json!({"metadata": {"labels": {names::LEAVING: "true"}}, "spec": {"selector": selector}});
            return Some(Write::patch(service, patch));
        }
        let slices =
            self.reader.find(&Kind::ENDPOINT_SLICE, Some(&workload.key.namespace), IndexKey::For(service.key().name));
        // An EndpointSlice gets its Service's labels, so the label shows that it has followed the new selector.
        let has_followed = !slices.is_empty() && slices.iter().all(|slice| slice.label(names::LEAVING).is_some());
        let mut leaving = slices.iter().flat_map(|slice| slice[LEAVING_PODS].items());
        let is_of_another_version =
            |pod: &Value| !workload.active().any(|set| names::is_pod_of(set.name(), pod.text()));
        (!has_followed || leaving.any(is_of_another_version)).then_some(Write::Wait)
    }
}
