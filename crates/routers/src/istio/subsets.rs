//! The subsets of a Service, and which of them a route uses.

use laneway_api::{
    json::{Json, Labels},
    meta::Key,
};
use serde_json::Value;

use super::{
    destinations,
    view::{DESTINATIONS, Destination, DestinationRuleSpec},
};
use crate::{objects::Objects, view};

pub struct Subset {
    /// The DestinationRule that has it.
    pub rule: Key,
    pub name: String,
    pub labels: Labels,
}

impl Subset {
    /// Whether Istio, and not a pod's template, gives an endpoint this label.
    pub fn is_added_later(label: &str) -> bool {
        let prefixes = ["topology.istio.io/", "topology.kubernetes.io/", "security.istio.io/", "service.istio.io/"];
        prefixes.iter().any(|prefix| label.starts_with(prefix))
    }

    pub fn selects(&self, pod: &Labels) -> bool {
        self.labels.iter().all(|(name, value)| pod.get(name).map_or(Self::is_added_later(name), |own| own == value))
    }
}

/// `as_written` gives a DestinationRule without what releases have put into it.
pub fn subsets_of(service: &Key, objects: &dyn Objects, as_written: fn(&Value) -> Value) -> Vec<Subset> {
    let mut subsets = Vec::new();
    for rule in destinations::of_service(service, objects).iter().map(as_written) {
        for subset in view::spec::<DestinationRuleSpec<'_>>(&rule).subsets {
            subsets.push(Subset { rule: rule.key(), name: subset.name.to_owned(), labels: subset.labels });
        }
    }
    subsets
}

/// The subset of each destination that is the Service; none where it is the whole Service.
pub fn subsets_used(route: &Value, service: &Key) -> Vec<Option<String>> {
    let namespace = route.key().namespace;
    let destinations = DESTINATIONS.rules(route).iter().flat_map(|rule| DESTINATIONS.of(rule));
    destinations
        .filter(|backend| DESTINATIONS.service(backend, &namespace).as_ref() == Some(service))
        .map(|backend| view::read::<Destination<'_>>(backend).subset.map(str::to_owned))
        .collect()
}
