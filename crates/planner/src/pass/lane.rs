//! A lane's traffic: an order of routes in which versions never mix, and a warning if requests get lost on the way.

use itertools::Itertools;
use laneway_api::{
    share::Share,
    span::Span,
    status::{Release, Stage, Version},
    table::RouteTable,
};

use super::{Goal, View, state::is_promoted};
use crate::observed::Routes;

/// Once so many requests have entered, a member that has seen none is worth a warning.
const FEWEST_FOR_A_WARNING: u64 = 20;
/// New counts do not wake the planner, so it polls them.
const POLL_INTERVAL: Span = Span::seconds(3);

/// The routes to record next on the way to `goal`. Inner hops open before the entry, and close after it has drained.
pub fn next_goal(view: View, goal: &Goal, release: &Release) -> Goal {
    let traffic = view.traffic;
    // With one version left, or with a hop that no router carries, no order would help.
    if !traffic.is_lane() || is_promoted(release) || view.observed.routes == Routes::Dropped {
        return goal.clone();
    }
    let confirmed = traffic.confirmed_at.is_some();
    let is_pinned = traffic.pin == Some(Version::Stable) && (confirmed || !traffic.pin_returns);
    // An untagged request goes by the pins, so every request is tagged until they are all back.
    if traffic.weight == Share::ALL && goal.weight != Share::ALL && !is_pinned {
        return Goal::recorded(traffic);
    }
    let wants_hops = goal.tables.iter().any(RouteTable::is_inner);
    let has_hops = traffic.tables.iter().any(RouteTable::is_inner);
    match (traffic.is_open(), wants_hops) {
        (false, true) if !has_hops || !confirmed => with_closed_entry(&goal.tables),
        (true, false) if has_hops => with_closed_entry(&traffic.tables),
        // Inner hops that were never written have nothing to drain.
        (false, false) if has_hops && !traffic.rising && !view.is_drained() => Goal::recorded(traffic),
        _ => goal.clone(),
    }
}

/// The entry keeps only the route that strips clients' tags.
fn with_closed_entry(tables: &[RouteTable]) -> Goal {
    let mut tables = tables.to_vec();
    for table in &mut tables {
        if let Some(hop) = &mut table.hop {
            hop.compared = false;
        }
        if !table.is_inner() {
            table.entries.retain(|entry| entry.strips);
            table.affinity = None;
        }
    }
    Goal { weight: Share::NONE, tables }
}

/// The lane that this one waits for. A promotion must tag every request, so two at one entry take turns.
pub fn waits_for<'a>(view: View<'a>, release: &Release) -> Option<&'a String> {
    if release.stage == Stage::Promoting { view.observed.ahead.as_ref() } else { None }
}

/// Whether callers of the Services themselves may be moved, which would mix any untagged request still under way.
pub fn may_move_pins(view: View) -> bool {
    !view.traffic.is_lane() || view.traffic.pin != Some(Version::Stable) || view.is_drained()
}

/// Names the canaries that get none of the requests that enter the lane.
pub fn unreached_warning(view: View) -> Option<String> {
    let tag = &view.intent.lane.as_ref()?.tag;
    if !view.traffic.is_open() {
        return None;
    }
    view.clock.wake_at(POLL_INTERVAL.after(view.clock.now));
    let arrivals = &view.observed.arrivals;
    // Prometheus counts what the built-in router does not see.
    let scraped = view.changed().filter(|(member, _)| !arrivals.by_member.contains_key(&member.name));
    let scraped = scraped.filter_map(|(member, _)| Some((&member.name, &member.evidence.as_ref()?.canary_requests)));
    let scraped = Vec::from_iter(scraped);
    let entered = scraped.iter().map(|(_, requests)| **requests).fold(arrivals.entered, u64::max);
    let unreached = scraped.into_iter().chain(&arrivals.by_member).filter(|(_, requests)| **requests == 0);
    let names = unreached.map(|(name, _)| name).join(", ");
    let cause = format!("An application on the way may be dropping {tag}");
    let warning = format!("requests enter the lane, but none reaches the canary of {names}. {cause}");
    (entered >= FEWEST_FOR_A_WARNING && !names.is_empty()).then_some(warning)
}
