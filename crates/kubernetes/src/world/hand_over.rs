//! Making the canary's revision the Deployment's own.

use laneway_api::{json::Json, rollout::Promotion, status::Revision};
use serde_json::{Value, json};

use super::{
    World,
    fleet::{Deployment, Fleet, Set, pod_labels},
};
use crate::{names, write::Write};

impl World<'_> {
    /// The canary's revision, once the Deployment runs it and nothing else.
    pub(super) fn handed_over(&self, fleet: &Fleet) -> Option<Revision> {
        let (revision, deployment) = (self.canary_revision(fleet)?, fleet.deployment.as_ref()?);
        let is_new = |set: &&Set| set.revision.name == revision.name;
        let available = fleet.own.iter().filter(is_new).map(|set| set.available).max()?;
        let alone = fleet.own.iter().all(|set| set.wanted == 0 || is_new(&set))
            && fleet.parked.iter().all(|set| set.wanted == 0);
        // While the canary's pods are apart they are about to go, so the Deployment's must all be there.
        (alone && (fleet.canary.is_none() || available >= deployment.replicas)).then(|| revision.clone())
    }

    /// With another template held, only a swap is left, and pods with the canary's own metadata cannot be swapped in.
    pub(super) fn cannot_hand_over(&self, fleet: &Fleet) -> bool {
        fleet
            .canary
            .as_ref()
            .zip(fleet.deployment.as_ref())
            .is_some_and(|(canary, deployment)| canary.is_patched() && deployment.desired.name != canary.revision.name)
    }

    pub(super) fn rolls(&self, fleet: &Fleet) -> bool {
        fleet.canary.as_ref().is_some_and(Set::is_patched)
            || self.subject.rollout.spec.promotion == Some(Promotion::Rolling)
    }

    pub(super) fn hand_over(&self, fleet: &Fleet) -> Option<Write> {
        let deployment =
            fleet.deployment.as_ref().filter(|_| self.handed_over(fleet).is_none() && !self.cannot_hand_over(fleet))?;
        let Some(canary) = &fleet.canary else {
            let old = fleet.parked.iter().find(|set| set.wanted > 0).filter(|_| self.canary_set(fleet).is_some());
            return Some(old.map_or(Write::Wait, |old| old.scale(0)));
        };
        // Once another template is held, the Deployment can no longer roll to this one.
        Some(match self.rolls(fleet) && deployment.desired.name == canary.revision.name {
            true => fleet
                .parked
                .first()
                .map(|set| set.give(&deployment.object))
                .unwrap_or_else(|| if deployment.paused { deployment.release() } else { Write::Wait }),
            false => self.swap(fleet, deployment, canary),
        })
    }

    /// A paused Deployment with two active ReplicaSets would shrink the canary, so it never has two.
    fn swap(&self, fleet: &Fleet, deployment: &Deployment, canary: &Set) -> Write {
        if !deployment.paused {
            return deployment.hold();
        }
        // The empty ones go first, or the Deployment would fill one.
        if let Some(set) = fleet.own.iter().min_by_key(|set| set.wanted) {
            return if canary.available == 0 {
                Write::Wait
            } else {
                self.with_anchor(fleet, |anchor| set.give(anchor))
            };
        }
        let number = fleet.parked.iter().map(Set::number).max().unwrap_or(0) + 1;
        let mut patch = canary.transfer(&deployment.object);
        patch.put(&["metadata", "labels"], json!(pod_labels(&canary.object)));
        patch.put(&["metadata", "labels", names::GENERATED], Value::Null);
        patch.put(&["metadata", "annotations", names::OWNER], Value::Null);
        patch.put(&["metadata", "annotations", names::NUMBER], number.to_string());
        Write::patch(&canary.object, patch)
    }
}
