//! An `analysis` step: when it passes, and what it says while it waits.

use jiff::Timestamp;
use laneway_api::{
    evidence::Evidence,
    rollout::OnInconclusive,
    share::Share,
    span::Span,
    status::{Member, Outcome, Phase, Release},
};

use super::{Pass, Report};
use crate::judge::{self, Standard};

/// With this many requests expected, a canary that completes under half of them may be hanging.
const FEWEST_EXPECTED: f64 = 50.0;
const NO_TRAFFIC: &str = "no traffic to judge";
const DRY_RUN_PATIENCE: Span = Span::seconds(10);

impl Pass<'_> {
    /// Returns nothing when the gate is over: passed, left unproven, or the release aborted.
    pub(super) fn gate(&mut self, release: &mut Release, reached: Timestamp) -> Option<Report> {
        let step = release.passed_steps as usize;
        let gate = self.intent.gate(step);
        let standard = self.intent.standard(step);
        let weight = self.status.achieved_weight.unwrap_or(self.status.weight);
        let mut evidence = Vec::new();
        let mut missing = None;
        for (member, _) in self.changed().filter(|(one, _)| self.is_weighted() && self.intent.counts(step, &one.name)) {
            let seen = member.evidence.clone().unwrap_or_default();
            missing = missing.or(self.missing_data(member, &seen, weight));
            evidence.push(seen);
        }
        let lack = self.lack(release);
        let pods = self.doubt_about_pods(release);
        let silent = self.silent_source(release).filter(|_| !evidence.is_empty());
        // A condition that is not met is never left behind as unproven.
        let unmet = lack.as_ref().filter(|lack| !lack.is_undecided).map(|lack| lack.what.clone());
        let unmet = silent.clone().or(missing).or(unmet).or(pods.clone());
        let passes = unmet.is_none()
            && lack.is_none()
            && (!self.awaits_dry_run(release) || self.is_due(gate.max.min(DRY_RUN_PATIENCE).after(reached)))
            && evidence.iter().all(|seen| judge::passes(seen, standard));
        if passes && self.is_due(gate.min.after(reached)) {
            return None;
        }
        let requests: u64 = evidence.iter().map(|seen| seen.canary_requests).min().unwrap_or(0);
        let suspicion = evidence.iter().find_map(judge::suspicion);
        // A gate's time runs from when its checks can first count.
        let measurable = release.checks.iter().filter(|state| !state.dry_run).filter_map(|state| state.fresh_at);
        if release.held.is_none() && self.is_due(gate.max.after(measurable.fold(reached, Timestamp::max))) {
            let mut undecided = format!("no verdict in {}, from {requests} canary requests", gate.max);
            if let Some(what) = suspicion.as_ref().or(lack.as_ref().map(|lack| &lack.what)) {
                undecided = format!("{undecided} ({what})");
            }
            match (unmet, gate.inconclusive) {
                (Some(unmet), _) => release.held = Some(format!("{unmet} in {}", gate.max)),
                (None, OnInconclusive::Hold) => release.held = Some(undecided),
                (None, OnInconclusive::Advance) => {
                    release.unproven_steps.push(release.passed_steps + 1);
                    return None;
                }
                (None, OnInconclusive::Abort) => {
                    self.end(release, Outcome::Aborted, undecided);
                    return None;
                }
            }
        }
        if let Some(why) = &release.held {
            let message = format!("{why}. Still judging; `laneway promote` or `laneway abort` decides");
            return Some(Report::new(Phase::Paused, message));
        }
        let message = if passes && self.intent.is_post_promotion(step) {
            format!("the new version has all the traffic; the old pods stay until {:.0}", gate.min.after(reached))
        } else if passes && evidence.is_empty() && !self.intent.has_checks(step) {
            format!("the canary's pods look fine; judging them alone for {}, as no request is counted", gate.min)
        } else if passes {
            format!("the canary looks fine; judging for at least {}", gate.min)
        } else if let Some(what) = silent.or(lack.map(|lack| lack.what)).or(pods).or(suspicion) {
            format!("judging: {what}")
        } else if evidence.is_empty() {
            "judging: waiting for a dry run".to_owned()
        } else if requests == 0 {
            "judging: no canary request yet".to_owned()
        } else {
            format!("judging: {}", outlook(&evidence, standard, weight))
        };
        Some(Report::new(Phase::Progressing, message))
    }

    fn doubt_about_pods(&mut self, release: &Release) -> Option<String> {
        if !release.served {
            return None;
        }
        let mut doubts = Vec::new();
        for (member, workload) in self.changed() {
            if workload.faults.is_none() {
                return Some(self.named(member, "the pods have not been seen".to_owned()));
            }
            let doubt = member.pod_evidence.as_ref().and_then(judge::pods::doubt);
            doubts.extend(doubt.map(|(until, what)| (until, self.named(member, what))));
        }
        doubts.into_iter().find(|(until, _)| !self.is_due(*until)).map(|(_, what)| what)
    }

    fn missing_data(&self, member: &Member, evidence: &Evidence, weight: Share) -> Option<String> {
        let missing = match member.service_or(&self.intent.service) == self.intent.service.as_str() {
            true => missing_share(evidence, weight),
            // Other callers than the entry's have an inner member too, so its share says nothing.
            false => (evidence.canary_requests.min(evidence.stable_requests) == 0).then(|| NO_TRAFFIC.to_owned()),
        };
        missing.map(|missing| self.named(member, missing))
    }
}

/// How much evidence there is, and about how long the rest will take. It is coarse, so that it seldom changes.
fn outlook(evidence: &[Evidence], standard: Standard, weight: Share) -> String {
    let mut done = 1.0_f64;
    let mut seconds = 0.0_f64;
    for seen in evidence {
        let progress = judge::progress(seen, standard);
        // Noisy traffic needs more than clean traffic, which shows once some of the way is done.
        let in_all = judge::requests_for(standard).max(seen.canary_requests as f64 / progress.max(0.25));
        done = done.min(progress);
        seconds = seconds.max(in_all * (1.0 - progress) / (seen.rate * weight.percent() / 100.0));
    }
    let left = match seconds / 60.0 {
        minutes if minutes < 1.0 => "under a minute".to_owned(),
        minutes if minutes < 120.0 => format!("about {minutes:.0} min"),
        _ => "hours".to_owned(),
    };
    format!("{}% of the evidence for a pass, and {left} to go at this traffic", (done * 10.0).floor() * 10.0)
}

fn missing_share(evidence: &Evidence, weight: Share) -> Option<String> {
    let canary = evidence.canary_requests as f64;
    let stable = evidence.stable_requests as f64;
    let expected = |share: Share| (canary + stable) * share.percent() / 100.0;
    if canary + stable == 0.0 {
        return Some(NO_TRAFFIC.to_owned());
    }
    [("the canary", canary, expected(weight)), ("stable", stable, expected(weight.rest()))]
        .into_iter()
        .find(|(_, seen, expected)| *expected >= FEWEST_EXPECTED && *seen < expected / 2.0)
        .map(|(version, seen, expected)| {
            format!("{version} may be hanging: it completed {seen:.0} of about {expected:.0} requests")
        })
}
