//! A user's own metric, measured for both versions and judged by the difference.

use laneway_api::{
    check::{Better, Comparison},
    evidence::Finding,
};

/// Only so many count, so that a late regression is not lost among earlier measurements.
const WINDOW: usize = 20;
pub const FEWEST_FOR_A_PASS: usize = 3;
const FEWEST_FOR_A_BREACH: usize = 5;
/// How many standard errors the mean difference must lie from the tolerance.
const PASS_AT: f64 = 3.0;
const BREACH_AT: f64 = 6.0;

/// Adds one measurement, and returns what they all add up to.
pub fn weigh(differences: &mut Vec<f64>, comparison: Comparison, canary: f64, stable: f64) -> (Finding, String) {
    let worse_by = if comparison.better == Better::Lower { canary - stable } else { stable - canary };
    differences.push((worse_by / stable.abs().max(f64::MIN_POSITIVE)).clamp(-1.0, 1.0));
    differences.drain(..differences.len().saturating_sub(WINDOW));

    let tolerance = comparison.tolerance.map_or(0.1, |share| share.percent() / 100.0).min(0.999);
    let count = differences.len();
    let n = differences.len() as f64;
    let mean = differences.iter().sum::<f64>() / n;
    let squares: f64 = differences.iter().map(|difference| (difference - mean).powi(2)).sum();
    let error = (squares / (n - 1.0).max(1.0) / n).sqrt();
    let finding = if count >= FEWEST_FOR_A_BREACH && mean - tolerance > BREACH_AT * error {
        Finding::Breach
    } else if count >= FEWEST_FOR_A_PASS && tolerance - mean >= PASS_AT * error {
        Finding::Pass
    } else {
        Finding::Counted
    };
    let percent = 100.0 * mean.abs();
    let way = if mean > 0.0 { "worse" } else { "better" };
    (finding, format!("{canary} against {stable} on stable, and {percent:.0}% {way} over {count} measurements"))
}
