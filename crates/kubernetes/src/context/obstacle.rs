//! A reason why a Rollout cannot be carried out.

use laneway_api::{kind::Kind, meta::Key, problem::Problem};
use laneway_planner::stall::StallReason;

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

    pub fn absent(field: &str, kind: &Kind, key: &Key) -> Self {
        Self::at(field, StallReason::NotFound, format!("there is no {kind} {key}"), "add it, or correct the name")
    }
}
