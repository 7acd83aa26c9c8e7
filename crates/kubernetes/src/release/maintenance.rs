//! A Deployment's bookkeeping: its label, its hold, and the ReplicaSets that a held Deployment must not have.

use laneway_api::{json::Json, status::Stage};

use super::{
    ReleaseView,
    deployment::{Deployment, DeploymentView, ReplicaSet},
    past::letting_go,
};
use crate::{
    names,
    write::{Seen, Write},
};

impl ReleaseView<'_> {
    /// The next write that keeps a Deployment in order, at any stage of a release or at rest.
    pub(super) fn maintain(&self, workload: &DeploymentView) -> Option<Write> {
        let Some(deployment) = &workload.deployment else {
            return match workload.parked.first() {
                Some(set) => Some(Write::delete(&set.object)),
                None => self.drop_config_map(workload),
            };
        };
        let stage = self.stage(workload);
        let is_in_spec = !self.release_object.intent.deleting && self.spec(workload).is_some();
        let managed = stage.is_some() || is_in_spec;
        if managed && let Some(write) = self.label(workload, deployment) {
            return Some(write);
        }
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
        // The release is of an earlier Deployment of this name, whose ReplicaSets nobody will take back.
        let is_recreated = self.status.release.is_some() && self.member(workload).is_some() && stage.is_none();
        if is_recreated && let Some(set) = workload.parked.first() {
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
        // The label tells which Rollout the leftovers belong to, so it goes last.
        if managed || deployment.object.label(names::MANAGED).is_none() {
            None
        } else if self.has_edits(workload) {
            Some(Write::Wait)
        } else {
            Some(Write::patch(&deployment.object, letting_go(&deployment.object)))
        }
    }

    /// Parks ReplicaSets while the Deployment is held. Afterwards it gives them back, and resumes the Deployment.
    fn maintain_hold(&self, workload: &DeploymentView, deployment: &Deployment, managed: bool) -> Option<Write> {
        // The Deployment would roll to an older ReplicaSet that has the same template as the pods that were tested.
        let is_duplicate =
            |set: &ReplicaSet| set.wanted == 0 && workload.own.iter().any(|own| own.revision == set.revision);
        if let Some(duplicate) = workload.parked.iter().find(|set| is_duplicate(set)) {
            return Some(Write::delete(&duplicate.object));
        }

        let retained = self.retained_set(workload);
        let at_rest = self.status.release.is_none() && workload.canary.is_none();
        let runs_its_template = retained.is_some_and(|set| set.revision.name == deployment.desired.name);
        let stays_held = deployment.is_held() && managed && !(at_rest && runs_its_template);
        if stays_held && let Some(retained) = retained {
            return self.park(workload, deployment, retained);
        }

        // With stable deleted, an empty ReplicaSet that came back would be filled, whatever it runs.
        let may_return = |set: &ReplicaSet| retained.is_some() || set.wanted > 0 || !managed || !deployment.paused;
        if let Some(set) = workload.parked.iter().filter(|set| may_return(set)).max_by_key(|set| set.wanted) {
            return Some(set.give(&deployment.object));
        }

        if !deployment.paused {
            // This only removes a label that is left over.
            return deployment.object.label(names::HELD).map(|_| deployment.resume());
        }
        // Without a ReplicaSet there is nothing left to protect, and no way to bring it back.
        let may_resume = if retained.is_some() { runs_its_template } else { managed && self.status.aborted.is_none() };
        if !deployment.is_held() || !at_rest || !may_resume {
            return None;
        }
        // Until its controller has seen the swap, a resumed Deployment would make another ReplicaSet.
        Some(if deployment.has_noticed(retained) { deployment.resume() } else { Write::Wait })
    }

    /// Takes every ReplicaSet but `retained` from a held Deployment. If it were scaled to zero and back, it could
    /// otherwise start pods of an old version.
    fn park(&self, workload: &DeploymentView, deployment: &Deployment, retained: &ReplicaSet) -> Option<Write> {
        let others = workload.own.iter().filter(|set| set.name() != retained.name());
        if let Some(set) = others.min_by_key(|set| set.wanted) {
            return Some(self.with_config_map(workload, |config_map| set.give(config_map)));
        }
        // A parked ReplicaSet has pods only if the hold caught a rolling update half-way.
        let old = workload.parked.iter().find(|set| set.wanted > 0)?;
        let is_proven = self.known_stable(workload) == Some(&retained.revision.name);
        if retained.available == 0 && old.available > 0 && !is_proven {
            // The newer version has stopped working, so the Deployment goes back to the older.
            return Some(old.give(&deployment.object));
        }
        // The old pods go as the new ones come, with the usual `maxUnavailable` of a quarter.
        let least_available = deployment.replicas - deployment.replicas / 4;
        let needed = least_available.saturating_sub(retained.available).min(old.available);
        Some(if needed < old.wanted { old.scale(needed) } else { Write::Wait })
    }

    fn drop_config_map(&self, workload: &DeploymentView) -> Option<Write> {
        let config_map = workload.config_map.as_ref()?;
        let has_lasting_routes =
            self.member(workload).is_some() && self.status.traffic.tables.iter().any(|table| table.apart);
        let is_needed = self.status.release.is_some() || has_lasting_routes || self.needs_stable_kept(workload);
        let owns_something = workload.canary.is_some()
            || !workload.parked.is_empty()
            || !workload.supporting_objects.is_empty()
            || !workload.overlays.is_empty();
        if is_needed || owns_something {
            return None;
        }
        Some(Write::delete(config_map))
    }

    pub(super) fn undo(&self, workload: &DeploymentView) -> Option<Write> {
        let undo = self.own_member(workload)?.undo.as_ref()?;
        let deployment = workload.deployment.as_ref().filter(|deployment| deployment.desired.name == undo.from)?;
        Some(Write::Revert { deployment: Seen::of(&deployment.object), set: workload.set_of(&undo.to)?.object.key() })
    }
}
