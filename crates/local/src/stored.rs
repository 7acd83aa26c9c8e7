//! What a local instance remembers. This is a stored format: fields may only be added, with a default.

use std::collections::BTreeMap;

use jiff::Timestamp;
use laneway_api::{command::CommandSpec, meta::Key, policy::KeySet, problem::Problem, rollout::Rollout};
use laneway_manifest::Source;
use laneway_routing::keys::KeyAddress;
use serde::{Deserialize, Serialize};

use crate::{folder::Folder, ledger::Ledger};

pub const KEYS: &str = "keys.json";
pub const MANIFESTS: &str = "manifests.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stored {
    /// The number of the journal's last line that this includes.
    #[serde(default)]
    pub sequence: u64,
    /// With their status. One that has left the files stays here until it has wound down.
    pub rollouts: BTreeMap<Key, Rollout>,
    /// One that a Rollout has released stays here when it leaves the files, in case it returns.
    pub workloads: BTreeMap<Key, Ledger>,
    /// The commands in the files.
    pub commands: BTreeMap<Key, Filed>,
}

/// Some entries of [`Stored`], which are replaced together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Change {
    /// Nothing stands for one that is removed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rollouts: BTreeMap<Key, Option<Rollout>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub workloads: BTreeMap<Key, Ledger>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub commands: BTreeMap<Key, Filed>,
}

impl Change {
    pub fn extend(&mut self, later: Self) {
        self.rollouts.extend(later.rollouts);
        self.workloads.extend(later.workloads);
        self.commands.extend(later.commands);
    }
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
    pub fn apply(&mut self, change: Change) {
        for (key, rollout) in change.rollouts {
            match rollout {
                Some(rollout) => self.rollouts.insert(key, rollout),
                None => self.rollouts.remove(&key),
            };
        }
        self.workloads.extend(change.workloads);
        self.commands.extend(change.commands);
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

/// The last good sets of issuers' keys.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct StoredKeys {
    pub sets: Vec<(KeyAddress, KeySet)>,
}

impl StoredKeys {
    /// They can be fetched again, so a damaged file stops nothing.
    pub fn load(folder: &Folder) -> Self {
        let stored = folder.read(KEYS).inspect_err(|problem| tracing::warn!("{}", problem.message));
        stored.ok().flatten().unwrap_or_default()
    }
}
