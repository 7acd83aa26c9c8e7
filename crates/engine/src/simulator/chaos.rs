//! Random histories: anything may happen for a while, and then the release must come to rest.

use laneway_api::{command::Verb, rollout::Step, status::Phase};
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use serde_json::{Value, json};

use super::{
    Run,
    sabotage::Sabotage,
    schedules::freeze,
    shrinking::{IN_PLACE, SURGE},
    world::{Faults, World, intent},
};

fn random_spec(random: &mut SmallRng, members: usize) -> Value {
    let mut weighted = false;
    let mut steps = Vec::new();
    for _ in 0..random.random_range(1..8) {
        steps.push(match random.random_range(0..9) {
            0 => json!({"setHeaderRoute": {"name": "testers", "match": [{"headers": [{"name": "a", "value": "b"}]}]}}),
            1 if members == 1 => {
                json!({"setMirrorRoute": {"name": "shadow", "percentage": random.random_range(1..=100)}})
            }
            2 => json!({"removeRoute": {"name": "shadow"}}),
            3 => json!({"setCanaryScale": {"replicas": random.random_range(1..6)}}),
            4 => json!({"pause": {"duration": random.random_bool(0.7).then_some("7s")}}),
            5 if weighted => json!({"analysis": {"minDuration": "5s", "maxDuration": "20s"}}),
            _ => {
                let weight = *[0.0, 0.01, 5.0, 15.0, 50.0, 75.0, 100.0].choose(random).unwrap();
                weighted = weight > 0.0 && weight < 100.0;
                json!({"setWeight": weight})
            }
        });
    }
    let (analysis, after) = (json!({"compare": {"rest": "8s"}}), json!({"duration": "10s"}));
    json!({
        "steps": steps,
        "analysis": random.random_bool(0.3).then_some(analysis),
        "postPromotion": random.random_bool(0.2).then_some(after),
    })
}

fn disturb(run: &mut Run, random: &mut SmallRng) {
    let members = run.world().workloads.len();
    let member = random.random_range(0..members);
    match random.random_range(0..150) {
        0..3 => run.world().deploy(member, ["v1", "v2", "v3", "bad"].choose(random).unwrap()),
        3..8 => _ = run.command(Verb::Promote, random.random_bool(0.15)),
        8..11 => {
            _ = run.command(
                *[Verb::Abort, Verb::Pause, Verb::Resume, Verb::Retry, Verb::Undo].choose(random).unwrap(),
                false,
            )
        }
        11..13 => run.world().scale(member, random.random_range(1..12)),
        13..18 => {
            let mut world = run.world();
            world.note(format!("member-{member} loses pods"));
            let (until, whole) = (world.now + random.random_range(1..25), random.random_bool(0.3));
            let workload = &mut world.workloads[member];
            let pods = match &mut workload.canary {
                _ if !workload.baseline.is_empty() && random.random_bool(0.4) => &mut workload.baseline,
                Some((_, pods)) if random.random_bool(0.7) => pods,
                _ => &mut workload.stable_pods,
            };
            pods.iter_mut()
                .take(if whole { usize::MAX } else { 1 })
                .for_each(|pod| pod.ready_at = pod.ready_at.max(until));
        }
        18..26 => run.world().faults.crash_after = Some(random.random_range(0..4)),
        26..32 => {
            let faults = Faults {
                stale_reads: random.random_bool(0.5),
                router_lag: *[0, 1, 3, 20].choose(random).unwrap(),
                route_writes_fail: random.random_bool(0.1),
                pods_never_ready: random.random_bool(0.05),
                invalid_spec: random.random_bool(0.1),
                filing_fails: random.random_bool(0.1),
                crash_after: None,
            };
            run.world().note(format!("{faults:?}"));
            run.world().faults = faults;
        }
        32 if random.random_bool(0.3) => {
            run.world().note("the steps are edited");
            let (edited, mut world) = (intent(members, random_spec(random, members)), run.world());
            (world.intent.steps, world.intent.has_post_promotion) = (edited.steps, edited.has_post_promotion);
            drop(world);
        }
        33 if random.random_bool(0.05) => {
            run.world().note("the Rollout is deleted");
            run.world().intent.deleting = true;
        }
        34 => _ = run.world().restore(),
        35 => {
            let schedule = if run.world().is_closed() || random.random_bool(0.5) { None } else { freeze("chaos") };
            run.world().set_schedule(schedule);
        }
        36 if run.world().is_closed() => _ = run.command(Verb::Override, false),
        _ => {}
    }
}

pub fn live_through(seed: u64, sabotage: Option<Sabotage>) {
    let mut random = SmallRng::seed_from_u64(seed);
    let members = *[1, 1, 3].choose(&mut random).unwrap();
    let mut wanted = intent(members, random_spec(&mut random, members));
    if members == 1 && seed % 3 == 1 {
        let own = wanted.steps.len() - if wanted.has_post_promotion { 2 } else { 0 };
        wanted.steps.insert(random.random_range(0..=own), Step::SetBaseline(random.random_bool(0.5)));
        wanted.steps.insert(0, Step::SetBaseline(random.random_bool(0.7)));
    }
    let goes = members > 1 || random.random_bool(0.7);
    wanted.routing.as_mut().unwrap().managed_routes[0].remove_on_rollout_complete = Some(goes);
    let mut world = World::new(seed, wanted, random.random_range(1..12));
    if seed % 3 == 2 {
        for workload in &mut world.workloads {
            workload.shrinks = *[Some(IN_PLACE), Some(SURGE), Some(IN_PLACE), None].choose(&mut random).unwrap();
        }
    }
    world.router_acks = random.random_bool(0.5);
    world.requests_per_second = *[0, 20, 2000].choose(&mut random).unwrap();
    world.failing_revisions.insert("bad".into());
    let mut run = Run::new(world);
    run.world().sabotage = sabotage;
    (0..members)
        .filter(|_| members == 1 || random.random_bool(0.8))
        .for_each(|member| run.world().deploy(member, "v2"));
    for second in 0..300 {
        if run.world().forgotten {
            break;
        }
        if seed % 10 == 1 && second == seed / 10 % 200 {
            run.world().restart_api_server();
        }
        disturb(&mut run, &mut random);
        run.tick();
    }

    let mut world = run.world();
    world.note("the faults end");
    world.faults = Faults::default();
    world.set_schedule(None);
    let now = world.now;
    for workload in &mut world.workloads {
        let pods = workload.stable_pods.iter_mut().chain(workload.canary.iter_mut().flat_map(|(_, pods)| pods));
        pods.chain(&mut workload.baseline).for_each(|pod| pod.ready_at = pod.ready_at.min(now));
    }
    drop(world);
    run.wait(25);
    for second in 0.. {
        let status = run.status();
        assert!(second < 1000, "stuck\n{}", run.world().story());
        let is_at_rest = matches!(status.phase, Phase::Healthy | Phase::Aborted) && status.unfiled.is_empty();
        if run.world().forgotten || is_at_rest && run.world().commands.is_empty() {
            break;
        }
        if status.phase == Phase::Paused {
            run.command(
                if status.release.is_some_and(|release| release.paused) { Verb::Resume } else { Verb::Promote },
                false,
            );
        }
        run.tick();
    }
    run.wait(25);
    run.world().check_at_rest();
    let writes = run.world().writes;
    run.world().note("a watch is renewed");
    run.wait(100);
    let world = run.world();
    assert_eq!(world.writes, writes, "the controller writes while idle\n{}", world.story());
}

/// `LANEWAY_SIM_SEEDS=5000..6000` picks other histories.
#[test]
fn random_histories_keep_every_invariant_and_come_to_rest() {
    let seeds = std::env::var("LANEWAY_SIM_SEEDS").unwrap_or("0..300".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let (seeds, threads) =
        (first.parse().unwrap()..end.parse().unwrap(), std::thread::available_parallelism().unwrap().get());
    // One that fails does not keep the others from being told.
    let fails = |seed: &u64| std::panic::catch_unwind(|| live_through(*seed, None)).is_err();
    let failed = std::thread::scope(|scope| {
        let share = |skipped: usize| seeds.clone().skip(skipped).step_by(threads).filter(fails).take(10);
        let each = Vec::from_iter((0..threads).map(share).map(|share| scope.spawn(|| Vec::from_iter(share))));
        Vec::from_iter(each.into_iter().flat_map(|thread| thread.join().unwrap()))
    });
    assert_eq!(failed, [0_u64; 0]);
}

#[test]
fn a_refused_edit_opens_no_lasting_route_while_stable_grows_back() {
    [1472, 5459, 7379, 9323, 15326, 18827, 27542, 29978, 30263, 30350, 31340, 35819, 38030]
        .into_iter()
        .for_each(|seed| live_through(seed, None));
}

#[test]
fn a_promotion_that_is_withdrawn_half_way_keeps_the_pods_for_its_retest() {
    live_through(22136, None);
}

#[test]
fn a_baseline_that_has_had_no_request_since_a_restore_goes_at_once() {
    [5272, 12649, 17788, 27205, 43513].into_iter().for_each(|seed| live_through(seed, None));
}
