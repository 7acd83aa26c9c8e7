//! What Kubernetes would keep in ReplicaSets: a StaticWorkload's revisions, and which of them serve.

use std::collections::BTreeMap;

use jiff::Timestamp;
use laneway_api::{status::Undo, workload::WorkloadSpec};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// Tells the workload from a later one of the same name.
    pub created: Timestamp,
    /// The revision in the files.
    pub declared: String,
    pub stable: String,
    pub canary: Option<Canary>,
    /// A file names one revision at a time, so the others' endpoints are only here.
    pub revisions: BTreeMap<String, WorkloadSpec>,
    /// An `undo`. Laneway never edits the files, so it stands in for them until they name another revision.
    pub undone: Option<Undo>,
    /// The revision that was waiting when the Rollout was deleted. It is not shipped.
    pub held: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Canary {
    pub revision: String,
    /// How many endpoints the release counts on. All that are ready get traffic.
    pub pods: u32,
}

impl Ledger {
    pub fn new(spec: &WorkloadSpec, now: Timestamp) -> Self {
        let revision = spec.revision.to_string();
        let revisions = BTreeMap::from([(revision.clone(), spec.clone())]);
        Self {
            created: now,
            declared: revision.clone(),
            stable: revision,
            canary: None,
            revisions,
            undone: None,
            held: None,
        }
    }

    pub fn desired(&self) -> &str {
        self.undone.as_ref().map_or(&self.declared, |undone| &undone.to)
    }

    /// The revisions that serve, or are about to.
    pub fn live(&self) -> impl Iterator<Item = &str> {
        [self.stable.as_str(), self.desired()]
            .into_iter()
            .chain(self.canary.as_ref().map(|canary| canary.revision.as_str()))
    }

    pub fn is_whole(&self) -> bool {
        self.live().all(|revision| self.revisions.contains_key(revision))
    }

    /// Takes in what the files say. Endpoints that work are not replaced until a new one is `ready`.
    pub fn follow(&mut self, spec: &WorkloadSpec, released: bool, ready: impl Fn(&WorkloadSpec) -> bool) {
        if self.declared != spec.revision.as_str() {
            (self.declared, self.undone, self.held) = (spec.revision.to_string(), None, None);
        }
        let may_replace = |known: Option<&WorkloadSpec>| ready(spec) || !known.is_some_and(&ready);
        if may_replace(self.revisions.get(&self.declared)) {
            self.revisions.insert(self.declared.clone(), spec.clone());
        }
        if released {
            self.held = None;
        } else if self.held.is_none() && self.undone.is_none() && may_replace(self.revisions.get(&self.stable)) {
            self.stable.clone_from(&self.declared);
        }
    }

    pub fn undo(&mut self, to: &str) {
        if self.revisions.contains_key(to) {
            self.undone = (to != self.declared).then(|| Undo { from: self.declared.clone(), to: to.to_owned() });
        }
    }

    /// Forgets the revisions that neither serve nor are among `remembered`.
    pub fn prune<'a>(&mut self, remembered: impl Iterator<Item = &'a str>) {
        let mut kept: Vec<String> = self.live().map(str::to_owned).collect();
        kept.extend(remembered.map(str::to_owned).chain([self.declared.clone()]));
        self.revisions.retain(|revision, _| kept.contains(revision));
    }

    /// Where what serves differs from the files, and no release explains it.
    pub fn remark(&self, spec: &WorkloadSpec, released: bool) -> Option<String> {
        let Self { declared, stable, .. } = self;
        if let Some(undone) = &self.undone {
            Some(format!("its file says {declared}, but `laneway undo` asked for {}; put that in the file", undone.to))
        } else if self.held.is_some() {
            Some(format!(
                "{stable} serves, because the Rollout was deleted before {declared} was promoted; change `revision` to go on"
            ))
        } else if self.revisions.get(declared) != Some(spec) || !released && declared != stable {
            Some("the old endpoints serve until one of the new ones is ready".to_owned())
        } else {
            None
        }
    }
}
