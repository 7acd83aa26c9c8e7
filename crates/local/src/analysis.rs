//! What checks and notifications need of the files.

use std::{future::ready, sync::Arc};

use laneway_analysis::Secrets;
use laneway_api::{
    gateway::SECRET,
    meta::{Key, ObjectId},
    pattern::escape,
    status::Member,
    variables::Variables,
};

use crate::instance::State;

impl State {
    /// An endpoint stands for a pod, and the workload's name for either Service.
    pub fn variables(&self, release: &Key, member: Option<&Member>) -> Variables {
        let mut variables = vec![
            ("rollout.name".to_owned(), release.name.clone()),
            ("rollout.namespace".to_owned(), release.namespace.clone()),
        ];
        if let Some(member) = member {
            for (version, revision) in [("stable", &member.stable), ("canary", &member.canary)] {
                let revision = revision.as_ref().map_or("", |revision| &revision.name);
                let spec = self
                    .stored
                    .workloads
                    .get(&release.sibling(&member.name))
                    .and_then(|ledger| ledger.revisions.get(revision));
                let pods = Vec::from_iter(
                    spec.iter().flat_map(|spec| &spec.endpoints).map(|endpoint| escape(&endpoint.to_string())),
                )
                .join("|");
                let values = [
                    ("service", member.name.as_str()),
                    ("revision", revision),
                    ("hash", revision),
                    ("image", ""),
                    ("pods", &pods),
                ];
                variables.extend(values.map(|(field, value)| (format!("{version}.{field}"), value.to_owned())));
            }
        }
        Variables(variables.into_iter().collect())
    }

    pub fn secrets(&self) -> Secrets {
        let setup = self.setup.clone();
        Arc::new(move |key| {
            let id = ObjectId::new(SECRET, &key);
            Box::pin(ready(setup.manifests.foreign().get(&id).cloned().ok_or_else(|| format!("there is no {id}"))))
        })
    }
}
