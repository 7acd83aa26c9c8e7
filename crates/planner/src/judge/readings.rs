//! The evidence, for people.

use laneway_api::evidence::{Evidence, Excess, OperationEvidence, Signal, Wealth};

use super::{FINE_AT, Standard, WORSE_AT, latency, operations, tolerated};

/// About how many clean canary requests a pass takes.
pub fn requests_for(standard: Standard) -> f64 {
    if standard == Standard::Fine { 1100.0 } else { 110.0 }
}

/// One signal.
pub struct Reading<'a> {
    pub name: &'static str,
    pub(super) signal: &'a Signal,
    kind: Kind,
    evidence: &'a Evidence,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Failures,
    ClientErrors,
    /// At this quantile of stable's latency.
    Slow(f64),
}

pub fn readings(evidence: &Evidence) -> [Reading<'_>; 4] {
    [
        Reading { name: "failures", signal: &evidence.failures, kind: Kind::Failures, evidence },
        Reading { name: "client errors", signal: &evidence.client_errors, kind: Kind::ClientErrors, evidence },
        Reading { name: "slow at p50", signal: &evidence.slow_p50, kind: Kind::Slow(0.5), evidence },
        Reading { name: "slow at p99", signal: &evidence.slow_p99, kind: Kind::Slow(0.99), evidence },
    ]
}

fn towards(wealth: &Wealth, goal: f64) -> f64 {
    (wealth.mean().ln() / goal.ln()).clamp(0.0, 1.0)
}

impl Reading<'_> {
    /// The percentages of bad requests on the canary and on stable, once any were compared.
    pub fn percentages(&self) -> Option<(f64, f64)> {
        let Signal { canary, stable, .. } = self.signal;
        (canary.requests > 0.0).then(|| (100.0 * canary.part(), 100.0 * stable.part()))
    }

    /// How far the evidence has come towards a pass and towards an abort, each from 0 to 1.
    pub fn progress(&self, standard: Standard) -> (f64, f64) {
        let fine = towards(&self.signal.fine, FINE_AT);
        let fair = towards(&self.signal.fair, FINE_AT);
        (if standard == Standard::Fine { fine } else { fine.max(fair) }, towards(&self.signal.worse, WORSE_AT))
    }
}

fn since(excess: &Excess) -> String {
    format!("in {:.0} requests since {:.0}", excess.canary.requests, excess.since)
}

pub fn describe_operation(one: &OperationEvidence) -> String {
    let name = if one.client_errors { "client errors" } else { "failures" };
    let canary = 100.0 * one.excess.canary.part();
    let stable = 100.0 * one.excess.stable.part();
    format!("{name} of `{}` {canary:.1}% against {stable:.1}% on stable, {}", one.name, since(&one.excess))
}

impl std::fmt::Display for Reading<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Some(excess) = &self.signal.excess else { return write!(f, "{} earlier in the release", self.name) };
        let canary = 100.0 * excess.canary.part();
        let stable = 100.0 * excess.stable.part();
        if let Kind::Slow(quantile) = self.kind {
            let cut = latency::quantile(super::stable_latency(self.evidence), quantile);
            let slow = format!("{canary:.1}% over {:.0} ms against {stable:.1}% over {cut:.0} ms", tolerated(cut));
            return write!(f, "latency: {slow} on stable, {}", since(excess));
        }
        match operations::behind(&self.evidence.operations, self.kind == Kind::ClientErrors, excess) {
            Some(operation) => f.write_str(&describe_operation(operation)),
            None => write!(f, "{} {canary:.1}% against {stable:.1}% on stable, {}", self.name, since(excess)),
        }
    }
}

/// What has been seen, if that keeps a gate from passing.
pub fn suspicion(evidence: &Evidence) -> Option<String> {
    let operation = evidence.operations.iter().find(|one| operations::is_suspicious(one));
    let signal = readings(evidence).into_iter().find(|one| one.signal.worse.mean() >= super::SUSPICIOUS_AT);
    operation.map(describe_operation).or(signal.map(|reading| reading.to_string()))
}

/// Far more errors than stable has, from however few requests. It proves nothing, but tells which member to name.
pub fn gross_excess(evidence: &Evidence) -> Option<String> {
    let [failures, client_errors, ..] = readings(evidence);
    let gross = [failures, client_errors].into_iter().find(|reading| super::has_gross_excess(reading.signal));
    gross.map(|reading| reading.to_string())
}

/// How far the slowest signal has come towards a pass, from 0 to 1.
pub fn progress(evidence: &Evidence, standard: Standard) -> f64 {
    readings(evidence).iter().map(|reading| reading.progress(standard).0).fold(1.0, f64::min)
}
