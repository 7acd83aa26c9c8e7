//! Taking the steps, then moving all traffic to the canary. An abort still wins in both.

use laneway_api::{
    digest::digest,
    rollout::{Pause, Step},
    share::Share,
    status::{Outcome, Phase, Release, Stage, Version},
};

use super::{Pass, Report, ready_canaries, traffic::Goal, with_cause};
use crate::{
    judge,
    layout::Layout,
    observed::{Blocker, Routes},
    stall::StallReason,
};

/// What a step still waits for, if anything.
type Waiting = Option<String>;

impl Pass<'_> {
    /// Ends the release, or starts it again, if what it was started for no longer holds.
    pub(super) fn interrupt(&mut self, release: &mut Release) {
        let lost = self.status.members.iter().find(|member| self.workload(member).is_none());
        let desired = self.desired_revision();
        let same_members = (self.intent.members.iter().map(|member| member.name().as_str())).eq(self
            .status
            .members
            .iter()
            .map(|member| member.name.as_str()));
        let overtaken = self.status.members.iter().find_map(|member| {
            let own = self.workload(member)?.stable.as_ref();
            own.filter(|own| member.stable.as_ref().is_some_and(|stable| stable.name != own.name))
        });
        let (result, reason) = if let Some(member) = lost {
            (Outcome::Aborted, super::ending::was_lost(member))
        } else if release.forced {
            return;
        } else if self.intent.deleting {
            (Outcome::Aborted, self.was_deleted())
        } else if let Some(own) = overtaken {
            (Outcome::Superseded, format!("the workload came to run {} by other means", own.name))
        } else if desired == self.stable_revision() {
            self.end(release, Outcome::Aborted, "the workload went back to the stable revision".to_owned());
            // Nothing was found against the revision, so asking for it again needs no `retry`.
            self.status.aborted = None;
            return;
        } else if let Some(newer) = desired.filter(|desired| *desired != release.revision) {
            (Outcome::Superseded, format!("{newer} arrived"))
        } else if self.observed.blocker.is_some() {
            return;
        } else if !same_members
            || release.shape != self.intent.shape()
            || self.status.traffic.routed != self.intent.routing.is_some()
        {
            (Outcome::Superseded, "the workloads or `trafficRouting` changed".to_owned())
        } else {
            let passed = self.intent.steps.get(..=release.passed_steps as usize).and_then(|steps| steps.split_last());
            if release.stage == Stage::Steps
                && passed.is_none_or(|(_, passed)| digest(&passed) != release.passed_digest)
            {
                (release.routed_steps, release.unproven_steps) = (0, Vec::new());
                self.enter_step(release, 0);
            }
            return;
        };
        self.end(release, result, reason);
    }

    /// Returns nothing once the release has left these stages.
    pub(super) fn go_forward(&mut self, release: &mut Release) -> Option<Report> {
        if self.awaits_sources(release) {
            self.try_sources(release);
        }
        let (breach, scraped) = if self.awaits_sources(release) { (None, Vec::new()) } else { self.measure(release) };
        if let Some(saw) = breach.or_else(|| self.judge(release, scraped)) {
            self.end(release, Outcome::Aborted, saw);
            return None;
        }
        self.advance_withdrawal(release);
        // The deadline is settled before any traffic is recorded, so that a late canary gets none.
        let before = self.status.clone();
        let waiting = self.converge(release);
        if self.is_overdue(release, &waiting) {
            self.status = before;
            let reason = format!("no progress in {}: {}", self.intent.deadline, waiting.unwrap_or_default());
            self.end(release, Outcome::Aborted, reason);
            return None;
        }
        let phase = if release.stage == Stage::Steps { Phase::Progressing } else { Phase::Promoting };
        if let Some(blocker) = &self.observed.blocker {
            return Some(Report::blocked(blocker));
        }
        if let Some(message) = self.failed_source(release) {
            return Some(Report::blocked(&Blocker { reason: StallReason::SourceUnavailable, message }));
        }
        if let Some(doubt) = &release.doubt {
            let message =
                format!("{doubt}. With `sticky`, a few users can cause that: `laneway promote` or `laneway abort`");
            return Some(Report::new(Phase::Paused, message));
        }
        if let Some(report) = self.withdrawal_report(release, waiting.as_ref()) {
            return Some(report);
        }
        if release.paused {
            return Some(Report::new(Phase::Paused, "paused by command; `laneway resume` goes on"));
        }
        if let Some(other) = self.yields_to(release) {
            return Some(Report::new(
                phase,
                format!("waiting for the lane {other}, which has all the entry's requests"),
            ));
        }
        if let Some(waiting) = waiting {
            return Some(Report::new(phase, waiting));
        }
        if release.stage == Stage::Steps {
            return self.take_step(release);
        }
        if !self.is_drained() {
            return Some(Report::new(phase, "the canary has all the traffic; draining the old pods"));
        }
        (release.stage, release.waiting_since) = (Stage::HandingOver, Some(self.now));
        self.probes.clear();
        release.checks.clear();
        None
    }

    fn is_overdue(&mut self, release: &mut Release, waiting: &Waiting) -> bool {
        if waiting.is_some() {
            let since = *release.waiting_since.get_or_insert(self.now);
            return self.is_due(self.intent.deadline.after(since));
        }
        // A canary that flaps must not win a new deadline each time that it comes back.
        let calm = self.status.traffic.confirmed_at.map(|confirmed| self.intent.deadline.half().after(confirmed));
        if release.waiting_since.is_some() && calm.is_some_and(|calm| self.is_due(calm)) {
            release.waiting_since = None;
        }
        false
    }

    /// Moves pods and traffic one stage towards the current step.
    fn converge(&mut self, release: &mut Release) -> Waiting {
        let intent = self.intent;
        let blocked = self.observed.blocker.as_ref();
        let frozen = release.paused
            || release.doubt.is_some()
            || release.withdrawal.is_some()
            || blocked.is_some()
            || self.yields_to(release).is_some();
        let steps = match release.stage {
            Stage::Steps if !frozen => release.passed_steps + 1,
            _ => release.routed_steps,
        };
        // With no route to split, the new version gets its traffic only when the Service itself moves.
        let checks_by_pin = intent.is_post_promotion(self.analysed_step(release))
            && intent.routing.as_ref().is_some_and(|routing| routing.route_refs.is_empty())
            && release.withdrawal.is_none();
        let shifting = (release.stage == Stage::Promoting || checks_by_pin)
            && (!frozen || self.status.traffic.weight == Share::ALL);
        let mut layout = Layout::after(&intent.steps, steps as usize);
        if shifting {
            layout = layout.promoted();
        }
        let routed = self.status.traffic.routed;
        let goal = match self.withdrawn_goal(release) {
            Some(goal) if blocked.is_none() || goal.weight == Share::NONE => goal,
            _ if blocked.is_some() => self.recorded_goal(),
            _ => self.goal(&layout, &release.revision),
        };
        let sizes: Vec<u32> = (self.status.members.iter())
            .map(|member| match self.workload(member).filter(|_| member.canary.is_some()) {
                Some(_) if blocked.is_some() => member.canary_pods,
                Some(workload) => {
                    let fewest = intent.member(&member.name).and_then(|spec| spec.replicas);
                    let fewest = fewest.map_or(0, |fewest| fewest.of(workload.replicas));
                    let fewest = fewest.max(workload.fewest_canary_pods).min(workload.replicas);
                    layout.pods(workload.replicas, routed).max(fewest)
                }
                None => 0,
            })
            .collect();

        // The first canary pod waits for the pin, or callers of the Service itself would reach it.
        let pinned = self.status.traffic.pin == Some(Version::Stable) && self.status.traffic.confirmed_at.is_some();
        // Without a router, a pod has traffic as soon as it is ready.
        let may_start = routed || !self.awaits_sources(release);
        for (member, &size) in self.status.members.iter_mut().zip(&sizes) {
            // A shrinking that was recorded but not carried out is decided anew below.
            let existing = self
                .observed
                .workloads
                .get(&member.name)
                .and_then(|workload| workload.canary)
                .map_or(0, |pods| pods.wanted);
            if member.canary.is_some() && (pinned && may_start || member.canary_pods > 0) {
                member.canary_pods = member.canary_pods.max(existing).max(size);
            }
        }
        let short = self.status.members.iter().zip(&sizes).find_map(|(member, &size)| {
            let workload = self.workload(member)?;
            let ready = ready_canaries(workload);
            (ready < size).then(|| {
                let waiting = format!("waiting for the canary{}: {ready} of {size} pods are ready", self.of(member));
                with_cause(waiting, workload.canary_trouble.as_ref())
            })
        });
        let is_untried = self.awaits_sources(release);
        let untried = is_untried.then(|| "trying the sources of the analysis".to_owned());
        let short = self.failed_source(release).or(short).or(untried);
        // Once the Services lead to the canaries, a lane needs its inner hops no more.
        let is_cut = self.status.traffic.is_lane()
            && self.observed.routes == Routes::Dropped
            && self.status.traffic.pin == Some(Version::Stable);
        let dead = is_cut || routed && self.changed().any(|(_, workload)| ready_canaries(workload) == 0);

        let next = match &short {
            _ if dead => self.closed_goal(),
            Some(_) if self.raises_canary(&goal) => self.recorded_goal(),
            _ => goal.clone(),
        };
        let shortfall = self.stable_shortfall(&next);
        let next = if shortfall.is_some() { self.recorded_goal() } else { next };
        let on_course = next == goal && !dead;
        let may_move = shifting && short.is_none() && !frozen && self.may_move_pins();
        let pin = self.pin_for(&next, shifting && on_course, may_move);
        release.served |= self.raises_canary(&next);
        let confirmed = self.steer(next, Some(pin), Some(release));
        if on_course {
            release.routed_steps = steps;
        }
        if on_course
            && confirmed
            && self.status.members.iter().zip(&sizes).any(|(member, &size)| member.canary_pods > size)
            && self.is_drained()
        {
            self.status.members.iter_mut().zip(&sizes).for_each(|(member, &size)| member.canary_pods = size);
        }

        // Once a step is reached it can spare some pods; promotion cannot.
        let spared = on_course && release.stage == Stage::Steps && release.reached_at.is_some();
        let unrouted_and_dead = !routed
            && sizes.iter().any(|&size| size > 0)
            && self.changed().any(|(_, workload)| ready_canaries(workload) == 0);
        (blocked.map(|blocker| blocker.message.clone()))
            .or(shortfall)
            .or(self
                .observed
                .failure
                .as_ref()
                .map(|failure| failure.message.clone())
                .filter(|_| !confirmed || short.is_some()))
            .or(short.filter(|_| !spared || unrouted_and_dead))
            .or((!confirmed || !on_course).then(|| "waiting for the router to confirm the routes".to_owned()))
    }

    /// Callers of the Service itself follow once the router has all the weight on a full canary.
    fn pin_for(&self, next: &Goal, shifted: bool, may_move: bool) -> Version {
        let traffic = &self.status.traffic;
        let moving = traffic.pin != Some(Version::Stable);
        let follows =
            shifted && self.recorded_goal() == *next && (moving || may_move && traffic.confirmed_at.is_some());
        if follows && (may_move || traffic.pin == Some(Version::Canary)) { Version::Canary } else { Version::Stable }
    }

    fn take_step(&mut self, release: &mut Release) -> Option<Report> {
        if release.reached_at.is_none() {
            self.status.members.iter_mut().filter_map(|member| member.evidence.as_mut()).for_each(judge::next_step);
        }
        let reached = *release.reached_at.get_or_insert(self.now);
        let wait = match self.intent.steps.get(release.passed_steps as usize) {
            Some(Step::Pause(Pause { duration: None })) => {
                Some(Report::new(Phase::Paused, "waiting for `laneway promote`"))
            }
            Some(Step::Pause(Pause { duration: Some(duration) })) => {
                let end = duration.after(reached);
                (!self.is_due(end))
                    .then(|| Report::new(Phase::Paused, format!("pausing for {duration}, until {end:.0}")))
            }
            Some(Step::Analysis(_)) => self.gate(release, reached),
            _ => None,
        };
        if release.stage != Stage::Steps {
            return None;
        }
        wait.or_else(|| Some(self.pass_step(release)))
    }

    pub(super) fn pass_step(&mut self, release: &mut Release) -> Report {
        self.enter_step(release, release.passed_steps as usize + 1);
        match self.intent.steps.get(release.passed_steps as usize) {
            Some(step) => Report::new(Phase::Progressing, format!("starting: {step}")),
            None => {
                release.stage = Stage::Promoting;
                Report::new(Phase::Promoting, "all steps are passed")
            }
        }
    }

    fn enter_step(&mut self, release: &mut Release, passed: usize) {
        let passed = &self.intent.steps[..passed.min(self.intent.steps.len())];
        release.entered += 1;
        (release.withdrawal, release.withdrawals) = (None, 0);
        release.passed_steps = passed.len() as u32;
        release.passed_digest = digest(&passed);
        (release.reached_at, release.waiting_since, release.held) = (None, None, None);
    }
}
