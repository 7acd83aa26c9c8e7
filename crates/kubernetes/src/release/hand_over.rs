//! Making the canary's revision the Deployment's own.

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
        let (revision, deployment) = (self.canary_revision(workload)?, workload.deployment.as_ref()?);
        let is_new = |set: &&ReplicaSet| set.revision.name == revision.name;
        let available = workload.own.iter().filter(is_new).map(|set| set.available).max()?;
        let alone = workload.own.iter().all(|set| set.wanted == 0 || is_new(&set))
            && workload.parked.iter().all(|set| set.wanted == 0);
        // While the canary's pods are apart they are about to go, so the Deployment's must all be there.
        (alone && (workload.canary.is_none() || available >= deployment.replicas)).then(|| revision.clone())
    }

    /// With another template held, only a swap is left, and pods with the canary's own metadata cannot be swapped in.
    pub(super) fn cannot_hand_over(&self, workload: &DeploymentView) -> bool {
        workload
            .canary
            .as_ref()
            .zip(workload.deployment.as_ref())
            .is_some_and(|(canary, deployment)| canary.is_patched() && deployment.desired.name != canary.revision.name)
    }

    pub(super) fn rolls(&self, workload: &DeploymentView) -> bool {
        workload.canary.as_ref().is_some_and(ReplicaSet::is_patched)
            || self.release_object.rollout.spec.promotion == Some(Promotion::Rolling)
    }

    pub(super) fn hand_over(&self, workload: &DeploymentView) -> Option<Write> {
        let deployment = workload
            .deployment
            .as_ref()
            .filter(|_| self.handed_over(workload).is_none() && !self.cannot_hand_over(workload))?;
        let Some(canary) = &workload.canary else {
            let old = workload.parked.iter().find(|set| set.wanted > 0).filter(|_| self.canary_set(workload).is_some());
            return Some(old.map_or(Write::Wait, |old| old.scale(0)));
        };
        // Once another template is held, the Deployment can no longer roll to this one.
        Some(match self.rolls(workload) && deployment.desired.name == canary.revision.name {
            true => workload
                .parked
                .first()
                .map(|set| set.give(&deployment.object))
                .unwrap_or_else(|| if deployment.paused { deployment.release() } else { Write::Wait }),
            false => self.swap(workload, deployment, canary),
        })
    }

    /// A paused Deployment with two active ReplicaSets would shrink the canary, so it never has two.
    fn swap(&self, workload: &DeploymentView, deployment: &Deployment, canary: &ReplicaSet) -> Write {
        if !deployment.paused {
            return deployment.hold();
        }
        // The empty ones go first, or the Deployment would fill one.
        if let Some(set) = workload.own.iter().min_by_key(|set| set.wanted) {
            return if canary.available == 0 {
                Write::Wait
            } else {
                self.with_config_map(workload, |config_map| set.give(config_map))
            };
        }
        let number = workload.parked.iter().map(ReplicaSet::number).max().unwrap_or(0) + 1;
        let mut patch = canary.transfer(&deployment.object);
        patch.put(&["metadata", "labels"], json!(pod_labels(&canary.object)));
        patch.put(&["metadata", "labels", names::GENERATED], Value::Null);
        patch.put(&["metadata", "annotations", names::OWNER], Value::Null);
        patch.put(&["metadata", "annotations", names::NUMBER], number.to_string());
        Write::patch(&canary.object, patch)
    }
}
