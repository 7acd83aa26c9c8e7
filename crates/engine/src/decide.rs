//! Planning with as few writes of the status as is safe.

use jiff::Timestamp;
use laneway_api::status::ReleaseStatus;
use laneway_planner::{Plan, intent::Intent, observed::Observed, plan};

/// The planner's decision. One that only leaves a step is recorded together with the next step's first.
pub fn decide(intent: &Intent, recorded: &ReleaseStatus, observed: &Observed, now: Timestamp) -> Plan {
    let first = plan(intent, recorded, observed, now);
    if !first.actions.is_empty() {
        return first;
    }
    if has_passed_a_step(recorded, &first.status) {
        // Pods and routes are still as they were observed, but the samples are spent.
        return plan(intent, &first.status, &Observed { samples: Vec::new(), ..observed.clone() }, now);
    }
    if has_only_stopped_rising(recorded, &first.status) {
        return Plan { status: recorded.clone(), ..first };
    }
    first
}

fn has_passed_a_step(before: &ReleaseStatus, after: &ReleaseStatus) -> bool {
    let Some((earlier, later)) = before.release.as_ref().zip(after.release.as_ref()) else { return false };
    later.passed_steps == earlier.passed_steps + 1 && before.traffic.serial == after.traffic.serial
}

/// Each pass sees anew that the routes are written, so that news can wait for their confirmation.
fn has_only_stopped_rising(before: &ReleaseStatus, after: &ReleaseStatus) -> bool {
    if !before.traffic.rising || after.traffic.rising {
        return false;
    }
    let mut still_rising = after.clone();
    still_rising.traffic.rising = true;
    still_rising == *before
}
