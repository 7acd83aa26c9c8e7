//! Issuers' keys: fetched for the manifests that are in force or on trial, and stored for the next start.

use std::collections::BTreeMap;

use laneway_api::problem::Problem;
use laneway_routing::keys::{Fetched, Keys};
use laneway_validate::Setup;

use crate::{
    Refusal,
    state::{Local, State},
    stored::{KEYS, StoredKeys},
};

impl State {
    /// Has the keys fetched that the manifests need, and no others.
    pub fn fetch_keys(&mut self) -> Keys {
        let wanted = BTreeMap::from_iter(self.setups().flat_map(|setup| setup.topology.policies.fetches()));
        self.keyring.retain(|address| wanted.contains_key(address));
        for (address, how) in &wanted {
            let stored = || self.stored_keys.sets.iter().find(|(at, _)| at == address).map(|(_, keys)| keys.clone());
            self.keyring.add(address, how, stored);
        }
        self.keyring.keys()
    }

    pub fn key_problems(&self) -> Vec<Problem> {
        self.setup.topology.policies.key_problems(&self.keyring.keys())
    }
}

impl Local {
    /// Waits for each issuer's first answer. Keys that do not come refuse the edit of a policy that has been working.
    pub async fn await_keys(&self, setup: &Setup) -> Result<(), Refusal> {
        self.state().fetch_keys();
        let mut changes = self.state().keyring.changes();
        let wanted = setup.topology.policies.fetches();
        let has_answered =
            |keys: &Keys| wanted.keys().all(|at| keys.get(at).is_none_or(|found| *found != Fetched::default()));
        drop(changes.wait_for(has_answered).await);
        let state = self.state();
        let before = state.key_problems();
        let mut problems = setup.topology.policies.key_problems(&state.keyring.keys());
        problems.retain(|problem| {
            let worked = |id| {
                state.setup.local
                    && state.setup.manifests.has(id)
                    && !before.iter().any(|old| old.is_error() && old.object == problem.object)
            };
            problem.is_error() && problem.object.as_ref().is_some_and(worked)
        });
        if problems.is_empty() { Ok(()) } else { Err(problems) }
    }

    /// Tells the proxies, the log and the state folder what the issuers have answered.
    pub fn take_in_keys(&self, state: &mut State) {
        let good = state.keyring.keys().into_iter().filter_map(|(address, fetched)| Some((address, fetched.keys?)));
        let next = StoredKeys { sets: good.collect() };
        if next != state.stored_keys {
            match self.folder.write(KEYS, &next) {
                Ok(()) => state.stored_keys = next,
                Err(problem) => tracing::error!("{problem}"),
            }
            self.publish(state);
        }
        for problem in &state.key_problems() {
            tracing::warn!("{problem}");
        }
        self.announce();
    }
}
