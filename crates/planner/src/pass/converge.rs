//! Bringing pods and traffic to the current step: pods grow before their traffic rises, and shrink after it has drained.

use laneway_api::{
    share::Share,
    status::{Member, Release, Stage, Version},
};

use super::{Goal, Pass, View, lane, report, sources, traffic};
use crate::{
    layout::Layout,
    observed::{Observed, Routes},
};

/// The pods and routes that the release should have now.
struct Target {
    /// How many steps they reflect.
    steps: u32,
    goal: Goal,
    /// The size of each member's canary.
    pods: Vec<u32>,
    /// Something holds the release at the steps that its traffic reflects already.
    is_frozen: bool,
    /// The canary is to get all the traffic, and then the pin.
    is_promoting: bool,
}

/// The routes that the pods allow now.
struct Allowed {
    goal: Goal,
    is_target: bool,
    /// Why stable cannot take traffic back.
    shortfall: Option<String>,
}

/// Records the next change of pods and traffic. Returns what the step still waits for, if anything.
pub fn converge(pass: &mut Pass, release: &mut Release) -> Option<String> {
    let target = target(pass.view(), release);
    let may_start = may_start_pods(pass.view(), release);
    grow_canaries(&mut pass.status.members, pass.observed, &target.pods, may_start);

    let view = pass.view();
    let unready = why_unready(view, release, &target.pods);
    let allowed = allowed(view, &target, unready.is_none());
    let pin = pin(view, &target, &allowed, unready.is_none());
    release.served |= allowed.goal.raises_canary(view.traffic);
    pass.status.traffic = traffic::towards(view, lane::next_goal(view, &allowed.goal, release), Some(pin));

    let confirmed = traffic::has_reached(&pass.status.traffic, &allowed.goal, pin);
    if allowed.is_target {
        release.routed_steps = target.steps;
        if confirmed {
            shrink_canaries(pass, &target.pods);
        }
    }

    // Once a step is reached it can spare some pods; promotion cannot. Without a router, it cannot spare them all.
    let view = pass.view();
    let is_reached = allowed.is_target && release.stage == Stage::Steps && release.reached_at.is_some();
    let has_lost_all = !view.traffic.routed && target.pods.iter().any(|&size| size > 0) && view.is_any_canary_down();
    if let Some(blocker) = &view.observed.blocker {
        Some(blocker.message.clone())
    } else if allowed.shortfall.is_some() {
        allowed.shortfall
    } else if let Some(failure) = &view.observed.failure
        && (!confirmed || unready.is_some())
    {
        Some(failure.message.clone())
    } else if unready.is_some() && (!is_reached || has_lost_all) {
        unready
    } else {
        (!confirmed || !allowed.is_target).then(|| report::UNCONFIRMED.to_owned())
    }
}

fn target(view: View, release: &Release) -> Target {
    let is_blocked = view.observed.blocker.is_some();
    let is_frozen = is_blocked
        || release.paused
        || release.doubt.is_some()
        || release.withdrawal.is_some()
        || lane::waits_for(view, release).is_some();
    let steps =
        if release.stage == Stage::Steps && !is_frozen { release.passed_steps + 1 } else { release.routed_steps };
    // With no route to split, `postPromotion` can give the canary traffic only by moving the Service itself.
    let needs_pin = view.intent.is_post_promotion(view.intent.analysed_step(release))
        && view.intent.routing.as_ref().is_some_and(|routing| routing.route_refs.is_empty())
        && release.withdrawal.is_none();
    let is_promoting =
        (release.stage == Stage::Promoting || needs_pin) && (!is_frozen || view.traffic.weight == Share::ALL);
    let mut layout = Layout::after(&view.intent.steps, steps as usize);
    if is_promoting {
        layout = layout.promoted();
    }
    let goal_of = |layout: &Layout| Goal::new(view, layout, &release.revision);
    let goal = match &release.withdrawal {
        Some(held) if !held.retesting || held.retest_weight == Share::NONE => goal_of(&Layout::default()),
        _ if is_blocked => Goal::recorded(view.traffic),
        // A retest has no header or mirror route, which would spoil its counts.
        Some(withdrawal) => goal_of(&Layout::weight_alone(withdrawal.retest_weight)),
        None => goal_of(&layout),
    };
    let pods = view.members.iter().map(|member| canary_size(view, member, &layout)).collect();
    Target { steps, goal, pods, is_frozen, is_promoting }
}

fn canary_size(view: View, member: &Member, layout: &Layout) -> u32 {
    let Some(workload) = view.observed.changed(member) else { return 0 };
    if view.observed.blocker.is_some() {
        return member.canary_pods;
    }
    let asked = view.intent.member(&member.name).and_then(|spec| spec.replicas);
    let fewest = asked.map_or(0, |asked| asked.of(workload.replicas)).max(workload.fewest_canary_pods);
    layout.pods(workload.replicas, view.traffic.routed).max(fewest.min(workload.replicas))
}

fn may_start_pods(view: View, release: &Release) -> bool {
    // The first canary pod waits for the pin, or callers of the Service itself would reach it.
    let is_pinned = view.traffic.pin == Some(Version::Stable) && view.traffic.confirmed_at.is_some();
    // Without a router, a pod has traffic as soon as it is ready.
    is_pinned && (view.traffic.routed || !sources::are_awaited(view.intent, release))
}

fn grow_canaries(members: &mut [Member], observed: &Observed, sizes: &[u32], may_start: bool) {
    for (member, &size) in members.iter_mut().zip(sizes) {
        // A shrinking that was recorded but not carried out is decided anew.
        let existing = observed.workloads.get(&member.name).map_or(0, |workload| workload.wanted_canaries());
        if member.canary.is_some() && (may_start || member.canary_pods > 0) {
            member.canary_pods = member.canary_pods.max(existing).max(size);
        }
    }
}

fn shrink_canaries(pass: &mut Pass, sizes: &[u32]) {
    let has_surplus = pass.status.members.iter().zip(sizes).any(|(member, &size)| member.canary_pods > size);
    if has_surplus && pass.view().is_drained() {
        for (member, &size) in pass.status.members.iter_mut().zip(sizes) {
            member.canary_pods = size;
        }
    }
}

/// Why the canaries cannot take more traffic yet.
fn why_unready(view: View, release: &Release, sizes: &[u32]) -> Option<String> {
    if let Some(failure) = sources::failure(view.intent, release) {
        return Some(failure);
    }
    for (member, &size) in view.members.iter().zip(sizes) {
        let Some(workload) = view.observed.workload(member) else { continue };
        let ready = workload.ready_canaries();
        if ready < size {
            let waiting = format!("waiting for the canary{}: {ready} of {size} replicas are ready", view.of(member));
            return Some(report::with_cause(waiting, workload.canary_trouble.as_ref()));
        }
    }
    sources::are_awaited(view.intent, release).then(|| "trying the sources of the analysis".to_owned())
}

fn allowed(view: View, target: &Target, is_ready: bool) -> Allowed {
    let traffic = view.traffic;
    // Once the Services lead to the canaries, a lane needs its inner hops no more.
    let is_cut = traffic.is_lane() && view.observed.routes == Routes::Dropped && traffic.pin == Some(Version::Stable);
    let must_close = is_cut || traffic.routed && view.is_any_canary_down();
    let mut goal = if must_close { Goal::closed(view) } else { target.goal.clone() };
    if !must_close && !is_ready && goal.raises_canary(traffic) {
        goal = Goal::recorded(traffic);
    }
    let shortfall = goal.stable_shortfall(view);
    if shortfall.is_some() {
        goal = Goal::recorded(traffic);
    }
    Allowed { is_target: !must_close && goal == target.goal, goal, shortfall }
}

/// Callers of the Service itself move to the canary once the router has all the weight on a full canary.
fn pin(view: View, target: &Target, allowed: &Allowed, is_ready: bool) -> Version {
    let may_move = target.is_promoting && is_ready && !target.is_frozen && lane::may_move_pins(view);
    let has_all_weight = target.is_promoting && allowed.is_target && allowed.goal.is_recorded(view.traffic);
    let follows = match view.traffic.pin {
        Some(Version::Stable) => may_move && view.traffic.confirmed_at.is_some(),
        None => may_move,
        Some(Version::Canary) => true,
    };
    if has_all_weight && follows { Version::Canary } else { Version::Stable }
}
