//! A reason why a Rollout cannot be carried out.

use laneway_api::{meta::ObjectId, problem::Problem};
use laneway_planner::{observed::Blocker, stall::StallReason};

/// A problem that blocks a release. `validate` prints all of them, and the status has the first.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub reason: StallReason,
    pub problem: Problem,
}

impl Obstacle {
    pub fn new(reason: StallReason, problem: Problem) -> Self {
        Self { reason, problem }
    }

    pub fn at(field: &str, reason: StallReason, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(reason, Problem::new(field, message, remedy))
    }

    pub fn unsupported(field: &str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::at(field, StallReason::Unsupported, message, remedy)
    }

    pub fn absent(field: &str, id: &ObjectId) -> Self {
        Self::at(field, StallReason::NotFound, format!("there is no {id}"), "add it, or correct the name")
    }

    pub fn blocker(&self) -> Blocker {
        Blocker { reason: self.reason, message: self.problem.to_string() }
    }
}
