//! Changing traffic safely: the routes to aim for, and one recorded change at a time, which the router then confirms.

use laneway_api::{
    share::Share,
    status::{Confirmation, Traffic, Version},
    table::RouteTable,
};

use super::{Pass, View, report::with_cause};
use crate::{
    layout::{Layout, exposes_more},
    observed::{Pods, Routes},
};

/// The routes that a release aims for.
#[derive(Clone, PartialEq)]
pub struct Goal {
    pub weight: Share,
    pub tables: Vec<RouteTable>,
}

impl Goal {
    pub fn new(view: View, layout: &Layout, revision: &str) -> Self {
        let changed = |name: &str| view.members.iter().any(|member| member.name == name && member.canary.is_some());
        Self { weight: layout.weight, tables: layout.tables(view.intent, revision, &view.traffic.tables, changed) }
    }

    /// Nothing reaches the canary; only the routes that outlive a release remain.
    pub fn closed(view: View) -> Self {
        let mut goal = Self::new(view, &Layout::default(), "");
        if view.intent.deleting {
            for table in &mut goal.tables {
                table.entries.clear();
            }
        }
        goal
    }

    pub fn recorded(traffic: &Traffic) -> Self {
        Self { weight: traffic.weight, tables: traffic.tables.clone() }
    }

    /// On the way back, a lasting route that leads to stable stays so, whatever the steps have come to say of it.
    pub fn keeping_closed_routes(mut self, traffic: &Traffic) -> Self {
        for table in &mut self.tables {
            let recorded = traffic.tables.iter().filter(|recorded| recorded.service == table.service);
            let closed = recorded.flat_map(|recorded| &recorded.entries).filter(|entry| !entry.reaches_canary());
            for entry in &mut table.entries {
                if let Some(closed) = closed.clone().find(|closed| closed.name == entry.name) {
                    entry.clone_from(closed);
                }
            }
        }
        self
    }

    pub fn is_recorded(&self, traffic: &Traffic) -> bool {
        self.weight == traffic.weight && self.tables == traffic.tables
    }

    pub fn reaches_baseline(&self) -> bool {
        self.tables.iter().any(RouteTable::reaches_baseline)
    }

    pub fn raises_canary(&self, traffic: &Traffic) -> bool {
        self.weight > traffic.weight || exposes_more(&self.tables, &traffic.tables)
    }

    /// Why stable cannot take back the weight that this goal gives it.
    ///
    /// Waiting for every stable pod would let one sick pod keep users on a broken canary. So it is enough that
    /// half are ready, or as many as the canary has.
    pub fn stable_shortfall(&self, view: View) -> Option<String> {
        if self.weight >= view.traffic.weight {
            return None;
        }
        for member in view.members.iter().filter(|member| member.canary.is_some()) {
            let Some(workload) = view.observed.workloads.get(&member.name) else { continue };
            let Pods { ready, wanted } = workload.stable_pods;
            let wanted = member.stable_pods.unwrap_or(wanted);
            if ready < wanted.div_ceil(2).min(workload.ready_canaries()) {
                let of = view.of(member);
                let few =
                    format!("stable{of} has {ready} of {wanted} replicas ready, too few to take the traffic back");
                return Some(with_cause(few, workload.stable_trouble.as_ref()));
            }
        }
        None
    }
}

/// Records how far the router has come with the recorded traffic, and the weight that it has confirmed.
pub fn note_confirmation(Pass { intent, observed, clock, status, .. }: &mut Pass) {
    let routes = observed.routes;
    let traffic = &mut status.traffic;
    // What the router has confirmed once stays confirmed, for as long as its routes are the same.
    let is_in_place = matches!(routes, Routes::Written | Routes::Confirmed(_));
    if !is_in_place || routes == Routes::Written && traffic.confirmed_at.is_none() {
        traffic.confirmation = None;
        traffic.accepted_at = None;
        traffic.confirmed_at = None;
    }
    if let Routes::Confirmed(how) = routes
        && traffic.confirmed_at.is_none()
    {
        traffic.confirmation = Some(how);
        let accepted = *traffic.accepted_at.get_or_insert(clock.now);
        if how == Confirmation::Acked || clock.is_due(intent.settle().after(accepted)) {
            traffic.confirmed_at = Some(clock.now);
        }
    }
    if is_in_place {
        traffic.rising = false;
    } else if routes == Routes::Dropped {
        traffic.rising = traffic.reaches_canary();
        status.weight = Share::NONE;
    }
    if traffic.confirmed_at.is_some() {
        status.weight = traffic.weight;
    }
}

/// The traffic to record next on the way to `goal` and `pin`. If nothing changes, it keeps its serial number.
pub fn towards(view: View, goal: Goal, pin: Option<Version>) -> Traffic {
    let traffic = view.traffic;
    let confirmed = traffic.confirmed_at.is_some();
    // Between two versions a Service selects both, so that it is never without an endpoint.
    let no_canary = view.changed().all(|(_, workload)| workload.canary.is_none());
    let may_pin = traffic.pin == pin || traffic.pin.is_none() && (confirmed || no_canary);
    let pin = if may_pin { pin } else { None };
    if traffic.pin == pin && goal.is_recorded(traffic) {
        return traffic.clone();
    }
    let raises = goal.raises_canary(traffic);
    let is_returning = pin == Some(Version::Stable) && (traffic.pin.is_none() || traffic.pin_returns && !confirmed);
    let mut next = Traffic {
        pin_returns: is_returning && goal.weight == Share::ALL && traffic.is_lane(),
        serial: traffic.serial + 1,
        routed: traffic.routed,
        weight: goal.weight,
        pin,
        tables: goal.tables,
        ..Traffic::default()
    };
    // A rise that was never written is part of the next change too, unless that change closes the routes.
    let closes = !next.reaches_canary() || traffic.is_open() && !next.is_open();
    next.rising = raises || traffic.rising && !closes;
    next
}

/// Whether the router has confirmed both `goal` and `pin`.
pub fn has_reached(traffic: &Traffic, goal: &Goal, pin: Version) -> bool {
    traffic.confirmed_at.is_some() && traffic.pin == Some(pin) && goal.is_recorded(traffic)
}
