//! Making the canary's revision the Deployment's own, by a swap of ReplicaSets or by a rolling update.

use laneway_api::{json::Json, rollout::Promotion, status::Revision};
use serde_json::{Value, json};

use super::{
    ReleaseView,
    deployment::{Deployment, DeploymentView, ReplicaSet, pod_labels},
};
use crate::{names, write::Write};

impl ReleaseView<'_> {
    /// The canary's revision, once the Deployment runs it and nothing else.
    pub(super) fn handed_over(&self, workload: &DeploymentView) -> Option<Revision> {
        let revision = self.canary_revision(workload)?;
        let deployment = workload.deployment.as_ref()?;
        let is_new = |set: &ReplicaSet| set.revision.name == revision.name;
        let available = workload.own.iter().filter(|set| is_new(set)).map(|set| set.available).max()?;
        let has_old_pods = workload.own.iter().any(|set| set.wanted > 0 && !is_new(set))
            || workload.parked.iter().any(|set| set.wanted > 0);
        // After a rolling update the canary's own pods are removed, so the Deployment's must all be there.
        let is_still_rolling = workload.canary.is_some() && available < deployment.replicas;
        if has_old_pods || is_still_rolling {
            return None;
        }
        Some(revision.clone())
    }

    /// Once a newer template is held, the Deployment cannot roll to the canary's. That leaves a swap, and pods with the
    /// canary's own metadata cannot be swapped in.
    pub(super) fn cannot_hand_over(&self, workload: &DeploymentView) -> bool {
        let (Some(canary), Some(deployment)) = (&workload.canary, &workload.deployment) else { return false };
        canary.is_patched() && deployment.desired.name != canary.revision.name
    }

    pub(super) fn rolls(&self, workload: &DeploymentView) -> bool {
        workload.canary.as_ref().is_some_and(ReplicaSet::is_patched)
            || self.release_object.rollout.spec.promotion == Some(Promotion::Rolling)
    }

    pub(super) fn hand_over(&self, workload: &DeploymentView) -> Option<Write> {
        let deployment = workload.deployment.as_ref()?;
        if self.handed_over(workload).is_some() || self.cannot_hand_over(workload) {
            return None;
        }
        Some(match &workload.canary {
            None => self.scale_down_old_pods(workload),
            Some(canary) if self.rolls(workload) && deployment.desired.name == canary.revision.name => {
                roll(workload, deployment)
            }
            Some(canary) => self.swap(workload, deployment, canary),
        })
    }

    /// Takes the Deployment's ReplicaSets away one by one, and then gives it the canary's. A paused Deployment with two
    /// active ReplicaSets would shrink the canary, so it never has two.
    fn swap(&self, workload: &DeploymentView, deployment: &Deployment, canary: &ReplicaSet) -> Write {
        if !deployment.paused {
            return deployment.hold();
        }
        // The empty ReplicaSets go first, or the Deployment would fill one.
        if let Some(set) = workload.own.iter().min_by_key(|set| set.wanted) {
            if canary.available == 0 {
                return Write::Wait;
            }
            return self.with_config_map(workload, |config_map| set.give(config_map));
        }
        let number = workload.parked.iter().map(ReplicaSet::number).max().unwrap_or(0) + 1;
        let mut patch = canary.transfer(&deployment.object);
        patch.put(&["metadata", "labels"], json!(pod_labels(&canary.object)));
        patch.put(&["metadata", "labels", names::GENERATED], Value::Null);
        patch.put(&["metadata", "annotations", names::OWNER], Value::Null);
        patch.put(&["metadata", "annotations", names::NUMBER], number.to_string());
        Write::patch(&canary.object, patch)
    }

    /// The end of a swap: the Deployment has the canary's ReplicaSet, and the parked ones still have the old pods.
    fn scale_down_old_pods(&self, workload: &DeploymentView) -> Write {
        if self.canary_set(workload).is_none() {
            return Write::Wait;
        }
        match workload.parked.iter().find(|set| set.wanted > 0) {
            Some(old) => old.scale(0),
            None => Write::Wait,
        }
    }
}

/// Gives the Deployment its ReplicaSets back, and then lets it roll by its own strategy.
fn roll(workload: &DeploymentView, deployment: &Deployment) -> Write {
    if let Some(set) = workload.parked.first() {
        set.give(&deployment.object)
    } else if deployment.paused {
        deployment.resume()
    } else {
        Write::Wait
    }
}
