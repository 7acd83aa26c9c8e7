//! What a router's module must provide.

use std::collections::BTreeSet;

use laneway_api::{
    kind::Kind,
    meta::{Key, ObjectId},
    problem::Invalid,
    rollout::Router,
};
use laneway_routing::hosts;
use serde_json::Value;

use crate::{
    dialect::Dialect,
    line::{Flow, Line},
    objects::{Around, Objects},
    rendered::Rendered,
    resource::Resource,
    split::Split,
    weights::Memo,
};

/// All that Laneway knows of one router's API. Each router's module has one, and `lib.rs` lists them.
pub struct Descriptor {
    pub backends: &'static [&'static dyn Backend],
    /// Every kind that the back ends read or write, their routes included.
    pub resources: &'static [Resource],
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

    /// Writes the split into the route, or beside it. This reads no other object, so that the webhook can
    /// repeat it on every write.
    fn render(&self, split: &Split, route: &Value) -> Result<Rendered, Invalid>;

    /// A second rendering, for when the first would send a request astray.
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

    /// The routes of this kind that may share a host with `route`. It may be among them.
    fn rivals(&self, route: &Value, objects: &dyn Objects) -> Vec<Value> {
        objects.on_hosts(&self.kind(), &index_hosts(self.hosts(route)))
    }
}

/// Why the router of a route cannot be told.
pub enum Unknown {
    /// The object that would tell, and the router to assume.
    Missing(ObjectId, Router),
    Unsupported(Invalid),
}

/// What the routers say of a route, from the best to the worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Acceptance {
    Accepted,
    /// The router does not say.
    Silent,
    Pending,
    Refused(String),
}

/// Hosts in the form in which objects are indexed: each a name, `*.suffix` or `*`, sorted and listed once.
pub fn index_hosts(written: Vec<String>) -> Vec<String> {
    let widened =
        |host: String| if host.starts_with('*') && !host.starts_with("*.") { hosts::ANY.to_owned() } else { host };
    BTreeSet::from_iter(written.into_iter().map(widened)).into_iter().collect()
}
