//! Asking for measurements when they are due, and counting each result once.

use jiff::Timestamp;
use laneway_api::{
    evidence::{CheckState, Finding},
    span::Span,
};

use super::Clock;
use crate::{
    checks::{Measurement, Measurements, Probe, Probed},
    observed::Action,
};

/// The results of earlier measurements, and the measurements that this pass asks for.
pub struct Prober<'a> {
    pub results: &'a Measurements,
    pub due: Vec<Action>,
}

impl<'a> Prober<'a> {
    /// Adds a result that is new to `state`, and returns it.
    pub fn count(&self, state: &mut CheckState, now: Timestamp) -> Option<&'a Measurement> {
        let result = self.current(state)?.as_ref()?;
        note(state, result.finding, result.message.clone());
        state.taken += 1;
        state.at = Some(now);
        state.fresh_at = result.again_at.or(state.fresh_at);
        Some(result)
    }

    /// Asks for a measurement, unless one is running or the last is younger than `interval`.
    pub fn ask(&mut self, state: &CheckState, interval: Span, subject: Probed, clock: &mut Clock) {
        if self.current(state).is_none() && state.at.is_none_or(|last| clock.is_due(interval.after(last))) {
            self.due.push(Action::Measure(Box::new(Probe { id: state.id.clone(), serial: state.taken, subject })));
        }
    }

    /// The measurement that has begun and is not counted yet. It has no result while it runs.
    fn current(&self, state: &CheckState) -> Option<&'a Option<Measurement>> {
        let (serial, result) = self.results.get(&state.id)?;
        (*serial == state.taken).then_some(result)
    }
}

pub fn note(state: &mut CheckState, finding: Finding, message: String) {
    state.passes += u32::from(finding == Finding::Pass);
    state.breaches += u32::from(finding == Finding::Breach);
    state.latest = Some(finding);
    state.message = message;
}

/// Takes the state with this `id` out of `known`, or makes a new one.
pub fn take_state(known: &mut Vec<CheckState>, id: String, name: &str, dry_run: bool) -> CheckState {
    match known.iter().position(|state| state.id == id) {
        Some(index) => known.swap_remove(index),
        None => CheckState { id, name: name.to_owned(), dry_run, ..CheckState::default() },
    }
}
