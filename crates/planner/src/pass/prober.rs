//! Asking for measurements when they are due, and counting each result once.

use laneway_api::{
    evidence::{CheckState, Finding},
    span::Span,
};

use super::Clock;
use crate::checks::{Measurement, Measurements, Probe, Probed};

/// The results of earlier measurements, and the measurements that this pass asks for.
pub struct Prober<'a> {
    pub results: &'a Measurements,
    /// The recorded states that this pass has not taken up yet.
    pub known: Vec<CheckState>,
    pub probes: &'a mut Vec<Probe>,
    pub clock: &'a Clock,
}

impl<'a> Prober<'a> {
    /// Takes the recorded state with this `id`, or makes a new one.
    pub fn take(&mut self, id: String, name: &str, dry_run: bool) -> CheckState {
        match self.known.iter().position(|state| state.id == id) {
            Some(index) => self.known.swap_remove(index),
            None => CheckState { id, name: name.to_owned(), dry_run, ..CheckState::default() },
        }
    }

    /// Adds a result that is new to `state`, and returns it.
    pub fn count(&self, state: &mut CheckState) -> Option<&'a Measurement> {
        let (_, result) = self.results.get(&state.id).filter(|(serial, _)| *serial == state.taken)?;
        let result = result.as_ref()?;
        note(state, result.finding, result.message.clone());
        state.taken += 1;
        state.at = Some(self.clock.now);
        state.fresh_at = result.again_at.or(state.fresh_at);
        Some(result)
    }

    /// Asks for a measurement, unless one is running or the last is younger than `interval`.
    pub fn ask(&mut self, state: &CheckState, interval: Span, subject: Probed) {
        let is_running = self.results.get(&state.id).is_some_and(|(serial, _)| *serial == state.taken);
        if !is_running && state.at.is_none_or(|last| self.clock.is_due(interval.after(last))) {
            self.probes.push(Probe { id: state.id.clone(), serial: state.taken, subject });
        }
    }
}

pub fn note(state: &mut CheckState, finding: Finding, message: String) {
    state.passes += u32::from(finding == Finding::Pass);
    state.breaches += u32::from(finding == Finding::Breach);
    state.latest = Some(finding);
    state.message = message;
}
