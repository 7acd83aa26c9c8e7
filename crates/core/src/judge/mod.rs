//! The judge: bets each second that the canary is worse than stable, and separately that it is not.
//!
//! `docs/analysis.md` has the method and its guarantee.

mod latency;
#[cfg(test)]
mod tests;
#[cfg(test)]
#[path = "../../benches/judge/traffic.rs"]
mod traffic;

use jiff::Timestamp;
use laneway_api::evidence::{Bucket, Evidence, Signal, Tally, Wealth};

const BETS: [f64; 6] = [0.05, 0.1, 0.2, 0.4, 0.8, 1.6];
const WORSE_MARGIN: f64 = 0.001;
const FINE_MARGIN: f64 = 0.005;
/// More than a few unlucky sticky users explain.
const GROSS_MARGIN: f64 = 0.05;
const WORSE_AT: f64 = 600.0;
const FINE_AT: f64 = 20.0;
/// Revives lost bets, so that a late regression is still caught.
const TOP_UP: f64 = 1.0 / 3600.0;
const CEILING: f64 = 10_000.0;
const FEWEST_FOR_LATENCY: u64 = 100;

/// However long a sample is, it counts for no more seconds' worth of the cap than this. Otherwise one scrape with a
/// short burst in it could decide alone.
const MOST_CAPS: f64 = 3.0;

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
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts {
    pub requests: u64,
    pub failures: u64,
    pub latency: Vec<Bucket>,
}

impl Counts {
    pub fn add(&mut self, other: &Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.failures = self.failures.saturating_add(other.failures);
        latency::merge(&mut self.latency, &other.latency);
    }

    /// In milliseconds; nothing if no request was timed.
    pub fn quantile(&self, quantile: f64) -> Option<f64> {
        (latency::total(&self.latency) > 0).then(|| latency::quantile(&self.latency, quantile))
    }

    fn tally(&self) -> Tally {
        Tally { requests: self.requests as f64, bad: self.failures.min(self.requests) as f64 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// With what was seen.
    Worse {
        saw: String,
        gross: bool,
    },
    Fine,
    Undecided,
}

/// Adds a sample to the evidence. One second counts for at most `cap`, in natural logarithms.
pub fn weigh(evidence: &mut Evidence, sample: &Sample, cap: f64) {
    let Sample { canary, stable, .. } = sample;
    let stake = Stake::of(sample.seconds, cap);
    evidence.canary_requests = evidence.canary_requests.saturating_add(canary.requests);
    evidence.stable_requests = evidence.stable_requests.saturating_add(stable.requests);
    bet(&mut evidence.failures, canary.tally(), stable.tally(), stake);
    // The cuts come from earlier seconds only, so that they do not depend on what they are used to judge.
    if latency::total(&evidence.stable_latency) >= FEWEST_FOR_LATENCY {
        for (signal, quantile) in [(&mut evidence.slow_p50, 0.5), (&mut evidence.slow_p99, 0.99)] {
            let cut = latency::quantile(&evidence.stable_latency, quantile);
            bet(signal, latency::above(&canary.latency, tolerated(cut)), latency::above(&stable.latency, cut), stake);
        }
    }
    latency::merge(&mut evidence.stable_latency, &stable.latency);
}

#[derive(Clone, Copy)]
struct Stake {
    cap: f64,
    top_up: f64,
}

impl Stake {
    /// The top-up goes by time, so the guarantee is the same at any sampling.
    fn of(seconds: f64, cap: f64) -> Self {
        Self { cap: cap * seconds.clamp(1.0, MOST_CAPS), top_up: TOP_UP * seconds.max(1.0) }
    }
}

fn tolerated(cut: f64) -> f64 {
    1.2 * cut + 5.0
}

fn bet(signal: &mut Signal, canary: Tally, stable: Tally, Stake { cap, top_up }: Stake) {
    if canary.requests == 0.0 || stable.requests == 0.0 {
        return;
    }
    let share = canary.requests / (canary.requests + stable.requests);
    let books = [
        (&mut signal.worse, 1.0, WORSE_MARGIN),
        (&mut signal.gross, 1.0, GROSS_MARGIN),
        (&mut signal.fine, -1.0, FINE_MARGIN),
    ];
    for (wealth, sign, margin) in books {
        for (held, size) in wealth.0.iter_mut().zip(BETS) {
            let h: f64 = sign * size;
            let d = 1.0 + share * h.exp_m1();
            let gain =
                canary.bad * h - (canary.bad + stable.bad) * d.ln() - margin * canary.requests * (h.exp() / d - 1.0);
            *held = ((*held + top_up) * gain.min(cap).exp()).min(CEILING);
        }
    }
    for (total, second) in [(&mut signal.canary, canary), (&mut signal.stable, stable)] {
        total.requests += second.requests;
        total.bad += second.bad;
    }
}

/// Each step earns its own pass, while the case against the canary carries over.
pub fn next_step(evidence: &mut Evidence) {
    let carried = |signal: &Signal| Signal { worse: signal.worse, gross: signal.gross, ..Signal::default() };
    *evidence = Evidence {
        failures: carried(&evidence.failures),
        slow_p50: carried(&evidence.slow_p50),
        slow_p99: carried(&evidence.slow_p99),
        ..Evidence::default()
    };
}

pub fn verdict(evidence: &Evidence) -> Verdict {
    let readings = readings(evidence);
    let gross = readings.iter().find(|reading| reading.signal.gross.mean() >= WORSE_AT);
    match gross.or(readings.iter().find(|reading| reading.signal.worse.mean() >= WORSE_AT)) {
        Some(reading) => Verdict::Worse { saw: reading.to_string(), gross: gross.is_some() },
        None if readings.iter().all(|reading| reading.signal.fine.mean() >= FINE_AT) => Verdict::Fine,
        None => Verdict::Undecided,
    }
}

/// What it has seen, if that is at least half the way to a rollback.
pub fn suspicion(evidence: &Evidence) -> Option<String> {
    readings(evidence).iter().find(|reading| reading.progress().1 >= 0.5).map(Reading::to_string)
}

/// One signal, for people.
pub struct Reading<'a> {
    pub name: &'static str,
    signal: &'a Signal,
    /// Stable's latency at this signal's quantile.
    cut: Option<f64>,
}

pub fn readings(evidence: &Evidence) -> [Reading<'_>; 3] {
    let cut = |quantile: f64| Some(latency::quantile(&evidence.stable_latency, quantile));
    [
        Reading { name: "failures", signal: &evidence.failures, cut: None },
        Reading { name: "slow at p50", signal: &evidence.slow_p50, cut: cut(0.5) },
        Reading { name: "slow at p99", signal: &evidence.slow_p99, cut: cut(0.99) },
    ]
}

impl Reading<'_> {
    /// The percentages of bad requests on the canary and on stable, once any were compared.
    pub fn percentages(&self) -> Option<(f64, f64)> {
        let percent = |tally: Tally| 100.0 * tally.bad / tally.requests;
        (self.signal.canary.requests > 0.0).then(|| (percent(self.signal.canary), percent(self.signal.stable)))
    }

    /// How far the evidence has come towards a pass and towards a rollback, each from 0 to 1.
    pub fn progress(&self) -> (f64, f64) {
        let towards = |wealth: &Wealth, goal: f64| (wealth.mean().ln() / goal.ln()).clamp(0.0, 1.0);
        (towards(&self.signal.fine, FINE_AT), towards(&self.signal.worse, WORSE_AT))
    }
}

impl std::fmt::Display for Reading<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Some((canary, stable)) = self.percentages() else { return write!(f, "{} in an earlier step", self.name) };
        match self.cut {
            None => write!(f, "failures {canary:.1}% against {stable:.1}% on stable")?,
            Some(cut) => write!(
                f,
                "latency: {canary:.1}% over {:.0} ms against {stable:.1}% over {cut:.0} ms on stable",
                tolerated(cut)
            )?,
        }
        write!(f, ", {:.0} requests", self.signal.canary.requests)
    }
}
