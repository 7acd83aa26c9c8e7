//! The invariants, numbered as in `docs/internals/architecture.md` and checked against the truth rather than the status.

use laneway_api::{
    command::Verb,
    share::Share,
    status::{Outcome, Phase, ReleaseStatus, Stage, Traffic, Version},
};
use laneway_planner::layout::exposes_more;

use super::world::{DEADLINE, DRAIN, Pod, STALEST, World, ready};
use crate::Situation;

impl World {
    pub fn require(&self, holds: bool, invariant: &str) {
        assert!(holds, "broken: {invariant}\n{}", self.story());
    }

    /// No controller can know of a loss that is newer than its reads.
    pub fn carrying(&self, pods: &[Pod]) -> u32 {
        pods.iter().filter(|pod| pod.last_ready.is_some_and(|last| last >= self.now - STALEST - 1)).count() as u32
    }

    pub fn demand(&self, member: usize) -> u32 {
        self.views.iter().map(|view| view.members[member].1).chain([self.workloads[member].replicas]).min().unwrap()
    }

    pub fn check_route(&self, next: &Traffic) {
        let rises = next.weight > self.written.weight;
        let releasing = self.status().members.iter().enumerate().filter(|(_, member)| member.canary.is_some());
        for (index, _) in releasing.filter(|_| rises || exposes_more(&next.tables, &self.written.tables)) {
            let carrying = self.workloads[index].canary.as_ref().map_or(0, |(_, pods)| self.carrying(pods));
            let needed =
                if rises { next.weight.of(self.demand(index)).saturating_sub(self.slack(index)).max(1) } else { 1 };
            self.require(carrying >= needed, "1: the canary's share rose above what its ready pods carry");
        }
        let has_canary =
            self.workloads.iter().any(|workload| workload.canary.as_ref().is_some_and(|(_, pods)| !pods.is_empty()));
        let flips = self.live.pin.zip(next.pin).is_some_and(|(now, next)| now != next) && self.written.pin.is_some();
        self.require(!(flips && has_canary), "2: a Service went from one version to the other without selecting both");
    }

    /// A request may be under way for `drain`, and while a change spreads, each hop may have it or not.
    pub fn check_versions(&mut self) {
        let both = [&self.live, &self.written];
        let enters = [both.iter().any(|one| one.weight != Share::ALL), both.iter().any(|one| one.is_open())];
        for (tagged, enters) in enters.into_iter().enumerate() {
            if enters {
                self.last_entered[tagged] = self.now;
            } else if self.last_entered[tagged] + DRAIN <= self.now {
                continue;
            }
            // Whether it can meet an old version, and a new one.
            let mut meets = [false; 2];
            for (member, workload) in self.status().members.iter().zip(&self.workloads) {
                let Some(new) = member.canary.as_ref().filter(|_| self.intent.lane.is_some()) else { continue };
                let has_pods = workload.canary.as_ref().is_some_and(|(_, pods)| !pods.is_empty());
                for traffic in both {
                    let follows =
                        traffic.tables.iter().any(|one| one.is_inner() && one.service.as_str() == member.name);
                    let pin = if tagged == 1 && follows { Some(Version::Canary) } else { traffic.pin };
                    meets[usize::from(workload.stable == new.name)] |= pin != Some(Version::Canary);
                    meets[1] |= pin == Some(Version::Canary) || pin.is_none() && has_pods;
                }
            }
            self.require(meets != [true; 2], "9: one request could meet old and new versions");
        }
    }

    pub fn check_scale(&self, member: usize, pods: u32) {
        let before = self.workloads[member].canary.as_ref().map_or(0, |(_, pods)| pods.len() as u32);
        if before == 0 {
            self.require(
                self.written.pin.is_some() || self.written.weight == Share::ALL,
                "1: a canary pod started behind an unpinned Service",
            );
        }
        if pods < before && self.workloads[member].shrinks.is_some() {
            let needed = self.live.weight.max(self.written.weight).of(self.demand(member));
            let canary = &self.workloads[member].canary.as_ref().unwrap().1;
            let is_enough = pods + self.slack(member) >= needed || canary.iter().any(|pod| pod.ready_at > self.now - 5);
            self.require(pods > 0 && is_enough, "2: the canary shrank below its share");
        } else if pods < before {
            let drained = self.live.serial == self.written.serial && self.live_since + DRAIN <= self.now;
            self.require(drained, "2: the canary shrank before its routes had drained");
            self.require(pods >= self.live.weight.of(self.demand(member)), "2: the canary shrank below its share");
        }
    }

    pub fn check_removal(&self, member: usize) {
        if self.workloads[member].canary.is_some() {
            let drained = self.last_reached[1] + DRAIN <= self.now && !Self::reaches(&self.live, Version::Canary);
            self.require(drained, "2: the canary went before its traffic had drained");
        }
    }

    pub fn check_hand_over(&self) {
        let drained = self.last_reached[0] + DRAIN <= self.now && !Self::reaches(&self.live, Version::Stable);
        self.require(drained, "2: the old pods went before their traffic had drained");
    }

    pub fn check_recorded(&self, acted_on: &ReleaseStatus) {
        self.require(acted_on == self.status(), "3: an action was taken on a status that is not the recorded one");
    }

    pub fn check_record(&self, seen: &Situation<usize>, status: &ReleaseStatus) {
        let before = self.status();
        self.check_lagging_routers(&seen.observed, status);
        let stage = |status: &ReleaseStatus| status.release.as_ref().map(|release| release.stage);
        let abortable = |status: &ReleaseStatus| stage(status).is_some_and(|stage| stage <= Stage::Promoting);
        let new =
            || seen.observed.commands.iter().filter(|command| before.commands.iter().all(|done| done.id != command.id));
        let aborts = new().any(|command| {
            command.spec.action == Verb::Abort
                && Some(command.spec.revision.as_str()) == before.canary_revision.as_deref()
        });
        let escapes = new().any(|command| command.spec.full);
        self.require(
            !(aborts && abortable(before) && abortable(status)) || escapes,
            "4: an abort was not handled at once",
        );
        self.require(
            !(aborts && abortable(before) && stage(status) == Some(Stage::HandingOver)),
            "4: an abort lost to a promotion",
        );

        if status.traffic.weight < before.traffic.weight {
            for (workload, member) in
                seen.observed.workloads.values().zip(&status.members).filter(|(_, member)| member.canary.is_some())
            {
                let (stable, canary) = (workload.stable_pods, workload.canary.map_or(0, |pods| pods.ready));
                let enough = stable.ready * 2 >= member.stable_pods.unwrap_or(stable.wanted) || stable.ready >= canary;
                self.require(enough, &format!("1: traffic returned to too few stable pods of {}", member.name));
            }
        }

        self.require(self.weights_seen.contains(&status.weight), "6: the status shows a weight that was never live");
        if status.phase == Phase::Healthy {
            let settled = self.workloads.iter().all(|workload| workload.labelled && workload.canary.is_none());
            self.require(settled, "6: Healthy, with work left to do");
        }
        if let (Some(old), Some(release)) = (&before.release, &status.release)
            && release.passed_steps > old.passed_steps
            && matches!(self.intent.steps.get(old.passed_steps as usize), Some(laneway_api::rollout::Step::Analysis(_)))
        {
            let proven = !release.unproven_steps.contains(&(old.passed_steps + 1));
            let failing = self
                .workloads
                .iter()
                .flat_map(|workload| &workload.canary)
                .any(|(revision, _)| self.failing_revisions.contains(revision));
            let measured =
                before.members.iter().any(|member| member.evidence.is_some()) || !seen.observed.samples.is_empty();
            if self.intent.is_post_promotion(old.passed_steps as usize) {
                let mut seen = before.members.iter().filter_map(|member| member.evidence.as_ref());
                let saw_failures = seen.any(|evidence| evidence.failures.canary.bad > 100.0);
                self.require(!proven || !saw_failures, "6: failures after the promotion were passed over");
            } else {
                self.require(!proven || measured && !failing, "6: a gate was passed without evidence");
            }
        }

        if self.faults.invalid_spec {
            let (now, next) = (&before.traffic, &status.traffic);
            self.require(
                next.weight <= now.weight && !exposes_more(&next.tables, &now.tables),
                "7: a refused spec moved traffic",
            );
            let alive =
                seen.observed.workloads.values().all(|workload| workload.canary.is_none_or(|pods| pods.ready > 0));
            let has_baseline = seen.observed.workloads.values().any(|workload| workload.baseline.ready > 0);
            let alive = alive && (has_baseline || !now.reaches_baseline());
            let has_canary = status
                .members
                .iter()
                .zip(&self.workloads)
                .all(|(member, workload)| member.canary.is_none() || workload.canary.is_some());
            let is_withdrawn = status.withdrawal().is_some_and(|withdrawal| !withdrawal.retesting);
            let unharmed = abortable(before) && abortable(status) && alive && has_canary && !is_withdrawn;
            self.require(!unharmed || next.tables == now.tables, "8: an invalid edit changed the routes");
        }
    }

    /// Each step has a deadline of its own. Nothing else that the planner records gives the canary more time.
    pub fn note_progress(&mut self, status: &ReleaseStatus) {
        let place =
            |status: &ReleaseStatus| status.release.as_ref().map(|one| (one.started_at, one.stage, one.entered));
        if place(status) != place(self.status()) {
            self.canary_down_since = None;
        }
    }

    /// Whatever else is failing, a canary without a ready pod is given up in time.
    pub fn check_deadline(&mut self) {
        let abortable = self.status().release.as_ref().is_some_and(|release| release.stage <= Stage::Promoting);
        let down =
            self.workloads.iter().flat_map(|workload| &workload.canary).any(|(_, pods)| ready(pods, self.now) == 0);
        self.canary_down_since =
            (abortable && down && !self.routers_lag()).then(|| self.canary_down_since.unwrap_or(self.now));
        let late = self.canary_down_since.is_some_and(|since| self.now > since + DEADLINE + 4 * STALEST);
        self.require(!late, "4: the deadline passed unnoticed");
    }

    pub fn check_at_rest(&self) {
        let status = self.status();
        let entries = || self.live.tables.iter().flat_map(|table| &table.entries);
        let lasting =
            |name| self.intent.managed_routes().iter().any(|route| Some(&route.name) == name && route.stays());
        let clean =
            self.live.pin.is_none() && entries().all(|entry| !entry.reaches_canary() && lasting(entry.name.as_ref()));
        self.require(clean && self.live.serial == status.traffic.serial, "5: routes or pins were left behind");
        for workload in &self.workloads {
            self.require(workload.canary.is_none(), "5: a canary was left behind");
            self.require(workload.baseline.is_empty(), "5: a baseline was left behind");
            self.require(!workload.is_shrunk, "5: stable was left small");
            self.require(workload.held == (workload.desired != workload.stable), "5: the hold is wrong");
            self.require(workload.labelled != self.forgotten, "5: the label is wrong");
            self.require(
                status.phase != Phase::Healthy || workload.desired == workload.stable,
                "6: Healthy, on another revision",
            );
        }
        if let Some(last) = status.history.last().filter(|last| last.ending.result == Outcome::Promoted) {
            self.require(status.stable_revision.as_ref() == Some(&last.revision), "6: promoted, but not serving");
        }
    }
}
