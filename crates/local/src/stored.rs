//! What a local instance remembers. This is a stored format: fields may only be added, with a default.

use std::collections::BTreeMap;

use jiff::Timestamp;
use laneway_api::{command::CommandSpec, manifest::Source, meta::Key, problem::Problem, rollout::Rollout};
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
    /// The commands in the files.
    pub commands: BTreeMap<Key, Filed>,
}

/// A command in a file is carried out once, and again if it is edited, or removed and put back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Filed {
    pub spec: CommandSpec,
    pub since: Timestamp,
    pub answered: bool,
}

impl Filed {
    pub fn id(&self, key: &Key) -> String {
        format!("{key}-{}", self.since.as_microsecond())
    }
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
}

/// By workload, the Rollout or lane that releases it.
pub fn releases(rollouts: &BTreeMap<Key, Rollout>) -> BTreeMap<Key, &Rollout> {
    let mut releases = BTreeMap::new();
    for (key, rollout) in rollouts {
        for member in rollout.spec.members().iter() {
            releases.entry(key.sibling(member.name())).or_insert(rollout);
        }
    }
    releases
}

pub fn load_sources(folder: &Folder) -> Result<Vec<Source>, Problem> {
    Ok(folder.read::<Accepted>(MANIFESTS)?.map(|accepted| accepted.sources).unwrap_or_default())
}

pub fn save_sources(folder: &Folder, sources: &[Source]) -> Result<(), Problem> {
    folder.write(MANIFESTS, &Accepted { sources: sources.to_vec() })
}
