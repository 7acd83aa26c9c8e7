//! Making a release's edits again on every write to a Service, budget or route.

use laneway_api::{json::Json, kind::Kind};
use laneway_routers::hosts_of;
use serde_json::Value;

use super::admission::{Answer, Request};
use crate::{
    context::ReleaseObject,
    edit::{Record, unedited},
    model::view,
    release::ReleaseView,
    store::Reader,
    traffic::pins,
};

/// Whatever record the writer sends, the stored one counts. A new object has none, so it is only stripped.
pub fn users(request: &Request, reader: &Reader<'_>) -> Answer {
    let sent = &request.object;
    let old = &request.old_object;
    let mut answer = Answer { object: unedited(sent), ..Answer::unchanged(request) };
    for (workload, why) in wanted_record(reader, old, &answer.object).settle(&mut answer.object) {
        answer.warnings.push(format!("the release of {workload} can no longer split this route: {why}"));
    }
    let was_edited = |object: &Value| unedited(object)["spec"] != object["spec"];
    let undone = sent["spec"] != old["spec"] && answer.object["spec"].is_within(&old["spec"]) && was_edited(sent);
    if undone {
        answer.warnings.push("what a release has put here is Laneway's, so this change to it is dropped".to_owned());
    }
    answer
}

/// The stored record, with a pin for each subset that this write to a DestinationRule takes away from stable.
fn wanted_record(reader: &Reader<'_>, stored: &Value, written: &Value) -> Record {
    let mut record = Record::of(stored);
    if Kind::of(stored) != Kind::DESTINATION_RULE {
        return record;
    }
    let hosts = hosts_of(&Kind::DESTINATION_RULE, stored);
    let services = hosts.iter().filter_map(|host| host.split('.').next()).map(|name| stored.key().sibling(name));
    for object in services.flat_map(|service| reader.splitting(&service)).filter_map(ReleaseObject::read) {
        let status = view(&object.object["status"]);
        for workload in ReleaseView::read(reader, &object, &status).workloads() {
            if let Some(pin) = pins::of_written_subsets(workload, stored, written) {
                record = record.wanting(workload.member().name(), Some(pin));
            }
        }
    }
    record
}

/// The controller's own writes carry the record that is to count from now on.
pub fn controllers(request: &Request) -> Answer {
    let mut answer = Answer::unchanged(request);
    Record::of(&request.object).settle(&mut answer.object);
    answer
}
