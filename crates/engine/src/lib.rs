//! Observe, plan, record, act: the one loop that every platform runs.
//!
//! This crate is internal.

mod decide;
mod filings;
mod queue;
#[cfg(test)]
mod simulator;

pub use filings::Filings;
use jiff::Timestamp;
use laneway_api::{meta::Key, status::ReleaseStatus};
use laneway_planner::{
    intent::Intent,
    observed::{Action, Blocker, Observed},
};
pub use queue::{Waker, Wakeups, run, waker};

/// One release object and its world, as a platform saw them.
pub struct Situation<Context> {
    pub intent: Intent,
    pub status: ReleaseStatus,
    pub observed: Observed,
    /// What the platform needs in order to guard its writes.
    pub context: Context,
}

pub enum Recorded {
    Written,
    /// The object has changed since it was observed.
    Conflict,
}

/// A place where releases run. It observes and acts, and decides nothing.
///
/// It must wake a release whenever anything that `observe` would report for it changes.
pub trait Platform: Send + Sync + 'static {
    type Context: Send + Sync;

    fn now(&self) -> Timestamp;

    /// Nothing, if there is no such release object.
    fn observe(&self, key: &Key) -> Option<Situation<Self::Context>>;

    /// Stores `status` unless the object has changed. The situation's samples are spent with it.
    fn record(
        &self,
        seen: &Situation<Self::Context>,
        status: &ReleaseStatus,
    ) -> impl Future<Output = Result<Recorded, Blocker>> + Send;

    /// Takes one action towards `status`, which has been recorded.
    fn act(
        &self,
        seen: &Situation<Self::Context>,
        status: &ReleaseStatus,
        action: &Action,
    ) -> impl Future<Output = Result<(), Blocker>> + Send;
}

/// When a release needs another pass, if nothing wakes it before.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Next {
    pub urgency: Urgency,
    pub wake: Option<Timestamp>,
    /// The action that failed, for the next pass to report.
    pub failure: Option<Blocker>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Urgency {
    #[default]
    Idle,
    /// Something is outstanding, so look again after a growing delay.
    Soon,
    /// The status has moved on.
    Now,
}

/// One pass over one release. `failure` is the one that the last pass returned.
pub async fn reconcile<P: Platform>(platform: &P, key: &Key, failure: Option<Blocker>) -> Next {
    let Some(mut seen) = platform.observe(key) else { return Next::default() };
    seen.observed.failure.clone_from(&failure);
    let plan = decide::decide(&seen.intent, &seen.status, &seen.observed, platform.now());
    let changed = plan.status != seen.status;
    if !changed && plan.actions.is_empty() {
        let urgency = if failure.is_some() { Urgency::Now } else { Urgency::Idle };
        return Next { urgency, wake: plan.wake, failure: None };
    }
    // Even an unchanged status is recorded before acting: the guard proves that it was not read from a stale cache.
    let recorded = platform.record(&seen, &plan.status).await;
    if let Err(error) = &recorded {
        tracing::warn!(rollout = %key, "the status could not be recorded: {}", error.message);
    }
    if !matches!(recorded, Ok(Recorded::Written)) {
        return Next { urgency: Urgency::Soon, wake: plan.wake, failure };
    }
    if plan.status.phase != seen.status.phase || plan.status.message != seen.status.message {
        tracing::info!(rollout = %key, phase = %plan.status.phase, step = plan.status.step, "{}", plan.status.message);
    }
    let mut failed = None;
    for action in &plan.actions {
        if let Err(error) = platform.act(&seen, &plan.status, action).await {
            tracing::debug!(rollout = %key, ?action, "{}", error.message);
            failed.get_or_insert(error);
        }
    }
    let news = failed.is_some() != failure.is_some() || changed && failed.is_none();
    Next { urgency: if news { Urgency::Now } else { Urgency::Soon }, wake: plan.wake, failure: failed }
}
