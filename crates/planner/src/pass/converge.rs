//! Bringing pods and traffic to the current step: pods grow before their traffic rises, and shrink after it has drained.

use laneway_api::{
    share::Share,
    status::{Member, Release, Stage, Version},
};

use super::{
    Goal, Pass, View, baseline, lane, report,
    shrink::{self, Sizes},
    sources,
    state::is_at_step,
    traffic,
};
use crate::{
    intent::Intent,
    layout::Layout,
    observed::{Observed, Routes, Workload},
};

/// The pods and routes that the release should have now.
struct Target<'a> {
    /// How many steps they reflect.
    steps: u32,
    goal: Goal,
    /// The routes of a weight that is on its way there, while pods shrink and grow.
    on_the_way: Layout<'a>,
    /// The size of each member's canary.
    pods: Vec<u32>,
    baseline_pods: u32,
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
    let target = target(pass.intent, pass.view(), release);
    let may_start = may_start_pods(pass.view(), release);
    grow_canaries(&mut pass.status.members, pass.observed, &target.pods, may_start);
    baseline::grow(pass, target.baseline_pods);
    let is_started = |member: &Member| may_start || member.canary_pods > 0;
    let sizes = pass.status.members.iter().zip(&target.pods);
    let sizes = Vec::from_iter(sizes.map(|(member, &size)| if is_started(member) { size } else { 0 }));
    shrink::resize(pass, target.goal.weight, &sizes);

    let view = pass.view();
    shrink::note_progress(view, release);
    note_readiness(view, release, target.baseline_pods > 0);
    let unready =
        why_unready(view, release, &target.pods).or_else(|| baseline::why_unready(view, target.baseline_pods));
    let allowed = allowed(view, release, &target, unready.is_none());
    if allowed.goal.weight < view.traffic.weight && allowed.shortfall.is_some() {
        release.waiting_since = None;
    }
    let pin = pin(view, &target, &allowed, unready.is_none());
    release.served |= allowed.goal.raises_canary(view.traffic);
    pass.status.traffic = traffic::towards(view, lane::next_goal(view, &allowed.goal, release), Some(pin));

    let confirmed = traffic::has_reached(&pass.status.traffic, &allowed.goal, pin);
    if allowed.is_target {
        release.routed_steps = target.steps;
        if confirmed {
            shrink_canaries(pass, &target.pods);
            baseline::shrink(pass, target.baseline_pods);
        }
    }

    // Once a step is reached it can spare some pods; promotion cannot. Without a router, it cannot spare them all.
    let view = pass.view();
    let is_reached = allowed.is_target && is_at_step(release);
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

fn target<'a>(intent: &'a Intent, view: View, release: &Release) -> Target<'a> {
    let is_blocked = view.observed.blocker.is_some();
    let is_frozen = is_blocked
        || release.is_halted()
        || release.doubt.is_some()
        || release.withdrawal.is_some()
        || view.routers_lag()
        || lane::waits_for(view, release).is_some();
    let steps =
        if release.stage == Stage::Steps && !is_frozen { release.passed_steps + 1 } else { release.routed_steps };
    // With no route to split, `postPromotion` can give the canary traffic only by moving the Service itself.
    let needs_pin = view.intent.is_post_promotion(view.intent.analysed_step(release))
        && view.intent.has_no_route()
        && release.withdrawal.is_none();
    let is_promoting =
        (release.stage == Stage::Promoting || needs_pin) && (!is_frozen || view.traffic.weight == Share::ALL);
    let mut layout = Layout::after(&intent.steps, steps as usize);
    if is_promoting {
        layout = layout.promoted();
    }
    // A promotion that was withdrawn half-way is retested at a weight that no step has had.
    let retest_weight = release.withdrawal.as_ref().map_or(Share::NONE, |withdrawal| withdrawal.retest_weight);
    let carried = layout.with_weight(layout.weight.max(retest_weight));
    let mut pods = Vec::from_iter(view.members.iter().map(|member| canary_size(view, member, &carried)));
    // A pause between two weights keeps the pods that have been replaced so far.
    let stays = is_frozen && release.withdrawal.is_none() && shrink::applies(view);
    if stays {
        layout = layout.with_weight(layout.weight.max(view.traffic.weight));
    }
    let goal_of = |layout: &Layout| Goal::new(view, layout, &release.revision);
    let goal = match &release.withdrawal {
        Some(held) if !held.retesting || held.retest_weight == Share::NONE => goal_of(&Layout::default()),
        _ if is_blocked => Goal::recorded(view.traffic),
        // A retest has no header or mirror route, which would spoil its counts.
        Some(withdrawal) => goal_of(&layout.retest(withdrawal.retest_weight)),
        None => goal_of(&layout),
    };
    let weight = if must_close(view) { Share::NONE } else { goal.weight };
    for (member, size) in view.members.iter().zip(&mut pods) {
        if let Some(sizes) = Sizes::of(view, member) {
            *size = sizes.canary_at(if view.traffic.routed { weight } else { layout.weight }, *size);
        }
        if stays && weight == view.traffic.weight {
            *size = view.observed.changed(member).map_or(0, Workload::wanted_canaries).max(*size);
        }
    }
    let routed_steps = if release.withdrawal.is_some() { 0 } else { release.routed_steps };
    let on_the_way = Layout::after(&intent.steps, routed_steps as usize);
    let baseline_pods = baseline::size(view, &layout, &pods);
    Target { steps, goal, on_the_way, pods, baseline_pods, is_frozen, is_promoting }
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
    let view = pass.view();
    let has_surplus = |(member, &size): (&Member, &u32)| member.canary_pods > size && Sizes::of(view, member).is_none();
    let surplus = Vec::from_iter(view.members.iter().zip(sizes).map(has_surplus));
    if surplus.contains(&true) && view.is_drained() {
        for ((member, &size), has_surplus) in pass.status.members.iter_mut().zip(sizes).zip(surplus) {
            if has_surplus {
                member.canary_pods = size;
            }
        }
    }
}

fn note_readiness(view: View, release: &mut Release, has_baseline: bool) {
    let is_unused = !view.traffic.reaches_canary() || has_baseline && !view.traffic.reaches_baseline();
    let has_yet_to_find = view.traffic.routed && !view.intent.counts_itself && is_unused;
    if view.is_any_canary_down() || has_baseline && baseline::ready(view) == 0 || !has_yet_to_find {
        release.ready_since = None;
    } else {
        release.ready_since.get_or_insert(view.clock.now);
    }
}

/// A router that calls a Service by its address is refused until kube-proxy has seen the Service's first endpoint.
fn is_canary_new(view: View, release: &Release) -> bool {
    release.ready_since.is_some_and(|since| !view.clock.is_due(view.intent.settle().after(since)))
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
    if sources::are_awaited(view.intent, release) {
        return Some("trying the sources of the analysis".to_owned());
    }
    is_canary_new(view, release).then(|| "giving the router time to find the canary".to_owned())
}

fn must_close(view: View) -> bool {
    let traffic = view.traffic;
    // Once the Services lead to the canaries, a lane needs its inner hops no more.
    let is_cut = traffic.is_lane() && view.observed.routes == Routes::Dropped && traffic.pin == Some(Version::Stable);
    is_cut || traffic.routed && view.is_any_canary_down()
}

fn allowed(view: View, release: &Release, target: &Target, is_ready: bool) -> Allowed {
    let traffic = view.traffic;
    // Without its baseline there is nothing to compare the canary with, so both lose their traffic.
    let keeps_baseline = !is_ready || target.goal.reaches_baseline();
    let must_close = must_close(view) || keeps_baseline && baseline::is_down(view);
    let on_the_way = |weight: Share| Goal::new(view, &target.on_the_way.with_weight(weight), &release.revision);
    let mut goal = if must_close { Goal::closed(view) } else { target.goal.clone() };
    if !must_close && !is_ready && goal.raises_canary(traffic) {
        let lacks_only_pods = why_unready(view, release, &[]).is_none() && view.observed.blocker.is_none();
        let weight = if lacks_only_pods { shrink::rise(view, goal.weight, &target.pods) } else { traffic.weight };
        goal =
            if weight > traffic.weight && shrink::applies(view) { on_the_way(weight) } else { Goal::recorded(traffic) };
    }
    let mut shortfall = goal.stable_shortfall(view);
    if shortfall.is_some() {
        goal = Goal::recorded(traffic);
    } else if !must_close && let Some((weight, waiting)) = shrink::fall(view, goal.weight, &target.pods) {
        goal = on_the_way(weight).keeping_closed_routes(traffic);
        shortfall = Some(waiting);
    }
    Allowed { is_target: !must_close && goal == target.goal, goal, shortfall }
}

/// Callers of the Service itself move to the canary once the router has all the weight on a full canary.
fn pin(view: View, target: &Target, allowed: &Allowed, is_ready: bool) -> Version {
    let may_move = target.is_promoting && is_ready && !target.is_frozen && lane::may_move_pins(view);
    let has_all_weight = target.is_promoting && allowed.is_target && allowed.goal.is_recorded(view.traffic);
    let follows = match view.traffic.pin {
        Some(Version::Stable) => may_move && view.traffic.confirmed_at.is_some(),
        None | Some(Version::Baseline) => may_move,
        Some(Version::Canary) => true,
    };
    if has_all_weight && follows { Version::Canary } else { Version::Stable }
}
