//! What checks and notifications need of the files.

use std::{future::ready, sync::Arc};

use itertools::Itertools;
use laneway_analysis::Secrets;
use laneway_api::{
    gateway::SECRET,
    meta::{Key, ObjectId},
    pattern::escape,
    status::Member,
    variables::{Variables, VersionFacts},
};

use crate::state::State;

impl State {
    /// An endpoint stands for a pod, and the workload's name for either Service.
    pub fn variables(&self, release: &Key, member: Option<&Member>) -> Variables {
        let mut variables = Variables::of_release(release);
        let Some(member) = member else { return variables };
        let ledger = self.stored.workloads.get(&release.sibling(&member.name));
        for (version, revision) in [("stable", &member.stable), ("canary", &member.canary)] {
            let revision = revision.as_ref().map(|revision| revision.name.clone()).unwrap_or_default();
            let spec = ledger.and_then(|ledger| ledger.revisions.get(&revision));
            let endpoints = spec.iter().flat_map(|spec| &spec.endpoints);
            let pods = endpoints.map(|endpoint| escape(&endpoint.to_string())).join("|");
            let service = member.name.clone();
            let hash = revision.clone();
            variables.add_version(version, VersionFacts { service, revision, hash, image: String::new(), pods });
        }
        variables
    }

    pub fn secrets(&self) -> Secrets {
        let setup = self.setup.clone();
        Arc::new(move |key| {
            let id = ObjectId::new(SECRET, &key);
            Box::pin(ready(setup.manifests.foreign().get(&id).cloned().ok_or_else(|| format!("there is no {id}"))))
        })
    }
}
