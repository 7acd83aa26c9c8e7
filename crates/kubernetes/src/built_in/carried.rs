//! Which publication has each release's traffic, and who must acknowledge it.

use std::collections::{BTreeMap, BTreeSet};

use laneway_api::{meta::Key, share::Share, status::Member};
use laneway_envoy::{Audience, Streams};
use laneway_planner::{
    observed::{Blocker, Routes},
    stall::StallReason,
};
use laneway_routing::proxy::{TrialOutcome, Trials};

use super::{BuiltIn, Compiled, gather::RecordedRelease, versions::Version};

/// One release's traffic, as it was last published.
pub struct Carried {
    pub serial: u64,
    /// The first publication that had it; none while it waits for its trial.
    since: Option<u64>,
    is_confirmed: bool,
    pub has_all_traffic: bool,
    /// Each with its Service.
    pub members: Vec<(Key, Member)>,
    /// The proxies that route to its Services.
    pub audience: Vec<Audience>,
    pub refusal: Option<Blocker>,
    /// What the release last heard of its progress.
    pub told: Option<Routes>,
}

impl Carried {
    fn new(
        release: &RecordedRelease,
        known: Option<&Self>,
        compiled: &Compiled,
        trials: &Trials<Version>,
        number: u64,
    ) -> Self {
        let RecordedRelease { id, traffic, .. } = release;
        let outcome = trials.outcome(id);
        let since = known.filter(|known| known.serial == traffic.serial).and_then(|known| known.since);
        let refusal = if let Some(TrialOutcome::Refused(why)) = outcome {
            let message = format!("Envoy refuses its routes: {why}; correct them");
            Some(Blocker { reason: StallReason::Rejected, message })
        } else {
            let problem = compiled.left_out.get(id).and_then(|problems| problems.first());
            problem.map(|problem| Blocker { reason: StallReason::Unsupported, message: problem.to_string() })
        };
        Self {
            serial: traffic.serial,
            has_all_traffic: traffic.weight == Share::ALL,
            since: (outcome != Some(&TrialOutcome::Waiting)).then(|| since.unwrap_or(number)),
            is_confirmed: traffic.confirmed_at.is_some(),
            members: Vec::new(),
            audience: Vec::new(),
            refusal,
            told: known.and_then(|known| known.told),
        }
    }

    fn says_the_same(&self, other: &Self) -> bool {
        self.since == other.since && self.serial == other.serial && self.refusal == other.refusal
    }

    /// A release can be told that proxies lag after it has recorded a confirmation, as a new Rollout is when the
    /// publisher first takes it in. It then waits for them too.
    pub fn awaits_proxies(&self) -> bool {
        !self.is_confirmed || self.told == Some(Routes::Written)
    }

    pub fn progress(&self, streams: &Streams<'_>) -> Routes {
        streams.progress(&self.audience, self.since)
    }
}

impl BuiltIn {
    /// Notes what the publication `number` has of those releases, or else of all, and wakes those to whom that is news.
    pub(super) fn carry(
        &self,
        only: Option<&BTreeSet<Key>>,
        compiled: &Compiled,
        trials: &Trials<Version>,
        audiences: &[Audience],
        number: u64,
    ) {
        let state = &mut *self.state();
        let is_due = |release: &Key| only.is_none_or(|only| only.contains(release));
        state.is_current = true;
        let all = &mut state.carried;
        let before = BTreeMap::from_iter(all.extract_if(.., |release, _| is_due(release)));
        for (service, releases) in &compiled.served.releases {
            for release in releases.iter().filter(|release| is_due(&release.id.key)) {
                let key = &release.id.key;
                let known = before.get(key);
                let new = || Carried::new(release, known, compiled, trials, number);
                let carried = all.entry(key.clone()).or_insert_with(new);
                // Its Services are read one by one, and a new status may have come between them.
                if carried.serial != release.traffic.serial {
                    carried.since = None;
                }
                // After a start, nearly all have nothing to hear, and an abort must not wait behind their passes.
                let is_settled = carried.is_confirmed && carried.refusal.is_none() && state.stuck.is_empty();
                if !known.map_or(is_settled, |known| known.says_the_same(carried)) {
                    self.waker.wake(key);
                }
                if let Some(member) = &release.member {
                    carried.members.reserve_exact(1);
                    carried.members.push((service.clone(), member.clone()));
                }
                carried.audience.extend(Audience::of(audiences, std::slice::from_ref(service)));
            }
        }
        let earlier = before.into_keys().chain(std::mem::take(&mut state.waiting));
        for release in earlier.filter(|release| !all.contains_key(release)) {
            self.waker.wake(&release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_confirmed_release_that_saw_a_proxy_lag_is_woken_by_its_acknowledgement() {
        let confirmed = |told: Routes| Carried {
            serial: 0,
            since: Some(1),
            is_confirmed: true,
            has_all_traffic: false,
            members: Vec::new(),
            audience: Vec::new(),
            refusal: None,
            told: Some(told),
        };
        assert!(confirmed(Routes::Written).awaits_proxies());
        assert!(!confirmed(Routes::Confirmed(laneway_api::status::Confirmation::Acked)).awaits_proxies());
    }
}
