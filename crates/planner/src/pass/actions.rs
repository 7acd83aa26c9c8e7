//! The difference between the new status and the world, as actions.

use laneway_api::{
    command::CommandStatus,
    status::{Member, Stage},
};

use super::{Pass, ready_canaries};
use crate::observed::{Action, Routes, Workload};

impl Pass<'_> {
    /// Traffic comes first, so that nothing slower delays an abort.
    pub(super) fn actions(&self) -> Vec<Action> {
        let mut actions = Vec::new();
        let is_new = self.status.traffic.serial != self.recorded.traffic.serial;
        if (is_new || self.observed.routes == Routes::Differ) && !self.outgrows_canary() {
            actions.push(Action::Route);
        }
        for member in &self.status.members {
            if let Some(workload) = self.observed.workloads.get(&member.name) {
                actions.extend(self.member_actions(member, workload));
            }
        }
        actions.extend(self.probes.iter().map(|probe| Action::Measure(Box::new(probe.clone()))));
        // A workload that the release object has let go of may still need tidying.
        let is_member = |name: &&String| self.status.members.iter().any(|member| member.name == **name);
        let strays =
            self.observed.workloads.iter().filter(|(name, workload)| workload.needs_maintenance && !is_member(name));
        actions.extend(strays.map(|(name, _)| Action::Maintain { member: name.clone() }));
        let at_rest = self.recorded.release.is_none() && self.status.release.is_none();
        let is_idle = actions.is_empty() && self.status.unsent.is_empty();
        for command in &self.observed.commands {
            if let Some(done) = self.status.commands.iter().find(|done| done.id == command.id) {
                let answer = CommandStatus { applied: done.applied, message: done.message.clone() };
                actions.push(Action::Answer { command: done.id.clone(), answer });
            }
        }
        if self.intent.deleting && at_rest && is_idle && !self.has_canary() {
            actions.push(Action::Forget);
        }
        actions
    }

    /// Whether pods were lost between recording more traffic for the canary and writing it.
    fn outgrows_canary(&self) -> bool {
        let traffic = &self.status.traffic;
        let is_short = |workload: &Workload| ready_canaries(workload) < traffic.weight.of(workload.replicas).max(1);
        traffic.routed && traffic.rising && self.changed().any(|(_, workload)| is_short(workload))
    }

    fn member_actions(&self, member: &Member, workload: &Workload) -> Vec<Action> {
        let name = || member.name.clone();
        let stage = self.status.release.as_ref().map(|release| release.stage);
        let own = workload.uid == member.uid;
        let handed_over =
            workload.stable.as_ref().map(|stable| &stable.name) == member.canary.as_ref().map(|canary| &canary.name);
        let missized = member.canary_pods != workload.canary.map_or(0, |pods| pods.wanted);
        let mut actions = Vec::new();
        // The platform judged this against the old status, so it holds only while the stage is the same.
        let is_same_stage = stage == self.recorded.release.as_ref().map(|release| release.stage);
        // An abort is marked on the workload before it is confirmed, so that any later backup has it.
        let is_newly_aborted = self.status.aborted.is_some() && self.recorded.aborted.is_none();
        if (workload.needs_maintenance && is_same_stage) || is_newly_aborted {
            actions.push(Action::Maintain { member: name() });
        }
        match stage {
            // A canary that no release accounts for may still have traffic.
            None if !self.leftovers_may_go => {}
            None | Some(Stage::Removing) if workload.canary.is_some() => {
                actions.push(Action::Remove { member: name() })
            }
            Some(Stage::Steps | Stage::Promoting) if own && missized => actions.push(Action::Scale { member: name() }),
            Some(Stage::HandingOver) if own && member.canary.is_some() && !handed_over => {
                if missized {
                    actions.push(Action::Scale { member: name() });
                }
                // While only those that roll have begun, all can still go back.
                let is_rolling = |(other, its): (&Member, &Workload)| its.rolls && its.stable != other.canary;
                let may_begin = workload.rolls || !self.changed().any(is_rolling);
                if may_begin {
                    actions.push(Action::HandOver { member: name() });
                }
            }
            _ => {}
        }
        actions.extend(member.undo.as_ref().map(|_| Action::Undo { member: name() }));
        actions
    }
}
