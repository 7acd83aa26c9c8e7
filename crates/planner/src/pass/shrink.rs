//! Workloads without room for both versions in full. One version shrinks as the other grows, and traffic follows the pods.
//!
//! Each round has three parts. The growing version fills the room that is free. The weight moves to what its ready pods
//! carry. Once that is confirmed, the other version shrinks to what it still needs, which frees room again.

use laneway_api::{
    share::Share,
    status::{Member, Release, Stage},
};

use super::{Pass, View, report::with_cause};
use crate::{
    layout::Layout,
    observed::{Pods, RollingUpdate, Workload},
};

/// The weights on the way are multiples of this, or of the router's finest.
const FINEST: Share = Share::BASIS_POINT;

/// The pods of one such workload.
#[derive(Clone, Copy)]
pub struct Sizes {
    replicas: u32,
    /// Of both versions together.
    most: u32,
    max_unavailable: u32,
    canary: Pods,
    stable: Pods,
    /// Of stable's pods that are not ready, those that are not just starting.
    sick: u32,
    is_routed: bool,
}

impl Sizes {
    pub fn of(view: View, member: &Member) -> Option<Self> {
        let workload = view.observed.changed(member)?;
        let Workload { replicas, stable_pods, .. } = *workload;
        // After an edit that ends the shrinking, stable has to grow back.
        let unlimited = RollingUpdate { max_surge: replicas.max(1), max_unavailable: 0 };
        let limits = workload.shrinks.or(member.stable_pods.map(|_| unlimited))?;
        Some(Self {
            replicas,
            most: replicas.saturating_add(limits.max_surge),
            max_unavailable: limits.max_unavailable.min(replicas.div_ceil(2)),
            canary: workload.canary.unwrap_or_default(),
            stable: Pods { wanted: stable_pods.wanted.min(replicas), ..stable_pods },
            sick: member.sick_stable_pods,
            is_routed: view.traffic.routed,
        })
    }

    /// The fewest pods that may carry this share. Stable keeps one until the hand-over, as the way back.
    fn fewest(self, share: Share) -> u32 {
        share.of(self.replicas).saturating_sub(self.max_unavailable).max(1).min(self.replicas)
    }

    /// The canary's size at that weight, where the steps ask for `asked` pods.
    pub fn canary_at(self, weight: Share, asked: u32) -> u32 {
        if self.is_routed {
            return asked.min(self.most.saturating_sub(self.fewest(weight.rest())));
        }
        let nearest = (weight.of(self.replicas.saturating_mul(2)) / 2).max(1);
        let most = if weight == Share::ALL { self.most.saturating_sub(1) } else { self.replicas.saturating_sub(1) };
        if asked == 0 { 0 } else { nearest.min(most.max(1)) }
    }

    /// Stable's size beside a canary of that size. Without a router, each spare pod would take a share.
    fn stable_beside(self, canary: u32) -> u32 {
        let room = if self.is_routed { self.most } else { self.replicas };
        room.saturating_sub(canary).max(1).min(self.replicas)
    }

    /// The size that the canary may have while stable has not shrunk any further.
    pub fn free_for_canary(self) -> u32 {
        self.most.saturating_sub(self.stable.wanted)
    }

    /// How far one version may shrink while it has that share. It never needs its pods that are not ready.
    fn floor(self, own: Pods, other: Pods, share: Share) -> u32 {
        let by_weight = if self.is_routed { self.fewest(share) } else { 0 };
        let by_total = self.replicas.saturating_sub(self.max_unavailable).saturating_sub(other.ready);
        by_weight.max(by_total).min(own.ready)
    }

    /// The next sizes of the canary and of stable, on the way to a canary of `goal` pods.
    /// There is no `confirmed` weight while a change of traffic is under way, and nothing shrinks then.
    fn next(self, goal: u32, confirmed: Option<Share>) -> (u32, u32) {
        let stable_goal = self.stable_beside(goal);
        let mut canary = self.canary.wanted;
        let mut stable = self.stable.wanted;
        if let Some(weight) = confirmed {
            canary = canary.min(goal.max(self.floor(self.canary, self.stable, weight)));
            stable = stable.min(stable_goal.max(self.floor(self.stable, self.canary, weight.rest())));
        }
        canary = canary.max(goal.min(self.most.saturating_sub(stable)));
        stable = stable.max(stable_goal.min(self.most.saturating_sub(canary)));
        (canary, stable)
    }

    /// Whether sick pods keep stable from growing any further, with none left to wait for.
    fn is_stalled(self, goal: u32, weight: Share) -> bool {
        let has_started_all = self.stable.ready.saturating_add(self.sick) >= self.stable.wanted;
        self.sick > 0 && has_started_all && self.next(goal, Some(weight)).1 <= self.stable.wanted
    }

    /// The usual rule for taking traffic back: half of the workload's pods are ready, or as many as the canary has.
    fn can_take_all(self) -> bool {
        self.stable.ready >= self.replicas.div_ceil(2).min(self.canary.ready)
    }

    /// The highest weight that the canary's ready pods carry.
    pub fn highest_weight(self, view: View) -> Share {
        Share::ratio_in_steps(self.canary.ready, self.replicas, step(view))
    }

    /// The lowest weight at which stable's ready pods carry the rest, or carry no more each than the canary's.
    fn lowest_weight(self, view: View) -> Share {
        let ready = self.stable.ready.saturating_add(self.canary.ready);
        Share::ratio_in_steps(self.stable.ready, self.replicas.min(ready), step(view)).rest()
    }
}

fn step(view: View) -> Share {
    view.intent.finest_weight.max(FINEST)
}

pub fn applies(view: View) -> bool {
    view.members.iter().any(|member| Sizes::of(view, member).is_some())
}

/// Records the next sizes of each such workload, on the way to that `weight` and the sizes of the canaries in `goals`.
pub fn resize(pass: &mut Pass, weight: Share, goals: &[u32]) {
    let view = pass.view();
    let is_returning = weight < view.traffic.weight;
    let may_shrink = view.traffic.confirmed_at.is_some() && (is_returning || view.observed.blocker.is_none());
    let confirmed = (may_shrink && !view.routers_lag()).then_some(view.traffic.weight);
    let all = Vec::from_iter(view.members.iter().map(|member| Sizes::of(view, member)));
    for ((member, sizes), &goal) in pass.status.members.iter_mut().zip(all).zip(goals) {
        let Some(sizes) = sizes else { continue };
        let (canary, stable) = sizes.next(goal, confirmed);
        let unready = sizes.stable.wanted.saturating_sub(sizes.stable.ready);
        member.sick_stable_pods = if is_returning { unready.min(sizes.sick) } else { unready };
        member.canary_pods = canary;
        if stable < sizes.replicas || member.stable_pods.is_some() {
            member.stable_pods = Some(stable);
        }
    }
}

/// How far the weight may rise towards `goal`, while some canary has fewer ready pods than its size in `goals`.
pub fn rise(view: View, goal: Share, goals: &[u32]) -> Share {
    let mut weight = goal;
    for (member, &size) in view.members.iter().zip(goals) {
        let ready = view.observed.changed(member).map_or(0, Workload::ready_canaries);
        match Sizes::of(view, member) {
            _ if ready >= size => {}
            Some(sizes) => weight = weight.min(sizes.highest_weight(view)),
            None => return view.traffic.weight,
        }
    }
    // Each change waits for its confirmation, so more of them would only take longer.
    if view.traffic.confirmed_at.is_some() { weight.max(view.traffic.weight) } else { view.traffic.weight }
}

/// How far the weight may fall towards `goal`, with what it waits for. Nothing, if it may go all the way.
pub fn fall(view: View, goal: Share, goals: &[u32]) -> Option<(Share, String)> {
    let mut slowest: Option<(Share, String)> = None;
    for (member, &size) in view.members.iter().zip(goals) {
        let (Some(sizes), Some(workload)) = (Sizes::of(view, member), view.observed.changed(member)) else { continue };
        let wanted = sizes.stable_beside(size);
        let weight = sizes.lowest_weight(view).min(view.traffic.weight);
        let is_slowest = weight > slowest.as_ref().map_or(goal, |(highest, _)| *highest);
        let gives_up = sizes.is_stalled(size, weight) && sizes.can_take_all();
        if sizes.stable.ready < wanted && sizes.canary.ready > 0 && is_slowest && !gives_up {
            let ready = sizes.stable.ready;
            let of = view.of(member);
            let waiting = format!("traffic returns as stable{of} grows: {ready} of {wanted} replicas are ready");
            slowest = Some((weight, with_cause(waiting, workload.stable_trouble.as_ref())));
        }
    }
    slowest
}

/// Whether a release that was given up has returned no traffic for a whole deadline.
pub fn is_overdue(view: View, release: &Release) -> bool {
    release.waiting_since.is_some_and(|since| view.clock.is_due(view.deadline_after(since)))
}

/// Whether stable cannot take the traffic back, and waiting has not helped or will not.
pub fn is_stuck(view: View, release: &Release) -> bool {
    let weight = view.traffic.weight;
    let is_stuck = |(member, last): (&Member, u32)| {
        Sizes::of(view, member).is_some_and(|sizes| {
            let has_returned_all = sizes.lowest_weight(view) >= weight;
            !sizes.can_take_all() && (has_returned_all && sizes.is_stalled(last, weight) || is_overdue(view, release))
        })
    };
    weight > Share::NONE && view.members.iter().zip(last_pods(view)).any(is_stuck)
}

/// The size that each canary keeps until its traffic has drained, once the release is given up.
pub fn last_pods(view: View) -> Vec<u32> {
    let last = u32::from(view.traffic.routed);
    let of = |member| view.observed.changed(member).map_or(0, |workload| workload.wanted_canaries().min(last));
    view.members.iter().map(of).collect()
}

/// A step can take many rounds, so each that brings more ready pods than the step has had wins a new deadline.
pub fn note_progress(view: View, release: &mut Release) {
    let ready = view.members.iter().filter_map(|member| Sizes::of(view, member)).map(|sizes| sizes.canary.ready).sum();
    if ready > release.most_ready {
        release.most_ready = ready;
        release.waiting_since = None;
    }
}

/// Says that `setCanaryScale` or a mirror asks for more pods than there is room for.
pub fn warning(view: View, release: &Release) -> Option<String> {
    let layout = Layout::after(&view.intent.steps, release.routed_steps as usize);
    view.members.iter().filter(|_| view.traffic.routed && release.stage == Stage::Steps).find_map(|member| {
        let sizes = Sizes::of(view, member)?;
        let asked = layout.pods(sizes.replicas, true);
        let given = sizes.canary_at(layout.weight, asked);
        (asked > given.max(layout.weight.of(sizes.replicas))).then(|| {
            format!(
                "the steps ask for {asked} replicas of the canary{}, and there is room for {given}",
                view.of(member)
            )
        })
    })
}
