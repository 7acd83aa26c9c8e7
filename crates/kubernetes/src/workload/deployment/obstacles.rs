//! What keeps a Deployment from being released.

use laneway_api::{json::Json, kind::Kind};
use laneway_planner::stall::StallReason;

use super::{
    past,
    view::{DeploymentDriver, recreates, selects_by},
};
use crate::{context::Obstacle, model::deployment};

pub fn find(driver: &DeploymentDriver<'_>) -> Vec<Obstacle> {
    let member = &driver.member;
    let field = &member.field("workloadRef");
    let Some(deployment) = driver.deployment() else {
        return vec![Obstacle::absent(field, &Kind::DEPLOYMENT, &member.key)];
    };
    let id = deployment.object.id();
    let at_rest = member.stage().is_none();
    let mut obstacles = Vec::new();
    if deployment::spec(&deployment.object).revision_history_limit == Some(0) {
        let message = format!("{id} has `revisionHistoryLimit: 0`, so it would delete stable on scaling to zero");
        obstacles.push(Obstacle::unsupported(field, message, "set it to 1 or more"));
    }
    if recreates(deployment) {
        let message = format!("{id} has `strategy.type: Recreate`, and a release runs two versions at once");
        let remedy = "use `RollingUpdate` if they may, and otherwise delete this Rollout";
        obstacles.push(Obstacle::unsupported(field, message, remedy));
    }
    if deployment::is_paused(&deployment.object) && !deployment.is_held && at_rest {
        let message = format!("{id} is paused, and not by Laneway");
        let remedy = format!("resume it: `kubectl rollout resume deployment/{}`", member.name());
        obstacles.push(Obstacle::at(field, StallReason::PausedByUser, message, remedy));
    }
    let is_lost = deployment.is_held && driver.own.is_empty() && past::recreate_stable(driver, deployment).is_none();
    if is_lost && member.release.status.aborted.is_some() && at_rest {
        let message = format!("{id} has lost its stable ReplicaSet, and asks for a revision that was aborted");
        let remedy = "give it a good template, which starts at once";
        obstacles.push(Obstacle::at(field, StallReason::StableLost, message, remedy));
    }
    let patched = member.canary_metadata().into_iter().flat_map(|patch| patch.labels.keys());
    for label in patched.filter(|label| selects_by(deployment, label)) {
        let message = format!("{id} selects its pods by `{label}`");
        let field = member.field("patchCanaryMetadata.labels");
        obstacles.push(Obstacle::unsupported(&field, message, "use another label"));
    }
    obstacles
}
