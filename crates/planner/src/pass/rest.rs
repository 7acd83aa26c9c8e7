//! Between releases: follow the workloads, and start when one asks for a new revision.

use laneway_api::status::{Member, Phase};

use super::{Goal, Pass, Report, View, ending::mark_aborted, naming, report::with_cause, start, traffic};
use crate::{
    intent::Intent,
    observed::{Observed, Routes, Upkeep, Workload},
    stall::StallReason,
};

/// Also returns whether the canaries that no release accounts for may be removed.
pub fn rest(pass: &mut Pass) -> (Report, bool) {
    pass.status.members = follow_workloads(pass.intent, pass.observed, &pass.status.members);
    naming::describe(pass);
    restore_abort(pass);
    expire_abort(pass);
    let view = pass.view();
    let is_wanted = view.desired_revision() != view.stable_revision() && pass.status.aborted.is_none();
    let mut waiting = None;
    if is_wanted
        && may_start(view)
        && !waits_for_config(pass)
        && let Some(revision) = view.desired_revision()
    {
        waiting = start::wait(pass, &revision);
        if waiting.is_none() {
            return (start::start(pass, &revision), false);
        }
    } else if !is_wanted && !is_undoing(view) {
        pass.status.pending = None;
    }
    pass.status.traffic = traffic::towards(pass.view(), lasting_routes(pass.view()), None);
    let leftovers_may_go = has_leftovers(pass.observed) && drain_leftovers(pass);
    (waiting.unwrap_or_else(|| report(pass)), leftovers_may_go)
}

/// The members that the spec lists, each with what its workload runs now.
fn follow_workloads(intent: &Intent, observed: &Observed, known: &[Member]) -> Vec<Member> {
    let mut known = known.to_vec();
    let mut members = Vec::new();
    for spec in &intent.members {
        let name = spec.name().to_string();
        let found = known.iter().position(|member| member.name == name).map(|index| known.swap_remove(index));
        let mut member = found.unwrap_or(Member { name, ..Member::default() });
        if let Some(workload) = observed.workloads.get(&member.name) {
            if member.uid != workload.uid {
                member = Member {
                    name: member.name,
                    uid: workload.uid.clone(),
                    // A workload that takes another's place does not escape its steps by that.
                    stable: member.stable,
                    unchecked: member.unchecked || workload.past.unchecked,
                    previous: workload.past.previous.clone(),
                    ..Member::default()
                };
            }
            if let Some(running) = &workload.stable
                && let Some(replaced) = member.stable.replace(running.clone())
                && replaced.name != running.name
            {
                member.previous = Some(replaced);
                member.unchecked = true;
            }
        }
        member.service = intent.lane.is_some().then(|| spec.service().to_string());
        members.push(member);
    }
    members
}

/// A status that is new learns from the workloads that what they ask for was aborted. It keeps listening, since
/// after a restore their configuration can come back later than they do.
fn restore_abort(pass: &mut Pass) {
    let is_known =
        |member: &Member| pass.recorded.members.iter().any(|old| old.name == member.name && old.uid == member.uid);
    if pass.view().present().any(|(_, workload)| workload.past.aborted)
        && pass.status.aborted.is_none()
        && (pass.status.has_decided_nothing() || !pass.status.members.iter().all(is_known))
        && let Some(desired) = pass.view().desired_revision()
    {
        mark_aborted(pass, &desired, "that was before this object was restored or made anew");
    }
}

/// An abort is forgotten once the workloads ask for something else.
fn expire_abort(pass: &mut Pass) {
    let view = pass.view();
    let Some(desired) = view.desired_revision() else { return };
    // A deleted workload asks for nothing, and may come back with the same revision.
    if view.present().any(|(_, workload)| workload.desired.name.is_empty()) {
        return;
    }
    let is_stable = view.stable_revision().as_ref() == Some(&desired);
    let changes = view.digest_of(view.desired_changes());
    let Some(aborted) = &mut pass.status.aborted else { return };
    // An edit of a lane's list gives the same changes another revision.
    if !changes.is_empty() && aborted.changes == changes {
        aborted.revision.clone_from(&desired);
    }
    if is_stable || aborted.revision != desired {
        pass.status.aborted = None;
    }
}

fn may_start(view: View) -> bool {
    let is_busy = has_leftovers(view.observed) || is_undoing(view) || view.intent.deleting;
    !is_busy && view.observed.blocker.is_none() && single_revision(view).is_some()
}

/// A canary must not be compared with stable pods that have got its configuration too. A hotfix is not compared.
fn waits_for_config(pass: &Pass) -> bool {
    let is_hotfix = pass.status.skips_steps.is_some();
    let is_reading = has_upkeep(pass.view(), Upkeep::ReadingConfig) || has_upkeep(pass.view(), Upkeep::ReadingStable);
    is_reading && pass.observed.failure.is_none() || has_upkeep(pass.view(), Upkeep::KeepingConfig) && !is_hotfix
}

fn has_upkeep(view: View, upkeep: Upkeep) -> bool {
    view.present().any(|(_, workload)| workload.upkeep == Some(upkeep))
}

/// The stable revision, unless a workload is missing or runs a mixture.
fn single_revision(view: View) -> Option<String> {
    let is_mixed = view.lost().is_some() || view.present().any(|(_, workload)| workload.stable.is_none());
    if is_mixed { None } else { view.stable_revision() }
}

fn is_undoing(view: View) -> bool {
    view.members.iter().any(|member| member.undo.is_some())
}

/// Whether there is a canary that no release accounts for, as after a restore.
fn has_leftovers(observed: &Observed) -> bool {
    observed.workloads.values().any(|workload| workload.canary.is_some())
}

/// Such a canary goes as an aborted one does. Returns whether it has no traffic left.
fn drain_leftovers(pass: &mut Pass) -> bool {
    let workloads = &pass.observed.workloads;
    if workloads.values().all(|workload| workload.wanted_canaries() == 0 && workload.baseline.wanted == 0) {
        return pass.status.traffic.confirmed_at.is_some();
    }
    let is_needed = !pass.intent.deleting && workloads.values().any(Workload::only_canary_serves);
    pass.status.traffic.routed = pass.intent.routing.is_some();
    pass.view().is_drained() && !is_needed
}

/// The routes that outlive a release.
fn lasting_routes(view: View) -> Goal {
    let mut goal = Goal::closed(view);
    if view.observed.blocker.is_some() && !view.intent.deleting {
        // The spec may be what is wrong, so the routes stay as they were.
        goal.tables.clone_from(&view.traffic.tables);
    }
    goal.tables.retain(|table| !table.entries.is_empty());
    goal
}

fn report(pass: &Pass) -> Report {
    let Pass { intent, recorded, observed, status, .. } = pass;
    let view = pass.view();
    if !intent.deleting
        && let Some(blocker) = &observed.blocker
    {
        return Report::blocked(blocker);
    }
    // A router that has confirmed these routes once may be slow to say so again, as after the controller's restart.
    let is_confirmed = match observed.routes {
        Routes::Confirmed(_) => true,
        Routes::Written => status.traffic.confirmed_at.is_some(),
        Routes::Dropped | Routes::Differ => false,
    };
    let is_routed = status.traffic == recorded.traffic && is_confirmed;
    // Bookkeeping on a workload that is as it was, as after an upgrade, is no change of phase.
    let is_as_it_was = matches!(recorded.phase, Phase::Healthy | Phase::Aborted)
        && recorded.members == status.members
        && recorded.aborted == status.aborted;
    let is_replacing_pods = has_upkeep(view, Upkeep::KeepingConfig) || has_upkeep(view, Upkeep::Restarting);
    let cannot_copy = observed.failure.as_ref().is_some_and(|failure| failure.reason == StallReason::NotCopied);
    let needs_maintenance = observed.workloads.values().any(|workload| workload.needs_maintenance);
    let is_preparing = !is_as_it_was && needs_maintenance && !is_replacing_pods && !cannot_copy;
    if has_leftovers(observed) || is_undoing(view) || !is_routed || is_preparing || intent.deleting {
        return match recorded.phase {
            Phase::Promoting | Phase::Aborting => Report::new(recorded.phase, &recorded.message),
            _ if !is_routed => Report::new(Phase::Progressing, "waiting for the router"),
            _ => waiting_for_stable(view, "preparing the workload"),
        };
    }
    let Some(stable) = single_revision(view) else {
        return waiting_for_stable(view, "waiting for the workload to run a single revision");
    };
    let health = health(view, &status.name_of(&stable));
    let Some(aborted) = &status.aborted else { return health };
    let message = format!("{} was aborted: {}. {}", status.name_of(&aborted.revision), aborted.reason, health.message);
    Report::stalled(Phase::Aborted, StallReason::Aborted, message)
}

fn health(view: View, stable: &str) -> Report {
    let ready: u32 = view.present().map(|(_, workload)| workload.stable_pods.ready).sum();
    let wanted: u32 = view.present().map(|(_, workload)| workload.stable_pods.wanted).sum();
    if view.present().any(|(_, workload)| workload.stable_pods.is_down()) {
        waiting_for_stable(view, &format!("{stable} is not serving: {ready} of {wanted} replicas are ready"))
    } else if has_upkeep(view, Upkeep::KeepingConfig) {
        waiting_for_stable(
            view,
            &format!("{stable} serves, and its pods are being replaced to keep their configuration"),
        )
    } else if has_upkeep(view, Upkeep::Restarting) {
        waiting_for_stable(view, &format!("{stable} serves, and its pods are being restarted"))
    } else if ready < wanted {
        Report::new(Phase::Healthy, format!("{stable} serves, with {ready} of {wanted} replicas ready"))
    } else {
        Report::new(Phase::Healthy, format!("{stable} serves"))
    }
}

fn waiting_for_stable(view: View, message: &str) -> Report {
    let trouble = view.present().find_map(|(_, workload)| workload.stable_trouble.as_ref());
    Report::new(Phase::Progressing, with_cause(message.to_owned(), trouble))
}
