//! Making a release's edits again on every write to a Service, budget or route.

use laneway_api::json::Json;
use serde_json::Value;

use super::admission::{Answer, Request};
use crate::edit::{Record, unedited};

/// Whatever record the writer sends, the stored one counts. A new object has none, so it is only stripped.
pub fn users(request: &Request) -> Answer {
    let sent = &request.object;
    let old = &request.old_object;
    let mut answer = Answer { object: unedited(sent), ..Answer::unchanged(request) };
    for (workload, why) in Record::of(old).settle(&mut answer.object) {
        answer.warnings.push(format!("the release of {workload} can no longer split this route: {why}"));
    }
    let was_edited = |object: &Value| unedited(object)["spec"] != object["spec"];
    let undone = sent["spec"] != old["spec"] && answer.object["spec"].is_within(&old["spec"]) && was_edited(sent);
    if undone {
        answer.warnings.push("what a release has put here is Laneway's, so this change to it is dropped".to_owned());
    }
    answer
}

/// The controller's own writes carry the record that is to count from now on.
pub fn controllers(request: &Request) -> Answer {
    let mut answer = Answer::unchanged(request);
    Record::of(&request.object).settle(&mut answer.object);
    answer
}
