//! Trying each server that the checks and the judge will ask, before the canary gets any traffic.

use laneway_api::{
    digest::digest,
    evidence::{CheckState, Finding},
    span::Span,
    status::{Release, Stage},
};

use super::Pass;
use crate::checks::Probed;

const BETWEEN_TRIES: Span = Span::seconds(5);

impl Pass<'_> {
    /// A hotfix and a rollback take no step, and wait for no server.
    pub(super) fn awaits_sources(&self, release: &Release) -> bool {
        release.stage == Stage::Steps && !release.sources_answered && !release.served && !self.sources().is_empty()
    }

    /// Each with its id and name.
    fn sources(&self) -> Vec<(String, String, Probed)> {
        let mut sources = Vec::new();
        for source in (0..=self.intent.steps.len()).filter_map(|step| self.intent.source(step)) {
            sources.push((digest(&("try", source)), "the judge".to_owned(), Probed::TrySource(source.clone())));
        }
        for planned in self.intent.checks.iter().filter(|planned| !planned.check.dry_run) {
            // The canary's own address answers only later.
            let asks_another = planned.check.webhook.as_ref().is_some_and(|hook| !hook.url.contains("canary."));
            if asks_another || planned.check.prometheus.is_some() {
                let id = digest(&("try", &planned.check, &planned.arguments));
                sources.push((id, format!("the check {}", planned.name), Probed::TryCheck(planned.clone())));
            }
        }
        sources.sort_by(|one, other| one.0.cmp(&other.0));
        sources.dedup_by(|one, other| one.0 == other.0);
        sources
    }

    /// Meanwhile, the release's checks are these tries.
    pub(super) fn try_sources(&mut self, release: &mut Release) {
        let known = std::mem::take(&mut release.checks);
        for (id, name, subject) in self.sources() {
            let found = known.iter().find(|state| state.id == id).cloned();
            let mut state = found.unwrap_or(CheckState { id, name, ..CheckState::default() });
            self.count(&mut state);
            if state.passes == 0 {
                self.ask(&state, BETWEEN_TRIES, subject);
            }
            release.checks.push(state);
        }
        // A template may be what a blocked release lacks.
        if self.observed.blocker.is_none() && release.checks.iter().all(|state| state.passes > 0) {
            release.sources_answered = true;
            release.checks.clear();
        }
    }

    /// What keeps the release from starting, if a try has failed.
    pub(super) fn failed_source(&self, release: &Release) -> Option<String> {
        let failed = release.checks.iter().find(|state| state.latest == Some(Finding::NoData));
        let failed = failed.filter(|_| self.awaits_sources(release))?;
        Some(format!("the source of {} cannot be used, so the canary gets no traffic: {}", failed.name, failed.message))
    }
}
