//! What a pass works on, and the questions that several stages ask of it.

use std::cell::Cell;

use jiff::Timestamp;
use laneway_api::{
    digest::digest,
    span::Span,
    status::{Member, Outcome, Release, ReleaseStatus, Revision, Stage, Traffic},
};

use crate::{
    intent::{Intent, joint_revision},
    observed::{Observed, Workload},
};

/// The time of this pass, and of the next.
pub struct Clock {
    pub now: Timestamp,
    /// The earliest later time that anything waits for.
    pub wake: Cell<Option<Timestamp>>,
}

impl Clock {
    /// Whether `time` has come. If not, the planner runs again when it does.
    pub fn is_due(&self, time: Timestamp) -> bool {
        self.wake_at(time);
        self.now >= time
    }

    pub fn wake_at(&self, time: Timestamp) {
        if self.now < time && self.wake.get().is_none_or(|wake| time < wake) {
            self.wake.set(Some(time));
        }
    }
}

/// One run of the planner: its inputs, and the new status. While the stages run, the release is outside that status.
pub struct Pass<'a> {
    pub intent: &'a Intent,
    pub recorded: &'a ReleaseStatus,
    pub observed: &'a Observed,
    pub clock: &'a Clock,
    pub status: ReleaseStatus,
}

impl Pass<'_> {
    pub fn view(&self) -> View<'_> {
        let Self { intent, observed, clock, status, .. } = self;
        View { intent, observed, clock, members: &status.members, traffic: &status.traffic }
    }

    /// The revision that is being released, was aborted, or waits to start.
    pub fn canary_revision(&self, release: Option<&Release>) -> Option<String> {
        let aborted = self.status.aborted.as_ref().map(|aborted| &aborted.revision);
        let pending = self.status.pending.as_ref().map(|pending| &pending.revision);
        release.map(|release| &release.revision).or(aborted).or(pending).cloned()
    }

    /// What the workloads ask for, unless it is being released, is stable by then, or was aborted.
    pub fn next_revision(&self, release: Option<&Release>) -> Option<String> {
        let desired = self.view().desired_revision()?;
        let mut stable = self.view().stable_revision()?;
        if let Some(release) = release {
            if has_reached_hand_over(release) || release.forced {
                stable.clone_from(&release.revision);
            } else if release.stage <= Stage::Promoting && release.revision == desired {
                return None;
            }
        }
        let is_aborted = self.status.aborted.as_ref().is_some_and(|aborted| aborted.revision == desired);
        (desired != stable && !is_aborted).then_some(desired)
    }
}

/// A read-only view of the members and the traffic in the new status, beside what is wanted and observed of them.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub intent: &'a Intent,
    pub observed: &'a Observed,
    pub clock: &'a Clock,
    pub members: &'a [Member],
    pub traffic: &'a Traffic,
}

impl<'a> View<'a> {
    /// The members whose workloads still exist.
    pub fn present(self) -> impl Iterator<Item = (&'a Member, &'a Workload)> {
        self.members.iter().filter_map(move |member| Some((member, self.observed.workload(member)?)))
    }

    /// Those of them that the release gives a canary.
    pub fn changed(self) -> impl Iterator<Item = (&'a Member, &'a Workload)> {
        self.members.iter().filter_map(move |member| Some((member, self.observed.changed(member)?)))
    }

    /// The first member whose workload was deleted or replaced.
    pub fn lost(self) -> Option<&'a Member> {
        self.members.iter().find(|member| self.observed.workload(member).is_none())
    }

    pub fn is_any_canary_down(self) -> bool {
        self.changed().any(|(_, workload)| workload.ready_canaries() == 0)
    }

    /// Whether anything that was generated for a canary still exists, even beside a replaced workload.
    pub fn has_canary(self) -> bool {
        let mut workloads = self.members.iter().filter_map(|member| self.observed.workloads.get(&member.name));
        workloads.any(|workload| workload.canary.is_some())
    }

    /// One name for the revisions that the members ask for.
    pub fn desired_revision(self) -> Option<String> {
        joint_revision(self.members.iter().map(|member| Some(self.observed.workload(member)?.desired.name.as_str())))
    }

    pub fn stable_revision(self) -> Option<String> {
        joint_revision(self.members.iter().map(|member| name(&member.stable)))
    }

    /// The name of each member that asks for another revision than its stable one, with that revision.
    pub fn desired_changes(self) -> Vec<(&'a str, &'a str)> {
        let changing = self.present().filter(|(member, workload)| wants_change(member, workload));
        changing.map(|(member, workload)| (member.name.as_str(), workload.desired.name.as_str())).collect()
    }

    /// A digest of such changes in any order. Empty, unless this is a lane.
    pub fn digest_of(self, mut changes: Vec<(&str, &str)>) -> String {
        changes.sort();
        if self.intent.lane.is_some() { digest(&changes) } else { String::new() }
    }

    /// " of cart" in a release of several members, and nothing in a release of one.
    pub fn of(self, member: &Member) -> String {
        if self.members.len() > 1 { format!(" of {}", member.name) } else { String::new() }
    }

    /// Whether the recorded traffic has been in force for `drain`.
    pub fn is_drained(self) -> bool {
        self.is_drained_for(self.intent.drain())
    }

    pub fn is_drained_for(self, drain: Span) -> bool {
        let drain = if self.traffic.routed { drain } else { Span::ZERO };
        self.traffic.confirmed_at.is_some_and(|confirmed| self.clock.is_due(drain.after(confirmed)))
            && !self.routers_lag()
    }

    pub fn routers_lag(self) -> bool {
        self.observed.routers_lag_until.is_some_and(|until| !self.clock.is_due(until))
    }

    /// The end of a wait that `progressDeadline` bounds. It begins anew once routers have caught up.
    pub fn deadline_after(self, since: Timestamp) -> Timestamp {
        self.intent.deadline.after(self.observed.routers_lag_until.map_or(since, |until| until.max(since)))
    }
}

pub fn name(revision: &Option<Revision>) -> Option<&str> {
    Some(&revision.as_ref()?.name)
}

/// Whether the workload asks for another revision than the member's stable one.
pub fn wants_change(member: &Member, workload: &Workload) -> bool {
    name(&member.stable) != Some(&workload.desired.name)
}

/// The number of the step under way, from 1.
pub fn current_step(release: &Release) -> Option<u32> {
    (release.stage == Stage::Steps).then_some(release.passed_steps + 1)
}

/// Whether the pods and routes of the step under way have been in place.
pub fn is_at_step(release: &Release) -> bool {
    release.stage == Stage::Steps && release.reached_at.is_some()
}

/// Whether the canary's revision is becoming the workload's own, or has become it.
pub fn has_reached_hand_over(release: &Release) -> bool {
    release.stage == Stage::HandingOver || is_promoted(release)
}

pub fn is_promoted(release: &Release) -> bool {
    release.ending.as_ref().is_some_and(|ending| ending.result == Outcome::Promoted)
}
