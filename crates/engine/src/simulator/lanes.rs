//! Lanes. That versions never mix is checked at every write and every second.

use laneway_api::{
    command::Verb,
    share::Share,
    status::{Outcome, Phase, ReleaseStatus, Version},
};
use serde_json::{Value, json};

use super::{
    Run,
    world::{QUIET, World, intent},
};

fn lane(members: usize, spec: Value) -> Run {
    Run::new(World::new(1, intent(members, spec), 2))
}

fn has_ended(status: &ReleaseStatus) -> bool {
    !status.history.is_empty() && [Phase::Healthy, Phase::Aborted].contains(&status.phase)
}

/// The last member's revision, whether an abort comes once the Services have moved, and the result.
const STORIES: [(&str, bool, Outcome); 3] =
    [("v2", false, Outcome::Promoted), ("bad", false, Outcome::Aborted), ("v2", true, Outcome::Aborted)];

/// Every member but each third changes. Each of `deaths` is the number of writes before one. Returns how many came.
fn live(
    members: usize,
    (last, abort_late, result): (&str, bool, Outcome),
    mut deaths: impl Iterator<Item = u32>,
) -> u32 {
    let steps = json!([{"setWeight": 50}, {"analysis": {"minDuration": "1s"}}]);
    let (mut run, mut given, mut aborts) =
        (lane(members, json!({"steps": steps, "progressDeadline": "1h"})), 0, abort_late);
    let mut world = run.world();
    world.faults.router_lag = 2;
    world.failing_revisions.insert("bad".into());
    (0..members - 1).filter(|member| member % 3 != 1).for_each(|member| world.deploy(member, "v2"));
    world.deploy(members - 1, last);
    drop(world);
    while !has_ended(run.world().status()) {
        let mut world = run.world();
        assert!(world.now < 3000, "stuck\n{}", world.story());
        if world.faults.crash_after.is_none() {
            world.faults.crash_after = deaths.next().inspect(|_| given += 1);
        }
        let has_moved = world.status().traffic.pin == Some(Version::Canary);
        drop(world);
        if has_moved && std::mem::take(&mut aborts) {
            run.command(Verb::Abort, false);
        }
        run.tick();
    }
    let spared = run.world().faults.crash_after.take();
    run.wait(8);
    run.world().check_at_rest();
    let ending = run.status().history.remove(0).ending;
    assert_eq!(ending.result, result);
    assert!(last != "bad" || ending.reason.starts_with(&format!("member-{}: failures", members - 1)), "{ending:?}");
    given - u32::from(spared.is_some())
}

#[test]
fn killed_after_any_one_write_a_lane_never_mixes_versions() {
    for story in STORIES {
        let writes = (0..).take_while(|writes| live(4, story, [*writes].into_iter()) == 1).count();
        assert!(writes > 20);
    }
}

/// It dies in turn after recording a plan, and after the first action of one.
#[test]
fn killed_at_every_write_a_lane_of_fifty_never_mixes_versions() {
    for story in STORIES {
        assert!(live(50, story, [0, 1].into_iter().cycle()) > 100);
    }
}

#[test]
fn a_release_starts_once_its_members_are_quiet_and_a_later_change_restarts_it() {
    let mut run = lane(3, json!({"steps": [{"setWeight": 50}, {"pause": {}}]}));
    for member in 0..2 {
        run.world().deploy(member, "v2");
        run.wait(QUIET as u32 - 1);
        assert!(run.status().release.is_none());
    }
    let paused = run.until(|status| status.phase == Phase::Paused);
    assert!(paused.members.iter().map(|member| member.canary.is_some()).eq([true, true, false]));
    run.world().deploy(2, "v2");
    let again = run.until(|status| status.phase == Phase::Paused && status.canary_revision != paused.canary_revision);
    assert_eq!(again.history[0].ending.result, Outcome::Superseded);
    assert!(again.members.iter().all(|member| member.canary.is_some()));
}

#[test]
fn a_manual_start_takes_a_command_and_undo_takes_back_the_last_release_alone() {
    let mut run = lane(3, json!({"start": {"manual": true}, "steps": [{"setWeight": 100}]}));
    for (number, changed) in [0..1, 1..3].into_iter().enumerate() {
        changed.for_each(|member| run.world().deploy(member, "v2"));
        run.wait(60);
        assert_eq!((run.status().phase, run.status().release), (Phase::Paused, None));
        run.command(Verb::Abort, false);
        run.until(|status| status.phase == Phase::Aborted);
        run.command(Verb::Retry, false);
        run.until(|status| status.phase == Phase::Healthy && status.history.len() > number);
    }
    run.command(Verb::Undo, false);
    run.until(|status| status.phase == Phase::Healthy && status.history.len() == 3);
    assert!(run.world().workloads.iter().map(|workload| workload.stable.as_str()).eq(["v2", "v1", "v1"]));
    run.world().deploy(2, "v3");
    run.until(|status| status.phase == Phase::Paused);
    run.command(Verb::Promote, false);
    run.until(|status| status.history.len() == 4);
}

#[test]
fn the_entry_is_closed_while_any_member_has_no_ready_canary_and_each_has_its_fewest_pods() {
    let mut run = lane(3, json!({"steps": [{"setWeight": 10}, {"pause": {}}]}));
    run.world().intent.members[1].replicas = serde_json::from_value(json!("100%")).ok();
    (0..3).for_each(|member| run.world().deploy(member, "v2"));
    let paused = run.until(|status| status.phase == Phase::Paused);
    assert!(paused.members.iter().map(|member| member.canary_pods).eq([1, 2, 1]));
    let back = run.world().now + 20;
    run.world().workloads[2].canary.as_mut().unwrap().1[0].ready_at = back;
    run.wait(3);
    assert!(!run.world().live.is_open());
    run.until(|status| status.weight != Share::NONE);
}

#[test]
fn an_aborted_release_stays_aborted_when_the_list_is_put_in_another_order() {
    let mut run = lane(3, json!({"steps": [{"setWeight": 10}, {"pause": {}}]}));
    run.world().deploy(0, "v2");
    run.until(|status| status.phase == Phase::Paused);
    run.command(Verb::Abort, false);
    run.until(has_ended);
    let mut world = run.world();
    world.note("the list is reversed");
    world.intent.members.reverse();
    drop(world);
    run.wait(30);
    assert_eq!((run.status().phase, run.status().history.len()), (Phase::Aborted, 1));
}
