//! What a platform tells the planner, and what the planner asks of it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use laneway_api::{
    command::{CommandSpec, CommandStatus},
    record::PodRecord,
    status::{ConfigVersions, Confirmation, Member, Revision},
};

use crate::{
    checks::{Measurements, Probe},
    judge::{Sample, pods::Faults},
    stall::StallReason,
};

/// The world of one release object, as seen against its recorded status.
///
/// It may be out of date, with one exception: the pods that it calls `wanted` reflect every action already taken.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// By member. One that is missing does not exist.
    pub workloads: BTreeMap<String, Workload>,
    pub routes: Routes,
    /// The commands that have no answer yet, oldest first.
    pub commands: Vec<Command>,
    /// The traffic since the last recorded plan, oldest first.
    pub samples: Vec<Sample>,
    pub measurements: Measurements,
    /// By id, what came of the last attempt to file each record.
    pub filings: BTreeMap<String, Filing>,
    /// How far [`Action::Inspect`] has come for this release, once it has begun.
    pub inspected: Option<Inspected>,
    /// Whether `undo` edits the user's workloads, rather than standing in for an edit.
    pub undo_edits_workloads: bool,
    /// What the built-in router has lately counted of a lane.
    pub arrivals: Arrivals,
    /// Another lane that takes every request of this one's entry.
    pub ahead: Option<String>,
    /// Until then, routers may not see pods come and go. No release moves forward, and none stops a pod.
    pub routers_lag_until: Option<Timestamp>,
    /// What the routers cannot do, though the release can go on without it.
    pub warnings: Vec<String>,
    /// Why the intent cannot be carried out. Nothing moves forward while there is one.
    pub blocker: Option<Blocker>,
    /// The platform cannot see enough to act, and the blocker says why. What seems to be gone may not be.
    pub blind: bool,
    /// Why the last action failed. It is tried again.
    pub failure: Option<Blocker>,
}

impl Observed {
    /// The member's workload, unless it is gone or another has taken its name.
    pub(crate) fn workload(&self, member: &Member) -> Option<&Workload> {
        self.workloads.get(&member.name).filter(|workload| workload.uid == member.uid)
    }

    /// The same, if the release gives that member a canary.
    pub(crate) fn changed(&self, member: &Member) -> Option<&Workload> {
        member.canary.as_ref().and(self.workload(member))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Filing {
    Done,
    Failed { at: Timestamp, why: String },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Inspected {
    Running,
    /// The canary's pods, by member.
    Done(BTreeMap<String, Vec<PodRecord>>),
}

#[derive(Clone, Debug, Default)]
pub struct Arrivals {
    /// The requests that were tagged or served by a canary, long enough ago for every proxy to have reported them.
    pub entered: u64,
    /// The requests of each canary that is called through sidecars.
    pub by_member: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub uid: String,
    /// The revision that the user asks for.
    pub desired: Revision,
    /// How many pods of the canary carry all the traffic.
    pub replicas: u32,
    /// What its own pods run; none while they run a mixture.
    pub stable: Option<Revision>,
    /// It wants `replicas`, unless it has shrunk.
    pub stable_pods: Pods,
    /// Present if stable has to shrink as the canary grows.
    pub shrinks: Option<RollingUpdate>,
    /// Present while anything that was generated for the canary exists.
    pub canary: Option<Pods>,
    /// The baseline's pods. They count among what was generated for the canary.
    pub baseline: Pods,
    /// Whether [`Action::Maintain`] has anything to do.
    pub needs_maintenance: bool,
    /// Whether nothing is left of the member's `previous` revision to go back to.
    pub previous_is_gone: bool,
    /// Whether it takes the new revision by starting pods of its own, which can fail.
    pub rolls: bool,
    /// Whether a hand-over that has begun can no longer be finished.
    pub cannot_hand_over: bool,
    /// So many pods let a canary lose one to a node's drain and go on serving.
    pub fewest_canary_pods: u32,
    /// What the platform says keeps the workload's own pods from being ready.
    pub stable_trouble: Option<String>,
    /// The same for the canary's pods.
    pub canary_trouble: Option<String>,
    pub baseline_trouble: Option<String>,
    /// Of the pods of both versions. There are none while the platform has not looked.
    pub faults: Option<Faults>,
    pub past: Past,
    pub upkeep: Option<Upkeep>,
    /// Whether an autoscaler measures its pods and the canary's together.
    pub is_autoscaled: bool,
    /// Whether the platform can replace its pods.
    pub can_restart: bool,
    /// What differs between stable and `desired`, for people.
    pub changes: Vec<String>,
    pub config: Option<ConfigVersions>,
}

/// How many pods both versions together may have above the workload's `replicas`, and lack below it. One is above zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RollingUpdate {
    pub max_surge: u32,
    pub max_unavailable: u32,
}

/// What the platform is doing to a workload, apart from any release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upkeep {
    /// It has yet to read an edit of the configuration, so `desired` is about to change.
    ReadingConfig,
    /// It has yet to read stable's template, so it cannot say what has changed.
    ReadingStable,
    /// It replaces the pods that would otherwise see an edit of the configuration.
    KeepingConfig,
    Restarting,
}

impl Workload {
    pub(crate) fn ready_canaries(&self) -> u32 {
        self.canary.map_or(0, |pods| pods.ready)
    }

    pub(crate) fn wanted_canaries(&self) -> u32 {
        self.canary.map_or(0, |pods| pods.wanted)
    }

    pub(crate) fn only_canary_serves(&self) -> bool {
        self.stable_pods.is_down() && self.ready_canaries() > 0
    }
}

/// What a workload itself shows of its past. It counts only where the status does not know the workload, as when a
/// Rollout is new or was restored from a backup.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Past {
    /// What its own pods ran before.
    pub previous: Option<Revision>,
    /// Whether what they run now replaced that without a release.
    pub unchecked: bool,
    /// Whether the revision that it asks for was aborted.
    pub aborted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pods {
    pub wanted: u32,
    pub ready: u32,
}

impl Pods {
    pub(crate) fn is_down(self) -> bool {
        self.ready == 0 && self.wanted > 0
    }
}

/// How far the recorded traffic has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Routes {
    Confirmed(Confirmation),
    Written,
    /// The user's routes have changed so that they carry none of it.
    Dropped,
    #[default]
    Differ,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    pub id: String,
    pub by: String,
    pub spec: CommandSpec,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocker {
    pub reason: StallReason,
    /// The cause, with the remedy.
    pub message: String,
}

/// Each brings one part of the world in line with the recorded status, and can be repeated.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Make the routers and Services carry `status.traffic`.
    Route,
    /// Give the member its `canaryPods`, `baselinePods` and `stablePods`. The version that shrinks goes first.
    Scale { member: String },
    /// Make the canary's revision the workload's own, and retire the old pods.
    HandOver { member: String },
    /// Remove everything that was generated for the member's canary.
    Remove { member: String },
    /// Do the workload's own bookkeeping, such as its label and its hold.
    Maintain { member: String },
    /// Make the workload ask for the revision in the member's `undo`.
    Undo { member: String },
    /// Begin a measurement, and do not wait for it.
    Measure(Box<Probe>),
    /// Begin to look at the pods of an aborted canary and to keep their logs, and do not wait for that.
    Inspect,
    /// Store the record of this id, which is in `status.unfiled`, and delete the oldest.
    File { record: String },
    /// Tell the giver of a command what became of it.
    Answer { command: String, answer: CommandStatus },
    /// Nothing is left: let the release object go.
    Forget,
}
