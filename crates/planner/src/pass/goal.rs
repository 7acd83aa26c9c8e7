//! The routes that a release aims for, and whether the pods can carry them.

use laneway_api::{share::Share, status::Traffic, table::RouteTable};

use super::{View, report::with_cause};
use crate::{
    layout::{Layout, exposes_more},
    observed::Pods,
};

#[derive(Clone, Debug, PartialEq)]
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
            goal.tables.iter_mut().for_each(|table| table.entries.clear());
        }
        goal
    }

    pub fn recorded(traffic: &Traffic) -> Self {
        Self { weight: traffic.weight, tables: traffic.tables.clone() }
    }

    pub fn is_recorded(&self, traffic: &Traffic) -> bool {
        self.weight == traffic.weight && self.tables == traffic.tables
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
            if ready < wanted.div_ceil(2).min(workload.ready_canaries()) {
                let of = view.of(member);
                let few = format!("stable{of} has {ready} of {wanted} pods ready, too few to take the traffic back");
                return Some(with_cause(few, workload.stable_trouble.as_ref()));
            }
        }
        None
    }
}
