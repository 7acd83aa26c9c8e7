//! Between releases: follow the workloads, and start when one asks for a new revision.

use laneway_api::status::{Member, Phase, Release, Stage, Version};

use super::{Pass, Report};
use crate::{digest::digest, observed::Routes};

impl Pass<'_> {
    pub(super) fn rest(&mut self) -> Report {
        self.follow_workloads();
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
        let free = self.observed.blocker.is_none() && !self.intent.deleting && self.status.aborted.is_none();
        let due = desired.as_ref().filter(|desired| free && stable.as_ref().is_some_and(|stable| stable != *desired));
        let mut waiting = None;
        if let Some(desired) = due.filter(|_| !leftovers && !undoing) {
            waiting = self.await_start(desired);
            if waiting.is_none() {
                return self.start(desired);
            }
        } else if !undoing && (desired == stable || self.status.aborted.is_some()) {
            self.status.pending = None;
        }

        self.steer(goal, None, None);
        if let Some(waiting) = waiting {
            return waiting;
        }
        let routed =
            self.status.traffic == self.recorded.traffic && matches!(self.observed.routes, Routes::Confirmed(_));
        let tended = !self.observed.workloads.values().any(|workload| workload.untended);
        if let Some(blocker) = self.observed.blocker.as_ref().filter(|_| !self.intent.deleting) {
            return Report::blocked(blocker);
        }
        if leftovers || undoing || !routed || !tended || self.intent.deleting {
            return match self.recorded.phase {
                phase @ (Phase::Promoting | Phase::Aborting) => Report::new(phase, &self.recorded.message),
                _ if !routed => Report::new(Phase::Progressing, "waiting for the router"),
                _ => Report::new(Phase::Progressing, "preparing the workload"),
            };
        }
        match (stable, &self.status.aborted) {
            (None, _) => Report::new(Phase::Progressing, "waiting for the workload's pods to run a single revision"),
            (Some(stable), Some(aborted)) => {
                let message = format!("{} was aborted: {}. {stable} serves", aborted.revision, aborted.reason);
                Report { stalled: Some("Aborted"), ..Report::new(Phase::Aborted, message) }
            }
            (Some(stable), None) => self.health(&stable),
        }
    }

    fn health(&self, stable: &str) -> Report {
        let pods = || self.status.members.iter().filter_map(|member| Some(self.workload(member)?.stable_pods));
        let (ready, wanted) = pods().fold((0, 0), |(ready, wanted), pods| (ready + pods.ready, wanted + pods.wanted));
        if pods().any(|pods| pods.ready == 0 && pods.wanted > 0) {
            Report::new(Phase::Progressing, format!("waiting for {stable}: {ready} of {wanted} pods are ready"))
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
                    member = Member { name: name.clone(), uid: workload.uid.clone(), ..Member::default() };
                }
                member.stable.clone_from(&workload.stable);
            }
            member.service = self.intent.lane.as_ref().map(|_| spec.service().to_string());
            self.status.members.push(member);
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
        self.status.traffic.routed = self.intent.routing.is_some();
        self.steer(self.closed_goal(), Some(Version::Stable), None);
        self.status.release = Some(Release {
            revision: revision.to_owned(),
            stage: if rollback { Stage::Promoting } else { Stage::Steps },
            started_at: self.now,
            rollback,
            shape: self.intent.shape(),
            passed_digest: digest(&&self.intent.steps[..0]),
            ..Release::default()
        });
        Report::new(
            if rollback { Phase::Promoting } else { Phase::Progressing },
            format!("starting to release {revision}"),
        )
    }
}
