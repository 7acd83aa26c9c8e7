//! Releases in which stable shrinks as the canary grows.

use laneway_api::{
    command::Verb,
    share::Share,
    status::{Outcome, Phase, Traffic},
};
use laneway_planner::observed::RollingUpdate;
use serde_json::{Value, json};

use super::{
    Run,
    scenarios::{ended, percent, set_canary_ready_at},
    world::{DEADLINE, Workload, World, intent, ready},
};

pub const SURGE: RollingUpdate = RollingUpdate { max_surge: 5, max_unavailable: 0 };
pub const IN_PLACE: RollingUpdate = RollingUpdate { max_surge: 0, max_unavailable: 1 };

impl Workload {
    /// As the platform says it. One pod cannot be shared between two versions.
    pub fn limits(&self, replicas: u32) -> Option<RollingUpdate> {
        self.shrinks.filter(|limits| limits.max_surge > 0 || replicas > 1)
    }
}

impl World {
    /// How many pods' worth of traffic a version may carry beyond its own. One more makes up for rounding.
    pub fn slack(&self, member: usize) -> u32 {
        self.workloads[member].shrinks.map_or(0, |limits| limits.max_unavailable + 1)
    }

    pub fn grow_stable_back(&mut self, member: usize) {
        let pod = self.new_pod();
        let workload = &mut self.workloads[member];
        workload.is_shrunk = false;
        workload.stable_pods.resize(workload.replicas as usize, pod);
    }

    pub fn scale_stable(&mut self, member: usize, size: u32) {
        let mut pods = std::mem::take(&mut self.workloads[member].stable_pods);
        pods.sort_by_key(|pod| pod.ready_at);
        let has_lost = pods.iter().any(|pod| pod.ready_at > self.now - 5);
        if (size as usize) < pods.len() && !has_lost {
            let needed = self.live.weight.min(self.written.weight).rest().of(self.demand(member));
            self.require(size > 0 && size + self.slack(member) >= needed, "2: stable shrank below its share");
        }
        pods.resize_with(size as usize, || self.new_pod());
        (self.workloads[member].stable_pods, self.workloads[member].is_shrunk) = (pods, true);
    }
}

fn releasing(members: usize, limits: RollingUpdate, replicas: u32, spec: Value) -> Run {
    let mut world = World::new(1, intent(members, spec), replicas);
    world.workloads.iter_mut().for_each(|workload| workload.shrinks = Some(limits));
    let run = Run::new(world);
    (0..members).for_each(|member| run.world().deploy(member, "v2"));
    run
}

/// The pods of stable and of the canary, and how many of each are ready.
pub fn pods(run: &Run) -> [(u32, u32); 2] {
    let world = run.world();
    let workload = &world.workloads[0];
    let canary = workload.canary.as_ref().map_or(&[][..], |(_, pods)| pods);
    [&workload.stable_pods[..], canary].map(|pods| (pods.len() as u32, ready(pods, world.now)))
}

/// Runs to that phase. At no second are there too many pods, too few ready, or too few for a version's traffic.
fn within_limits(run: &mut Run, limits: RollingUpdate, phase: Phase) {
    let replicas = run.world().workloads[0].replicas;
    for _ in 0..3000 {
        run.tick();
        let ([stable, canary], world) = (pods(run), run.world());
        world.require(stable.0 + canary.0 <= replicas + limits.max_surge, "there are too many pods");
        world.require(stable.1 + canary.1 >= replicas - limits.max_unavailable, "too few pods are ready");
        let Traffic { weight, routed, .. } = world.live;
        if routed && canary.0 > 0 {
            let carries = |ready: u32, share: Share| ready + world.slack(0) >= share.of(replicas);
            world.require(carries(canary.1, weight) && carries(stable.1, weight.rest()), "a version is overloaded");
        }
        if world.status().phase == phase && world.workloads[0].desired != "v1" && world.status().traffic.serial > 1 {
            return;
        }
    }
    panic!("stuck\n{}", run.world().story());
}

#[test]
fn a_promotion_and_an_abort_stay_within_the_limits_of_the_rolling_update() {
    let one_more = RollingUpdate { max_surge: 1, max_unavailable: 0 };
    let quarter = RollingUpdate { max_surge: 0, max_unavailable: 5 };
    let cases =
        [(SURGE, 20, 1), (SURGE, 20, 3), (one_more, 7, 1), (IN_PLACE, 2, 1), (IN_PLACE, 30, 1), (quarter, 20, 1)];
    for (limits, replicas, members) in cases {
        for (action, phase) in [(Verb::Promote, Phase::Healthy), (Verb::Abort, Phase::Aborted)] {
            let steps = json!([{"setWeight": 90}, {"setWeight": 10}, {"setWeight": 75}, {"pause": {}}]);
            let mut run = releasing(members, limits, replicas, json!({"steps": steps}));
            within_limits(&mut run, limits, Phase::Paused);
            assert_eq!(run.world().live.weight, percent(75.0));
            run.command(action, false);
            within_limits(&mut run, limits, phase);
            let outcome = ended(&mut run, 1).history[0].ending.result;
            assert_eq!(outcome, if action == Verb::Abort { Outcome::Aborted } else { Outcome::Promoted });
            assert_eq!(pods(&run), [(replicas, replicas), (0, 0)]);
        }
    }
}

pub fn paused(limits: RollingUpdate, weight: u32, mut spec: Value) -> Run {
    spec["steps"] = json!([{"setWeight": weight}, {"pause": {}}]);
    let mut run = releasing(1, limits, 20, spec);
    run.until(|status| status.phase == Phase::Paused);
    run.wait(10);
    run
}

#[test]
fn stable_shrinks_only_as_far_as_the_canary_needs_room() {
    assert_eq!(pods(&paused(SURGE, 25, json!({}))), [(20, 20), (5, 5)]);
    assert_eq!(pods(&paused(SURGE, 50, json!({}))), [(15, 15), (10, 10)]);
}

#[test]
fn a_stable_pod_that_never_starts_keeps_users_on_the_canary_for_one_deadline_at_most() {
    let mut run = paused(SURGE, 50, json!({}));
    run.world().faults.pods_never_ready = true;
    run.command(Verb::Abort, false);
    run.wait(DEADLINE as u32 - 10);
    assert_eq!(run.world().live.weight, percent(25.0));
    assert!(run.status().message.contains("15 of 20 replicas are ready"), "{}", run.status().message);
    run.wait(20);
    assert_eq!(run.world().live.weight, Share::NONE);
}

#[test]
fn a_withdrawal_grows_stable_and_a_pause_keeps_the_weight_that_was_reached() {
    let mut run = paused(IN_PLACE, 50, json!({"analysis": {"compare": {"rest": "200s"}}}));
    run.world().failing_revisions.insert("v2".into());
    run.until(|status| status.withdrawal().is_some() && status.weight == Share::NONE);
    assert_eq!(pods(&run), [(19, 19), (1, 1)]);

    let mut run = releasing(1, IN_PLACE, 20, json!({"steps": [{"setWeight": 80}, {"pause": {}}]}));
    run.until(|status| status.weight == percent(30.0));
    run.command(Verb::Pause, false);
    run.wait(30);
    assert!((percent(30.0)..=percent(35.0)).contains(&run.world().live.weight), "{}", run.world().story());
    assert_eq!(run.status().phase, Phase::Paused);
}

#[test]
fn an_abort_that_stable_cannot_carry_waits_and_can_be_turned_round() {
    let mut run = paused(IN_PLACE, 95, json!({}));
    run.world().faults.pods_never_ready = true;
    run.command(Verb::Abort, false);
    run.wait(2 * DEADLINE as u32);
    assert!(run.world().live.weight >= percent(90.0) && run.status().message.contains("promote --full"));
    run.world().faults.pods_never_ready = false;
    run.command(Verb::Promote, true);
    assert_eq!(ended(&mut run, 1).history[0].ending.result, Outcome::Promoted);
}

#[test]
fn a_step_that_asks_for_more_pods_than_there_is_room_for_says_so() {
    let mut run = releasing(1, SURGE, 20, json!({"steps": [{"setCanaryScale": {"replicas": 12}}, {"pause": {}}]}));
    let status = run.until(|status| status.phase == Phase::Paused);
    assert_eq!(status.warnings, ["the steps ask for 12 replicas of the canary, and there is room for 5"]);
}

#[test]
fn a_stable_pod_that_was_sick_before_delays_no_abort() {
    for limits in [SURGE, IN_PLACE] {
        let mut run = paused(limits, 25, json!({}));
        run.world().workloads[0].stable_pods[0].ready_at = i64::MAX;
        run.wait(5);
        run.command(Verb::Abort, false);
        run.wait(10);
        assert_eq!(run.world().live.weight, Share::NONE, "{}", run.world().story());
    }
}

#[test]
fn a_lane_whose_abort_loses_one_canary_closes_at_once() {
    let mut run = releasing(2, IN_PLACE, 20, json!({"steps": [{"setWeight": 30}, {"pause": {}}]}));
    run.until(|status| status.phase == Phase::Paused);
    run.world().faults.pods_never_ready = true;
    run.command(Verb::Abort, false);
    run.wait(5);
    set_canary_ready_at(&run, 0, 1000);
    run.wait(5);
    assert_eq!(run.world().live.weight, Share::NONE, "{}", run.world().story());
}

#[test]
fn a_full_promotion_after_a_withdrawal_gets_a_deadline_for_each_round() {
    let spec = json!({"steps": [{"setWeight": 90}, {"pause": {}}], "analysis": {"compare": {"rest": "900s"}}});
    let mut run = releasing(1, IN_PLACE, 60, spec);
    run.until(|status| status.phase == Phase::Paused);
    run.world().failing_revisions.insert("v2".into());
    run.until(|status| status.withdrawal().is_some() && status.weight == Share::NONE);
    run.world().failing_revisions.clear();
    run.command(Verb::Promote, true);
    assert_eq!(ended(&mut run, 1).history[0].ending.result, Outcome::Promoted);
}

#[test]
fn an_abort_that_has_missed_its_deadline_goes_on_once_stable_grows() {
    let mut run = paused(IN_PLACE, 90, json!({}));
    run.world().faults.pods_never_ready = true;
    run.command(Verb::Abort, false);
    run.wait(2 * DEADLINE as u32);
    assert!(run.status().message.contains("beyond repair"), "{}", run.status().message);
    let now = run.world().now;
    run.world().faults.pods_never_ready = false;
    run.world().workloads[0].stable_pods.iter_mut().for_each(|pod| pod.ready_at = pod.ready_at.min(now));
    assert_eq!(ended(&mut run, 1).history[0].ending.result, Outcome::Aborted);
}
