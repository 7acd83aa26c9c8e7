//! What only a lane needs: waiting for its members to change, and an order of routes in which versions never mix.

use laneway_api::{
    digest::digest,
    share::Share,
    span::Span,
    status::{Outcome, Pending, Phase, Release, Stage, Version},
    table::RouteTable,
};

use super::{Pass, Report, traffic::Goal};
use crate::observed::Routes;

const QUIET: Span = Span::seconds(30);
/// Once so many requests have entered, a member that has seen none is worth a warning.
const TELLING: u64 = 20;
/// Counts arrive without waking anyone.
const BETWEEN_LOOKS: Span = Span::seconds(3);

fn inner(tables: &[RouteTable]) -> impl Iterator<Item = &RouteTable> {
    tables.iter().filter(|table| table.is_inner())
}

/// With nothing of the entry left but what strips clients' tags.
fn shut(tables: &[RouteTable]) -> Goal {
    let mut tables = tables.to_vec();
    for table in &mut tables {
        table.hop.iter_mut().for_each(|hop| hop.compared = false);
        if !table.is_inner() {
            table.entries.retain(|entry| entry.strips);
            table.affinity = None;
        }
    }
    Goal { weight: Share::NONE, tables }
}

impl Pass<'_> {
    /// Each member that asks for another revision than it runs, with that one.
    pub(super) fn asked_changes(&self) -> Vec<(&String, &String)> {
        let asked =
            self.status.members.iter().filter_map(|member| Some((member, &self.workload(member)?.desired.name)));
        let changed =
            asked.filter(|(member, asked)| member.stable.as_ref().is_none_or(|stable| stable.name != **asked));
        changed.map(|(member, asked)| (&member.name, asked)).collect()
    }

    /// One name for such changes in any order. Empty, unless this is a lane.
    pub(super) fn changes(&self, mut changes: Vec<(&String, &String)>) -> String {
        changes.sort();
        self.intent.lane.as_ref().map(|_| digest(&changes)).unwrap_or_default()
    }

    /// Nothing, once the release of `revision` may start.
    pub(super) fn await_start(&mut self, revision: &str) -> Option<Report> {
        let start = &self.intent.lane.as_ref()?.start;
        let known = self.status.pending.take().filter(|pending| pending.revision == revision);
        let pending = known.unwrap_or(Pending { revision: revision.to_owned(), since: self.now, cleared: false });
        let quiet = start.quiet_period.unwrap_or(QUIET);
        if pending.cleared || !start.manual && self.is_due(quiet.after(pending.since)) {
            return None;
        }
        self.status.pending = Some(pending);
        let changed = Vec::from_iter(self.asked_changes().into_iter().map(|(name, _)| name.as_str())).join(", ");
        Some(match start.manual {
            true => Report::new(Phase::Paused, format!("{changed} changed; `laneway promote` starts the release")),
            false => {
                Report::new(Phase::Progressing, format!("{changed} changed; starting once no member has for {quiet}"))
            }
        })
    }

    /// Lets the release of `revision` start without that wait.
    pub(super) fn clear_start(&mut self, revision: String) {
        self.status.pending = self.intent.lane.as_ref().map(|_| Pending { revision, since: self.now, cleared: true });
    }

    /// The routes to record next on the way to `goal`. Inner hops open before the entry, and close after it has drained.
    pub(super) fn staged(&mut self, goal: &Goal, release: Option<&Release>) -> Goal {
        let traffic = &self.status.traffic;
        let recorded = self.recorded_goal();
        let is_promoted =
            release.and_then(|one| one.ending.as_ref()).is_some_and(|end| end.result == Outcome::Promoted);
        // With one version left, or with a hop that no router carries, no order would help.
        if !traffic.is_lane() || is_promoted || release.is_none() || self.observed.routes == Routes::Dropped {
            return goal.clone();
        }
        let confirmed = traffic.confirmed_at.is_some();
        let is_pinned = traffic.pin == Some(Version::Stable) && (confirmed || !traffic.pin_returns);
        let wanted = inner(&goal.tables).next().is_some();
        let laid = inner(&traffic.tables).next().is_some();
        match (traffic.is_open(), wanted) {
            // An untagged request goes by the pins, so there is none until they are all back.
            _ if traffic.weight == Share::ALL && goal.weight != Share::ALL && !is_pinned => recorded,
            (false, true) if !laid || !confirmed => shut(&goal.tables),
            (true, false) if laid => shut(&recorded.tables),
            // Inner hops that were never written have nothing to drain.
            (false, false) if laid && !traffic.rising && !self.is_drained() => recorded,
            _ => goal.clone(),
        }
    }

    /// A promotion must tag every request, so two at one entry take turns.
    pub(super) fn yields_to(&self, release: &Release) -> Option<&String> {
        self.observed.ahead.as_ref().filter(|_| release.stage == Stage::Promoting)
    }

    /// Whether callers of the Services themselves may be moved, which would mix any untagged request still under way.
    pub(super) fn may_move_pins(&mut self) -> bool {
        let traffic = &self.status.traffic;
        !traffic.is_lane() || traffic.pin != Some(Version::Stable) || self.is_drained()
    }

    pub(super) fn warnings(&mut self) -> Vec<String> {
        let mut warnings = self.observed.warnings.clone();
        let traffic = &self.status.traffic;
        let arrivals = &self.observed.arrivals;
        let Some(lane) = self.intent.lane.as_ref().filter(|_| traffic.is_open()) else { return warnings };
        // Prometheus counts what the built-in router does not see.
        let scraped = self.changed().filter(|(member, _)| !arrivals.by_member.contains_key(&member.name));
        let scraped = scraped.filter_map(|(member, _)| Some((&member.name, member.evidence.as_ref()?.canary_requests)));
        let scraped = Vec::from_iter(scraped);
        let entered = scraped.iter().map(|(_, requests)| *requests).fold(arrivals.entered, u64::max);
        let all = scraped.into_iter().chain(arrivals.by_member.iter().map(|(name, requests)| (name, *requests)));
        let unreached = Vec::from_iter(all.filter(|(_, requests)| *requests == 0).map(|(name, _)| name.as_str()));
        if entered >= TELLING && !unreached.is_empty() {
            warnings.push(format!(
                "requests enter the lane, but none reaches the canary of {}. An application on the way may be dropping {}",
                unreached.join(", "),
                lane.tag
            ));
        }
        self.is_due(BETWEEN_LOOKS.after(self.now));
        warnings
    }
}
