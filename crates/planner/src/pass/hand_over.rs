//! Making the canary's revision the workload's own.

use laneway_api::status::{Outcome, Phase, Release, Stage, Version};

use super::{Pass, Report, View, ending, report::with_cause, shrink::Sizes, state::name};
use crate::stall::StallReason;

const MOST_PROVEN: usize = 10;

/// Returns nothing once every workload runs its new revision, or the hand-over is given up.
pub fn hand_over(pass: &mut Pass, release: &mut Release) -> Option<Report> {
    if let Some((result, reason)) = why_give_up(pass.view(), release) {
        ending::end(pass, release, result, reason);
        return None;
    }
    let mut waiting = None;
    let sizes = Vec::from_iter(pass.status.members.iter().map(|member| Sizes::of(pass.view(), member)));
    for (member, sizes) in pass.status.members.iter_mut().zip(sizes) {
        let Some(workload) = pass.observed.changed(member) else { continue };
        if name(&workload.stable) != name(&member.canary) {
            let room = sizes.map_or(u32::MAX, Sizes::free_for_canary);
            // Until then the canary carries everything, so it follows the workload's size.
            member.canary_pods = member.canary_pods.max(workload.replicas.min(room));
            waiting = Some((member.name.clone(), workload.stable_trouble.as_ref()));
        }
    }
    let Some((member, trouble)) = waiting else {
        complete(pass, release);
        return None;
    };
    let since = *release.waiting_since.get_or_insert(pass.clock.now);
    if !pass.clock.is_due(pass.view().deadline_after(since)) {
        let message = with_cause(format!("making the canary the stable version of {member}"), trouble);
        return Some(Report::new(Phase::Promoting, message));
    }
    let late = with_cause(format!("{member} has not come up on the new revision in {}", pass.intent.deadline), trouble);
    let remedy = if pass.intent.lane.is_none() || is_reversible(pass.view()) {
        "give it another revision, or `laneway abort`"
    } else {
        "and keep the template of this release, as other members have been handed over"
    };
    let message = format!(
        "the promotion failed: {late}. The canary's replicas keep serving; mend what stops the workload's own, {remedy}"
    );
    Some(Report::stalled(Phase::Blocked, StallReason::PromotionFailed, message))
}

/// The revisions that a rollback passes over were left for a fault, and must not come back without their steps.
fn remember_stable(pass: &mut Pass, release: &Release) {
    let replaced = pass.view().stable_revision();
    let is_unchecked = pass.status.unchecked().is_some();
    let proven = &mut pass.status.proven;
    if release.rollback {
        let position = proven.iter().position(|earlier| *earlier == release.revision);
        proven.truncate(position.unwrap_or(proven.len()));
    } else if !is_unchecked {
        proven.extend(replaced);
        proven.drain(..proven.len().saturating_sub(MOST_PROVEN));
    }
}

fn complete(pass: &mut Pass, release: &mut Release) {
    remember_stable(pass, release);
    for member in &mut pass.status.members {
        let replaced = member.canary.clone().and_then(|canary| member.stable.replace(canary));
        // The revision that was just left for a fault must not come back without its steps.
        member.previous = if release.rollback { None } else { replaced };
        member.unchecked = false;
        member.stable_pods = None;
    }
    if pass.view().changed().all(|(_, workload)| workload.wanted_canaries() == 0) {
        // The canary's pods are stable's now, so the pin needs no widening.
        pass.status.traffic.pin = Some(Version::Stable);
        for member in &mut pass.status.members {
            member.canary_pods = 0;
        }
    }
    let reason = if release.rollback {
        "went back to an earlier revision"
    } else if (release.passed_steps as usize) < pass.intent.steps.len() {
        "promoted in full by command"
    } else if release.unproven_steps.is_empty() {
        "passed every step"
    } else {
        "took every step, some of them unproven"
    };
    ending::end(pass, release, Outcome::Promoted, reason.to_owned());
}

fn why_give_up(view: View, release: &Release) -> Option<(Outcome, String)> {
    if !is_reversible(view) {
        None
    } else if let Some(member) = view.lost() {
        Some((Outcome::Aborted, ending::was_lost(member)))
    } else if view.changed().any(|(_, workload)| workload.cannot_hand_over) {
        Some((Outcome::Superseded, "another revision arrived during the hand-over".to_owned()))
    } else if view.changed().any(|(_, workload)| workload.ready_canaries() == 0 && workload.stable_pods.ready > 0) {
        Some((Outcome::Aborted, "the canary lost all its pods or endpoints during the hand-over".to_owned()))
    } else {
        (view.intent.deleting && has_failed(view, release))
            .then(|| (Outcome::Aborted, ending::was_deleted(view.intent)))
    }
}

/// Whether no member has been handed over yet, so that all can still go back.
fn is_reversible(view: View) -> bool {
    view.changed().all(|(member, workload)| workload.wanted_canaries() > 0 && workload.stable != member.canary)
}

/// Whether a hand-over has missed its deadline, and can still be given up.
pub fn has_failed(view: View, release: &Release) -> bool {
    // An outage wins no new deadline here, or it would make an abort too late again.
    let overdue = release.waiting_since.is_some_and(|since| view.intent.deadline.after(since) <= view.clock.now);
    release.stage == Stage::HandingOver && overdue && is_reversible(view)
}
