//! Route tables, rendered onto the objects of other routers, or refused.
//!
//! A back end reads and writes raw JSON, so that fields which Laneway has never heard of survive. This crate is internal.

mod backends;
mod condition;
mod dialect;
mod emissary;
mod explain;
mod gateway;
mod ingress;
mod istio;
mod kinds;
mod line;
mod narrow;
mod policy;
mod read_back;
mod rendering;
mod smi;
mod split;
mod tag;
#[cfg(test)]
mod tests;
mod traefik;
mod weights;

use std::collections::{BTreeMap, BTreeSet};

use laneway_api::{
    kind::Kind,
    meta::{Key, ObjectId, Ref},
    problem::Invalid,
    rollout::Router,
    route,
};
use laneway_routing::hosts;
use line::{Flow, Line};
use serde_json::Value;

pub use dialect::Dialect;
pub use explain::{Asked, explain};
pub use ingress::session_cookie;
pub use istio::{Guarded, Mesh, Part, SECURITY_KINDS, Subset, mesh_routes, plain_route, subsets_of, subsets_used};
pub use kinds::{GENERATED_KINDS, RESOURCES};
pub use policy::copy_for;
pub use rendering::{Around, is_implied, render_checked};
pub use split::{Caller, Split};
pub use tag::unguarded;
pub use weights::Memo;

const BACKENDS: [&dyn Backend; 7] = [
    &gateway::Gateway::Http,
    &gateway::Gateway::Grpc,
    &istio::VirtualService,
    &traefik::IngressRoute,
    &emissary::Mapping,
    &ingress::Ingress,
    &smi::TrafficSplit,
];

/// The objects around a route: a cluster's, or those of some files.
pub trait Objects {
    fn get(&self, kind: &Kind, key: &Key) -> Option<Value>;
    /// In one namespace, or in all.
    fn list(&self, kind: &Kind, namespace: Option<&str>) -> Vec<Value>;
    /// In any namespace, at least those that may serve one of these hosts, by [`hosts_of`].
    fn on_hosts(&self, kind: &Kind, patterns: &[String]) -> Vec<Value> {
        let meets = |own: &String| patterns.iter().any(|pattern| hosts::intersection(own, pattern).is_some());
        self.list(kind, None).into_iter().filter(|object| hosts_of(kind, object).iter().any(meets)).collect()
    }
    /// The Gateway API policies of a namespace, and the kinds of policy that cannot be read.
    fn policies(&self, namespace: &str) -> (Vec<Value>, Vec<Kind>);
}

/// One kind of route object, on every router that reads it.
pub trait Backend: Sync {
    fn kind(&self) -> Kind;

    /// What each of those routers can do. The first is the one to assume.
    fn dialects(&self) -> &'static [Dialect];

    /// The routers that read `route`.
    fn routers(&self, _route: &Value, _objects: &dyn Objects) -> Result<Vec<Router>, Unknown> {
        Ok(self.dialects().iter().take(1).map(|dialect| dialect.router).collect())
    }

    /// What a mesh does for a Service that has no such route, written as one.
    fn implied(&self, _key: &Key, _service: &str, _around: &Around<'_>) -> Option<Value> {
        None
    }

    /// The routes of its own kind to which `route` hands requests on.
    fn delegates(&self, _route: &Value) -> Vec<Key> {
        Vec::new()
    }

    /// Patterns that cover the hosts of its requests. Only routes that share one are held against each other.
    fn hosts(&self, route: &Value) -> Vec<String>;

    /// The Services that it names as backends.
    fn services(&self, route: &Value) -> Vec<Key>;

    /// Whether the router lets `route` send requests to a Service that it names.
    fn may_reach(&self, _route: &Value, _service: &Key, _objects: &dyn Objects) -> bool {
        true
    }

    /// The indexes of the rules that the split lies over.
    fn covered(&self, split: &Split, route: &Value) -> Vec<usize>;

    /// Refuses what the objects around the route do not allow.
    fn admit(&self, _split: &Split, _route: &Value, _around: &Around<'_>) -> Result<(), Invalid> {
        Ok(())
    }

    /// It needs no other object, so that the webhook can repeat it on every write.
    fn render(&self, split: &Split, route: &Value) -> Result<Rendered, Invalid>;

    /// Another rendering, for when the first would send a request astray.
    fn render_otherwise(&self, _split: &Split, _route: &Value) -> Option<Rendered> {
        None
    }

    /// Takes out whatever `route` has of an earlier rendering.
    fn strip(&self, _split: &Split, _memo: &Memo, _route: &mut Value) {}

    /// The objects that must be there before the split is written, and until its traffic has drained.
    /// A Service is only named: it is to be a copy of the user's.
    fn supporting_objects(&self, _split: &Split, _route: &Value, _around: &Around<'_>) -> Vec<Value> {
        Vec::new()
    }

    /// How `router` reads an object.
    fn lines(&self, router: Router, object: &Value, objects: &dyn Objects) -> Vec<Line>;

    /// Where the rule of one of those lines sends requests.
    fn flow(&self, router: Router, object: &Value, rule: usize, objects: &dyn Objects) -> Flow;

    /// What the routers say of an object as it is now.
    fn acceptance(&self, _object: &Value, _canary: &str, _objects: &dyn Objects) -> Acceptance {
        Acceptance::Silent
    }
}

/// Why the router of a route cannot be told.
pub enum Unknown {
    /// The object that would tell, and the router to assume.
    Missing(ObjectId, Router),
    Unsupported(Invalid),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rendered {
    /// The user's route, if it changes, with what [`Backend::strip`] needs.
    pub edited: Option<(Value, Memo)>,
    /// Objects of the release's own, in the order in which it is safe to make them.
    pub generated: Vec<Value>,
    /// The entries that no request can reach.
    pub idle: Vec<usize>,
    /// Where each rule of those objects came from, by object and index.
    origins: BTreeMap<(ObjectId, usize), Origin>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Origin {
    /// The index of the user's rule.
    rule: usize,
    /// The index of the table's entry; none for the user's rule itself.
    entry: Option<usize>,
}

/// From the best to the worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Acceptance {
    Accepted,
    /// The router does not say.
    Silent,
    Pending,
    Refused(String),
}

pub fn backends() -> impl Iterator<Item = &'static dyn Backend> {
    BACKENDS.into_iter()
}

pub fn backend_of(kind: &Kind) -> Option<&'static dyn Backend> {
    backends().find(|backend| backend.kind() == *kind)
}

/// The hosts for which an object is looked up. Each is a name, `*.suffix` or `*`.
pub fn hosts_of(kind: &Kind, object: &Value) -> Vec<String> {
    let written = match backend_of(kind) {
        Some(backend) => backend.hosts(object),
        None => Vec::from_iter((*kind == Kind::DESTINATION_RULE).then(|| istio::host_of(object))),
    };
    let widened =
        |host: String| if host.starts_with('*') && !host.starts_with("*.") { hosts::ANY.to_owned() } else { host };
    BTreeSet::from_iter(written.into_iter().map(widened)).into_iter().collect()
}

pub fn backend_for(reference: &Ref) -> Option<&'static dyn Backend> {
    backends().find(|backend| backend.kind().name == reference.kind_or(route::HTTP))
}
