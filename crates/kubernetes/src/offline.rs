//! Checking a Rollout against the files beside it, as the controller would against a cluster.

use std::cell::OnceCell;

use laneway_api::{manifest::Manifests, problem::Problem, rollout::Rollout, status::ReleaseStatus};
use serde_json::{Value, json};

use crate::{
    store::Store,
    world::{Obstacle, Subject, World},
};

/// For the Rollouts of one set of manifests.
#[derive(Default)]
pub struct Offline(OnceCell<Store>);

impl Offline {
    pub fn problems(&self, manifests: &Manifests, rollout: &Rollout) -> Vec<Problem> {
        let store = self.0.get_or_init(|| {
            let rollouts: Vec<Value> = manifests.rollouts.values().map(|rollout| json!(rollout)).collect();
            Store::of(manifests.others().chain(&rollouts))
        });
        let (reader, status) = (store.read(), ReleaseStatus::default());
        let Some(subject) = Subject::read(json!(rollout)) else { return Vec::new() };
        let obstacles = World::read(&reader, &subject, &status).obstacles().into_iter();
        // The cluster may well have what the files lack.
        let problem = |Obstacle { reason, problem }| match reason {
            Obstacle::ABSENT => {
                Problem { message: format!("in these files, {}", problem.message), ..problem }.warning()
            }
            _ => problem,
        };
        obstacles.map(problem).collect()
    }
}
