//! The callers that a match names, as Istio tells them apart.

use laneway_api::{
    json::Json,
    kind::Kind,
    meta::Ref,
    problem::{Invalid, refuse},
};
use laneway_routers::Caller;

use crate::{edit::unedited, store::Reader};

/// How Istio tells the calls of a source that was named in `namespace`.
pub fn caller(reader: &Reader<'_>, namespace: &str, source: &Ref) -> Result<Caller, Invalid> {
    let key = source.key_from(namespace);
    let (kind, selector) = match source.kind_or(&Kind::SERVICE.name) {
        "Namespace" => return Ok(Caller { namespace: key.name, ..Caller::default() }),
        "Service" => (Kind::SERVICE, "/spec/selector"),
        "Deployment" => (Kind::DEPLOYMENT, "/spec/selector/matchLabels"),
        other => {
            let message = format!("Istio cannot tell the calls of a {other}");
            return refuse(message, "name a Service, Deployment or Namespace");
        }
    };
    // A kind that is not watched in that namespace is no reason to stop acting in this one.
    let object = unedited(&reader.glance_at(&kind, &key).unwrap_or_default());
    let labels = object.pointer(selector).map(Json::labels).unwrap_or_default();
    if labels.is_empty() {
        let message = format!("there is no {kind} {key} with a selector, to tell its calls by");
        return refuse(message, "add it, or correct `sourceRefs`");
    }
    Ok(Caller { namespace: key.namespace, labels })
}
