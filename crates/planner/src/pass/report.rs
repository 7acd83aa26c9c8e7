//! The part of the status that is for people and their tools.

use laneway_api::{
    share::Share,
    status::{Condition, Phase, Stage},
};

use super::{Pass, Report, ready_canaries};
use crate::stall::StallReason;

const LONGEST_MESSAGE: usize = 2000;

impl Pass<'_> {
    pub(super) fn report(&mut self, mut report: Report) {
        if let Some(failure) = self.observed.failure.as_ref().filter(|_| report.phase != Phase::Blocked) {
            let lasting = failure.reason != StallReason::Retrying;
            if !report.message.contains(&failure.message) {
                report.message = format!("{}; {}", report.message, failure.message);
            }
            report.stalled = report.stalled.or(lasting.then_some(failure.reason));
            if lasting && report.phase != Phase::Aborting {
                report.phase = Phase::Blocked;
            }
        }

        // An abort that cannot reach the router says why.
        let is_unconfirmed = report.phase == Phase::Aborting && self.status.traffic.confirmed_at.is_none();
        if let Some(blocker) =
            self.observed.blocker.as_ref().filter(|one| is_unconfirmed && one.reason == StallReason::Forbidden)
        {
            report.message = format!("{}; {}", report.message, blocker.message);
            report.stalled = report.stalled.or(Some(blocker.reason));
        }

        let in_steps = self.status.release.as_ref().is_some_and(|release| release.stage == Stage::Steps);
        if in_steps
            && self.changed().any(|(_, workload)| workload.stable_pods.ready < workload.stable_pods.wanted.min(1))
        {
            report.message += ". Stable has no ready pod; `laneway promote --full` skips the steps";
        }

        for index in 0..self.status.members.len() {
            let member = &self.status.members[index];
            let ready = self.workload(member).filter(|_| member.canary.is_some()).map_or(0, ready_canaries);
            self.status.members[index].ready_canary_pods = ready;
        }
        let unrouted = self.changed().next().filter(|_| !self.status.traffic.routed);
        self.status.achieved_weight = unrouted.map(|(_, workload)| {
            let canary = u64::from(ready_canaries(workload));
            Share::ratio(canary, canary + u64::from(workload.stable_pods.ready))
        });
        self.status.stable_revision = self.stable_revision();
        self.status.next_revision = self.next_revision(self.status.release.as_ref());
        self.status.warnings = self.warnings();
        self.status.warnings.extend(self.status.unchecked());
        let unapplied = crate::layout::mirror_warnings(self.intent, self.intent.counts_itself);
        self.status.warnings.extend(unapplied.iter().map(ToString::to_string));
        self.status.warnings.extend(self.intent.pods_only());
        let status = &mut self.status;
        let release = status.release.as_ref();
        status.step = release.filter(|release| release.stage == Stage::Steps).map(|release| release.passed_steps + 1);
        status.canary_revision = release
            .map(|release| &release.revision)
            .or(status.aborted.as_ref().map(|aborted| &aborted.revision))
            .or(status.pending.as_ref().map(|pending| &pending.revision))
            .cloned();
        self.conclude(report);
    }

    pub(super) fn conclude(&mut self, mut report: Report) {
        report.message.truncate(report.message.floor_char_boundary(LONGEST_MESSAGE));
        self.status.observed_generation = self.intent.generation;
        self.status.conditions = self.conditions(&report);
        (self.status.phase, self.status.message) = (report.phase, report.message);
    }

    fn conditions(&self, report: &Report) -> Vec<Condition> {
        let ready = report.phase == Phase::Healthy;
        let stalled = report.stalled.is_some();
        let condition = |(name, holds): (&str, bool)| {
            let status = if holds { "True" } else { "False" };
            let before = self.recorded.conditions.iter().find(|old| old.r#type == name && old.status == status);
            Condition {
                r#type: name.to_owned(),
                status: status.to_owned(),
                reason: report.stalled.map_or_else(|| report.phase.to_string(), |reason| reason.to_string()),
                message: if holds { report.message.clone() } else { String::new() },
                observed_generation: self.intent.generation,
                last_transition_time: before.map_or(self.now, |old| old.last_transition_time),
            }
        };
        [("Ready", ready), ("Reconciling", !ready && !stalled), ("Stalled", stalled)].map(condition).into()
    }
}
