//! Checking Laneway's own kinds, and recording who gave a command.

use laneway_api::{json::Json, kind::Kind, manifest, problem::Problem};
use serde_json::{Value, json};

use super::Answer;
use crate::names::GIVEN_BY;

pub fn check(request: &Value) -> Answer {
    let mut answer = Answer::unchanged(request);
    let mut object = answer.object.clone();
    object.put(&["metadata", "namespace"], request["namespace"].clone());
    // With `generateName`, the name comes later.
    if object["metadata"]["name"].text().is_empty() {
        object.put(&["metadata", "name"], "unnamed");
    }
    let is_command = Kind::of(&object) == Kind::COMMAND;
    // What a Rollout refers to is judged in its status, and so is whether that kind can be driven.
    let is_reference = |problem: &Problem| {
        let fields = ["spec.workloadRef.", "spec.trafficRouting.routeRefs["];
        fields.iter().any(|field| problem.field.starts_with(field)) && problem.field.ends_with(".kind")
    };
    let (later, now): (Vec<Problem>, Vec<Problem>) = manifest::problems_of(object).into_iter().partition(is_reference);
    answer.warnings = later.iter().map(Problem::to_string).collect();
    answer.refusal = (!now.is_empty()).then(|| Vec::from_iter(now.iter().map(Problem::to_string)).join("\n"));
    // kubectl drops a null from what it edits, which would leave an empty step.
    if let Some(steps) = answer.object.pointer_mut("/spec/steps") {
        *steps = manifest::as_declared(json!({"spec": {"steps": steps}}))["spec"]["steps"].take();
    }
    if is_command {
        let recorded = &request["oldObject"]["metadata"]["annotations"][GIVEN_BY];
        let by = if request["oldObject"].is_object() { recorded } else { &request["userInfo"]["username"] };
        answer.object.put(&["metadata", "annotations", GIVEN_BY], by.text_or("an unknown user"));
    }
    answer
}
