//! A release's routes on the built-in router. Nothing is written for them: the proxies follow its status.

use std::collections::BTreeSet;

use laneway_api::{
    json::Json,
    problem::{Problem, Reason},
    table::{Entry, RouteTable},
};
use laneway_planner::stall::StallReason;
use laneway_routers::Objects;
use laneway_routing::proxy::{Overlay, Site, Topology};
use laneway_validate::check_entries;
use serde_json::Value;

use crate::{
    built_in::{specifications, topology_of},
    context::{Obstacle, ReleaseContext, ReleaseObject, Target, outline},
    edit::unedited,
};

/// As the user wrote them.
fn routes(release: &ReleaseContext<'_>, table: &RouteTable) -> Vec<(Target, Value)> {
    let with_route = |target: Target| {
        let route = release.reader.get(&target.backend.kind(), &target.key)?;
        Some((target, unedited(&route)))
    };
    release.targets(table).built_in.into_iter().filter_map(with_route).collect()
}

fn overlay(release: &ReleaseContext<'_>, table: &RouteTable) -> Overlay {
    Overlay { release: release.object.rollout.id(), table: table.clone() }
}

/// Whether the built-in router has any route to lay the table over.
pub fn carries(release: &ReleaseContext<'_>, table: &RouteTable) -> bool {
    let leads_there = |(target, route): &(Target, Value)| {
        !target.backend.covered(&outline(release.namespace(), table, target), route).is_empty()
    };
    table.route_refs.is_empty() || routes(release, table).iter().any(leads_there)
}

/// `tables` are those that one hop will have, each with the field that sets it.
pub fn obstacles(release: &ReleaseContext<'_>, tables: &[(String, RouteTable)]) -> Vec<Obstacle> {
    let Some((_, first)) = tables.first().filter(|(_, first)| release.is_built_in(first)) else {
        return Vec::new();
    };
    let routes = routes(release, first);
    let mut obstacles = Vec::new();
    for (target, route) in &routes {
        obstacles.extend(target.refusal(route, release.reader));
        obstacles.extend(target.leads_nowhere(&outline(release.namespace(), first, target), route));
    }
    let named = routes.iter().map(|(_, route)| route.clone()).collect();
    let topology = topology_over(release, named, first, tables.iter().any(|(_, table)| names_operations(table)));
    obstacles.extend(routes.iter().find_map(|(target, route)| sticky_rival(release, &topology, first, target, route)));
    let refused = tables.iter().find_map(|(field, table)| {
        let problems = topology.try_overlay(&overlay(release, table)).err()?;
        problems.into_iter().next().map(|problem| problem.under(field))
    });
    obstacles.extend(refused.map(refusal));
    obstacles
}

/// The managed routes that no request could take, by the same check as in local mode.
pub fn idle_routes(release: &ReleaseContext<'_>) -> Vec<Problem> {
    let Some((_, table)) = release.tables_after(0).into_iter().next() else { return Vec::new() };
    let routes: Vec<Value> = routes(release, &table).into_iter().map(|(_, route)| route).collect();
    if routes.is_empty() || !release.targets(&table).others.is_empty() || !carries(release, &table) {
        return Vec::new();
    }
    let topology = topology_over(release, routes, &table, true);
    let mut problems = check_entries(&release.object.rollout, release.intent, &overlay(release, &table), &topology);
    // The errors are obstacles.
    problems.retain(|problem| !problem.is_error());
    problems
}

fn topology_over(
    release: &ReleaseContext<'_>,
    mut routes: Vec<Value>,
    table: &RouteTable,
    with_operations: bool,
) -> Topology {
    if with_operations {
        routes.extend(specifications(release.reader, release.namespace()));
    }
    let services = BTreeSet::from([release.key(&table.service)]);
    let (mut topology, manifests, _) = topology_of(release.reader, &routes, &services, Site::USUAL_DOMAIN);
    for route in manifests.foreign().values().filter(|object| object["spec"]["parentRefs"].is_array()) {
        topology.add_route(&manifests, route);
    }
    topology.add_policies(&manifests, &mut Vec::new());
    topology
}

pub fn refusal_to_adopt(release: &ReleaseContext<'_>, table: &RouteTable, route: &Value) -> Option<Problem> {
    let topology = topology_over(release, vec![route.clone()], table, names_operations(table));
    topology.refusal_to_adopt(&overlay(release, table), &route.id())
}

/// A rule has one hash, so of two sticky Rollouts on it the older keeps it.
fn sticky_rival(
    release: &ReleaseContext<'_>,
    topology: &Topology,
    table: &RouteTable,
    target: &Target,
    route: &Value,
) -> Option<Obstacle> {
    if !release.intent.is_sticky() {
        return None;
    }
    let rules = |object: &ReleaseObject| {
        let route_refs = object.intent.routing.iter().flat_map(|routing| routing.route_refs.clone()).collect();
        let table = RouteTable { service: object.intent.service.clone(), route_refs, ..table.clone() };
        let overlay = Overlay { release: object.rollout.id(), table };
        BTreeSet::from_iter(overlay.table.route_refs.iter().flat_map(|route| topology.rules_through(&overlay, route)))
    };
    let others = target.backend.services(route).into_iter().flat_map(|service| release.reader.splitting(&service));
    let mut older = others.filter(|other| release.object.is_younger_than(other)).filter_map(ReleaseObject::read);
    let rival = older.find(|other| other.intent.is_sticky() && !rules(other).is_disjoint(&rules(release.object)))?;
    let message = format!("the {} is sticky on the same rule, which has one hash", rival.rollout.id());
    Some(Obstacle::unsupported(&target.field, message, "give each Service a rule of its own"))
}

/// The table's entries, with paths and methods in place of operations.
pub fn spelled_out(release: &ReleaseContext<'_>, table: &RouteTable) -> Result<Vec<Entry>, Problem> {
    if !names_operations(table) {
        return Ok(table.entries.clone());
    }
    let service = release.key(&table.service);
    let specifications = specifications(release.reader, release.namespace());
    let topology = topology_of(release.reader, &specifications, &BTreeSet::new(), Site::USUAL_DOMAIN).0;
    let spell = |entry: &Entry| {
        Ok(Entry { matches: topology.policies.spelled_out(&entry.matches, &service)?, ..entry.clone() })
    };
    table.entries.iter().map(spell).collect()
}

fn names_operations(table: &RouteTable) -> bool {
    table.entries.iter().flat_map(|entry| &entry.matches).any(|written| !written.operations.is_empty())
}

/// The obstacle for what the built-in router's model refuses.
pub fn refusal(problem: Problem) -> Obstacle {
    let is_missing = problem.reason == Reason::SourceNotFound;
    let reason = if is_missing { StallReason::NotFound } else { StallReason::Unsupported };
    Obstacle::new(reason, Problem { object: None, ..problem })
}
