//! Carrying out commands, each once, and only on what its giver saw.

use laneway_api::{
    command::{CommandSpec, Verb},
    rollout::Step,
    status::{CommandRecord, Member, Outcome, Release, Stage, Undo},
};

use super::Pass;
use crate::{intent::joint_revision, observed::Command};

const REMEMBERED: usize = 10;

/// What a command did, or why it was refused.
pub(super) type Answer = Result<String, String>;

impl Pass<'_> {
    pub(super) fn obey(&mut self, mut release: Option<&mut Release>) {
        // Members go back together, or not at all.
        let is_gone = |member: &Member| {
            member.previous.is_some() && self.workload(member).is_some_and(|one| one.previous_is_gone)
        };
        let any_is_gone = self.status.members.iter().any(is_gone);
        for index in 0..self.status.members.len() {
            let workload = self.workload(&self.status.members[index]);
            let member = &mut self.status.members[index];
            let gone = member.previous.take_if(|_| any_is_gone);
            let desired = workload.map(|workload| &workload.desired.name);
            member.undo.take_if(|undo| Some(&undo.from) != desired || gone.is_some_and(|gone| gone.name == undo.to));
        }
        if self.status.skips_steps != self.desired_revision() {
            self.status.skips_steps = None;
        }
        let pending = &self.observed.commands;
        let mut new: Vec<&Command> =
            pending.iter().filter(|command| self.status.commands.iter().all(|done| done.id != command.id)).collect();
        new.sort_by_key(|command| command.spec.action != Verb::Abort);
        for command in new.into_iter().take(REMEMBERED) {
            let answer = if self.is_for_next_revision(command, release.as_deref()) {
                self.decide_next_revision(command, release.as_deref_mut())
            } else {
                let binding = self.check_binding(&command.spec, release.as_deref());
                binding.and_then(|()| self.carry_out(command, release.as_deref_mut()))
            };
            self.status.commands.push(CommandRecord {
                id: command.id.clone(),
                action: command.spec.action,
                by: command.by.clone(),
                at: self.now,
                applied: answer.is_ok(),
                message: answer.unwrap_or_else(|refusal| refusal),
            });
        }
        // A command that still waits for its answer must not be forgotten, or it would be carried out again.
        let mut surplus = self.status.commands.len().saturating_sub(REMEMBERED);
        self.status.commands.retain(|done| {
            let forget = surplus > 0 && pending.iter().all(|command| command.id != done.id);
            surplus -= usize::from(forget);
            !forget
        });
    }

    fn check_binding(&self, spec: &CommandSpec, release: Option<&Release>) -> Result<(), String> {
        let aborted = self.status.aborted.as_ref().map(|aborted| aborted.revision.clone());
        let pending = self.status.pending.as_ref().map(|pending| pending.revision.clone());
        let current = release.map(|release| release.revision.clone()).or(aborted).or(pending);
        let current = current.or_else(|| self.stable_revision());
        if current.as_deref() != Some(spec.revision.as_str()) {
            let current = current.unwrap_or_else(|| "none".to_owned());
            return Err(format!("the command is for revision {}, but the current one is {current}", spec.revision));
        }
        if spec.before_start && release.is_some() {
            return Err("the command is for a release that waits to start, but it has started".to_owned());
        }
        let step = release.filter(|release| release.stage == Stage::Steps).map(|release| release.passed_steps + 1);
        match (spec.step, step) {
            (Some(given), Some(step)) if given.get() != step => {
                Err(format!("the command is for step {given}, but the release is at step {step}"))
            }
            (Some(given), None) => Err(format!("the command is for step {given}, but no step is under way")),
            _ => Ok(()),
        }
    }

    fn carry_out(&mut self, command: &Command, release: Option<&mut Release>) -> Answer {
        match (command.spec.action, release) {
            (Verb::Retry, _) => match self.status.aborted.take() {
                Some(aborted) => {
                    self.clear_start(aborted.revision.clone());
                    Ok(format!("{} starts again at step 1", aborted.revision))
                }
                None => Err("only an aborted release can be retried".to_owned()),
            },
            (Verb::Undo, release) => self.undo(release.as_deref()),
            (Verb::Abort, None) if self.status.aborted.is_some() => Ok("it is aborted already".to_owned()),
            (_, None) if self.status.aborted.is_some() => {
                Err("the release was aborted; `laneway retry` starts it again".to_owned())
            }
            (Verb::Promote, None) if command.spec.full && self.status.unchecked().is_some() => {
                self.status.members.iter_mut().for_each(|member| member.unchecked = false);
                Ok(format!("{} is accepted", command.spec.revision))
            }
            (Verb::Promote, None)
                if !command.spec.full
                    && let Some(pending) = &self.status.pending =>
            {
                self.clear_start(pending.revision.clone());
                Ok("the release starts".to_owned())
            }
            (_, None) => Err("no release is under way".to_owned()),
            (Verb::Abort, Some(release)) => self.abort(release, &command.by),
            (Verb::Promote, Some(release)) => self.promote(release, command.spec.full),
            (_, Some(release)) if release.stage > Stage::Promoting => Err("the release is ending".to_owned()),
            (Verb::Pause, Some(release)) => {
                release.paused = true;
                Ok("paused; `laneway resume` goes on".to_owned())
            }
            (Verb::Resume, Some(release)) if release.paused => {
                release.paused = false;
                Ok("resumed".to_owned())
            }
            (Verb::Resume, Some(_)) => {
                Err("no `pause` command holds the release; `laneway promote` passes a gate".to_owned())
            }
        }
    }

    fn abort(&mut self, release: &mut Release, by: &str) -> Answer {
        if release.stage <= Stage::Promoting || self.has_failed(release) {
            self.end(release, Outcome::Aborted, format!("aborted by {by}"));
            return Ok(format!("{} is being taken back", release.revision));
        }
        match &release.ending {
            Some(ending) if ending.result != Outcome::Promoted => {
                // This also withdraws a retry that has not started yet.
                self.bar(&release.revision, &ending.reason);
                Ok("it is being taken back already".to_owned())
            }
            _ => Err("it is too late: the hand-over has begun. `laneway undo` goes back once it is done".to_owned()),
        }
    }

    /// With stable down an abort cannot finish, and going on is the only way out.
    pub(super) fn is_stranded(&self, release: &Release) -> bool {
        release.stage == Stage::Returning
            && self.stable_shortfall(&self.closed_goal()).is_some()
            && self.status.members.iter().all(|member| self.workload(member).is_some())
            && self.stable_revision().as_ref() != Some(&release.revision)
    }

    pub(super) fn skip_remaining_steps(&mut self, release: &mut Release) {
        if self.is_stranded(release) {
            release.forced = true;
            self.status.members.iter_mut().for_each(|member| (member.evidence, member.pod_evidence) = (None, None));
        }
        // Giving the command again wins no new deadline.
        if release.stage != Stage::Promoting {
            release.waiting_since = None;
        }
        release.stage = Stage::Promoting;
        release.ending = None;
        release.held = None;
        release.withdrawal = None;
        release.reached_at = None;
        self.status.aborted = None;
    }

    fn promote(&mut self, release: &mut Release, full: bool) -> Answer {
        if release.stage > Stage::Promoting && !(full && self.is_stranded(release)) {
            return Err("the release is ending".to_owned());
        }
        if release.paused {
            return Err("a `pause` command holds the release; `laneway resume` it first".to_owned());
        }
        if let Some(blocker) = &self.observed.blocker {
            return Err(format!("the release is blocked: {}", blocker.message));
        }
        if release.withdrawal.is_some() && !full && release.doubt.is_none() {
            return Err("the canary is withdrawn; wait for its retest, or overrule the judge with `--full`".to_owned());
        }
        let overruled = release.doubt.take().is_some();
        release.doubt_overruled |= overruled;
        let number = release.passed_steps + 1;
        let step = self.intent.steps.get(release.passed_steps as usize).filter(|_| release.stage == Stage::Steps);
        if full {
            self.skip_remaining_steps(release);
            return Ok("the remaining steps are skipped".to_owned());
        }
        match step {
            Some(step) if step.is_gate() && release.withdrawal.is_none() => {
                if matches!(step, Step::Analysis(_)) {
                    release.unproven_steps.push(number);
                }
                self.pass_step(release);
                Ok(format!("step {number} is passed"))
            }
            _ if overruled => Ok("the verdict is overruled".to_owned()),
            Some(step) => Err(format!("step {number} ({step}) is not a gate; `--full` skips the steps")),
            None => Err("the promotion is under way already".to_owned()),
        }
    }

    /// Back to stable while another revision is asked for; otherwise back to the one before stable.
    fn undo(&mut self, release: Option<&Release>) -> Answer {
        let promoted =
            |release: &Release| release.ending.as_ref().is_some_and(|ending| ending.result == Outcome::Promoted);
        if release.is_some_and(|release| release.stage == Stage::HandingOver || promoted(release)) {
            return Err("the hand-over is under way; undo once it is done".to_owned());
        }
        let to_stable = self.desired_revision() != self.stable_revision();
        let mut targets = Vec::new();
        for index in 0..self.status.members.len() {
            let Some(workload) = self.workload(&self.status.members[index]) else { continue };
            let member = &mut self.status.members[index];
            let target = if to_stable { &member.stable } else { &member.previous };
            if let Some(target) = target.as_ref().filter(|target| target.name != workload.desired.name) {
                targets.push(target.name.clone());
                member.undo = Some(Undo { from: workload.desired.name.clone(), to: target.name.clone() });
            }
        }
        if targets.is_empty() {
            return Err("there is no earlier revision to go back to".to_owned());
        }
        let asked = self.status.members.iter().map(|member| match &member.undo {
            Some(undo) => Some(undo.to.as_str()),
            None => Some(self.workload(member)?.desired.name.as_str()),
        });
        joint_revision(asked).filter(|_| !to_stable).into_iter().for_each(|revision| self.clear_start(revision));
        Ok(format!("going back to {}", targets.join(", ")))
    }
}
