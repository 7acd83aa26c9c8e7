//! What a router's module must provide.

use itertools::Itertools;
use laneway_api::{
    kind::Kind,
    meta::{Key, ObjectId},
    problem::Invalid,
    rollout::Router,
};
use laneway_routing::hosts;
use serde_json::{Value, json};

use crate::{
    backend_list::BackendList,
    dialect::Dialect,
    line::{Flow, Line},
    objects::{Around, Objects},
    rendered::Rendered,
    split::Split,
    weights::Memo,
};

/// The facts about a back end that need no code.
pub struct Descriptor {
    /// The kind of its routes.
    pub kind: Kind,
    /// Every kind that it reads or writes, its routes' included. A kind is listed by one back end only.
    pub resources: &'static [Resource],
    /// What each router that reads the routes can do. The first is the one to assume.
    pub dialects: &'static [Dialect],
    /// Where a rule has its weighted backends. A back end without such a list implements [`Backend::services`],
    /// [`Backend::covered`] and [`Backend::flow`] itself.
    pub list: Option<&'static BackendList>,
}

/// A kind, with the version and plural by which the API server is asked for it.
pub struct Resource {
    pub kind: Kind,
    pub version: &'static str,
    pub plural: &'static str,
    /// Whether a release makes objects of this kind, and so must delete them.
    pub is_generated: bool,
}

impl Resource {
    pub const fn read(kind: Kind, version: &'static str, plural: &'static str) -> Self {
        Self { kind, version, plural, is_generated: false }
    }

    pub const fn generated(kind: Kind, version: &'static str, plural: &'static str) -> Self {
        Self { kind, version, plural, is_generated: true }
    }

    /// A new object of this kind.
    pub fn object(&self, key: &Key, spec: Value) -> Value {
        let api_version = format!("{}/{}", self.kind.group, self.version).trim_start_matches('/').to_owned();
        let metadata = json!({"name": key.name, "namespace": key.namespace});
        json!({"apiVersion": api_version, "kind": self.kind.name, "metadata": metadata, "spec": spec})
    }
}

/// One kind of route object, on every router that reads it.
pub trait Backend: Sync {
    fn descriptor(&self) -> &'static Descriptor;

    fn kind(&self) -> Kind {
        self.descriptor().kind.clone()
    }

    fn dialects(&self) -> &'static [Dialect] {
        self.descriptor().dialects
    }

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
    fn services(&self, route: &Value) -> Vec<Key> {
        self.descriptor().list.map(|list| list.services(route)).unwrap_or_default()
    }

    /// Whether the router lets `route` send requests to a Service that it names.
    fn may_reach(&self, _route: &Value, _service: &Key, _objects: &dyn Objects) -> bool {
        true
    }

    /// The indexes of the rules that the split lies over.
    fn covered(&self, split: &Split, route: &Value) -> Vec<usize> {
        self.descriptor().list.map(|list| list.splitter(split, route).covered()).unwrap_or_default()
    }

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
    fn strip(&self, split: &Split, memo: &Memo, route: &mut Value) {
        if let Some(list) = self.descriptor().list {
            list.strip(split, memo, route);
        }
    }

    /// The objects that must be there before the split is written, and until its traffic has drained.
    /// A Service is only named: it is to be a copy of the user's.
    fn supporting_objects(&self, _split: &Split, _route: &Value, _around: &Around<'_>) -> Vec<Value> {
        Vec::new()
    }

    /// How `router` reads an object.
    fn lines(&self, router: Router, object: &Value, objects: &dyn Objects) -> Vec<Line>;

    /// Where the rule of one of those lines sends requests.
    fn flow(&self, _router: Router, object: &Value, rule: usize, _objects: &dyn Objects) -> Flow {
        self.descriptor().list.map(|list| list.flow(list.rule(object, rule), |_| None)).unwrap_or_default()
    }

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
    written.into_iter().map(widened).sorted().dedup().collect()
}
