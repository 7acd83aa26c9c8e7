//! Feeding the judge, and what its verdicts mean for the release.

use jiff::Timestamp;
use laneway_api::{
    evidence::Evidence,
    rollout::OnInconclusive,
    share::Share,
    span::Span,
    status::{Member, Outcome, Phase, Release},
};

use super::{Pass, Report};
use crate::judge::{self, Sample, Verdict};

/// With this many requests expected, a canary that completes under half of them may be hanging.
const FEWEST_EXPECTED: f64 = 50.0;
const NO_TRAFFIC: &str = "no traffic to judge";
const DRY_RUN_PATIENCE: Span = Span::seconds(10);

impl Pass<'_> {
    /// Weighs the new samples. Returns what was seen, if that calls for an abort.
    pub(super) fn judge(&mut self, release: &mut Release, scraped: Vec<Sample>) -> Option<String> {
        let step = self.analysed_step(release);
        if !self.intent.is_judged(step) {
            return None;
        }
        let counted = self.observed.samples.iter().filter(|_| self.intent.source(step).is_none());
        let cap = self.intent.evidence_cap(step);
        for sample in counted.chain(&scraped).filter(|sample| sample.at > release.started_at) {
            let member =
                self.status.members.iter_mut().find(|member| member.name == sample.member && member.canary.is_some());
            if let Some(member) = member {
                judge::weigh(member.evidence.get_or_insert_default(), sample, cap);
            }
        }
        for member in &self.status.members {
            let Some(Verdict::Worse { saw, gross }) = member.evidence.as_ref().map(judge::verdict) else { continue };
            let saw = if self.intent.lane.is_some() { self.blame(&member.name, saw) } else { saw };
            if gross || !self.intent.is_sticky() {
                return Some(saw);
            }
            if !release.doubt_overruled {
                release.doubt = Some(saw);
            }
        }
        None
    }

    /// A fault shows in every caller above it at about the same time. So of the members that look bad, the last is named first.
    fn blame(&self, judged: &str, saw: String) -> String {
        let seen = |member: &Member| {
            let reading =
                if member.name == judged { saw.clone() } else { judge::suspicion(member.evidence.as_ref()?)? };
            Some(format!("{}: {reading}", member.name))
        };
        Vec::from_iter(self.status.members.iter().rev().filter_map(seen).take(3)).join("; ")
    }

    /// Returns nothing when the gate is over: passed, left unproven, or the release aborted.
    pub(super) fn gate(&mut self, release: &mut Release, reached: Timestamp) -> Option<Report> {
        let gate = self.intent.gate(release.passed_steps as usize);
        let judged = self.intent.is_judged(release.passed_steps as usize) && self.is_weighted();
        let evidence: Vec<Evidence> =
            self.changed().filter(|_| judged).map(|(member, _)| member.evidence.clone().unwrap_or_default()).collect();
        let (weight, lack) = (self.status.achieved_weight.unwrap_or(self.status.weight), self.lack(release));
        let silent = self.silent_source(release).filter(|_| judged);
        let missing = (silent.clone())
            .or_else(|| {
                self.changed().zip(&evidence).find_map(|((member, _), seen)| self.missing_data(member, seen, weight))
            })
            .or_else(|| lack.as_ref().filter(|lack| lack.no_data).map(|lack| lack.what.clone()));
        let fine = missing.is_none()
            && lack.is_none()
            && (!self.awaits_dry_run(release) || self.is_due(gate.max.min(DRY_RUN_PATIENCE).after(reached)))
            && evidence.iter().all(|evidence| judge::verdict(evidence) == Verdict::Fine);
        if fine && self.is_due(gate.min.after(reached)) {
            return None;
        }
        let requests: u64 = evidence.iter().map(|evidence| evidence.canary_requests).min().unwrap_or(0);
        // A gate's time runs from when its checks can first count.
        let measurable = release.checks.iter().filter(|state| !state.dry_run).filter_map(|state| state.fresh_at);
        if release.held.is_none() && self.is_due(gate.max.after(measurable.fold(reached, Timestamp::max))) {
            let undecided = format!("no verdict in {}, from {requests} canary requests", gate.max);
            // A check is a condition, so one that is not met is never left behind as unproven.
            match (missing.or(lack.as_ref().map(|lack| lack.what.clone())), gate.inconclusive) {
                (Some(missing), _) => release.held = Some(format!("{missing} in {}", gate.max)),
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
        Some(match &release.held {
            Some(why) => Report::new(
                Phase::Paused,
                format!("{why}. Still judging; `laneway promote` or `laneway abort` decides"),
            ),
            None if fine => {
                Report::new(Phase::Progressing, format!("the canary looks fine; judging for at least {}", gate.min))
            }
            None => Report::new(
                Phase::Progressing,
                match silent.or(lack.map(|lack| lack.what)) {
                    Some(what) => format!("judging: {what}"),
                    None if judged && requests == 0 => "judging: no canary request yet".to_owned(),
                    None => "judging: not enough evidence yet".to_owned(),
                },
            ),
        })
    }

    fn missing_data(&self, member: &Member, evidence: &Evidence, weight: Share) -> Option<String> {
        let missing = match member.service_or(&self.intent.service) == self.intent.service.as_str() {
            true => missing_share(evidence, weight),
            // Other callers than the entry's have an inner member too, so its share says nothing.
            false => (evidence.canary_requests.min(evidence.stable_requests) == 0).then(|| NO_TRAFFIC.to_owned()),
        };
        missing.map(|missing| if self.intent.lane.is_some() { format!("{}: {missing}", member.name) } else { missing })
    }
}

fn missing_share(evidence: &Evidence, weight: Share) -> Option<String> {
    let (canary, stable) = (evidence.canary_requests as f64, evidence.stable_requests as f64);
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
