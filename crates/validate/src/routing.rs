//! A release's route tables, tried on the user's routes of the built-in router.

use std::collections::{BTreeMap, BTreeSet};

use laneway_api::{
    meta::{Key, ObjectId},
    problem::Problem,
    rollout::{Rollout, Step},
    route,
    share::Share,
    table::{Entry, unsplit_warning},
};
use laneway_planner::{intent::Intent, layout::Layout};
use laneway_routing::proxy::{Overlay, Topology, missing};

use crate::{Setup, has_error, overlays};

/// Each of the overlay's `routeRefs`, which stand in the field `list`, must lead to its Service. A route that has a
/// `known` error is passed over.
pub fn check_routes(overlay: &Overlay, list: &str, setup: &Setup, known: &[Problem]) -> Vec<Problem> {
    let Setup { manifests, topology, .. } = setup;
    let mut problems = Vec::new();
    for (index, reference) in overlay.table.route_refs.iter().enumerate() {
        let id = overlay.route(reference);
        let problem = if !route::KINDS.contains(&id.kind.as_str()) {
            Problem::new("kind", format!("the built-in router reads no {}", id.kind), "use HTTPRoute or GRPCRoute")
        } else if !manifests.has(&id) {
            missing(manifests, &id)
        } else if has_error(known, &id, "") || !topology.rules_through(overlay, reference).is_empty() {
            continue;
        } else if !topology.has_route(&id) {
            Problem::general(format!("{id} is not on a Gateway of the class `laneway`"), "attach it to one")
        } else {
            let named = reference.section_name.as_ref().map(|name| format!(" named `{name}`")).unwrap_or_default();
            let message = format!("no rule{named} of {id} leads to {}", overlay.table.service);
            Problem::general(message, "add it to a rule's `backendRefs`, or name another route")
        };
        problems.push(problem.under(&format!("{list}[{index}]")));
    }
    problems
}

/// Tries each route that the release will ever set, so that none is refused once traffic has moved.
pub fn check_entries(rollout: &Rollout, intent: &Intent, empty: &Overlay, topology: &Topology) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (field, entry) in entries_of(rollout, intent) {
        let managed = intent.managed_routes().iter().position(|route| Some(&route.name) == entry.name.as_ref());
        let mut overlay = empty.clone();
        overlay.table.entries = vec![entry];
        match topology.try_overlay(&overlay) {
            Ok(true) => {}
            Ok(false) => {
                let message = "this route can never match, because its conditions exclude those of every rule";
                problems.push(Problem::new(field, message, "widen its `match`").warning());
            }
            Err(found) => problems.extend(found.into_iter().map(|problem| match managed {
                Some(index) if !problem.field.is_empty() => {
                    problem.under(&format!("spec.trafficRouting.managedRoutes[{index}]"))
                }
                _ => problem.under(&field),
            })),
        }
    }
    problems
}

/// Warns of each route whose requests would go from stable to the new version without a step.
pub fn check_unsplit(
    rollout: &Rollout,
    intent: &Intent,
    empty: &Overlay,
    topology: &Topology,
    by_service: &BTreeMap<Key, BTreeSet<ObjectId>>,
) -> Vec<Problem> {
    let namespace = &intent.key.namespace;
    let mut overlay = empty.clone();
    overlay.table.entries = entries_of(rollout, intent).into_iter().map(|(_, entry)| entry).collect();
    // A lane's member may name a route to the entry's Service too.
    overlay.table.route_refs.extend(intent.members.iter().flat_map(|member| member.route_refs.clone()));
    let mut warnings = Vec::new();
    for route in by_service.get(&overlay.service()).into_iter().flatten() {
        if overlay.table.leaves_unsplit(namespace, route) {
            continue;
        }
        if let Some(why) = topology.why_unsplit(&overlay, route) {
            let cure = if overlay.table.adopts(namespace, route) { "correct that" } else { "add it to `routeRefs`" };
            warnings.push(unsplit_warning(route, &why, cure));
        }
    }
    warnings
}

/// Each entry that the release will set, with the field that sets it.
fn entries_of(rollout: &Rollout, intent: &Intent) -> Vec<(String, Entry)> {
    let table = |layout: Layout<'_>| {
        let first = overlays(rollout, intent, layout).into_iter().take(1);
        first.flat_map(|overlay| overlay.table.entries).filter(|entry| !entry.strips)
    };
    let mut entries = Vec::new();
    for (index, step) in intent.steps.iter().enumerate() {
        if matches!(step, Step::SetHeaderRoute(_) | Step::SetMirrorRoute(_)) {
            let set = table(Layout::after(&intent.steps[index..], 1));
            entries.extend(set.map(|entry| (rollout.spec.step_field(index), entry)));
        }
    }
    let weights = table(Layout::after(&[Step::SetWeight(Share::ratio(1, 2))], 1));
    entries.extend(weights.map(|entry| ("spec.trafficRouting".to_owned(), entry)));
    entries
}
