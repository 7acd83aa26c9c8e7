//! Withdraw first, decide later. A hasty alarm costs a healthy canary two minutes, so the verdict can take its time.

use laneway_api::{
    evidence::{Evidence, Excess, Signal, Wealth},
    share::Share,
    span::Span,
};

use super::{FIRST_ALARM_AT, bets::limit, note_baseline, readings::has_gross_excess, reset_counts, signals};

pub const USUAL_REST: Span = Span::seconds(90);
/// With too little traffic to tell, the step's weight returns. Its gate still has to pass.
pub const LONGEST_RETEST: Span = Span::seconds(300);
/// After so long with its traffic, a canary's earlier withdrawals are forgotten.
pub const FORGIVEN_AFTER: Span = Span::seconds(600);
/// A version that fails only under load passes each retest, so an alarm after so many withdrawals aborts.
pub const MOST_WITHDRAWALS: u32 = 2;

const RETEST_RATE: f64 = 3.0;
/// Round shares, in millionths, which every rule's weights can hold.
const RETEST_WEIGHTS: [u32; 12] = [100, 200, 500, 1000, 2000, 5000, 10_000, 20_000, 50_000, 100_000, 200_000, 500_000];
/// The bets for a pass start low the second time, so that a withdrawal is hardly another chance of a wrong one.
const SECOND_STAKE: Wealth = Wealth([0.1; 6]);
const OPERATIONS_KEEP: f64 = 10.0;

/// A few requests a second, at most the `step`'s weight, and no finer than the router can split.
pub fn retest_weight(rate: f64, step: Share, finest: Share) -> Share {
    let wanted = RETEST_RATE / rate * f64::from(Share::ALL.millionths());
    let is_enough = |weight: &u32| f64::from(*weight) >= wanted && *weight >= finest.millionths();
    let weight = RETEST_WEIGHTS.into_iter().find(is_enough).unwrap_or(500_000);
    Share::ratio(weight.into(), Share::ALL.millionths().into()).min(step)
}

/// The case against the canary is kept, but no further than it took to withdraw it. So the retest must add to it.
pub fn withdraw(evidence: &mut Evidence) {
    let Evidence { failures, client_errors, slow_p50, slow_p99, .. } = evidence;
    for (signal, is_urgent) in [(failures, true), (client_errors, true), (slow_p50, false), (slow_p99, false)] {
        // A fault this gross raises the alarm again by itself if it lasts, and a burst is no evidence of a small one.
        let is_gross = has_gross_excess(signal);
        limit(&mut signal.worse, if is_gross && is_urgent { 1.0 } else { FIRST_ALARM_AT });
        *signal = Signal { worse: signal.worse, fine: SECOND_STAKE, ..Signal::default() };
    }
    for operation in &mut evidence.operations {
        operation.wealth = operation.wealth.min(OPERATIONS_KEEP);
        operation.excess = Excess { since: evidence.sampled_at.unwrap_or_default(), ..Excess::default() };
    }
    reset_counts(evidence);
    evidence.was_withdrawn = true;
    evidence.in_retest = true;
}

/// Ends a retest. Its requests do not count towards a gate.
pub fn restore(evidence: &mut Evidence) {
    note_baseline(evidence);
    for signal in signals(evidence) {
        signal.fair = SECOND_STAKE;
    }
    reset_counts(evidence);
    evidence.in_retest = false;
}
