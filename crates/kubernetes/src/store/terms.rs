//! The ways in which objects are looked up.

use laneway_api::{json::Json, kind::Kind};
use serde_json::Value;

use crate::{edit::Record, names};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Term {
    All,
    Named(String),
    /// Owned by this anchor, or by its Deployment.
    Anchored(String),
    /// Edited for this workload.
    Edited(String),
    /// Labelled as this Rollout's.
    Managed(String),
    /// A Rollout of this workload, a command for this Rollout, or an EndpointSlice of this Service.
    For(String),
    /// A Service whose selector begins with this label.
    Selecting(String, String),
}

pub fn of(kind: &Kind, object: &Value) -> Vec<Term> {
    let mut terms: Vec<Term> = Record::of(object).workloads().map(|name| Term::Edited(name.to_owned())).collect();
    for owner in object["metadata"]["ownerReferences"].items().iter().filter(|owner| owner["controller"] == true) {
        let (kind, name) = (Kind::of(owner), owner["name"].text());
        terms.extend((kind == Kind::DEPLOYMENT).then(|| Term::Anchored(names::anchor(name))));
        terms.extend((kind == Kind::CONFIG_MAP).then(|| Term::Anchored(name.to_owned())));
    }
    terms.extend(object.label(names::MANAGED).map(|rollout| Term::Managed(rollout.to_owned())));
    let spec = &object["spec"];
    let subject = match kind {
        _ if *kind == Kind::ROLLOUT => spec["workloadRef"]["name"].as_str(),
        _ if *kind == Kind::COMMAND => spec["targetRef"]["name"].as_str(),
        _ if *kind == Kind::ENDPOINT_SLICE => object.label("kubernetes.io/service-name"),
        _ => None,
    };
    terms.extend(subject.map(|name| Term::For(name.to_owned())));
    if *kind == Kind::SERVICE {
        let first = spec["selector"].labels().into_iter().find(|(name, _)| name != names::HASH);
        terms.extend(first.map(|(name, value)| Term::Selecting(name, value)));
    }
    terms
}
