//! Pausing a Deployment in the same write that changes its template.

use laneway_api::json::Json;
use serde_json::Value;

use super::Answer;
use crate::{
    names::{HELD, MANAGED, revision},
    world::workloads_of,
};

/// `kubectl replace` drops the label, so the old object has the first word.
pub fn rollout_of(request: &Value) -> Option<&str> {
    request["oldObject"].label(MANAGED).or(request["object"].label(MANAGED))
}

pub fn manages(rollout: &Value, deployment: &str) -> bool {
    workloads_of(rollout).any(|name| name == deployment)
        || rollout["status"]["members"].items().iter().any(|member| member["name"] == deployment)
}

pub fn hold(request: &Value, managed: bool) -> Answer {
    let (mut answer, old) = (Answer::unchanged(request), &request["oldObject"]);
    let Some(rollout) = rollout_of(request).filter(|_| managed) else { return answer };
    let new = &mut answer.object;
    let (was_paused, paused) = (old["spec"]["paused"] == true, new["spec"]["paused"] == true);
    let was_held = was_paused && old.label(HELD).is_some();
    let changed = revision(&old["spec"]["template"]) != revision(&new["spec"]["template"]);
    new.put(&["metadata", "labels", MANAGED], rollout);
    // One write can come here several times.
    let is_held = paused && new.label(HELD).is_some();
    // A user's own pause may hide a new template, so its end is held too. The controller lets go if there is none.
    if was_held || is_held || !paused && (changed || was_paused) {
        new.put(&["spec", "paused"], true);
        new.put(&["metadata", "labels", HELD], "true");
    } else {
        new.remove(&["metadata", "labels", HELD]);
    }
    // A sync of a manifest unpauses too, and means nothing by it.
    let by_hand =
        ["kubectl-rollout", "kubectl-patch", "kubectl-edit"].contains(&request["options"]["fieldManager"].text());
    if was_held && !paused && by_hand {
        answer.warnings.push(format!(
            "this Deployment stays paused: the Rollout {rollout} holds it. See `laneway status {rollout}`; \
             `laneway promote`, `retry` and `undo` move it"
        ));
    }
    answer
}
