//! A Deployment's bookkeeping: its label, its hold, and the ReplicaSets that a held Deployment must not have.

use laneway_api::{json::Json, status::Stage};

use super::{
    ReleaseView,
    deployment::{Deployment, DeploymentView, ReplicaSet, is_observed},
    past::letting_go,
};
use crate::{
    names,
    write::{Seen, Write},
};

impl ReleaseView<'_> {
    pub(super) fn maintain(&self, workload: &DeploymentView) -> Option<Write> {
        let replaced =
            self.status.release.is_some() && self.member(workload).is_some() && self.stage(workload).is_none();
        let Some(deployment) = &workload.deployment else {
            return workload
                .parked
                .first()
                .map(|set| Write::delete(&set.object))
                .or_else(|| self.drop_config_map(workload));
        };
        let intent = &self.release_object.intent;
        let managed = self.stage(workload).is_some() || !intent.deleting && self.spec(workload).is_some();
        if managed && let Some(write) = self.label(workload, deployment) {
            return Some(write);
        }
        let stage = self.stage(workload);
        // A rolling hand-over was given up, a write got past the webhook, or an update came with the Rollout.
        let is_rolling_out = match stage {
            Some(Stage::HandingOver) => false,
            Some(_) => !deployment.is_held() && self.known_stable(workload) != Some(&deployment.desired.name),
            None => managed && self.known_stable(workload).is_some() && self.being_replaced(workload).is_some(),
        };
        if is_rolling_out {
            return Some(deployment.hold());
        }
        if let Some(write) = self.create_supporting_objects(workload).or_else(|| self.drop_canary_budget(workload)) {
            return Some(write);
        }
        if let Some(set) = workload.parked.first().filter(|_| replaced) {
            return Some(Write::delete(&set.object));
        }
        if stage != Some(Stage::HandingOver) {
            let write = self
                .keep_stable(workload)
                .or_else(|| self.recreate_stable(workload, deployment))
                .or_else(|| self.maintain_hold(workload, deployment, managed));
            if write.is_some() {
                return write;
            }
        }
        if let Some(write) = self.drop_config_map(workload).or_else(|| self.keep_spec(workload)) {
            return Some(write);
        }
        // The label tells whose the leftovers are, so it goes last.
        if managed || deployment.object.label(names::MANAGED).is_none() {
            None
        } else if self.has_edits(workload) {
            Some(Write::Wait)
        } else {
            Some(Write::patch(&deployment.object, letting_go(&deployment.object)))
        }
    }

    fn maintain_hold(&self, workload: &DeploymentView, deployment: &Deployment, managed: bool) -> Option<Write> {
        let retained_set = self.retained_set(workload);
        // The Deployment would roll to an older twin of the pods that were tested.
        let is_twin =
            |set: &&ReplicaSet| set.wanted == 0 && workload.own.iter().any(|own| own.revision == set.revision);
        if let Some(twin) = workload.parked.iter().find(is_twin) {
            return Some(Write::delete(&twin.object));
        }
        let at_rest = self.status.release.is_none() && workload.canary.is_none();
        let harmless = retained_set.is_some_and(|retained_set| retained_set.revision.name == deployment.desired.name);
        if let Some(retained_set) = retained_set.filter(|_| deployment.is_held() && managed && !(at_rest && harmless)) {
            return self.park(workload, deployment, retained_set);
        }
        // With stable deleted, an empty ReplicaSet that came back would be filled, whatever it runs.
        let is_due = |set: &&ReplicaSet| retained_set.is_some() || set.wanted > 0 || !managed || !deployment.paused;
        if let Some(set) = workload.parked.iter().filter(is_due).max_by_key(|set| set.wanted) {
            return Some(set.give(&deployment.object));
        }
        if !deployment.paused {
            return deployment.object.label(names::HELD).map(|_| deployment.release());
        }
        let status = &deployment.object["status"];
        let pods = |field: &str| status[field].as_u64().unwrap_or(0);
        let (may_go, seen) = match retained_set {
            // Until its controller has seen the swap, an unpaused Deployment would make another ReplicaSet.
            Some(retained_set) => (harmless, retained_set.available == 0 || pods("updatedReplicas") > 0),
            // There is nothing left to protect, and no way to bring it back.
            None => (managed && self.status.aborted.is_none(), pods("replicas") == 0),
        };
        let write = if seen && is_observed(&deployment.object) { deployment.release() } else { Write::Wait };
        (deployment.is_held() && at_rest && may_go).then_some(write)
    }

    /// Left with its other ReplicaSets, a held Deployment could fill the wrong one after scaling to zero.
    fn park(&self, workload: &DeploymentView, deployment: &Deployment, retained_set: &ReplicaSet) -> Option<Write> {
        if let Some(set) =
            workload.own.iter().filter(|set| set.name() != retained_set.name()).min_by_key(|set| set.wanted)
        {
            return Some(self.with_config_map(workload, |config_map| set.give(config_map)));
        }
        // The pods of a frozen update go as the retained one's come, with the slack of a usual rolling update.
        let old = workload.parked.iter().find(|set| set.wanted > 0)?;
        if retained_set.available == 0
            && old.available > 0
            && self.known_stable(workload) != Some(&retained_set.revision.name)
        {
            // The newer version has stopped working, so the older becomes the retained one.
            return Some(old.give(&deployment.object));
        }
        let needed =
            (deployment.replicas - deployment.replicas / 4).saturating_sub(retained_set.available).min(old.available);
        Some(if needed < old.wanted { old.scale(needed) } else { Write::Wait })
    }

    fn drop_config_map(&self, workload: &DeploymentView) -> Option<Write> {
        let lasting = self.member(workload).is_some() && self.status.traffic.tables.iter().any(|table| table.apart);
        let idle = self.status.release.is_none() && !lasting && !self.needs_stable_kept(workload);
        let empty = workload.parked.is_empty() && workload.canary.is_none() && workload.supporting_objects.is_empty();
        workload.config_map.as_ref().filter(|_| idle && empty && workload.overlays.is_empty()).map(Write::delete)
    }

    pub(super) fn undo(&self, workload: &DeploymentView) -> Option<Write> {
        let undo = self.own_member(workload)?.undo.as_ref()?;
        let deployment = workload.deployment.as_ref().filter(|deployment| deployment.desired.name == undo.from)?;
        Some(Write::Revert { deployment: Seen::of(&deployment.object), set: workload.set_of(&undo.to)?.object.key() })
    }
}
