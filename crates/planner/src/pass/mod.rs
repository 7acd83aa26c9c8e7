//! The planner: intent, recorded status, observations and the time go in; a status, actions and a wake-up come out.
//!
//! The status holds the whole target (pods and traffic), and every action only brings the world in line with it.
//! So the status is written first, and a plan can be lost or repeated at any point.

mod actions;
mod analysis;
mod checks;
mod commands;
mod ending;
mod forward;
mod gate;
mod lane;
mod next;
mod notify;
mod report;
mod rest;
mod sources;
mod traffic;
mod withdrawal;

use jiff::Timestamp;
use laneway_api::status::{Member, Phase, Release, ReleaseStatus, Stage};

use crate::{
    checks::Probe,
    intent::{Intent, joint_revision},
    observed::{Action, Blocker, Observed, Workload},
    stall::StallReason,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// To be recorded before any action is taken.
    pub status: ReleaseStatus,
    pub actions: Vec<Action>,
    /// When to plan again if nothing is observed to change.
    pub wake: Option<Timestamp>,
}

pub fn plan(intent: &Intent, recorded: &ReleaseStatus, observed: &Observed, now: Timestamp) -> Plan {
    let mut pass = Pass {
        intent,
        recorded,
        observed,
        now,
        status: recorded.clone(),
        wake: None,
        finished: false,
        leftovers_may_go: false,
        probes: Vec::new(),
    };
    if let Some(blocker) = observed.blocker.as_ref().filter(|_| observed.blind) {
        pass.conclude(Report::blocked(blocker));
        pass.notify();
        let actions = pass.probes.into_iter().map(|probe| Action::Measure(Box::new(probe))).collect();
        return Plan { actions, wake: pass.wake, status: pass.status };
    }
    pass.note_confirmation();
    let mut release = pass.status.release.take();
    pass.obey(release.as_mut());
    let report = match release {
        None => pass.rest(),
        Some(mut release) => {
            let report = pass.carry_on(&mut release);
            pass.status.release = (!pass.finished).then_some(release);
            report
        }
    };
    pass.report(report);
    pass.notify();
    Plan { actions: pass.actions(), wake: pass.wake, status: pass.status }
}

/// One run of the planner. It changes nothing but its copy of the status.
struct Pass<'a> {
    intent: &'a Intent,
    recorded: &'a ReleaseStatus,
    observed: &'a Observed,
    now: Timestamp,
    status: ReleaseStatus,
    wake: Option<Timestamp>,
    /// The release under way has nothing left to do.
    finished: bool,
    /// A canary that no release accounts for has no traffic left.
    leftovers_may_go: bool,
    /// The measurements that are due.
    probes: Vec<Probe>,
}

/// What a pass has to say for itself.
struct Report {
    phase: Phase,
    stalled: Option<StallReason>,
    message: String,
}

impl Report {
    fn new(phase: Phase, message: impl Into<String>) -> Self {
        Self { phase, stalled: None, message: message.into() }
    }

    fn blocked(blocker: &Blocker) -> Self {
        Self { stalled: Some(blocker.reason), ..Self::new(Phase::Blocked, &blocker.message) }
    }
}

impl<'a> Pass<'a> {
    fn carry_on(&mut self, release: &mut Release) -> Report {
        if release.stage <= Stage::Promoting {
            self.interrupt(release);
        }
        if release.stage <= Stage::Promoting
            && let Some(report) = self.go_forward(release)
        {
            return report;
        }
        if release.stage == Stage::HandingOver
            && let Some(report) = self.hand_over(release)
        {
            return report;
        }
        self.wind_down(release)
    }

    /// Whether `time` has come. If not, the planner runs again when it does.
    fn is_due(&mut self, time: Timestamp) -> bool {
        if self.now < time {
            self.wake = Some(self.wake.map_or(time, |earlier| earlier.min(time)));
        }
        self.now >= time
    }

    /// The member's workload, unless it is gone or another has taken its name.
    fn workload(&self, member: &Member) -> Option<&'a Workload> {
        self.observed.workloads.get(&member.name).filter(|workload| workload.uid == member.uid)
    }

    /// The members that have a canary.
    fn changed(&self) -> impl Iterator<Item = (&Member, &'a Workload)> {
        let changed = self.status.members.iter().filter(|member| member.canary.is_some());
        changed.filter_map(|member| Some((member, self.workload(member)?)))
    }

    /// One name for the revisions that the members ask for.
    fn desired_revision(&self) -> Option<String> {
        joint_revision(self.status.members.iter().map(|member| Some(self.workload(member)?.desired.name.as_str())))
    }

    fn stable_revision(&self) -> Option<String> {
        joint_revision(self.status.members.iter().map(|member| Some(member.stable.as_ref()?.name.as_str())))
    }

    /// " of cart" in a release of several members, and nothing in a release of one.
    fn of(&self, member: &Member) -> String {
        if self.status.members.len() > 1 { format!(" of {}", member.name) } else { String::new() }
    }
}

fn ready_canaries(workload: &Workload) -> u32 {
    workload.canary.map_or(0, |pods| pods.ready)
}

/// What is waited for, with the cause that the platform gave.
fn with_cause(waiting: String, trouble: Option<&String>) -> String {
    match trouble {
        Some(cause) => format!("{waiting} ({cause})"),
        None => waiting,
    }
}
