//! The last stages of a promotion or an abort: traffic returns to the workload's own pods, and the canary goes.

use laneway_api::{
    share::Share,
    span::Span,
    status::{Ending, Outcome, PastRelease, Phase, Release, Stage, Version},
};

use super::{
    Goal, Pass, Report, lane,
    record::{self, filing},
    report::{ROUTERS_LAG, UNCONFIRMED, with_cause},
    shrink,
    state::is_promoted,
    traffic,
};
use crate::{layout::Layout, stall::StallReason};

const HISTORY: usize = 10;
const WAY_OUT: &str = "if it is beyond repair, `laneway promote --full` goes forward";

/// Puts the release back in the status, or in its history once nothing is left of it.
pub fn wind_down(pass: &mut Pass, mut release: Release) -> Report {
    let ending =
        release.ending.clone().unwrap_or(Ending { result: Outcome::Aborted, reason: String::new(), step: None });
    let name = pass.status.name_of(&release.revision);
    let mut report = match ending.result {
        Outcome::Promoted => Report::new(Phase::Promoting, format!("{name} is promoted")),
        _ => Report::new(Phase::Aborting, format!("taking {name} back: {}", ending.reason)),
    };
    let waiting = if release.stage == Stage::Returning { return_traffic(pass, &mut release) } else { None };
    if waiting.is_none() && !pass.view().has_canary() {
        finish(pass, release, ending);
        return report;
    }
    let in_place = pass.view().present().filter(|(_, workload)| workload.shrinks.is_some());
    let trouble = in_place.filter_map(|(_, workload)| workload.canary_trouble.as_ref()).next();
    report.message +=
        &format!("; {}", waiting.unwrap_or_else(|| with_cause("removing the canary".to_owned(), trouble)));
    if release.stage == Stage::Returning && pass.view().routers_lag() {
        report.message += &format!("; {ROUTERS_LAG}");
    }
    let since = *release.waiting_since.get_or_insert(pass.clock.now);
    if pass.clock.is_due(pass.view().deadline_after(drain(pass, &release).max(pass.intent.drain()).after(since))) {
        report.stalled = Some(StallReason::DeadlineExceeded);
    }
    pass.status.release = Some(release);
    report
}

/// Returns what is waited for, or moves on to the stage `Removing`.
fn return_traffic(pass: &mut Pass, release: &mut Release) -> Option<String> {
    let last_pods = shrink::last_pods(pass.view());
    if !is_promoted(release) {
        shrink::resize(pass, Share::NONE, &last_pods);
    }
    let view = pass.view();
    let goal = Goal::closed(view);
    if let Some(shortfall) = goal.stable_shortfall(view) {
        return Some(format!("{shortfall}; {WAY_OUT}"));
    }
    // One member's canary that is down fails every request that enters the lane.
    let is_down = view.traffic.routed && view.is_any_canary_down();
    if !is_promoted(release)
        && !is_down
        && let Some((weight, waiting)) = shrink::fall(view, Share::NONE, &last_pods)
    {
        let is_stuck = shrink::is_stuck(view, release);
        if is_stuck && weight == view.traffic.weight {
            return Some(format!("{waiting}; {WAY_OUT}"));
        }
        // A stable pod that never becomes ready must not keep users on the canary for good.
        let weight = if shrink::is_overdue(view, release) && !is_stuck { Share::NONE } else { weight };
        let goal = Goal::new(view, &Layout::weight_alone(weight), &release.revision);
        let goal = lane::next_goal(view, &goal.keeping_closed_routes(view.traffic), release);
        if goal.weight < view.traffic.weight {
            release.waiting_since = Some(view.clock.now);
        }
        pass.status.traffic = traffic::towards(view, goal, Some(Version::Stable));
        return Some(waiting);
    }
    pass.status.traffic = traffic::towards(view, lane::next_goal(view, &goal, release), Some(Version::Stable));
    let view = pass.view();
    if !traffic::has_reached(view.traffic, &goal, Version::Stable) {
        return Some(if view.traffic.confirmed_at.is_some() { "draining the lane" } else { UNCONFIRMED }.to_owned());
    }
    for member in view.members {
        let workload = view.observed.workloads.get(&member.name);
        if workload.is_some_and(|workload| workload.uid != member.uid && workload.only_canary_serves()) {
            return Some(format!("the canary serves until the new {} has a ready replica", member.name));
        }
    }
    if release.served && view.has_canary() && !view.is_drained_for(drain(pass, release)) {
        return Some("draining the canary".to_owned());
    }
    if filing::awaits_inspection(pass, release) {
        return Some("keeping the canary's logs".to_owned());
    }
    release.stage = Stage::Removing;
    for member in &mut pass.status.members {
        member.canary_pods = 0;
        member.baseline_pods = 0;
        member.stable_pods = None;
        member.sick_stable_pods = 0;
    }
    None
}

/// An aborted canary may be kept for people to look at, but not while the next revision waits for it to go.
fn drain(pass: &Pass, release: &Release) -> Span {
    let intent = pass.intent;
    if release.ending.as_ref().is_none_or(|ending| ending.result != Outcome::Aborted) {
        intent.drain()
    } else if intent.deleting || pass.next_revision(Some(release)).is_some() {
        intent.drain_after_abort().min(intent.drain())
    } else {
        intent.drain_after_abort()
    }
}

fn finish(pass: &mut Pass, mut release: Release, ending: Ending) {
    pass.status.weight = Share::NONE;
    pass.status.achieved_weight = None;
    record::follow(pass, &mut release);
    let ended_at = release.record.as_ref().and_then(|record| record.ended_at);
    filing::close(pass, &mut release);
    let status = &mut pass.status;
    let since = status.history.last().map(|past| past.finished_at);
    let mut commands = status.commands.clone();
    commands.retain(|command| command.applied && since.is_none_or(|since| command.at > since));
    let mut images = Vec::new();
    for member in &mut status.members {
        images.extend(member.canary.take().unwrap_or_default().images);
        member.evidence = None;
        member.pod_evidence = None;
    }
    let Release { revision, started_at, rollback, unproven_steps, .. } = release;
    let finished_at = pass.clock.now;
    let past =
        PastRelease { revision, images, ending, started_at, ended_at, finished_at, rollback, unproven_steps, commands };
    status.history.push(past);
    status.history.drain(..status.history.len().saturating_sub(HISTORY));
}
