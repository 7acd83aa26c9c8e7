//! Carrying out commands, each once, and only on the revision and step that its author saw.

use itertools::Itertools;
use laneway_api::{
    command::{CommandSpec, Verb},
    rollout::Step,
    status::{Aborted, CommandRecord, Member, Outcome, Release, Stage, Undo, Undone, attempt_at},
};

use super::{Goal, Pass, View, ending, hand_over, schedule, shrink, start, state, steps};
use crate::{
    intent::joint_revision,
    observed::{Command, Observed},
};

const REMEMBERED: usize = 10;

/// What a command did, or why it was refused.
type Answer = Result<String, String>;

/// Carries out the commands that are new, aborts first, and records their answers.
pub fn apply(pass: &mut Pass, mut release: Option<&mut Release>) {
    expire_undos(pass.observed, &mut pass.status.members);
    if pass.status.skips_steps != pass.view().desired_revision() {
        pass.status.skips_steps = None;
    }
    schedule::expire_override(pass, release.as_deref());
    let pending = &pass.observed.commands;
    let is_new = |command: &&Command| pass.status.commands.iter().all(|done| done.id != command.id);
    let new = pending.iter().filter(is_new).sorted_by_key(|command| command.spec.action != Verb::Abort);
    for command in new.take(REMEMBERED) {
        let answer = carry_out(pass, command, release.as_deref_mut());
        pass.status.commands.push(CommandRecord {
            id: command.id.clone(),
            action: command.spec.action,
            by: command.by.clone(),
            at: pass.clock.now,
            applied: answer.is_ok(),
            message: answer.unwrap_or_else(|refusal| refusal),
        });
    }
    // A command that still waits for its answer must not be forgotten, or it would be carried out again.
    let surplus = pass.status.commands.len().saturating_sub(REMEMBERED);
    let is_answered = |done: &mut CommandRecord| pending.iter().all(|command| command.id != done.id);
    pass.status.commands.extract_if(.., is_answered).take(surplus).for_each(drop);
}

/// Forgets a previous revision that is gone, and an `undo` that is done or can no longer be done.
fn expire_undos(observed: &Observed, members: &mut [Member]) {
    // Members go back together, or not at all.
    let any_is_gone = members.iter().any(|member| {
        member.previous.is_some() && observed.workload(member).is_some_and(|workload| workload.previous_is_gone)
    });
    for member in members {
        let gone = if any_is_gone { member.previous.take() } else { None };
        let desired = observed.workload(member).map(|workload| &workload.desired.name);
        member.undo.take_if(|undo| Some(&undo.from) != desired || state::name(&gone) == Some(&undo.to));
    }
}

fn carry_out(pass: &mut Pass, command: &Command, release: Option<&mut Release>) -> Answer {
    let spec = &command.spec;
    let is_for_next = pass.next_revision(release.as_deref()).as_deref() == Some(spec.revision.as_str());
    let is_for_next = is_for_next && spec.step.is_none();
    let name = pass.status.name_of(&spec.revision);
    check_attempt(pass, spec, release.as_deref(), is_for_next)?;
    check_no_later_abort(pass, command)?;
    if is_for_next && (spec.full || spec.action == Verb::Abort) {
        return decide_next_revision(pass, command, release);
    }
    if !(is_for_next && spec.action == Verb::Override) {
        check_binding(pass, spec, release.as_deref())?;
    }
    match (spec.action, release) {
        (Verb::Override, release) => schedule::give_override(pass, command, release.as_deref()),
        (Verb::Retry, _) => {
            let aborted = pass.status.aborted.take().ok_or("only an aborted release can be retried")?;
            start::skip_wait(pass, aborted.revision.clone());
            let closed = schedule::holds_start(pass, &aborted.revision);
            let proviso = closed.map(|why| format!(" once it is no longer {why}")).unwrap_or_default();
            Ok(format!("{} starts again at step 1{proviso}", pass.status.name_of(&aborted.revision)))
        }
        (Verb::Undo, release) => undo(pass, release.as_deref()),
        (Verb::Restart, _) => restart(pass),
        (Verb::Abort, None) if pass.status.aborted.is_some() => Ok("it is aborted already".into()),
        (_, None) if pass.status.aborted.is_some() => {
            Err("the release was aborted; `laneway retry` starts it again".into())
        }
        (Verb::Promote, None) if spec.full && pass.status.unchecked().is_some() => {
            for member in &mut pass.status.members {
                member.unchecked = false;
            }
            Ok(format!("{name} is accepted"))
        }
        (Verb::Promote, None) if !spec.full && pass.status.pending.is_some() => {
            check_open(schedule::holds_start(pass, &spec.revision))?;
            start::skip_wait(pass, spec.revision.to_string());
            Ok("the release starts".into())
        }
        (Verb::Abort, None) if pass.status.members.iter().any(|member| member.previous.is_some()) => {
            Err("no release is under way; to go back to the revision before, run `laneway undo`".into())
        }
        (_, None) => Err("no release is under way".into()),
        (Verb::Abort, Some(release)) => abort(pass, release, &command.by),
        (Verb::Promote, Some(release)) => promote(pass, release, spec.full),
        (_, Some(release)) if release.stage > Stage::Promoting => Err(too_late(pass, release)),
        (Verb::Pause, Some(release)) => {
            release.paused = true;
            Ok("paused; run `laneway resume` to continue".into())
        }
        (Verb::Resume, Some(release)) if release.paused => {
            release.paused = false;
            Ok("resumed".into())
        }
        (Verb::Resume, Some(_)) => {
            Err("`resume` only ends a `laneway pause`; to pass a `pause` step, run `laneway promote`".into())
        }
    }
}

fn restart(pass: &mut Pass) -> Answer {
    if !pass.view().present().any(|(_, workload)| workload.can_restart) {
        return Err("there are no pods for Laneway to replace; in local mode, restart your processes yourself".into());
    }
    for member in &mut pass.status.members {
        member.restarted_at = Some(pass.clock.now);
    }
    Ok("the pods are being replaced, a few at a time".into())
}

fn too_late(pass: &Pass, release: &Release) -> String {
    let outcome = if state::has_reached_hand_over(release) { "promoted" } else { "aborted" };
    format!("{} is being {outcome} already", pass.status.name_of(&release.revision))
}

/// Refuses a command for an attempt that has been retried since. One for another revision is refused as that.
fn check_attempt(pass: &Pass, spec: &CommandSpec, release: Option<&Release>, is_for_next: bool) -> Result<(), String> {
    let Some(seen) = &spec.attempt else { return Ok(()) };
    let current = attempt_at(&spec.revision, release, &pass.status.history);
    if is_for_next || current.is_some_and(|current| current != seen.as_str()) {
        let name = pass.status.name_of(&spec.revision);
        return Err(format!("the command is for an earlier attempt at {name}, which has been started again since"));
    }
    Ok(())
}

/// Aborts are carried out first, so a command that was given before one must not undo it.
fn check_no_later_abort(pass: &Pass, command: &Command) -> Result<(), String> {
    let is_applied = |later: &Command| pass.status.commands.iter().any(|done| done.id == later.id && done.applied);
    let mut later = pass.observed.commands.iter().skip_while(|other| other.id != command.id);
    let is_overtaken = later.any(|later| {
        later.spec.action == Verb::Abort && later.spec.revision == command.spec.revision && is_applied(later)
    });
    if is_overtaken && (command.spec.action == Verb::Retry || command.spec.full) {
        return Err("the release was aborted after this command was given".into());
    }
    Ok(())
}

/// Refuses a command that names another revision or step than the current one.
fn check_binding(pass: &Pass, spec: &CommandSpec, release: Option<&Release>) -> Result<(), String> {
    let current = pass.canary_revision(release).or_else(|| pass.view().stable_revision());
    if current.as_deref() != Some(spec.revision.as_str()) {
        let current = pass.status.name_of(current.as_deref().unwrap_or("none"));
        let given = pass.status.name_of(&spec.revision);
        return Err(format!("the command is for revision {given}, but the current one is {current}"));
    }
    if spec.before_start && release.is_some() {
        return Err("the command is for a release that waits to start, but it has started".into());
    }
    let Some(given) = spec.step else { return Ok(()) };
    match release.and_then(state::current_step) {
        Some(step) if step == given.get() => Ok(()),
        Some(step) => Err(format!("the command is for step {given}, but the release is at step {step}")),
        None => Err(format!("the command is for step {given}, but no step is under way")),
    }
}

fn check_unblocked(observed: &Observed) -> Result<(), String> {
    observed.blocker.as_ref().map_or(Ok(()), |blocker| Err(format!("the release is blocked: {}", blocker.message)))
}

fn check_open(why_closed: Option<String>) -> Result<(), String> {
    why_closed.map_or(Ok(()), |why| Err(format!("the release is {why}")))
}

/// An abort or a full promotion of a revision whose release has not started.
fn decide_next_revision(pass: &mut Pass, command: &Command, release: Option<&mut Release>) -> Answer {
    let revision = command.spec.revision.to_string();
    let name = pass.status.name_of(&revision);
    if command.spec.action == Verb::Abort {
        let reason = format!("aborted by {} before it started", command.by);
        let changes = pass.view().digest_of(pass.view().desired_changes());
        pass.status.aborted = Some(Aborted { revision, reason, changes, by: Some(command.by.clone()) });
        pass.status.skips_steps = None;
        return Ok(format!("{name} will not start"));
    }
    check_unblocked(pass.observed)?;
    let current = release.as_ref().map(|release| pass.status.name_of(&release.revision)).unwrap_or_default();
    let answer = match release {
        None => format!("{name} starts, and its steps are skipped"),
        Some(release) if release.revision != revision && is_stranded(pass.view(), release) => {
            skip_remaining_steps(pass, release);
            // The status advised this command for the stranded release, so the next revision keeps its steps.
            return Ok(format!(
                "stable is down, so {current} is promoted; {name} follows with its steps, unless this is given again"
            ));
        }
        Some(_) => format!("{name} starts once {current} has ended, and its steps are skipped"),
    };
    check_open(schedule::holds_start(pass, &revision))?;
    pass.status.skips_steps = Some(revision);
    Ok(answer)
}

fn abort(pass: &mut Pass, release: &mut Release, by: &str) -> Answer {
    if release.stage <= Stage::Promoting || hand_over::has_failed(pass.view(), release) {
        ending::end(pass, release, Outcome::Aborted, format!("aborted by {by}"));
        note_aborter(pass, release, by);
        return Ok(format!("aborting {}", pass.status.name_of(&release.revision)));
    }
    let Some(ending) = release.ending.as_ref().filter(|ending| ending.result != Outcome::Promoted) else {
        return Err("it is too late: the hand-over has begun. `laneway undo` goes back once it is done".into());
    };
    // This also cancels a retry that has not started yet.
    ending::mark_aborted(pass, &release.revision, &ending.reason);
    note_aborter(pass, release, by);
    Ok("it is being aborted already".into())
}

fn note_aborter(pass: &mut Pass, release: &Release, by: &str) {
    if let Some(aborted) = pass.status.aborted.as_mut().filter(|aborted| aborted.revision == release.revision) {
        aborted.by = Some(by.to_owned());
    }
}

/// With stable down an abort cannot finish, and going on is the only way out.
fn is_stranded(view: View, release: &Release) -> bool {
    release.stage == Stage::Returning
        && (Goal::closed(view).stable_shortfall(view).is_some() || shrink::is_stuck(view, release))
        && view.lost().is_none()
        && view.stable_revision().as_ref() != Some(&release.revision)
}

fn skip_remaining_steps(pass: &mut Pass, release: &mut Release) {
    if is_stranded(pass.view(), release) {
        release.forced = true;
        for member in &mut pass.status.members {
            member.evidence = None;
            member.pod_evidence = None;
        }
    }
    // Giving the command again wins no new deadline.
    if release.stage != Stage::Promoting {
        release.waiting_since = None;
        release.most_ready = 0;
    }
    release.stage = Stage::Promoting;
    release.ending = None;
    release.held = None;
    release.withdrawal = None;
    release.reached_at = None;
    pass.status.aborted = None;
}

fn promote(pass: &mut Pass, release: &mut Release, full: bool) -> Answer {
    if release.stage > Stage::Promoting && !(full && is_stranded(pass.view(), release)) {
        return Err(too_late(pass, release));
    }
    if release.paused {
        return Err("a `pause` command holds the release; `laneway resume` it first".into());
    }
    check_unblocked(pass.observed)?;
    check_open(schedule::holds(pass, release))?;
    if release.withdrawal.is_some() && !full && release.doubt.is_none() {
        return Err("the canary is withdrawn; wait for its retest, or overrule the judge with `--full`".into());
    }
    let overruled = release.doubt.take().is_some();
    release.doubt_overruled |= overruled;
    if full {
        skip_remaining_steps(pass, release);
        let name = pass.status.name_of(&release.revision);
        return Ok(format!("the remaining steps are skipped; {name} gets all traffic once it is ready"));
    }
    match state::current_step(release).zip(pass.intent.steps.get(release.passed_steps as usize)) {
        Some((number, step)) if step.is_gate() && release.withdrawal.is_none() => {
            if matches!(step, Step::Analysis(_)) {
                release.unproven_steps.push(number);
            }
            steps::complete(&pass.intent.steps, release);
            Ok(format!("step {number} is passed"))
        }
        _ if overruled => Ok("the verdict is overruled".into()),
        Some((number, step)) => {
            Err(format!("step {number} ({step}) waits for no approval; `laneway status` says what it waits for"))
        }
        None => Err("the promotion is under way already".into()),
    }
}

/// Back to stable while another revision is asked for; otherwise back to the one before stable.
fn undo(pass: &mut Pass, release: Option<&Release>) -> Answer {
    if release.is_some_and(state::has_reached_hand_over) {
        return Err("the hand-over is under way; undo once it is done".into());
    }
    let to_stable = pass.view().desired_revision() != pass.view().stable_revision();
    let mut targets = Vec::new();
    for member in &mut pass.status.members {
        let Some(workload) = pass.observed.workload(member) else { continue };
        let target = if to_stable { &member.stable } else { &member.previous };
        if let Some(target) = target.as_ref().filter(|target| target.name != workload.desired.name) {
            targets.push((member.name.clone(), target.name.clone()));
            member.undo = Some(Undo { from: workload.desired.name.clone(), to: target.name.clone() });
        }
    }
    if targets.is_empty() {
        return Err("there is no earlier revision to go back to; `undo` goes back one promotion at most".into());
    }
    let desired = pass.status.members.iter().map(|member| match &member.undo {
        Some(undo) => Some(undo.to.as_str()),
        None => Some(pass.observed.workload(member)?.desired.name.as_str()),
    });
    let desired = joint_revision(desired);
    if let Some((from, to)) = pass.view().desired_revision().zip(desired.clone())
        && pass.observed.undo_edits_workloads
    {
        pass.status.undone = Some(Undone { from, to, at: pass.clock.now });
    }
    if !to_stable && let Some(revision) = desired {
        start::skip_wait(pass, revision);
    }
    let named = |(member, target): &(String, String)| {
        let name = pass.status.name_of(target);
        if pass.status.members.len() > 1 { format!("{name} of {member}") } else { name }
    };
    let proviso = if to_stable { "" } else { " once that is ready" };
    Ok(format!("going back to {}{proviso}", targets.iter().map(named).join(", ")))
}
