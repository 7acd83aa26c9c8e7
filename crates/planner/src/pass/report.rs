//! What a stage says of the release, and the phase and conditions that follow from it.

use jiff::Timestamp;
use laneway_api::status::{Condition, Phase, ReleaseStatus};

use crate::{observed::Blocker, stall::StallReason};

const LONGEST_MESSAGE: usize = 2000;
pub const ROUTERS_LAG: &str = "the API server has been away, so no pod is stopped and no traffic is added until routers have had time to catch up";
pub const UNCONFIRMED: &str = "waiting for the router to confirm the routes";

/// The reason for which the release has to be aborted.
pub struct Abort(pub String);

/// The phase that a pass ends in, with what is happening or waited for.
pub struct Report {
    pub phase: Phase,
    pub stalled: Option<StallReason>,
    pub message: String,
}

impl Report {
    pub fn new(phase: Phase, message: impl Into<String>) -> Self {
        Self { phase, stalled: None, message: message.into() }
    }

    pub fn stalled(phase: Phase, reason: StallReason, message: String) -> Self {
        Self { phase, stalled: Some(reason), message }
    }

    pub fn blocked(blocker: &Blocker) -> Self {
        Self::stalled(Phase::Blocked, blocker.reason, blocker.message.clone())
    }

    /// Sets the phase, the message, the conditions and the generation that they describe.
    pub fn record(mut self, status: &mut ReleaseStatus, generation: i64, now: Timestamp) {
        self.message.truncate(self.message.floor_char_boundary(LONGEST_MESSAGE));
        let ready = self.phase == Phase::Healthy;
        let stalled = self.stalled.is_some();
        let condition = |(name, holds): (&str, bool)| {
            let value = if holds { "True" } else { "False" };
            let before = status.conditions.iter().find(|old| old.r#type == name && old.status == value);
            Condition {
                r#type: name.to_owned(),
                status: value.to_owned(),
                reason: self.stalled.map_or_else(|| self.phase.to_string(), |reason| reason.to_string()),
                message: if holds { self.message.clone() } else { String::new() },
                observed_generation: generation,
                last_transition_time: before.map_or(now, |old| old.last_transition_time),
            }
        };
        let conditions = [("Ready", ready), ("Reconciling", !ready && !stalled), ("Stalled", stalled)];
        status.conditions = conditions.map(condition).into();
        status.observed_generation = generation;
        status.phase = self.phase;
        status.message = self.message;
    }
}

/// A message with its cause in brackets, if the cause is known.
pub fn with_cause(message: String, cause: Option<&String>) -> String {
    match cause {
        Some(cause) => format!("{message} ({cause})"),
        None => message,
    }
}
