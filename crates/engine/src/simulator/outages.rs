//! Invariant 2 after an outage of the API server: no pod goes while routers may not see that.

use laneway_api::{
    command::Verb,
    share::Share,
    span::Span,
    status::{Outcome, Phase, ReleaseStatus, Stage},
};
use laneway_planner::observed::Observed;
use serde_json::json;

use super::{
    Run,
    scenarios::{ended, paused_at, percent},
    shrinking::{IN_PLACE, paused, pods},
    world::{DEADLINE, World},
};

/// A release must outlast it, though it is longer than the deadline.
const LAG: i64 = DEADLINE + 20;

impl World {
    pub fn restart_api_server(&mut self) {
        self.note("the API server has restarted");
        self.routers_lag_until = Some(Span::seconds(LAG as _).after(self.time()));
    }

    pub fn routers_lag(&self) -> bool {
        self.routers_lag_until > Some(self.time())
    }

    pub fn check_lagging_routers(&self, seen: &Observed, status: &ReleaseStatus) {
        let (true, Some(before), Some(after)) = (self.routers_lag(), &self.status().release, &status.release) else {
            return;
        };
        let enters = |stage| after.stage == stage && before.stage != stage;
        let has_pods = seen.workloads.values().any(|workload| workload.canary.is_some_and(|pods| pods.wanted > 0));
        let removes = enters(Stage::Removing) && after.served && has_pods;
        self.require(!enters(Stage::HandingOver) && !removes, "2: a version was to go while routers lagged");
        for member in status.members.iter().filter(|_| after.stage <= Stage::Promoting) {
            let workload = &seen.workloads[&member.name];
            let keeps_canary = member.canary_pods >= workload.canary.map_or(0, |pods| pods.wanted);
            let stable = workload.stable_pods.wanted.min(workload.replicas);
            let keeps_stable = member.stable_pods.is_none_or(|pods| pods >= stable);
            self.require(keeps_canary && keeps_stable, "2: a version was to shrink while routers lagged");
        }
    }
}

/// Gives the command just after a restart, and checks that no pod goes until routers have caught up.
fn command_after_restart(run: &mut Run, action: Verb) {
    let before = pods(run);
    run.world().restart_api_server();
    run.wait(3);
    assert_eq!(run.status().phase, Phase::Paused);
    run.command(action, false);
    run.wait(LAG as u32 - 5);
    assert_eq!(pods(run), before);
    assert!(run.status().message.contains("the API server has been away"), "{}", run.status().message);
}

#[test]
fn a_promotion_waits_for_routers_to_catch_up_and_then_goes_on() {
    for mut run in [paused_at(50.0), paused(IN_PLACE, 50, json!({}))] {
        command_after_restart(&mut run, Verb::Promote);
        assert_eq!(run.world().live.weight, percent(50.0));
        assert_eq!(ended(&mut run, 1).history[0].ending.result, Outcome::Promoted);
    }
}

#[test]
fn an_abort_takes_the_traffic_at_once_and_keeps_the_pods_until_routers_have_caught_up() {
    let mut run = paused_at(50.0);
    command_after_restart(&mut run, Verb::Abort);
    assert_eq!(run.world().live.weight, Share::NONE);
    assert_eq!(ended(&mut run, 1).history[0].ending.result, Outcome::Aborted);
}

#[test]
fn a_shrunk_stable_is_not_given_more_than_it_carries_while_routers_catch_up() {
    let mut run = paused(IN_PLACE, 50, json!({}));
    command_after_restart(&mut run, Verb::Abort);
    assert_eq!(run.world().live.weight, percent(50.0));
    assert_eq!(ended(&mut run, 1).history[0].ending.result, Outcome::Aborted);
}
