//! The callers that a match names, as Istio tells them apart.

use laneway_api::{
    json::Json,
    kind::Kind,
    meta::{Key, Ref},
    problem::Invalid,
};
use laneway_routers::Caller;

use crate::{edit::unedited, store::Reader};

/// How Istio tells the calls of a source that was named in `namespace`.
pub fn caller(reader: &Reader<'_>, namespace: &str, source: &Ref) -> Result<Caller, Invalid> {
    let key = Key::new(source.namespace.as_deref().unwrap_or(namespace), source.name.as_str());
    let (kind, selector) = match source.kind_or(&Kind::SERVICE.name) {
        "Namespace" => return Ok(Caller { namespace: key.name, ..Caller::default() }),
        "Service" => (Kind::SERVICE, "/spec/selector"),
        "Deployment" => (Kind::DEPLOYMENT, "/spec/selector/matchLabels"),
        other => {
            return Err(Invalid::new(
                format!("Istio cannot tell the calls of a {other}"),
                "name a Service, Deployment or Namespace",
            ));
        }
    };
    // A kind that is not watched in that namespace is no reason to stop acting in this one.
    let found = reader.glance_at(&kind, &key);
    let labels = found
        .and_then(|object| Some(unedited(&object).pointer(selector)?.labels()))
        .filter(|labels| !labels.is_empty());
    labels.map(|labels| Caller { namespace: key.namespace.clone(), labels }).ok_or_else(|| {
        Invalid::new(
            format!("there is no {kind} {key} with a selector, to tell its calls by"),
            "add it, or correct `sourceRefs`",
        )
    })
}
