//! Traffic to the Service that `routeRefs` does not name. It would get the new version all at once, so routes of other
//! namespaces are split too where they can be, and everything else is reported.

use laneway_api::{
    json::Json,
    kind::Kind,
    meta::ObjectId,
    problem::{Invalid, Problem},
    share::Share,
    table::{RouteTable, unsplit_warning},
};
use laneway_routers::{Rendered, backends};
use serde_json::Value;

use super::{
    ReleaseView,
    deployment::{DeploymentView, pod_labels},
    routes::{RenderedRoute, Target},
};
use crate::{
    edit::unedited,
    store::{Access, IndexKey},
};

/// They are kept in the status. The next ones show once these are seen to.
const MOST_WARNINGS: usize = 20;

/// Only the shares apply to a route that the Rollout does not name: no template, mirror or overlay.
fn shares_of(table: &RouteTable) -> RouteTable {
    let mut plain = RouteTable { apart: false, ..table.clone() };
    for entry in &mut plain.entries {
        (entry.template, entry.mirror_template, entry.mirror) = (None, None, Share::NONE);
        if entry.matches.is_empty() {
            entry.name = None;
        }
    }
    plain
}

impl ReleaseView<'_> {
    /// Every route that leads to the table's Service, as the user wrote it.
    fn routes_to(&self, table: &RouteTable) -> Vec<(Target, Value)> {
        let service = self.release_object.intent.key.sibling(&table.service);
        let mut found = Vec::new();
        for backend in backends() {
            for route in self.reader.glance(&backend.kind(), None, IndexKey::LeadingTo(service.clone())).1 {
                if backend.may_reach(&route, &service, self.reader) {
                    let target = Target { backend, key: route.key(), field: String::new(), sections: None };
                    found.push((target, unedited(&route)));
                }
            }
        }
        found
    }

    /// The routes of other namespaces, and of other routers than the built-in one, that are to be split unnamed.
    pub(super) fn to_adopt(&self, table: &RouteTable) -> Vec<Target> {
        let home = &self.release_object.intent.key.namespace;
        let routes = self.routes_to(table).into_iter().filter(|(_, route)| table.adopts(home, &route.id()));
        routes.map(|(target, _)| target).filter(|target| self.built_in_parents(target).1).collect()
    }

    /// Those of them that can be. The others are among the warnings.
    pub(super) fn adopted(&self, workload: &DeploymentView, table: &RouteTable) -> Vec<RenderedRoute> {
        let targets = if table.reaches_canary() { self.to_adopt(table) } else { Vec::new() };
        targets.iter().filter_map(|target| self.render_route(workload, &shares_of(table), target, "").ok()).collect()
    }

    /// The ConfigMap can own nothing in another namespace, so a route there is split in place or not at all.
    pub(super) fn check_elsewhere(
        &self,
        table: &RouteTable,
        target: &Target,
        route: &Value,
        rendered: &Rendered,
    ) -> Result<(), Invalid> {
        let id = route.id();
        let service = self.release_object.intent.key.sibling(&table.service);
        let namespace = &id.key.namespace;
        if self.reader.glance(&Kind::DEPLOYMENT, Some(namespace), IndexKey::Named(String::new())).0 != Access::Ready {
            let remedy = format!("add `{namespace}` to the installation's `namespaces`");
            return Err(Invalid::new(format!("Laneway may not write {id}"), remedy));
        }
        if !target.backend.may_reach(route, &service, self.reader) {
            return Err(Invalid::new(format!("no ReferenceGrant lets {id} lead to {service}"), "add one"));
        }
        match rendered.generated.first() {
            Some(object) => Err(Invalid::new(
                format!("{id} needs a {} beside it, which a release makes only in its own namespace", Kind::of(object)),
                format!("move the route into `{}`", service.namespace),
            )),
            None => Ok(()),
        }
    }

    pub(super) fn unsplit(&self) -> Vec<Problem> {
        let intent = &self.release_object.intent;
        let last = self.tables_after(intent.steps.len() + 1);
        let mut warnings = Vec::new();
        for (_, table) in &last {
            let Some(workload) = self.owner_of_table(table) else { continue };
            let mut warn = |id: &ObjectId, why: &str, cure: &str| {
                if !table.leaves_unsplit(&intent.key.namespace, id) {
                    warnings.push(unsplit_warning(id, why, cure));
                }
            };
            for (target, route) in self.routes_to(table) {
                if table.adopts(&intent.key.namespace, &route.id()) {
                    if let Some(refusal) = self.refusal_to_adopt(workload, table, &target, &route) {
                        warn(&route.id(), &refusal.message, &refusal.remedy);
                    }
                } else if !last.iter().any(|(_, hop)| hop.service == table.service && self.covers_whole(hop, &route)) {
                    warn(&route.id(), "`routeRefs` leaves it out", "add it to `routeRefs`");
                }
            }
            let Some(deployment) = &workload.deployment else { continue };
            let labels = pod_labels(&deployment.object);
            let is_preview = |service: &Value| self.users_preview().is_some_and(|preview| preview.id() == service.id());
            for service in self.services_to_pin([&labels, &labels]).iter().filter(|service| !is_preview(service)) {
                if last.iter().all(|(_, hop)| hop.service.as_str() != service.key().name) {
                    warn(&service.id(), "it selects the same pods", &format!("call {} instead", table.service));
                } else if service["spec"]["type"] == "LoadBalancer" {
                    warn(&service.id(), "its load balancer leads straight to the pods", "enter by a route");
                }
            }
        }
        warnings.sort();
        warnings.dedup();
        warnings.truncate(MOST_WARNINGS);
        warnings
    }

    fn covers_whole(&self, table: &RouteTable, route: &Value) -> bool {
        let targets = self.targets_by_router(table);
        let mut named = targets.built_in.iter().chain(&targets.others);
        named.find(|one| one.key == route.key() && one.backend.kind() == Kind::of(route)).is_some_and(|target| {
            let covered = |sections| target.backend.covered(&self.outline(table, &target.key, sections), route);
            covered(target.sections.clone().unwrap_or_default()) == covered(Vec::new())
        })
    }

    fn refusal_to_adopt(
        &self,
        workload: &DeploymentView,
        table: &RouteTable,
        target: &Target,
        route: &Value,
    ) -> Option<Problem> {
        let (is_built_in, is_anothers) = self.built_in_parents(target);
        let mut tables = self.tables_from(0).into_iter().filter(|(_, one)| one.service == table.service);
        tables.find_map(|(_, table)| {
            let own = if is_built_in { self.built_in_refusal_to_adopt(&table, route) } else { None };
            let result =
                if is_anothers { self.render_route(workload, &shares_of(&table), target, "").err() } else { None };
            own.or(result.map(|obstacle| obstacle.problem))
        })
    }
}
