//! Pausing a Deployment in the same write that changes its template.

use laneway_api::json::Json;
use serde_json::Value;

use super::Answer;
use crate::{
    names::{HELD, LEFT_PAUSED, MANAGED, NOTE, PAST, revision},
    release::workloads_of,
};

/// `kubectl replace` drops the label, so the old object has the first word.
pub fn rollout_of(request: &Value) -> Option<&str> {
    request["oldObject"].label(MANAGED).or(request["object"].label(MANAGED))
}

pub fn manages(rollout: &Value, deployment: &str) -> bool {
    workloads_of(rollout).any(|name| name == deployment)
        || rollout["status"]["members"].items().iter().any(|member| member["name"] == deployment)
}

/// A sync of a manifest unpauses too, and means nothing by it.
fn is_by_hand(request: &Value) -> bool {
    ["kubectl-rollout", "kubectl-patch", "kubectl-edit"].contains(&request["options"]["fieldManager"].text())
}

fn changes_template(request: &Value) -> bool {
    revision(&request["oldObject"]["spec"]["template"]) != revision(&request["object"]["spec"]["template"])
}

/// What the labels say of the past is the controller's to change.
fn keep_past(old: &Value, new: &mut Value) {
    for label in PAST {
        match old.label(label) {
            Some(value) => new.put(&["metadata", "labels", label], value),
            None => _ = new.remove(&["metadata", "labels", label]),
        }
    }
}

/// A Deployment that was held when its Rollout went. That template stays back, and the next one rolls out.
fn left_behind(request: &Value) -> Answer {
    let mut answer = Answer::unchanged(request);
    let old = &request["oldObject"];
    let new = &mut answer.object;
    if old["spec"]["paused"] != true || old.label(HELD).is_none() {
        return answer;
    }
    if changes_template(request) || new["spec"]["paused"] != true && is_by_hand(request) {
        new.remove(&["spec", "paused"]);
        new.remove(&["metadata", "annotations", NOTE]);
        PAST.iter().chain([&HELD, &MANAGED]).for_each(|label| _ = new.remove(&["metadata", "labels", label]));
    } else {
        new.put(&["spec", "paused"], true);
        new.put(&["metadata", "labels", HELD], "true");
        keep_past(old, new);
        answer.warnings.push(LEFT_PAUSED.to_owned());
    }
    answer
}

pub fn hold(request: &Value, managed: bool) -> Answer {
    let Some(rollout) = rollout_of(request).filter(|_| managed) else { return left_behind(request) };
    let mut answer = Answer::unchanged(request);
    let old = &request["oldObject"];
    let new = &mut answer.object;
    let was_paused = old["spec"]["paused"] == true;
    let paused = new["spec"]["paused"] == true;
    let was_held = was_paused && old.label(HELD).is_some();
    let changed = changes_template(request);
    new.put(&["metadata", "labels", MANAGED], rollout);
    keep_past(old, new);
    // One write can come here several times.
    let is_held = paused && new.label(HELD).is_some();
    // A user's own pause may hide a new template, so its end is held too. The controller lets go if there is none.
    if was_held || is_held || !paused && (changed || was_paused) {
        new.put(&["spec", "paused"], true);
        new.put(&["metadata", "labels", HELD], "true");
    } else {
        new.remove(&["metadata", "labels", HELD]);
    }
    if was_held && !paused && is_by_hand(request) {
        answer.warnings.push(format!(
            "this Deployment stays paused: the Rollout {rollout} holds it. See `laneway status {rollout}`; \
             `laneway promote`, `retry` and `undo` move it"
        ));
    }
    answer
}
