//! A Deployment's bookkeeping: its label, its hold, and the ReplicaSets that a held Deployment must not have.

use laneway_api::{json::Json, status::Stage};

use super::{
    World,
    fleet::{Deployment, Fleet, Set, is_observed},
    past::letting_go,
};
use crate::{
    names,
    write::{Seen, Write},
};

impl World<'_> {
    pub(super) fn tend(&self, fleet: &Fleet) -> Option<Write> {
        let replaced = self.status.release.is_some() && self.member(fleet).is_some() && self.stage(fleet).is_none();
        let Some(deployment) = &fleet.deployment else {
            return fleet.parked.first().map(|set| Write::delete(&set.object)).or_else(|| self.drop_anchor(fleet));
        };
        let intent = &self.subject.intent;
        let managed = self.stage(fleet).is_some() || !intent.deleting && self.spec(fleet).is_some();
        if managed && let Some(write) = self.label(fleet, deployment) {
            return Some(write);
        }
        let stage = self.stage(fleet);
        // A rolling hand-over was given up, a write got past the webhook, or an update came with the Rollout.
        let is_rolling_out = match stage {
            Some(Stage::HandingOver) => false,
            Some(_) => !deployment.is_held() && self.known_stable(fleet) != Some(&deployment.desired.name),
            None => managed && self.known_stable(fleet).is_some() && self.being_replaced(fleet).is_some(),
        };
        if is_rolling_out {
            return Some(deployment.hold());
        }
        if let Some(write) = self.provide_companions(fleet).or_else(|| self.drop_canary_budget(fleet)) {
            return Some(write);
        }
        if let Some(set) = fleet.parked.first().filter(|_| replaced) {
            return Some(Write::delete(&set.object));
        }
        if stage != Some(Stage::HandingOver) {
            let write = self
                .keep_stable(fleet)
                .or_else(|| self.recreate_stable(fleet, deployment))
                .or_else(|| self.tend_hold(fleet, deployment, managed));
            if write.is_some() {
                return write;
            }
        }
        if let Some(write) = self.drop_anchor(fleet).or_else(|| self.keep_spec(fleet)) {
            return Some(write);
        }
        // The label tells whose the leftovers are, so it goes last.
        if managed || deployment.object.label(names::MANAGED).is_none() {
            None
        } else if self.has_edits(fleet) {
            Some(Write::Wait)
        } else {
            Some(Write::patch(&deployment.object, letting_go(&deployment.object)))
        }
    }

    fn tend_hold(&self, fleet: &Fleet, deployment: &Deployment, managed: bool) -> Option<Write> {
        let keeper = self.keeper(fleet);
        // The Deployment would roll to an older twin of the pods that were tested.
        let is_twin = |set: &&Set| set.wanted == 0 && fleet.own.iter().any(|own| own.revision == set.revision);
        if let Some(twin) = fleet.parked.iter().find(is_twin) {
            return Some(Write::delete(&twin.object));
        }
        let at_rest = self.status.release.is_none() && fleet.canary.is_none();
        let harmless = keeper.is_some_and(|keeper| keeper.revision.name == deployment.desired.name);
        if let Some(keeper) = keeper.filter(|_| deployment.is_held() && managed && !(at_rest && harmless)) {
            return self.park(fleet, deployment, keeper);
        }
        // With stable deleted, an empty ReplicaSet that came back would be filled, whatever it runs.
        let is_due = |set: &&Set| keeper.is_some() || set.wanted > 0 || !managed || !deployment.paused;
        if let Some(set) = fleet.parked.iter().filter(is_due).max_by_key(|set| set.wanted) {
            return Some(set.give(&deployment.object));
        }
        if !deployment.paused {
            return deployment.object.label(names::HELD).map(|_| deployment.release());
        }
        let status = &deployment.object["status"];
        let pods = |field: &str| status[field].as_u64().unwrap_or(0);
        let (may_go, seen) = match keeper {
            // Until its controller has seen the swap, an unpaused Deployment would make another ReplicaSet.
            Some(keeper) => (harmless, keeper.available == 0 || pods("updatedReplicas") > 0),
            // There is nothing left to protect, and no way to bring it back.
            None => (managed && self.status.aborted.is_none(), pods("replicas") == 0),
        };
        let write = if seen && is_observed(&deployment.object) { deployment.release() } else { Write::Wait };
        (deployment.is_held() && at_rest && may_go).then_some(write)
    }

    /// Left with its other ReplicaSets, a held Deployment could fill the wrong one after scaling to zero.
    fn park(&self, fleet: &Fleet, deployment: &Deployment, keeper: &Set) -> Option<Write> {
        if let Some(set) = fleet.own.iter().filter(|set| set.name() != keeper.name()).min_by_key(|set| set.wanted) {
            return Some(self.with_anchor(fleet, |anchor| set.give(anchor)));
        }
        // The pods of a frozen update go as the keeper's come, with the slack of a usual rolling update.
        let old = fleet.parked.iter().find(|set| set.wanted > 0)?;
        if keeper.available == 0 && old.available > 0 && self.known_stable(fleet) != Some(&keeper.revision.name) {
            // The newer version has stopped working, so the older becomes the keeper.
            return Some(old.give(&deployment.object));
        }
        let needed =
            (deployment.replicas - deployment.replicas / 4).saturating_sub(keeper.available).min(old.available);
        Some(if needed < old.wanted { old.scale(needed) } else { Write::Wait })
    }

    fn drop_anchor(&self, fleet: &Fleet) -> Option<Write> {
        let lasting = self.member(fleet).is_some() && self.status.traffic.tables.iter().any(|table| table.apart);
        let idle = self.status.release.is_none() && !lasting && !self.needs_stable_kept(fleet);
        let empty = fleet.parked.is_empty() && fleet.canary.is_none() && fleet.companions.is_empty();
        fleet.anchor.as_ref().filter(|_| idle && empty && fleet.overlays.is_empty()).map(Write::delete)
    }

    pub(super) fn undo(&self, fleet: &Fleet) -> Option<Write> {
        let undo = self.own_member(fleet)?.undo.as_ref()?;
        let deployment = fleet.deployment.as_ref().filter(|deployment| deployment.desired.name == undo.from)?;
        Some(Write::Revert { deployment: Seen::of(&deployment.object), set: fleet.set_of(&undo.to)?.object.key() })
    }
}
