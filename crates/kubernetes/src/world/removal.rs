//! Removing the canary. The pins are lifted after this, so no pod of the other version may be left to come back.

use laneway_api::{json::Json, kind::Kind, status::Outcome};
use serde_json::{Value, json};

use super::{World, fleet::Fleet};
use crate::{
    names,
    store::{LEAVING_PODS, Term},
    write::Write,
};

impl World<'_> {
    pub(super) fn remove(&self, fleet: &Fleet) -> Option<Write> {
        let is_census = |object: &&Value| object.key().name == names::census(fleet.name());
        let (census, other) =
            (fleet.companions.iter().find(is_census), fleet.companions.iter().find(|one| !is_census(one)));
        match (&fleet.canary, other) {
            (Some(set), _) if set.wanted > 0 => Some(set.scale(0)),
            (Some(set), _) if !set.is_empty() => Some(Write::Wait),
            (Some(set), _) => Some(Write::delete(&set.object)),
            (None, Some(other)) => self.await_leaving_pods(fleet, census).or_else(|| Some(Write::delete(other))),
            (None, None) => census.map(Write::delete),
        }
    }

    /// Some routers send to a terminating pod for as long as a Service lists it. A Service with no ports shows those pods,
    /// which spares the controller a watch on every pod.
    fn await_leaving_pods(&self, fleet: &Fleet, census: Option<&Value>) -> Option<Write> {
        let ending = self.status.release.as_ref()?.ending.as_ref()?;
        let overdue = self.status.conditions.iter().any(|condition| condition.reason == "DeadlineExceeded");
        let selector = fleet.deployment.as_ref()?.object["spec"]["selector"].get("matchLabels")?;
        // The next release keeps the pins.
        if overdue || ending.result == Outcome::Superseded || !self.status.traffic.routed {
            return None;
        }
        let name = names::census(fleet.name());
        if census.is_none() {
            let spec = json!({"clusterIP": "None", "selector": selector});
            let service =
                json!({"apiVersion": "v1", "kind": Kind::SERVICE.name, "metadata": {"name": name}, "spec": spec});
            return Some(self.create(fleet, service));
        }
        let slices = self.reader.find(&Kind::ENDPOINT_SLICE, Some(&fleet.key.namespace), Term::For(name));
        let mut leaving = slices.iter().flat_map(|slice| slice[LEAVING_PODS].items());
        let is_of_another_version = |pod: &Value| !fleet.active().any(|set| names::is_pod_of(set.name(), pod.text()));
        (slices.is_empty() || leaving.any(is_of_another_version)).then_some(Write::Wait)
    }
}
