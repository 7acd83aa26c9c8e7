//! Restarts and lost readiness that stable does not share. They need no router and no metrics.

use itertools::Itertools;
use jiff::Timestamp;
use laneway_api::{
    evidence::{PodEvidence, PodFault, PodFaults},
    span::Span,
};

/// A crash also shows as lost readiness, and a node's trouble hits several pods at once.
const SAME_FAULT: Span = Span::seconds(5);
const ABORT_AT: u32 = 3;
/// Longer than the first delays of Kubernetes' back-off, so that a loop is not taken for calm.
const CALM: Span = Span::seconds(120);

/// The latest faults that a platform knows of. One may be told any number of times.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Faults {
    pub canary: Vec<PodFault>,
    pub stable: Vec<PodFault>,
}

pub fn weigh(evidence: &mut PodEvidence, faults: &Faults) {
    count(&mut evidence.canary, &faults.canary, evidence.since);
    count(&mut evidence.stable, &faults.stable, evidence.since);
}

fn count(counted: &mut PodFaults, told: &[PodFault], since: Timestamp) {
    for fault in told.iter().filter(|fault| fault.at >= since).sorted() {
        if counted.last.as_ref().is_none_or(|last| fault.at >= SAME_FAULT.after(last.at)) {
            counted.count = counted.count.saturating_add(1);
            counted.last = Some(fault.clone());
        }
    }
}

/// Nothing, while the canary has had no fault.
pub fn describe(evidence: &PodEvidence) -> Option<String> {
    let PodEvidence { canary, stable, since } = evidence;
    let last = &canary.last.as_ref()?.what;
    let counts = format!("{} against {} on stable", canary.count, stable.count);
    Some(format!("replica faults {counts} since {since:.0}; the last: {last}"))
}

/// What was seen, if that calls for an abort.
pub fn verdict(evidence: &PodEvidence) -> Option<String> {
    if evidence.canary.count >= evidence.stable.count.saturating_add(ABORT_AT) { describe(evidence) } else { None }
}

/// Until when no gate passes, and why.
pub fn doubt(evidence: &PodEvidence) -> Option<(Timestamp, String)> {
    let until = CALM.after(evidence.canary.last.as_ref()?.at);
    if evidence.canary.count > evidence.stable.count { Some((until, describe(evidence)?)) } else { None }
}
