//! The end of a release. Promotion and abort share it: traffic returns to the workload's own pods, and the canary goes.

use laneway_api::{
    share::Share,
    status::{Aborted, Ending, Member, Outcome, PastRelease, Phase, Release, Stage, Version},
};

use super::{Pass, Report, ready_canaries, with_cause};
use crate::{observed::Workload, stall::StallReason};

const HISTORY: usize = 10;

pub(super) fn was_lost(member: &Member) -> String {
    format!("the workload {} was deleted or replaced", member.name)
}

impl Pass<'_> {
    pub(super) fn was_deleted(&self) -> String {
        format!("the {} was deleted", if self.intent.lane.is_some() { "lane" } else { "Rollout" })
    }

    /// Keeps a revision from starting again.
    pub(super) fn bar(&mut self, revision: &str, reason: &str) {
        // Only one is remembered, and a later revision that waits is the one that could still start.
        if let Some(aborted) = &self.status.aborted
            && aborted.revision != revision
            && Some(&aborted.revision) == self.desired_revision().as_ref()
        {
            return;
        }
        self.status.skips_steps.take_if(|skipping| skipping == revision);
        let canaries =
            self.status.members.iter().filter_map(|member| Some((&member.name, &member.canary.as_ref()?.name)));
        let canaries = Vec::from_iter(canaries);
        let changes = self.changes(if canaries.is_empty() { self.asked_changes() } else { canaries });
        self.status.aborted = Some(Aborted { revision: revision.to_owned(), reason: reason.to_owned(), changes });
    }

    /// Decides how the release ends.
    pub(super) fn end(&mut self, release: &mut Release, result: Outcome, reason: String) {
        if result == Outcome::Aborted {
            self.bar(&release.revision, &reason);
        }
        let step = (release.stage == Stage::Steps).then_some(release.passed_steps + 1);
        release.ending = Some(Ending { result, reason, step });
        release.stage = Stage::Returning;
        self.probes.clear();
        release.checks.clear();
        release.waiting_since = Some(self.now);
        release.withdrawal = None;
        (release.paused, release.forced, release.held, release.doubt) = (false, false, None, None);
    }

    /// Returns nothing once every workload runs its new revision.
    pub(super) fn hand_over(&mut self, release: &mut Release) -> Option<Report> {
        if let Some((result, reason)) = self.why_not_hand_over(release) {
            self.end(release, result, reason);
            return None;
        }
        let mut waiting = None;
        for index in 0..self.status.members.len() {
            let workload = self.workload(&self.status.members[index]);
            let member = &mut self.status.members[index];
            let (Some(canary), Some(workload)) = (&member.canary, workload) else { continue };
            if workload.stable.as_ref().is_none_or(|stable| stable.name != canary.name) {
                // Until then the canary carries everything, so it follows the workload's size.
                member.canary_pods = member.canary_pods.max(workload.replicas);
                waiting = Some((member.name.clone(), workload.stable_trouble.as_ref()));
            }
        }
        if let Some((member, trouble)) = waiting {
            let since = *release.waiting_since.get_or_insert(self.now);
            if !self.is_due(self.intent.deadline.after(since)) {
                let message = with_cause(format!("handing the canary over to {member}"), trouble);
                return Some(Report::new(Phase::Promoting, message));
            }
            let late = format!("{member} has not come up on the new revision in {}", self.intent.deadline);
            let message = format!(
                "the promotion failed: {}. The canary's pods keep serving; mend what stops the workload's own pods, {}",
                with_cause(late, trouble),
                match self.intent.lane.is_none() || self.is_still_apart() {
                    true => "give it another revision, or `laneway abort`",
                    false => "and keep the template of this release, as other members have been handed over",
                }
            );
            return Some(Report {
                stalled: Some(StallReason::PromotionFailed),
                ..Report::new(Phase::Blocked, message)
            });
        }
        for member in &mut self.status.members {
            let left = member.canary.clone().and_then(|canary| member.stable.replace(canary));
            // The revision that was just left for a fault must not come back without its steps.
            member.previous = left.filter(|_| !release.rollback);
            member.unchecked = false;
        }
        if self.changed().all(|(_, workload)| workload.canary.is_none_or(|pods| pods.wanted == 0)) {
            // The canary's pods are stable's now, so the pin needs no widening.
            self.status.traffic.pin = Some(Version::Stable);
            self.status.members.iter_mut().for_each(|member| member.canary_pods = 0);
        }
        let reason = if release.rollback {
            "went back to the previous revision"
        } else if (release.passed_steps as usize) < self.intent.steps.len() {
            "promoted in full by command"
        } else if release.unproven_steps.is_empty() {
            "passed every step"
        } else {
            "took every step, some of them unproven"
        };
        self.end(release, Outcome::Promoted, reason.to_owned());
        None
    }

    fn why_not_hand_over(&mut self, release: &Release) -> Option<(Outcome, String)> {
        if !self.is_still_apart() {
            return None;
        } else if let Some(lost) = self.status.members.iter().find(|member| self.workload(member).is_none()) {
            return Some((Outcome::Aborted, was_lost(lost)));
        }
        let any = |holds: fn(&Workload) -> bool| self.changed().any(|(_, workload)| holds(workload));
        if any(|workload| workload.cannot_hand_over) {
            Some((Outcome::Superseded, "another revision arrived during the hand-over".to_owned()))
        } else if any(|workload| ready_canaries(workload) == 0 && workload.stable_pods.ready > 0) {
            Some((Outcome::Aborted, "the canary lost all its pods during the hand-over".to_owned()))
        } else {
            (self.intent.deleting && self.has_failed(release)).then(|| (Outcome::Aborted, self.was_deleted()))
        }
    }

    /// Whether no member has been handed over yet, so that all can still go back.
    fn is_still_apart(&self) -> bool {
        self.changed().all(|(member, workload)| {
            workload.canary.is_some_and(|pods| pods.wanted > 0)
                && (workload.stable.is_none() || workload.stable != member.canary)
        })
    }

    /// Whether a hand-over has missed its deadline, and can still be given up.
    pub(super) fn has_failed(&self, release: &Release) -> bool {
        let overdue = release.waiting_since.is_some_and(|since| self.intent.deadline.after(since) <= self.now);
        release.stage == Stage::HandingOver && overdue && self.is_still_apart()
    }

    pub(super) fn wind_down(&mut self, release: &mut Release) -> Report {
        let ending =
            release.ending.clone().unwrap_or(Ending { result: Outcome::Aborted, reason: String::new(), step: None });
        let (phase, prefix) = match ending.result {
            Outcome::Promoted => (Phase::Promoting, format!("{} is promoted", release.revision)),
            _ => (Phase::Aborting, format!("taking {} back: {}", release.revision, ending.reason)),
        };
        let waiting = if release.stage == Stage::Returning { self.return_traffic(release) } else { None };
        let Some(waiting) = waiting.or_else(|| self.has_canary().then(|| "removing the canary".to_owned())) else {
            self.finish(release, ending);
            return Report::new(phase, prefix);
        };
        let since = *release.waiting_since.get_or_insert(self.now);
        let overdue = self.is_due(self.intent.deadline.after(self.intent.drain().after(since)));
        Report {
            stalled: overdue.then_some(StallReason::DeadlineExceeded),
            ..Report::new(phase, format!("{prefix}; {waiting}"))
        }
    }

    pub(super) fn has_canary(&self) -> bool {
        let mut members = self.status.members.iter();
        members
            .any(|member| self.observed.workloads.get(&member.name).is_some_and(|workload| workload.canary.is_some()))
    }

    fn return_traffic(&mut self, release: &mut Release) -> Option<String> {
        let goal = self.closed_goal();
        if let Some(shortfall) = self.stable_shortfall(&goal) {
            return Some(format!("{shortfall}; if it is beyond repair, `laneway promote --full` goes forward"));
        }
        if !self.steer(goal, Some(Version::Stable), Some(release)) {
            let drains = self.status.traffic.confirmed_at.is_some();
            return Some(
                if drains { "draining the lane" } else { "waiting for the router to confirm the routes" }.to_owned(),
            );
        }
        let starting = self.status.members.iter().find(|member| {
            self.observed.workloads.get(&member.name).is_some_and(|workload| {
                let stable = workload.stable_pods;
                workload.uid != member.uid && stable.ready < stable.wanted.min(1) && ready_canaries(workload) > 0
            })
        });
        if let Some(member) = starting {
            return Some(format!("the canary serves until the new {} has a ready pod", member.name));
        }
        if release.served && self.has_canary() && !self.is_drained() {
            return Some("draining the canary".to_owned());
        }
        release.stage = Stage::Removing;
        self.status.members.iter_mut().for_each(|member| member.canary_pods = 0);
        None
    }

    fn finish(&mut self, release: &Release, ending: Ending) {
        let status = &mut self.status;
        let since = status.history.last().map(|past| past.finished_at);
        let commands =
            status.commands.iter().filter(|command| command.applied && since.is_none_or(|since| command.at > since));
        status.history.push(PastRelease {
            revision: release.revision.clone(),
            images: status
                .members
                .iter_mut()
                .filter_map(|member| member.canary.take())
                .flat_map(|canary| canary.images)
                .collect(),
            ending,
            started_at: release.started_at,
            finished_at: self.now,
            unproven_steps: release.unproven_steps.clone(),
            commands: commands.cloned().collect(),
        });
        status.history.drain(..status.history.len().saturating_sub(HISTORY));
        status.members.iter_mut().for_each(|member| (member.evidence, member.pod_evidence) = (None, None));
        status.weight = Share::NONE;
        self.finished = true;
    }
}
