//! What can be said of a release's gates before it starts.

use laneway_api::{
    problem::Problem,
    rollout::{OnInconclusive, RolloutSpec},
    span::Span,
};

use crate::{checks::scrape_interval, intent::Intent, judge};

/// Few services have more requests in a second.
const HEAVY_TRAFFIC: f64 = 1000.0;

/// The gates that cannot finish in their `maxDuration`.
pub fn warnings(spec: &RolloutSpec, intent: &Intent) -> Vec<Problem> {
    let mut warnings = Vec::new();
    for step in (0..intent.steps.len()).filter(|&step| intent.is_analysis_step(step)) {
        if let Some((why, remedy)) = cannot_finish(intent, step) {
            let message = format!("this gate cannot pass in its `maxDuration` of {}: {why}", intent.gate(step).max);
            warnings.push(Problem::new(spec.step_field(step), message, remedy).warning());
        }
    }
    warnings
}

fn cannot_finish(intent: &Intent, step: usize) -> Option<(String, &'static str)> {
    let gate = intent.gate(step);
    let weight = intent.weight_after(step);
    let seconds = |span: Span| span.duration().as_secs_f64();
    for planned in intent.checks.iter().filter(|planned| planned.step == Some(step) && !planned.check.dry_run) {
        let check = &planned.check;
        let first_pass = if check.comparison().is_some() { judge::comparison::FEWEST_FOR_A_PASS - 1 } else { 0 };
        let intervals = first_pass as f64 + check.count.map_or(0.0, |count| f64::from(count.get() - 1));
        let needed = intervals * seconds(planned.interval());
        if needed > seconds(gate.max) {
            let why = format!("the check {} takes {needed:.0}s", planned.name);
            return Some((why, "raise that, or lower the check's `count` or `interval`"));
        }
    }
    if !intent.is_judged(step) || !weight.is_partial() {
        return None;
    }
    let every = intent.source(step).map_or(1.0, |source| seconds(scrape_interval(source)));
    // The first sample only shows stable's latency.
    let needed = every * (1.0 + (judge::FINE_AT.ln() / judge::most_gain(every, intent.evidence_cap(step))).ceil());
    if needed > seconds(gate.max) {
        return Some((format!("the judge takes {needed:.0}s at any traffic"), "raise that"));
    }
    let rate = judge::requests_for(intent.standard(step)) / (weight.percent() / 100.0) / seconds(gate.max);
    (rate > HEAVY_TRAFFIC && gate.inconclusive != OnInconclusive::Advance).then(|| {
        (format!("at {weight} the judge needs about {rate:.0} requests a second"), "raise that, or the weight")
    })
}
