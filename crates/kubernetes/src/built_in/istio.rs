//! TrafficSplits on Istio: routes above the user's own, made and kept up as a release's are.

use std::collections::{BTreeMap, BTreeSet};

use laneway_api::{
    json::Json,
    kind::Kind,
    matching::RequestMatch,
    meta::{Key, ObjectId},
    problem::{Problem, Reason},
    rollout::Router,
    standing::Carrier,
    table::Entry,
};
use laneway_routers::{Around, Mesh, Part, Split, backend_of, mesh_routes, plain_route, render_checked};
use laneway_routing::proxy;
use serde_json::{Value, json};

use super::Compiled;
use crate::{
    callers::caller,
    edit::{Edit, Record, unedited},
    model::owners::as_owner,
    names,
    store::{Access, IndexKey, Reader},
    write::Write,
};

type Outcomes = BTreeMap<ObjectId, Result<ObjectId, Problem>>;

/// Adds the writes, and returns for each split that Istio is to carry the route that does, or why none can.
pub fn render(reader: &Reader<'_>, compiled: &Compiled, writes: &mut Vec<Write>) -> Outcomes {
    let (access, touched) = reader.glance(&Kind::VIRTUAL_SERVICE, None, IndexKey::BuiltIn);
    let mut by_service: BTreeMap<&Key, Vec<&proxy::Split>> = BTreeMap::new();
    for split in compiled.topology.splits().filter(|split| split.router != Some(Carrier::Laneway)) {
        by_service.entry(&split.destination).or_default().push(split);
    }
    let mut outcomes = Outcomes::new();
    let mut edited = BTreeSet::new();
    let mut made = BTreeSet::new();
    for (service, mut splits) in by_service.clone() {
        let routes =
            mesh_routes(service, &reader.glance(&Kind::VIRTUAL_SERVICE, Some(&service.namespace), IndexKey::All).1);
        let theirs = routes.iter().find(|route| route.label(names::GENERATED) != Some(names::SPLIT));
        let follows_routes = matches!(Mesh::of(service, reader), Mesh::Sidecars | Mesh::Waypoint);
        let is_istio = access == Access::Ready && (theirs.is_some() || follows_routes);
        splits.retain(|split| is_istio || split.router == Some(Carrier::Istio));
        let route = theirs.or(routes.first()).cloned().unwrap_or_else(|| plain_route(service));
        let mut edit = Split {
            workload: format!("{}{}", names::SPLITS, service.name),
            service: service.name.clone(),
            routers: vec![Router::Istio],
            ..Split::default()
        };
        for split in &splits {
            let chained = split.backends.iter().find(|(backend, ..)| by_service.contains_key(backend));
            let outcome = if access != Access::Ready {
                let problem = Problem::new("spec.router", "the cluster has no VirtualServices", "install Istio");
                Err(problem.because(Reason::NoRouter))
            } else if let Some((next, ..)) = chained {
                let message = format!("Istio would not follow the splits of {next}");
                Err(Problem::new("spec.backendRefs", message, "name their backends here"))
            } else {
                add_split(reader, compiled, &mut edit, split, &route)
            };
            outcomes.insert(split.id.clone(), outcome.map(|()| route.id()));
        }
        if edit.entries.is_empty() {
            continue;
        }
        made.insert(route.key());
        edited.insert((route.key(), edit.workload.clone()));
        if routes.is_empty() {
            let mut route = route;
            route.set_label(names::GENERATED, names::SPLIT);
            let owner = reader.glance_at(&Kind::SERVICE, service).unwrap_or_default();
            route.put(&["metadata", "ownerReferences"], json!([as_owner(&owner)]));
            writes.push(Write::Create(route));
            continue;
        }
        writes.extend(Write::edit(&route, edit.workload.clone(), Edit::Split(edit)));
    }
    for route in touched {
        if route.label(names::GENERATED) == Some(names::SPLIT) && !made.contains(&route.key()) {
            writes.push(Write::delete(&route));
            continue;
        }
        for name in Record::of(&route).splits() {
            if !edited.contains(&(route.key(), name.to_owned())) {
                writes.push(Write::take_back_edit(&route, name));
            }
        }
    }
    outcomes
}

/// Adds a split to the edit of `route`, if Istio can do exactly what it says.
fn add_split(
    reader: &Reader<'_>,
    compiled: &Compiled,
    before: &mut Split,
    split: &proxy::Split,
    route: &Value,
) -> Result<(), Problem> {
    let matches = compiled.topology.policies.spelled_out(&split.matches, &split.destination);
    let mut matches = matches.map_err(|problem| problem.under("spec.ruleRefs"))?;
    if route.label(names::GENERATED) == Some(names::ROUTE) {
        return Err(Problem::general(format!("a release has made {} for now", route.id()), "let it end"));
    }
    if matches.is_empty() {
        matches.push(RequestMatch::default());
    }
    if !split.sources.is_empty() {
        if matches.iter().any(|written| !written.source_refs.is_empty()) {
            let message = "one of its matches names callers too, and Istio takes one list";
            return Err(Problem::new("spec.sourceRefs", message, "keep one"));
        }
        for written in &mut matches {
            written.source_refs.clone_from(&split.sources);
        }
    }
    let mut edit = before.clone();
    for source in matches.iter().flat_map(|written| &written.source_refs) {
        let found = caller(reader, &split.id.key.namespace, source).map_err(|invalid| invalid.at("spec.sourceRefs"))?;
        if edit.callers.iter().all(|(known, _)| known != source) {
            edit.callers.push((source.clone(), found));
        }
    }
    // One match without conditions takes every request.
    if matches.contains(&RequestMatch::default()) {
        matches.clear();
    }
    let part =
        |(key, port, weight): &(Key, Option<u16>, u32)| Part { service: key.clone(), port: *port, weight: *weight };
    edit.parts.push(split.backends.iter().map(part).collect());
    edit.entries.push(Entry { name: split.id.key.name.parse().ok(), matches, ..Entry::default() });
    let is_own = |other: &Value| other.label(names::GENERATED) == Some(names::SPLIT);
    let around = Around { objects: reader, is_own: &is_own, named: &[route.id()] };
    let plain = unedited(route);
    let edited = |edit: &Split| {
        let Some(backend) = backend_of(&Kind::VIRTUAL_SERVICE) else { return Ok(None) };
        render_checked(backend, edit, &plain, &around)
            .map(|rendered| rendered.edited)
            .map_err(|invalid| Problem::new("spec", format!("in {}, {}", route.id(), invalid.message), invalid.remedy))
    };
    if edited(&edit)? == edited(before)? {
        let message = format!("no rule of {} leads these requests to the Service", route.id());
        return Err(Problem::new("spec.destinationRef", message, "add one"));
    }
    *before = edit;
    Ok(())
}
