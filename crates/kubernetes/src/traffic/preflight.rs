//! Trying every step beforehand, so that none is refused once traffic has moved.

use laneway_api::{share::Share, table::RouteTable};
use laneway_routers::Dialect;

use super::{
    adoption, built_in,
    render::{self, RenderedRoute},
    subsets,
    table::TableView,
    target_groups,
};
use crate::context::{Obstacle, ROUTING};

/// Each route of a table as it would be. `field` is what a refusal is blamed on.
pub fn rendered_routes(view: TableView<'_>, field: &str) -> Result<Vec<RenderedRoute>, Obstacle> {
    let named = view.targets().into_iter().map(|target| render::route(view, &target, field));
    named.chain(adoption::rendered(view).into_iter().map(Ok)).collect()
}

/// `tables` are those that one hop will have, step after step, and `view` has the first.
pub fn obstacles(view: TableView<'_>, tables: &[(String, RouteTable)]) -> Vec<Obstacle> {
    let TableView { release, member, .. } = view;
    let targets = view.targets();
    let mut obstacles = built_in::obstacles(release, tables);
    obstacles.extend(subsets::obstacle(view));
    obstacles.extend(target_groups::obstacle(view));
    let mut dialects = targets.iter().flat_map(|target| target.backend.dialects());
    if let Some(told) = release.intent.routing.as_ref().and_then(|routing| routing.router)
        && !view.table.is_inner()
        && dialects.all(|dialect| dialect.router != told)
    {
        let message = format!("{told} reads none of the kinds in `routeRefs`");
        obstacles.push(Obstacle::unsupported(&format!("{ROUTING}.router"), message, "correct it, or leave it out"));
    }
    for target in &targets {
        if let Ok(route) = view.route(target) {
            obstacles.extend(view.routers(target, &route).1);
            let generated = member.generated.supporting.iter().chain(&member.generated.overlays);
            let routes = generated.filter(|object| object["kind"] == route["kind"]).chain([&route]);
            obstacles.extend(routes.filter_map(|route| target.refusal(route, release.reader)));
        }
        let refusal =
            |(field, table): &(String, RouteTable)| render::refusal(TableView { table, ..view }, target, field);
        obstacles.extend(tables.iter().find_map(refusal));
    }
    obstacles
}

/// The coarsest step of any router at which the table's traffic is split.
pub fn finest_weight(view: TableView<'_>) -> Share {
    let mut finest = Share::NONE;
    for target in view.targets() {
        let Ok(route) = view.route(&target) else { continue };
        let routers = view.routers(&target, &route).0;
        let dialects = target.backend.dialects().iter().filter(|dialect| routers.contains(&dialect.router));
        finest = dialects.map(Dialect::finest_reliable).fold(finest, Share::max);
    }
    finest
}
