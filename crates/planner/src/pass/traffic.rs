//! Changing traffic safely: one recorded change at a time, confirmed, then drained.

use laneway_api::{
    share::Share,
    span::Span,
    status::{Confirmation, Release, Traffic, Version},
    table::RouteTable,
};

use super::{Pass, ready_canaries, with_cause};
use crate::{
    layout::{Layout, exposes_more},
    observed::Routes,
};

/// The routes that are aimed for.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Goal {
    pub weight: Share,
    pub tables: Vec<RouteTable>,
}

impl Pass<'_> {
    pub(super) fn goal(&self, layout: &Layout<'_>, revision: &str) -> Goal {
        let changed = |name: &str| self.status.members.iter().any(|one| one.name == name && one.canary.is_some());
        Goal {
            weight: layout.weight,
            tables: layout.tables(self.intent, revision, &self.status.traffic.tables, changed),
        }
    }

    /// Nothing reaches the canary; only the routes that outlive a release remain.
    pub(super) fn closed_goal(&self) -> Goal {
        let mut goal = self.goal(&Layout::default(), "");
        if self.intent.deleting {
            goal.tables.iter_mut().for_each(|table| table.entries.clear());
        }
        goal
    }

    pub(super) fn recorded_goal(&self) -> Goal {
        Goal { weight: self.status.traffic.weight, tables: self.status.traffic.tables.clone() }
    }

    pub(super) fn note_confirmation(&mut self) {
        let mut traffic = self.status.traffic.clone();
        match self.observed.routes {
            Routes::Differ => traffic = unconfirmed(traffic),
            Routes::Dropped => (traffic, self.status.weight) = (unconfirmed(traffic), Share::NONE),
            // A router that has not spoken yet starts no clock, but what it confirmed once stays confirmed.
            Routes::Written if traffic.confirmed_at.is_none() => traffic = unconfirmed(traffic),
            Routes::Confirmed(how) if traffic.confirmed_at.is_none() => {
                traffic.confirmation = Some(how);
                let accepted = *traffic.accepted_at.get_or_insert(self.now);
                if how == Confirmation::Acked || self.is_due(self.intent.settle().after(accepted)) {
                    traffic.confirmed_at = Some(self.now);
                }
            }
            Routes::Written | Routes::Confirmed(_) => {}
        }
        match self.observed.routes {
            Routes::Confirmed(_) | Routes::Written => traffic.rising = false,
            Routes::Dropped => traffic.rising = traffic.reaches_canary(),
            Routes::Differ => {}
        }
        if traffic.confirmed_at.is_some() {
            self.status.weight = traffic.weight;
        }
        self.status.traffic = traffic;
    }

    /// Records the next change on the way to `goal` and `pin`. Returns whether both are confirmed.
    pub(super) fn steer(&mut self, goal: Goal, pin: Option<Version>, release: Option<&Release>) -> bool {
        let whole = goal.clone();
        let goal = self.staged(&goal, release);
        let traffic = &self.status.traffic;
        let confirmed = traffic.confirmed_at.is_some();
        // Between two versions a Service selects both, so that it is never without an endpoint.
        let no_canary = self.changed().all(|(_, workload)| workload.canary.is_none());
        let next_pin = pin.filter(|_| traffic.pin == pin || traffic.pin.is_none() && (confirmed || no_canary));
        if traffic.pin == next_pin && self.recorded_goal() == goal {
            return confirmed && next_pin == pin && goal == whole;
        }
        let raises = self.raises_canary(&goal);
        let Goal { weight, tables } = goal;
        let is_returning =
            next_pin == Some(Version::Stable) && (traffic.pin.is_none() || traffic.pin_returns && !confirmed);
        let mut next = Traffic {
            pin_returns: is_returning && weight == Share::ALL && traffic.is_lane(),
            serial: traffic.serial + 1,
            routed: traffic.routed,
            weight,
            pin: next_pin,
            tables,
            ..Traffic::default()
        };
        // A rise that was never written is part of the next change too, unless that one closes the routes.
        let closes = !next.reaches_canary() || traffic.is_open() && !next.is_open();
        next.rising = raises || traffic.rising && !closes;
        self.status.traffic = next;
        false
    }

    /// Whether the recorded traffic has been in force for `drain`.
    pub(super) fn is_drained(&mut self) -> bool {
        let drain = if self.status.traffic.routed { self.intent.drain() } else { Span::ZERO };
        self.status.traffic.confirmed_at.is_some_and(|confirmed| self.is_due(drain.after(confirmed)))
    }

    pub(super) fn raises_canary(&self, goal: &Goal) -> bool {
        goal.weight > self.status.traffic.weight || exposes_more(&goal.tables, &self.status.traffic.tables)
    }

    /// Why stable cannot take back the weight that `goal` gives it.
    ///
    /// Waiting for every stable pod would let one sick pod keep users on a broken canary. So it is enough that
    /// half are ready, or as many as the canary has.
    pub(super) fn stable_shortfall(&self, goal: &Goal) -> Option<String> {
        if goal.weight >= self.status.traffic.weight {
            return None;
        }
        self.status.members.iter().find_map(|member| {
            let workload = self.observed.workloads.get(&member.name).filter(|_| member.canary.is_some())?;
            let stable = workload.stable_pods;
            (stable.ready < stable.wanted.div_ceil(2).min(ready_canaries(workload))).then(|| {
                let of = self.of(member);
                let ready = stable.ready;
                let wanted = stable.wanted;
                let few = format!("stable{of} has {ready} of {wanted} pods ready, too few to take the traffic back");
                with_cause(few, workload.stable_trouble.as_ref())
            })
        })
    }
}

fn unconfirmed(traffic: Traffic) -> Traffic {
    Traffic { confirmation: None, accepted_at: None, confirmed_at: None, ..traffic }
}
