//! The judge: bets each second that the canary is worse than stable, and separately that it is not.
//!
//! `docs/guides/analysis.md` has the method and its guarantee.

mod bets;
pub mod comparison;
mod latency;
mod operations;
pub mod pods;
mod readings;
#[cfg(test)]
mod tests;
#[cfg(test)]
#[path = "../../benches/judge/traffic.rs"]
mod traffic;

pub mod withdrawal;

use std::collections::BTreeMap;

pub use bets::most_gain;
use bets::{Stake, bet};
use jiff::Timestamp;
use laneway_api::evidence::{Baseline, Bucket, Evidence, Signal, Tally};
pub use readings::{Reading, describe_operation, gross_excess, progress, readings, requests_for, suspicion};

const WORSE_AT: f64 = 600.0;
/// A canary that has not been withdrawn yet is, if the case against it gets this far suddenly.
const FIRST_ALARM_AT: f64 = 50.0;
const SUDDEN_SECONDS: f64 = 120.0;
const GROSS_AT: f64 = 100.0;
/// Ten points more bad requests than stable has.
const GROSS_EXCESS: f64 = 0.1;
const SUSPICIOUS_AT: f64 = 10.0;
pub const FINE_AT: f64 = 20.0;
const FEWEST_FOR_LATENCY: u64 = 100;
/// The seconds that the rate of requests is averaged over.
const RATE_WINDOW: f64 = 20.0;

/// A member's weighted traffic in one second, or between two scrapes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sample {
    pub member: String,
    /// When it ended.
    pub at: Timestamp,
    /// How long it is, if that is more than one.
    pub seconds: f64,
    pub canary: Counts,
    pub stable: Counts,
    /// The same requests, as far as their operation is known: the canary's, and stable's.
    pub operations: BTreeMap<String, [Counts; 2]>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts {
    pub requests: u64,
    pub failures: u64,
    pub client_errors: u64,
    pub latency: Vec<Bucket>,
}

impl Counts {
    pub fn add(&mut self, other: &Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.failures = self.failures.saturating_add(other.failures);
        self.client_errors = self.client_errors.saturating_add(other.client_errors);
        latency::merge(&mut self.latency, &other.latency);
    }

    /// In milliseconds; nothing if no request was timed.
    pub fn quantile(&self, quantile: f64) -> Option<f64> {
        (latency::total(&self.latency) > 0).then(|| latency::quantile(&self.latency, quantile))
    }

    fn failed(&self) -> Tally {
        Tally { requests: self.requests as f64, bad: self.failures.min(self.requests) as f64 }
    }

    fn refused(&self) -> Tally {
        Tally { requests: self.requests as f64, bad: self.client_errors.min(self.requests) as f64 }
    }
}

/// How the canary's requests are chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    AtRandom,
    /// A few unlucky users look like a slightly worse version.
    Sticky,
    /// Its traffic cannot be taken away while it has pods.
    ByPods,
}

/// Each has what was seen.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// Far worse, or suddenly worse. That may pass, so the canary is withdrawn.
    Alarm(String),
    Worse(String),
    /// Worse, but by no more than sticky users can explain.
    Doubt(String),
}

/// What a pass has to show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standard {
    /// That the canary is not far worse. A later gate, with more traffic, finds a small regression sooner.
    Fair,
    Fine,
}

/// Adds a sample to the evidence. One second counts for at most `cap`, in natural logarithms.
pub fn weigh(evidence: &mut Evidence, sample: &Sample, cap: f64) {
    let (Sample { canary, stable, .. }, mut stake) = (sample, Stake::of(sample, cap));
    // An alarm is final there, and few requests are at stake, so no short burst may raise one.
    if evidence.in_retest {
        stake.urgent_cap = 2.0 * stake.cap;
    }
    count(evidence, sample);
    bet(&mut evidence.failures, bets::FAILURES, canary.failed(), stable.failed(), stake);
    bet(&mut evidence.client_errors, bets::CLIENT_ERRORS, canary.refused(), stable.refused(), stake);
    operations::weigh(&mut evidence.operations, sample, stake);
    // The cuts come from earlier seconds only, so that they do not depend on what they are used to judge.
    if latency::total(&evidence.stable_latency) >= FEWEST_FOR_LATENCY {
        for (signal, quantile) in [(&mut evidence.slow_p50, 0.5), (&mut evidence.slow_p99, 0.99)] {
            let cut = latency::quantile(&evidence.stable_latency, quantile);
            let ours = latency::above(&canary.latency, tolerated(cut));
            let theirs = latency::above(&stable.latency, cut);
            bet(signal, bets::LATENCY, ours, theirs, stake);
        }
    }
    latency::merge(&mut evidence.stable_latency, &stable.latency);
}

/// For a canary that has all the traffic. It is held against how stable did earlier. Traffic changes with the hour, so
/// that can only raise the alarm, and the retest decides beside stable again.
pub fn weigh_alone(evidence: &mut Evidence, sample: &Sample, cap: f64) {
    count(evidence, sample);
    // With no step to go by, stable is taken to have had no error. A retest then shows how it really does.
    let baseline = evidence.baseline.clone().unwrap_or_default();
    let canary = &sample.canary;
    let stake = Stake::of(sample, cap);
    let against = |signal: &mut Signal, margins, ours: Tally, part: f64| {
        let mut after = signal.clone();
        bet(&mut after, margins, ours, Tally { bad: ours.requests * part, ..ours }, stake);
        *signal = Signal { worse: signal.worse, ..after };
    };
    against(&mut evidence.failures, bets::FAILURES, canary.failed(), baseline.failures);
    against(&mut evidence.client_errors, bets::CLIENT_ERRORS, canary.refused(), baseline.client_errors);
    if latency::total(&baseline.latency) >= FEWEST_FOR_LATENCY {
        for (signal, quantile) in [(&mut evidence.slow_p50, 0.5), (&mut evidence.slow_p99, 0.99)] {
            let cut = latency::quantile(&baseline.latency, quantile);
            let part = latency::above(&baseline.latency, cut).part();
            against(signal, bets::LATENCY, latency::above(&canary.latency, tolerated(cut)), part);
        }
    }
}

fn count(evidence: &mut Evidence, sample: &Sample) {
    evidence.canary_requests = evidence.canary_requests.saturating_add(sample.canary.requests);
    evidence.stable_requests = evidence.stable_requests.saturating_add(sample.stable.requests);
    // A second without any request makes no sample, and a longer silence is a step without weights.
    let gap = evidence.sampled_at.replace(sample.at).map(|last| sample.at.duration_since(last).as_secs_f64());
    let seconds = gap.filter(|gap| *gap < RATE_WINDOW).unwrap_or(0.0).max(sample.seconds).max(1.0);
    let rate = (sample.canary.requests as f64 + sample.stable.requests as f64) / seconds;
    let weight = if evidence.rate == 0.0 { 1.0 } else { (seconds / RATE_WINDOW).min(1.0) };
    evidence.rate += weight * (rate - evidence.rate);
}

fn has_gross_excess(signal: &Signal) -> bool {
    signal.excess.is_some_and(|seen| seen.canary.part() > seen.stable.part() + GROSS_EXCESS)
}

fn tolerated(cut: f64) -> f64 {
    1.2 * cut + 5.0
}

fn stable_latency(evidence: &Evidence) -> &[Bucket] {
    match &evidence.baseline {
        Some(baseline) if evidence.stable_latency.is_empty() => &baseline.latency,
        _ => &evidence.stable_latency,
    }
}

fn signals(evidence: &mut Evidence) -> [&mut Signal; 4] {
    [&mut evidence.failures, &mut evidence.client_errors, &mut evidence.slow_p50, &mut evidence.slow_p99]
}

fn note_baseline(evidence: &mut Evidence) {
    if evidence.stable_requests >= FEWEST_FOR_LATENCY {
        let failures = evidence.failures.stable.part();
        let client_errors = evidence.client_errors.stable.part();
        evidence.baseline = Some(Baseline { failures, client_errors, latency: evidence.stable_latency.clone() });
    }
}

/// Each step earns its own pass, while the case against the canary carries over.
pub fn next_step(evidence: &mut Evidence) {
    note_baseline(evidence);
    evidence.stable_latency.clear();
    for signal in signals(evidence) {
        *signal = Signal { worse: signal.worse, gross: signal.gross, excess: signal.excess, ..Signal::default() };
    }
    (evidence.canary_requests, evidence.stable_requests) = (0, 0);
}

pub fn verdict(evidence: &Evidence, routing: Routing) -> Option<Verdict> {
    let find = |holds: &dyn Fn(&Signal) -> bool| {
        readings(evidence).iter().find(|reading| holds(reading.signal)).map(Reading::to_string)
    };
    let worse = find(&|signal| signal.worse.mean() >= WORSE_AT);
    let gross = find(&|signal| signal.gross.mean() >= GROSS_AT);
    let operation = evidence.operations.iter().find(|one| one.wealth >= GROSS_AT).map(describe_operation);
    let alarm_at = if evidence.was_withdrawn { WORSE_AT } else { FIRST_ALARM_AT };
    let is_sudden = |signal: &Signal| {
        let took = signal.excess.zip(evidence.sampled_at).map(|(excess, now)| now.duration_since(excess.since));
        signal.worse.mean() >= alarm_at && took.is_some_and(|took| took.as_secs_f64() < SUDDEN_SECONDS)
    };
    match routing {
        Routing::ByPods => worse.map(Verdict::Worse),
        Routing::Sticky => gross.map(Verdict::Alarm).or(worse.or(operation).map(Verdict::Doubt)),
        Routing::AtRandom => gross.or(operation).or(find(&is_sudden)).map(Verdict::Alarm).or(worse.map(Verdict::Worse)),
    }
}

pub fn passes(evidence: &Evidence, standard: Standard) -> bool {
    let is_fine = progress(evidence, Standard::Fine) >= 1.0;
    let has_suspect = evidence.operations.iter().any(operations::is_suspicious);
    let is_fair = standard == Standard::Fair && progress(evidence, standard) >= 1.0 && suspicion(evidence).is_none();
    is_fine && !has_suspect || is_fair
}
