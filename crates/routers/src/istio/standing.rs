//! What a TrafficSplit needs beyond a release's routes: other Services as the destinations.

use std::cmp::Reverse;

use itertools::Itertools;
use laneway_api::{
    json::Json,
    meta::Key,
    problem::{Invalid, refuse},
};
use serde_json::{Value, json};

use super::view::{DESTINATIONS, VIRTUAL_SERVICE, is_for_mesh, seniority};
use crate::{backend_list::Splitter, edit::with, line::full_name, split::Part};

/// Those of `routes` that sidecars could go by for the Service. They go by the first.
pub fn mesh_routes(service: &Key, routes: &[Value]) -> Vec<Value> {
    let host = full_name(&service.name, &service.namespace);
    let found = routes.iter().filter(|route| is_for_mesh(route, &host));
    found.sorted_by_key(|route| Reverse(seniority(route))).cloned().collect()
}

/// What the mesh does for a Service without a VirtualService.
pub fn plain_route(service: &Key) -> Value {
    let spec = json!({"hosts": [service.name], "http": [{"route": [{"destination": {"host": service.name}}]}]});
    VIRTUAL_SERVICE.object(service, spec)
}

/// Gives the Service's share of a rule to the parts.
pub fn redirect(splitter: &Splitter<'_>, parts: &[Part], rule: &mut Value) -> Result<(), Invalid> {
    let serving = splitter.serving(rule);
    let total: u64 = parts.iter().map(|part| u64::from(part.weight)).sum();
    let mut divided = Vec::new();
    for (backend, weight) in DESTINATIONS.weighed(rule) {
        if !serving.contains(&backend) {
            divided.push((backend.clone(), weight.saturating_mul(total)));
            continue;
        }
        for Part { service, port, weight: share } in parts {
            let Key { name, namespace: theirs } = service;
            let host = if *theirs == splitter.namespace { name.clone() } else { full_name(name, theirs) };
            let mut part = with(backend, DESTINATIONS.name, host);
            // The subset belongs to the Service that was called, not to this one.
            part.remove(&["destination", "subset"]);
            if let Some(port) = port {
                part.put(&["destination", "port", "number"], *port);
            }
            divided.push((part, weight.saturating_mul((*share).into())));
        }
    }
    if divided.iter().fold(0_u64, |sum, (_, weight)| sum.saturating_add(*weight)) > DESTINATIONS.largest_weight {
        return refuse("the shares become too fine", "use smaller weights");
    }
    let weighted = divided.iter().map(|(backend, weight)| with(backend, &["weight"], *weight));
    rule.put(&[DESTINATIONS.list], Vec::from_iter(weighted));
    Ok(())
}
