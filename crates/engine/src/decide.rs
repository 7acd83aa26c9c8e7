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

#[cfg(test)]
mod tests {
    use laneway_api::status::{Confirmation, Phase, Revision};
    use laneway_planner::observed::{Action, Pods, Routes, Workload};
    use serde_json::json;

    use super::*;

    const ACKED: Routes = Routes::Confirmed(Confirmation::Acked);

    /// A service on a router that confirms at once, whose pods are ready as soon as they are asked for.
    struct Service {
        intent: Intent,
        status: ReleaseStatus,
        workload: Workload,
    }

    impl Service {
        fn at_rest() -> Self {
            let steps = json!([{"setWeight": 10}, {"pause": {}}]);
            let spec = json!({"workloadRef": {"name": "a"}, "trafficRouting": {}, "steps": steps});
            let rollout = json!({"apiVersion": "a", "kind": "Rollout", "metadata": {"name": "a"}, "spec": spec});
            let intent = Intent { counts_itself: true, ..Intent::of(&serde_json::from_value(rollout).unwrap()) };
            let v1 = Revision { name: "v1".into(), images: Vec::new() };
            let stable_pods = Pods { wanted: 1, ready: 1 };
            let workload =
                Workload { desired: v1.clone(), stable: Some(v1), replicas: 1, stable_pods, ..Workload::default() };
            let mut service = Self { intent, status: ReleaseStatus::default(), workload };
            assert!((0..3).any(|_| !service.pass(ACKED)));
            assert_eq!(service.status.phase, Phase::Healthy);
            service
        }

        /// Returns whether the status has changed.
        fn pass(&mut self, routes: Routes) -> bool {
            let observed =
                Observed { workloads: [("a".into(), self.workload.clone())].into(), routes, ..Observed::default() };
            let plan = decide(&self.intent, &self.status, &observed, Timestamp::UNIX_EPOCH);
            if plan.actions.iter().any(|action| matches!(action, Action::Scale { .. })) {
                self.workload.canary = Some(Pods { wanted: 1, ready: 1 });
            }
            std::mem::replace(&mut self.status, plan.status) != self.status
        }
    }

    #[test]
    fn a_router_that_is_slow_to_confirm_again_changes_no_resting_status() {
        assert!(!Service::at_rest().pass(Routes::Written));
    }

    #[test]
    fn a_weight_takes_one_write_to_ask_for_and_one_to_confirm_and_leave() {
        let mut service = Service::at_rest();
        service.workload.desired.name = "v2".into();
        while !service.status.traffic.reaches_canary() {
            assert!(service.pass(ACKED), "{}", service.status.message);
        }
        assert!(!service.pass(Routes::Written));
        assert!(service.pass(ACKED));
        assert_eq!((service.status.phase, service.status.step), (Phase::Paused, Some(2)));
    }
}
