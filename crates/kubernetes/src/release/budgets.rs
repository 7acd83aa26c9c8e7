//! Disruption budgets. The user's go on counting stable alone, and the canary gets one of its own.

use laneway_api::{json::Json, kind::Kind, status::Stage};
use laneway_routers::Objects;
use serde_json::{Value, json};

use super::{
    ReleaseView,
    deployment::{DeploymentView, pod_labels},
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
    let most = &budget["spec"]["maxUnavailable"];
    let fewest = &budget["spec"]["minAvailable"];
    *most == 0 || *most == "0%" || *fewest == "100%" || *fewest == replicas
}

impl ReleaseView<'_> {
    fn users_budgets(&self, workload: &DeploymentView) -> Vec<Value> {
        let mut budgets = self.reader.list(&Kind::BUDGET, Some(&workload.key.namespace));
        budgets.retain(|budget| budget.label(names::GENERATED).is_none());
        budgets
    }

    fn stables_budgets(&self, workload: &DeploymentView) -> Vec<Value> {
        let Some(stable) = self.known_stable(workload).and_then(|stable| workload.set_of(stable)) else {
            return Vec::new();
        };
        let labels = shared(pod_labels(&stable.object));
        let mut budgets = self.users_budgets(workload);
        budgets.retain(|budget| selects_pods(&unedited(budget), &labels));
        budgets
    }

    /// The canary's hash, while its pods are not the Deployment's.
    fn hash_apart(&self, workload: &DeploymentView) -> Option<String> {
        let is_apart = workload.canary.is_some() || self.stage(workload)? <= Stage::Promoting;
        self.canary_hash(workload).filter(|_| is_apart)
    }

    /// With one pod, an eviction would leave the canary's routes with no endpoint.
    pub(super) fn fewest_canary_pods(&self, workload: &DeploymentView) -> u32 {
        let is_routed = self.status.release.is_some() && self.status.traffic.routed;
        if is_routed && !self.stables_budgets(workload).is_empty() { 2 } else { 0 }
    }

    /// One pod at a time may be evicted, unless the user allows none.
    pub(super) fn canary_budget(&self, workload: &DeploymentView) -> Option<Value> {
        let hash = self.hash_apart(workload)?;
        let replicas = workload.deployment.as_ref()?.replicas;
        let allowed =
            self.stables_budgets(workload).into_iter().map(|one| u32::from(!allows_no_eviction(&one, replicas)));
        Some(json!({
            "apiVersion": "policy/v1",
            "kind": Kind::BUDGET.name,
            "metadata": {"name": names::canary_set(workload.name(), &hash)},
            "spec": {
                "maxUnavailable": allowed.min()?,
                "unhealthyPodEvictionPolicy": "AlwaysAllow",
                "selector": {"matchLabels": {names::HASH: hash}},
            },
        }))
    }

    /// Kubernetes refuses to evict a pod that two budgets count.
    pub(super) fn budget_edits(&self, workload: &DeploymentView) -> Vec<Pin> {
        let Some(hash) = self.hash_apart(workload).filter(|_| !self.stables_budgets(workload).is_empty()) else {
            return Vec::new();
        };
        let labels = self.canary_labels(workload).map(shared).unwrap_or_default();
        let counting = self.users_budgets(workload).into_iter().filter(|one| selects_pods(&unedited(one), &labels));
        counting.map(|object| Pin { object, edit: Edit::Exclude { hash: hash.clone() }, set: None }).collect()
    }

    /// The canary's budget goes once its pods are the Deployment's, or the user's budget has gone.
    pub(super) fn drop_canary_budget(&self, workload: &DeploymentView) -> Option<Write> {
        self.stage(workload).filter(|stage| *stage < Stage::Removing)?;
        let budget = workload.supporting_objects.iter().find(|one| Kind::of(one) == Kind::BUDGET)?;
        self.canary_budget(workload).is_none().then(|| Write::delete(budget))
    }
}
