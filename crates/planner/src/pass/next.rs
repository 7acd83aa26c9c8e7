//! The revision that waits for its release.

use laneway_api::status::{Release, Stage};

use super::{Pass, state::is_promoted};

/// What the workloads ask for, unless it is being released, is stable by then, or was aborted.
pub fn revision(pass: &Pass, release: Option<&Release>) -> Option<String> {
    let desired = pass.view().desired_revision()?;
    let mut stable = pass.view().stable_revision()?;
    if let Some(release) = release {
        if is_promoted(release) || release.forced || release.stage == Stage::HandingOver {
            stable.clone_from(&release.revision);
        } else if release.stage <= Stage::Promoting && release.revision == desired {
            return None;
        }
    }
    let is_aborted = pass.status.aborted.as_ref().is_some_and(|aborted| aborted.revision == desired);
    (desired != stable && !is_aborted).then_some(desired)
}
