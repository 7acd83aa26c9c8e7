//! A release's routes on the built-in router. Nothing is written for them: the proxies follow its status.

use std::collections::BTreeSet;

use laneway_api::{
    gateway,
    json::Json,
    kind::Kind,
    meta::Key,
    problem::{Problem, Reason},
    table::{Entry, RouteTable},
    text::Name,
};
use laneway_planner::stall::StallReason;
use laneway_routers::{Acceptance, Objects};
use laneway_routing::proxy::{Overlay, Site, Topology};
use serde_json::Value;

use super::{Obstacle, ReleaseObject, ReleaseView, obstacles::obstacle, routes::Target};
use crate::{
    built_in::{specifications, topology_of},
    edit::unedited,
    store::{IndexKey, gateway_of},
};

impl ReleaseView<'_> {
    /// Whether any of a route's parents is of the built-in router, and whether any may be of another.
    pub(super) fn built_in_parents(&self, target: &Target) -> (bool, bool) {
        let kind = target.backend.kind();
        let route = (kind.group == Kind::GATEWAY.group)
            .then(|| self.reader.get(&kind, &target.key))
            .flatten()
            .unwrap_or_default();
        let is_ours = |parent: &Value| {
            let found = gateway_of(&route, parent).and_then(|key| self.reader.get(&Kind::GATEWAY, &key));
            found.is_some_and(|gateway| gateway["spec"]["gatewayClassName"] == gateway::CLASS)
        };
        let ours = Vec::from_iter(route["spec"]["parentRefs"].items().iter().map(is_ours));
        (ours.contains(&true), ours.is_empty() || ours.contains(&false))
    }

    fn built_in_routes(&self, table: &RouteTable) -> Vec<(Target, Value)> {
        (self.targets_by_router(table).built_in.into_iter())
            .filter_map(|target| Some((self.reader.get(&target.backend.kind(), &target.key)?, target)))
            .map(|(route, target)| (target, unedited(&route)))
            .collect()
    }

    /// Whether its traffic goes through Laneway's proxies, which count it for the judge.
    pub fn uses_built_in(&self) -> bool {
        self.tables_after(self.release_object.intent.steps.len() + 1).iter().any(|(_, table)| self.is_built_in(table))
    }

    fn is_built_in(&self, table: &RouteTable) -> bool {
        table.route_refs.is_empty() || !self.targets_by_router(table).built_in.is_empty()
    }

    /// The members whose requests those proxies would not count.
    pub(super) fn uncounted(&self) -> Vec<String> {
        let intent = &self.release_object.intent;
        let tables = self.tables_after(self.release_object.intent.steps.len() + 1);
        let is_counted = |service: &Name| {
            tables.iter().find(|(_, table)| table.service == *service).is_some_and(|(_, table)| self.is_built_in(table))
        };
        let due = intent.members.iter().filter(|member| intent.lane.is_none() || self.has_changed(member.name()));
        due.filter(|member| !is_counted(member.service())).map(|member| member.name().to_string()).collect()
    }

    /// Whether the built-in router has any route to lay the table over.
    pub(super) fn built_in_carries(&self, table: &RouteTable) -> bool {
        let leads_there = |(target, route): &(Target, Value)| {
            self.covers(target, route, table, target.sections.clone().unwrap_or_default())
        };
        table.route_refs.is_empty() || self.built_in_routes(table).iter().any(leads_there)
    }

    /// `tables` are those of the steps ahead, each with the field that sets it.
    pub(super) fn built_in_obstacles(&self, tables: &[(String, RouteTable)]) -> Vec<Obstacle> {
        let Some((_, first)) = tables.first().filter(|(_, first)| self.is_built_in(first)) else {
            return Vec::new();
        };
        let routes = self.built_in_routes(first);
        let mut obstacles = Vec::new();
        for (target, route) in &routes {
            if let Acceptance::Refused(why) = target.backend.acceptance(route, "", self.reader) {
                obstacles.push(obstacle(StallReason::RouteRefused, &target.field, why.trim_end(), "correct that"));
            }
            let sections = target.sections.clone().map_or(vec![None], |names| names.into_iter().map(Some).collect());
            let idle =
                sections.iter().find(|section| !self.covers(target, route, first, Vec::from_iter((*section).clone())));
            obstacles.extend(idle.map(|section| target.leads_nowhere(section.as_ref(), first)));
        }
        let named = Vec::from_iter(routes.iter().map(|(_, route)| route.clone()));
        let topology = self.topology_over(named, first, tables.iter().any(|(_, table)| names_operations(table)));
        obstacles.extend(routes.iter().find_map(|(target, route)| self.sticky_rival(&topology, first, target, route)));
        let refusal = tables.iter().find_map(|(field, table)| {
            let overlay = Overlay { release: self.release_object.rollout.id(), table: table.clone() };
            topology.try_overlay(&overlay).err()?.into_iter().next().map(|problem| problem.under(field))
        });
        obstacles.extend(refusal.map(unsupported));
        obstacles
    }

    fn covers(&self, target: &Target, route: &Value, table: &RouteTable, sections: Vec<Name>) -> bool {
        !target.backend.covered(&self.outline(table, &target.key, sections), route).is_empty()
    }

    fn topology_over(&self, mut routes: Vec<Value>, table: &RouteTable, with_operations: bool) -> Topology {
        let service = self.release_object.intent.key.sibling(&table.service);
        if with_operations {
            routes.extend(specifications(self.reader, &service.namespace));
        }
        let (mut topology, manifests, _) =
            topology_of(self.reader, &routes, &BTreeSet::from([service]), Site::USUAL_DOMAIN);
        for route in manifests.foreign().values().filter(|one| one["spec"]["parentRefs"].is_array()) {
            topology.add_route(&manifests, route);
        }
        topology.add_policies(&manifests, &mut Vec::new());
        topology
    }

    pub(super) fn built_in_refusal_to_adopt(&self, table: &RouteTable, route: &Value) -> Option<Problem> {
        let overlay = Overlay { release: self.release_object.rollout.id(), table: table.clone() };
        self.topology_over(vec![route.clone()], table, names_operations(table)).refusal_to_adopt(&overlay, &route.id())
    }

    /// A rule has one hash, so of two sticky Rollouts on it the older keeps it.
    fn sticky_rival(
        &self,
        topology: &Topology,
        table: &RouteTable,
        target: &Target,
        route: &Value,
    ) -> Option<Obstacle> {
        let rules = |release_object: &ReleaseObject| {
            let route_refs =
                release_object.intent.routing.iter().flat_map(|routing| routing.route_refs.clone()).collect();
            let table = RouteTable { service: release_object.intent.service.clone(), route_refs, ..table.clone() };
            let overlay = Overlay { release: release_object.rollout.id(), table };
            BTreeSet::from_iter(overlay.table.route_refs.iter().flat_map(|one| topology.rules_through(&overlay, one)))
        };
        if !self.release_object.intent.is_sticky() {
            return None;
        }
        let age = |one: &Value| (one["metadata"]["creationTimestamp"].to_string(), one.key());
        let splitting =
            |service: Key| self.reader.releases(Some(&service.namespace), IndexKey::Splitting(service.name.clone()));
        let others = target.backend.services(route).into_iter().flat_map(splitting);
        let mut older =
            others.filter(|other| age(other) < age(&self.release_object.object)).filter_map(ReleaseObject::read);
        let rival =
            older.find(|other| other.intent.is_sticky() && !rules(other).is_disjoint(&rules(self.release_object)))?;
        let message = format!("the {} is sticky on the same rule, which has one hash", rival.rollout.id());
        Some(obstacle(StallReason::Unsupported, &target.field, message, "give each Service a rule of its own"))
    }

    /// The table's entries, with paths and methods in place of operations.
    pub(super) fn spelled_out(&self, table: &RouteTable) -> Result<Vec<Entry>, Problem> {
        if !names_operations(table) {
            return Ok(table.entries.clone());
        }
        let service = self.release_object.intent.key.sibling(&table.service);
        let specifications = specifications(self.reader, &service.namespace);
        let topology = topology_of(self.reader, &specifications, &BTreeSet::new(), Site::USUAL_DOMAIN).0;
        let spell =
            |entry: &Entry| Ok(Entry { matches: topology.spelled_out(&entry.matches, &service)?, ..entry.clone() });
        table.entries.iter().map(spell).collect()
    }
}

fn names_operations(table: &RouteTable) -> bool {
    table.entries.iter().flat_map(|entry| &entry.matches).any(|one| !one.operations.is_empty())
}

pub(super) fn unsupported(problem: Problem) -> Obstacle {
    let reason =
        if problem.reason == Reason::SourceNotFound { StallReason::NotFound } else { StallReason::Unsupported };
    Obstacle::new(reason, Problem { object: None, ..problem })
}
