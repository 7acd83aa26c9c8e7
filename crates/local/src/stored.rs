//! What a local instance remembers. This is a stored format: fields may only be added, with a default.

use std::collections::{BTreeMap, BTreeSet};

use laneway_api::{manifest::Source, meta::Key, problem::Problem, rollout::Rollout};
use serde::{Deserialize, Serialize};

use crate::{folder::Folder, ledger::Ledger};

const STATE: &str = "state.json";
const MANIFESTS: &str = "manifests.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stored {
    /// With their status. One that has left the files stays here until it has wound down.
    pub rollouts: BTreeMap<Key, Rollout>,
    pub workloads: BTreeMap<Key, Ledger>,
    /// The commands in the files that have been answered.
    pub answered: BTreeSet<String>,
}

/// The last manifests that were valid.
#[derive(Serialize, Deserialize)]
struct Accepted {
    sources: Vec<Source>,
}

impl Stored {
    pub fn load(folder: &Folder) -> Result<Self, Problem> {
        let stored: Self = match folder.read(STATE)? {
            Some(stored) => stored,
            None if folder.root().join(MANIFESTS).exists() => return Err(folder.damaged(STATE, "the file is missing")),
            None => Self::default(),
        };
        match stored.workloads.iter().find(|(_, ledger)| !ledger.is_whole()) {
            Some((key, _)) => Err(folder.damaged(STATE, &format!("it lacks the endpoints of {key}"))),
            None => Ok(stored),
        }
    }

    pub fn save(&self, folder: &Folder) -> Result<(), Problem> {
        folder.write(STATE, self)
    }

    /// The Rollout that releases `workload`.
    pub fn release_of(&self, workload: &Key) -> Option<&Rollout> {
        self.rollouts
            .iter()
            .find(|(key, rollout)| key.sibling(&rollout.spec.workload_ref.name) == *workload)
            .map(|(_, rollout)| rollout)
    }
}

pub fn load_sources(folder: &Folder) -> Result<Vec<Source>, Problem> {
    Ok(folder.read::<Accepted>(MANIFESTS)?.map(|accepted| accepted.sources).unwrap_or_default())
}

pub fn save_sources(folder: &Folder, sources: &[Source]) -> Result<(), Problem> {
    folder.write(MANIFESTS, &Accepted { sources: sources.to_vec() })
}
