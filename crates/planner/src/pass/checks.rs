//! Asking for measurements when they are due, and counting each once.

use laneway_api::{
    check::Check,
    digest::digest,
    evidence::{CheckState, Finding},
    rollout::Step,
    share::Share,
    span::Span,
    status::{Release, Stage},
};

use super::{Pass, ready_canaries};
use crate::{
    checks::{Planned, Probe, Probed},
    judge::{self, Sample},
};

const SOURCE: &str = "compare";

fn is_source(state: &CheckState) -> bool {
    state.name.split(' ').next() == Some(SOURCE)
}

/// What a gate's checks still lack.
pub(super) struct Lack {
    pub what: String,
    /// Whether that is data, rather than passes.
    pub no_data: bool,
    /// Whether it is only that a comparison has no verdict yet.
    pub is_undecided: bool,
}

impl<'a> Pass<'a> {
    /// Past the steps, the analysis of the whole release still applies.
    pub(super) fn analysed_step(&self, release: &Release) -> usize {
        if release.stage == Stage::Steps { release.passed_steps as usize } else { self.intent.steps.len() }
    }

    /// Those of the whole release and of the gate that it has reached, each with its id.
    fn applying(&self, release: &Release) -> Vec<(String, &'a Planned)> {
        let gate = release.reached_at.map(|_| self.analysed_step(release));
        let checks = self.intent.checks.iter().enumerate().filter(|(_, one)| one.step.is_none() || one.step == gate);
        let id = |index: usize, one: &Planned| {
            let namesakes =
                self.intent.checks[..index].iter().filter(|other| (other.step, &other.name) == (one.step, &one.name));
            let visit = one.step.map(|_| release.entered);
            digest(&(release.started_at, visit, &one.name, namesakes.count(), &one.check, &one.arguments))
        };
        checks.map(|(index, one)| (id(index, one), one)).collect()
    }

    /// Returns the breach that aborts the release, if any, and new counts for the judge.
    pub(super) fn measure(&mut self, release: &mut Release) -> (Option<String>, Vec<Sample>) {
        let applying = self.applying(release);
        let mut known = std::mem::take(&mut release.checks);
        let mut recall = |id: String, name: &str, dry_run: bool| {
            let found = known.iter().position(|state| state.id == id).map(|at| known.swap_remove(at));
            found.unwrap_or_else(|| CheckState { id, name: name.to_owned(), dry_run, ..CheckState::default() })
        };
        let serves = self.changed().all(|(_, workload)| ready_canaries(workload) > 0);
        let mut breach = None;
        for (id, planned) in applying {
            let check = &planned.check;
            let mut state = recall(id, &planned.name, planned.check.dry_run);
            self.count_check(&mut state, check);
            if state.breaches > check.failure_limit && !check.dry_run {
                breach.get_or_insert(format!("the check {} failed: {}", state.name, state.message));
            }
            // A gate before any traffic may have no canary pod to wait for.
            let may_ask = (serves || planned.step.is_some()) && release.withdrawal.is_none();
            if may_ask && check.count.is_none_or(|count| state.passes < count.get()) {
                let is_fresh_by_now =
                    state.latest == Some(Finding::Early) && state.fresh_at.is_some_and(|fresh| self.is_due(fresh));
                let is_due_at_once = is_fresh_by_now || self.predates_gate(release, &state);
                let interval = if is_due_at_once { Span::ZERO } else { check.interval.unwrap_or(Span::seconds(30)) };
                let since = self.status.traffic.confirmed_at.unwrap_or(self.now);
                let subject = Probed::Check { planned: planned.clone(), since, has_breached: state.breaches > 0 };
                self.ask(&state, interval, subject);
            }
            release.checks.push(state);
        }
        let source = self.intent.source(self.analysed_step(release));
        let mut sources = Vec::new();
        for (source, (member, _)) in source.into_iter().flat_map(|source| self.changed().map(move |one| (source, one)))
        {
            let (id, name) = match self.intent.lane {
                None => (digest(&(release.started_at, source)), SOURCE.to_owned()),
                Some(_) => (digest(&(release.started_at, source, &member.name)), format!("{SOURCE} {}", member.name)),
            };
            sources.push((source, member.name.clone(), recall(id, &name, false)));
        }
        // The templates may be what is missing, so nothing is forgotten.
        release.checks.extend(known.into_iter().filter(|state| self.observed.blocker.is_some() && !is_source(state)));
        // Prometheus has the requests of header and mirror routes under the same labels, and they are no random sample.
        let traffic = &self.status.traffic;
        let mut entries = traffic.tables.iter().filter(|table| !table.is_inner()).flat_map(|table| &table.entries);
        let is_mixed =
            entries.any(|one| one.mirror != Share::NONE || !one.matches.is_empty() && !one.weighted && !one.strips);
        let alone = self.is_alone(release);
        let not_before = traffic.confirmed_at.filter(|_| serves && (alone || self.is_weighted() && !is_mixed));
        let mut samples = Vec::new();
        for (source, member, mut state) in sources {
            let sample = self.count(&mut state);
            state.counted_until = sample.as_ref().map(|sample| sample.at).or(state.counted_until);
            if let Some(not_before) = not_before {
                let since = state.counted_until.map_or(not_before, |counted| counted.max(not_before));
                let subject = Probed::Traffic { member, source: source.clone(), since, not_before, alone };
                self.ask(&state, source.interval.unwrap_or(Span::seconds(15)), subject);
            }
            release.checks.push(state);
            samples.extend(sample);
        }
        (breach, samples)
    }

    /// Whether the latest measurement is of the traffic before the gate that the release is at.
    fn predates_gate(&self, release: &Release, state: &CheckState) -> bool {
        let is_gate = matches!(self.intent.steps.get(self.analysed_step(release)), Some(Step::Analysis(_)));
        is_gate && state.at < release.reached_at
    }

    pub(super) fn is_weighted(&self) -> bool {
        self.status.traffic.weight.is_partial()
    }

    /// A check that compares has its verdict from all its measurements together.
    fn count_check(&self, state: &mut CheckState, check: &Check) {
        let result = self.observed.measurements.get(&state.id).filter(|(serial, _)| *serial == state.taken);
        let values = result.and_then(|(_, result)| result.as_ref()?.values);
        self.count(state);
        if let Some((comparison, [canary, stable])) = check.comparison().zip(values) {
            let (finding, message) = judge::comparison::weigh(&mut state.differences, comparison, canary, stable);
            state.passes += u32::from(finding == Finding::Pass);
            state.breaches += u32::from(finding == Finding::Breach);
            (state.latest, state.message) = (Some(finding), message);
        }
    }

    pub(super) fn count(&self, state: &mut CheckState) -> Option<Sample> {
        let (_, result) = self.observed.measurements.get(&state.id).filter(|(serial, _)| *serial == state.taken)?;
        let result = result.as_ref()?;
        state.taken += 1;
        state.passes += u32::from(result.finding == Finding::Pass);
        state.breaches += u32::from(result.finding == Finding::Breach);
        (state.latest, state.message, state.at) = (Some(result.finding), result.message.clone(), Some(self.now));
        state.fresh_at = result.again_at.or(state.fresh_at);
        result.sample.clone()
    }

    pub(super) fn ask(&mut self, state: &CheckState, interval: Span, subject: Probed) {
        let runs = self.observed.measurements.get(&state.id).is_some_and(|(serial, _)| *serial == state.taken);
        if !runs && state.at.is_none_or(|last| self.is_due(interval.after(last))) {
            self.probes.push(Probe { id: state.id.clone(), serial: state.taken, subject });
        }
    }

    /// The worst that keeps a gate from passing.
    pub(super) fn lack(&self, release: &Release) -> Option<Lack> {
        let lacking = self.applying(release).into_iter().filter(|(_, planned)| !planned.check.dry_run).filter_map(
            |(id, planned)| {
                let state = release.checks.iter().find(|state| state.id == id).cloned().unwrap_or_default();
                let name = &planned.name;
                let needed = planned.check.count.map_or(1, |count| count.get());
                let what = match state.latest {
                    Some(_) if planned.check.count.is_none() && self.predates_gate(release, &state) => {
                        format!("the check {name} is measured anew")
                    }
                    Some(Finding::Pass) if state.passes >= needed => return None,
                    Some(Finding::NoData) => format!("the check {name} has no data ({})", state.message),
                    Some(Finding::Early) => format!("the check {name} waits, as {}", state.message),
                    Some(Finding::Breach) => format!("the check {name} found a breach ({})", state.message),
                    Some(Finding::Counted) => format!("the check {name} has no verdict yet ({})", state.message),
                    _ => format!("the check {name} has {} of {needed} passes", state.passes),
                };
                let no_data = matches!(state.latest, None | Some(Finding::NoData));
                Some(Lack { what, no_data, is_undecided: state.latest == Some(Finding::Counted) })
            },
        );
        lacking.max_by_key(|lack| (lack.no_data, !lack.is_undecided))
    }

    /// Why the judge's source has given nothing, if it has not.
    pub(super) fn silent_source(&self, release: &Release) -> Option<String> {
        let state = release.checks.iter().find(|state| is_source(state) && state.latest == Some(Finding::NoData))?;
        let member = state.name.split_once(' ').map(|(_, member)| format!(" for {member}")).unwrap_or_default();
        Some(format!("no data from Prometheus{member} ({})", state.message))
    }

    /// A dry run neither holds nor aborts, but its gate waits a little for its first measurement.
    pub(super) fn awaits_dry_run(&self, release: &Release) -> bool {
        let is_measured = |id: &String| release.checks.iter().any(|state| state.id == *id && state.taken > 0);
        self.applying(release).iter().any(|(id, planned)| planned.check.dry_run && !is_measured(id))
    }
}
