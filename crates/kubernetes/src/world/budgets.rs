//! Disruption budgets. The user's go on counting stable alone, and the canary gets one of its own.

use laneway_api::{json::Json, kind::Kind, status::Stage};
use laneway_routers::Objects;
use serde_json::{Value, json};

use super::{
    World,
    fleet::{Fleet, pod_labels},
    pins::{Pin, shared},
    selects_pods,
};
use crate::{
    edit::{Edit, unedited},
    names,
    write::Write,
};

/// Whether a budget lets none of so many pods be evicted.
fn allows_no_eviction(budget: &Value, replicas: u32) -> bool {
    let (most, fewest) = (&budget["spec"]["maxUnavailable"], &budget["spec"]["minAvailable"]);
    *most == 0 || *most == "0%" || *fewest == "100%" || *fewest == replicas
}

impl World<'_> {
    fn users_budgets(&self, fleet: &Fleet) -> Vec<Value> {
        let mut budgets = self.reader.list(&Kind::BUDGET, Some(&fleet.key.namespace));
        budgets.retain(|budget| budget.label(names::GENERATED).is_none());
        budgets
    }

    fn stables_budgets(&self, fleet: &Fleet) -> Vec<Value> {
        let Some(stable) = self.known_stable(fleet).and_then(|stable| fleet.set_of(stable)) else { return Vec::new() };
        let labels = shared(pod_labels(&stable.object));
        let mut budgets = self.users_budgets(fleet);
        budgets.retain(|budget| selects_pods(&unedited(budget), &labels));
        budgets
    }

    /// The canary's hash, while its pods are not the Deployment's.
    fn hash_apart(&self, fleet: &Fleet) -> Option<String> {
        let is_apart = fleet.canary.is_some() || self.stage(fleet)? <= Stage::Promoting;
        self.canary_hash(fleet).filter(|_| is_apart)
    }

    /// With one pod, an eviction would leave the canary's routes with no endpoint.
    pub(super) fn fewest_canary_pods(&self, fleet: &Fleet) -> u32 {
        let is_routed = self.status.release.is_some() && self.status.traffic.routed;
        if is_routed && !self.stables_budgets(fleet).is_empty() { 2 } else { 0 }
    }

    /// One pod at a time may be evicted, unless the user allows none.
    pub(super) fn canary_budget(&self, fleet: &Fleet) -> Option<Value> {
        let hash = self.hash_apart(fleet)?;
        let replicas = fleet.deployment.as_ref()?.replicas;
        let allowed = self.stables_budgets(fleet).into_iter().map(|one| u32::from(!allows_no_eviction(&one, replicas)));
        Some(json!({
            "apiVersion": "policy/v1",
            "kind": Kind::BUDGET.name,
            "metadata": {"name": names::canary_set(fleet.name(), &hash)},
            "spec": {
                "maxUnavailable": allowed.min()?,
                "unhealthyPodEvictionPolicy": "AlwaysAllow",
                "selector": {"matchLabels": {names::HASH: hash}},
            },
        }))
    }

    /// Kubernetes refuses to evict a pod that two budgets count.
    pub(super) fn budget_edits(&self, fleet: &Fleet) -> Vec<Pin> {
        let Some(hash) = self.hash_apart(fleet).filter(|_| !self.stables_budgets(fleet).is_empty()) else {
            return Vec::new();
        };
        let labels = self.canary_labels(fleet).map(shared).unwrap_or_default();
        let counting = self.users_budgets(fleet).into_iter().filter(|one| selects_pods(&unedited(one), &labels));
        counting.map(|object| Pin { object, edit: Edit::Exclude { hash: hash.clone() }, set: None }).collect()
    }

    /// The canary's budget goes once its pods are the Deployment's, or the user's budget has gone.
    pub(super) fn drop_canary_budget(&self, fleet: &Fleet) -> Option<Write> {
        self.stage(fleet).filter(|stage| *stage < Stage::Removing)?;
        let budget = fleet.companions.iter().find(|one| Kind::of(one) == Kind::BUDGET)?;
        self.canary_budget(fleet).is_none().then(|| Write::delete(budget))
    }
}
