//! The revision that waits for its release, and the commands that can be given for it beforehand.

use laneway_api::{
    command::Verb,
    status::{Aborted, Outcome, Release, Stage},
};

use super::{Pass, commands::Answer};
use crate::observed::Command;

impl Pass<'_> {
    /// What the workloads ask for, unless it is being released, is stable by then, or was aborted.
    pub(super) fn next_revision(&self, release: Option<&Release>) -> Option<String> {
        let desired = self.desired_revision()?;
        let mut stable = self.stable_revision()?;
        if let Some(release) = release {
            let is_promoted = release.ending.as_ref().is_some_and(|ending| ending.result == Outcome::Promoted);
            if is_promoted || release.forced || release.stage == Stage::HandingOver {
                stable.clone_from(&release.revision);
            } else if release.stage <= Stage::Promoting && release.revision == desired {
                return None;
            }
        }
        let is_aborted = self.status.aborted.as_ref().is_some_and(|aborted| aborted.revision == desired);
        (desired != stable && !is_aborted).then_some(desired)
    }

    /// Whether this is an abort or a full promotion of the revision that waits.
    pub(super) fn is_for_next_revision(&self, command: &Command, release: Option<&Release>) -> bool {
        let spec = &command.spec;
        (spec.full || spec.action == Verb::Abort)
            && spec.step.is_none()
            && self.next_revision(release).as_deref() == Some(spec.revision.as_str())
    }

    pub(super) fn decide_next_revision(&mut self, command: &Command, release: Option<&mut Release>) -> Answer {
        let revision = command.spec.revision.to_string();
        if command.spec.action == Verb::Abort {
            let reason = format!("aborted by {} before it started", command.by);
            let changes = self.changes(self.asked_changes());
            self.status.aborted = Some(Aborted { revision: revision.clone(), reason, changes });
            self.status.skips_steps = None;
            return Ok(format!("{revision} will not start"));
        }
        if let Some(blocker) = &self.observed.blocker {
            return Err(format!("the release is blocked: {}", blocker.message));
        }
        let answer = match release {
            None => format!("{revision} starts, and its steps are skipped"),
            Some(release) if release.revision != revision && self.is_stranded(release) => {
                self.skip_remaining_steps(release);
                // That is what the status asked for, so it must not cost the next revision its steps too.
                return Ok(format!(
                    "stable is down, so {} is promoted; {revision} follows with its steps, unless this is given again",
                    release.revision
                ));
            }
            Some(release) => {
                format!("{revision} starts once {} has ended, and its steps are skipped", release.revision)
            }
        };
        self.status.skips_steps = Some(revision);
        Ok(answer)
    }
}
