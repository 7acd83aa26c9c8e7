//! Routes of other namespaces that lead to the Service. They are split too, though `routeRefs` does not name them.

use laneway_api::{json::Json, problem::Problem, share::Share, table::RouteTable};
use laneway_routers::backends;
use serde_json::Value;

use super::{
    built_in,
    render::{self, RenderedRoute},
    table::TableView,
};
use crate::{
    context::{Obstacle, Target, parents_of},
    edit::unedited,
    store::IndexKey,
};

/// Only the shares apply to a route that the Rollout does not name: no template, mirror or overlay.
fn shares_of(table: &RouteTable) -> RouteTable {
    let mut plain = RouteTable { apart: false, ..table.clone() };
    for entry in &mut plain.entries {
        entry.template = None;
        entry.mirror_template = None;
        entry.mirror = Share::NONE;
        if entry.matches.is_empty() {
            entry.name = None;
        }
    }
    plain
}

fn render_shares(view: TableView<'_>, target: &Target) -> Result<RenderedRoute, Obstacle> {
    render::route(TableView { table: &shares_of(view.table), ..view }, target, "")
}

/// Every route that leads to the table's Service, as the user wrote it.
pub fn routes_to_service(view: TableView<'_>) -> Vec<(Target, Value)> {
    let reader = view.release.reader;
    let service = view.release.key(&view.table.service);
    let mut found = Vec::new();
    for backend in backends() {
        for route in reader.glance(&backend.kind(), None, IndexKey::LeadingTo(service.clone())).1 {
            if backend.may_reach(&route, &service, reader) {
                let target = Target { backend, key: route.key(), field: String::new(), sections: Vec::new() };
                found.push((target, unedited(&route)));
            }
        }
    }
    found
}

/// The routes to adopt, but for those that only the built-in router reads.
pub fn targets(view: TableView<'_>) -> Vec<Target> {
    let mut routes = routes_to_service(view);
    routes.retain(|(target, route)| {
        view.table.adopts(view.release.namespace(), &route.id()) && parents_of(view.release.reader, target).others
    });
    routes.into_iter().map(|(target, _)| target).collect()
}

/// Those of them that can be split. The others are among the warnings.
pub fn rendered(view: TableView<'_>) -> Vec<RenderedRoute> {
    if !view.table.reaches_canary() {
        return Vec::new();
    }
    targets(view).iter().filter_map(|target| render_shares(view, target).ok()).collect()
}

/// Why some step could not be laid over the route.
pub fn refusal(view: TableView<'_>, target: &Target, route: &Value) -> Option<Problem> {
    let parents = parents_of(view.release.reader, target);
    for (_, table) in view.release.tables_from(0).iter().filter(|(_, table)| table.service == view.table.service) {
        if parents.built_in
            && let Some(problem) = built_in::refusal_to_adopt(view.release, table, route)
        {
            return Some(problem);
        }
        if parents.others
            && let Err(obstacle) = render_shares(TableView { table, ..view }, target)
        {
            return Some(obstacle.problem);
        }
    }
    None
}
