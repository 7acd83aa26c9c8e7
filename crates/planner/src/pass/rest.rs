//! Between releases: follow the workloads, and start when one asks for a new revision.

use laneway_api::{
    digest::digest,
    status::{Member, Phase, Release, Stage, Version},
};

use super::{Pass, Report, ready_canaries, with_cause};
use crate::{
    observed::{Routes, Workload},
    stall::StallReason,
};

impl Pass<'_> {
    pub(super) fn rest(&mut self) -> Report {
        self.follow_workloads();
        self.recall_abort();
        let mut goal = self.closed_goal();
        goal.tables.retain(|table| !table.entries.is_empty());
        if self.observed.blocker.is_some() && !self.intent.deleting {
            // The spec may be what is wrong, so the lasting routes stay as they were.
            goal.tables =
                self.status.traffic.tables.iter().filter(|table| !table.entries.is_empty()).cloned().collect();
        }
        let desired = self.desired_revision();
        let stable = self.stable_revision();
        if let Some(asked) = &desired {
            let changes = self.changes(self.asked_changes());
            let same = self.status.aborted.as_mut().filter(|aborted| !changes.is_empty() && aborted.changes == changes);
            same.into_iter().for_each(|aborted| aborted.revision.clone_from(asked));
            self.status.aborted.take_if(|aborted| Some(&aborted.revision) != desired.as_ref() || desired == stable);
        }
        let leftovers = self.observed.workloads.values().any(|workload| workload.canary.is_some());
        let undoing = self.status.members.iter().any(|member| member.undo.is_some());
        let mixed =
            self.status.members.iter().any(|member| self.workload(member).is_none_or(|one| one.stable.is_none()));
        let free = self.observed.blocker.is_none() && !self.intent.deleting && self.status.aborted.is_none() && !mixed;
        let due = desired.as_ref().filter(|desired| free && stable.as_ref().is_some_and(|stable| stable != *desired));
        let mut waiting = None;
        if let Some(desired) = due.filter(|_| !leftovers && !undoing) {
            if self.status.skips_steps.is_none() {
                waiting = self.await_start(desired);
            }
            if waiting.is_none() {
                return self.start(desired);
            }
        } else if !undoing && (desired == stable || self.status.aborted.is_some()) {
            self.status.pending = None;
        }

        self.steer(goal, None, None);
        if leftovers {
            self.drain_leftovers();
        }
        if let Some(waiting) = waiting {
            return waiting;
        }
        let routed =
            self.status.traffic == self.recorded.traffic && matches!(self.observed.routes, Routes::Confirmed(_));
        let is_maintained = !self.observed.workloads.values().any(|workload| workload.needs_maintenance);
        if let Some(blocker) = self.observed.blocker.as_ref().filter(|_| !self.intent.deleting) {
            return Report::blocked(blocker);
        }
        // Bookkeeping on a workload that is as it was, as after an upgrade, is no change of phase.
        let is_as_it_was = matches!(self.recorded.phase, Phase::Healthy | Phase::Aborted)
            && (&self.recorded.members, &self.recorded.aborted) == (&self.status.members, &self.status.aborted);
        if leftovers || undoing || !routed || !(is_maintained || is_as_it_was) || self.intent.deleting {
            return match self.recorded.phase {
                phase @ (Phase::Promoting | Phase::Aborting) => Report::new(phase, &self.recorded.message),
                _ if !routed => Report::new(Phase::Progressing, "waiting for the router"),
                _ => {
                    Report::new(Phase::Progressing, with_cause("preparing the workload".into(), self.stable_trouble()))
                }
            };
        }
        match (stable.filter(|_| !mixed), &self.status.aborted) {
            (None, _) => {
                let waiting = "waiting for the workload's pods to run a single revision".to_owned();
                Report::new(Phase::Progressing, with_cause(waiting, self.stable_trouble()))
            }
            (Some(stable), Some(aborted)) => {
                let message = format!("{} was aborted: {}. {stable} serves", aborted.revision, aborted.reason);
                Report { stalled: Some(StallReason::Aborted), ..Report::new(Phase::Aborted, message) }
            }
            (Some(stable), None) => self.health(&stable),
        }
    }

    /// A canary that no release accounts for, as after a restore, goes as an aborted one does.
    fn drain_leftovers(&mut self) {
        let workloads = || self.observed.workloads.values();
        if workloads().all(|workload| workload.canary.is_none_or(|pods| pods.wanted == 0)) {
            self.leftovers_may_go = self.status.traffic.confirmed_at.is_some();
            return;
        }
        let serves_alone = |workload: &Workload| {
            workload.stable_pods.ready < workload.stable_pods.wanted.min(1) && ready_canaries(workload) > 0
        };
        let is_needed = !self.intent.deleting && workloads().any(serves_alone);
        self.status.traffic.routed = self.intent.routing.is_some();
        self.leftovers_may_go = self.is_drained() && !is_needed;
    }

    fn stable_trouble(&self) -> Option<&String> {
        self.status.members.iter().find_map(|member| self.workload(member)?.stable_trouble.as_ref())
    }

    fn health(&self, stable: &str) -> Report {
        let pods = || self.status.members.iter().filter_map(|member| Some(self.workload(member)?.stable_pods));
        let (ready, wanted) = pods().fold((0, 0), |(ready, wanted), pods| (ready + pods.ready, wanted + pods.wanted));
        if pods().any(|pods| pods.ready == 0 && pods.wanted > 0) {
            let waiting = format!("waiting for {stable}: {ready} of {wanted} pods are ready");
            Report::new(Phase::Progressing, with_cause(waiting, self.stable_trouble()))
        } else if ready < wanted {
            Report::new(Phase::Healthy, format!("{stable} serves, with {ready} of {wanted} pods ready"))
        } else {
            Report::new(Phase::Healthy, format!("{stable} serves"))
        }
    }

    fn follow_workloads(&mut self) {
        let mut known = std::mem::take(&mut self.status.members);
        for spec in &self.intent.members {
            let name = &spec.name().to_string();
            let found = known.iter().position(|member| member.name == *name).map(|at| known.swap_remove(at));
            let mut member = found.unwrap_or_else(|| Member { name: name.clone(), ..Member::default() });
            if let Some(workload) = self.observed.workloads.get(name) {
                if member.uid != workload.uid {
                    member = Member {
                        name: name.clone(),
                        uid: workload.uid.clone(),
                        // A workload that takes another's place does not escape its steps by that.
                        stable: member.stable,
                        unchecked: member.unchecked || workload.past.unchecked,
                        previous: workload.past.previous.clone(),
                        ..Member::default()
                    };
                }
                if let Some(running) = &workload.stable
                    && let Some(replaced) = member.stable.replace(running.clone())
                    && replaced.name != running.name
                {
                    member.previous = Some(replaced);
                    member.unchecked = true;
                }
            }
            member.service = self.intent.lane.as_ref().map(|_| spec.service().to_string());
            self.status.members.push(member);
        }
    }

    /// A status that is new learns from the workloads that what they ask for was aborted.
    fn recall_abort(&mut self) {
        let is_known = |member: &Member| {
            self.recorded.members.iter().any(|known| known.name == member.name && known.uid == member.uid)
        };
        let members = &self.status.members;
        let was_aborted = members.iter().filter_map(|member| self.workload(member)).any(|one| one.past.aborted);
        if was_aborted
            && self.status.aborted.is_none()
            && !members.iter().all(is_known)
            && let Some(desired) = self.desired_revision()
        {
            self.bar(&desired, "that was before this object was restored or made anew");
        }
    }

    fn start(&mut self, revision: &str) -> Report {
        let mut rollback = true;
        for member in &mut self.status.members {
            let desired = self.observed.workloads.get(&member.name).map(|workload| &workload.desired);
            if let Some(desired) =
                desired.filter(|desired| member.stable.as_ref().is_none_or(|stable| stable.name != desired.name))
            {
                rollback &= member.previous.as_ref().is_some_and(|previous| previous.name == desired.name);
                member.canary = Some(desired.clone());
            } else {
                // Going back with only some of them would be a mixture that has never run.
                rollback &= member.previous.is_none();
            }
            member.evidence = None;
        }
        let has_steps = self.status.skips_steps.take().is_none() && !rollback;
        self.status.pending = None;
        self.status.traffic.routed = self.intent.routing.is_some();
        self.steer(self.closed_goal(), Some(Version::Stable), None);
        self.status.release = Some(Release {
            revision: revision.to_owned(),
            stage: if has_steps { Stage::Steps } else { Stage::Promoting },
            started_at: self.now,
            rollback,
            shape: self.intent.shape(),
            passed_digest: digest(&&self.intent.steps[..0]),
            ..Release::default()
        });
        Report::new(
            if has_steps { Phase::Progressing } else { Phase::Promoting },
            format!("starting to release {revision}"),
        )
    }
}
