//! Refusing to delete Laneway's own namespace while only the controller can end some release.

use laneway_api::json::Json;
use serde_json::Value;

use super::admission::{Answer, Request};
use crate::{model::owners::finalizers_of, names::FINALIZER, store::Reader};

pub fn deletion(request: &Request, reader: &Reader<'_>) -> Answer {
    let is_unfinished = |release: &Value| finalizers_of(release).iter().any(|name| name == FINALIZER);
    let refusal = reader.each_release().find(is_unfinished).map(|release| {
        format!(
            "{} holds a workload or its routes, and could not be deleted once the controller is gone; \
             run `laneway uninstall` first",
            release.id()
        )
    });
    Answer { refusal, ..Answer::unchanged(request) }
}
