//! Looking up the objects around a route.

use laneway_api::{
    kind::Kind,
    meta::{Key, ObjectId},
};
use serde_json::Value;

/// The objects around a route: a cluster's, or those of some files.
pub trait Objects {
    fn get(&self, kind: &Kind, key: &Key) -> Option<Value>;
    /// In one namespace, or in all.
    fn list(&self, kind: &Kind, namespace: Option<&str>) -> Vec<Value>;
    /// In any namespace, at least those that may serve one of these hosts, by [`crate::hosts_of`].
    fn on_hosts(&self, kind: &Kind, _patterns: &[String]) -> Vec<Value> {
        self.list(kind, None)
    }
    /// The Gateway API policies of a namespace, and the kinds of policy that cannot be read.
    fn policies(&self, namespace: &str) -> (Vec<Value>, Vec<Kind>);
}

/// The objects around a route, without what the release itself has generated.
pub struct Around<'a> {
    pub objects: &'a dyn Objects,
    pub is_own: &'a dyn Fn(&Value) -> bool,
    /// Every route that the release names.
    pub named: &'a [ObjectId],
}

impl Objects for Around<'_> {
    fn get(&self, kind: &Kind, key: &Key) -> Option<Value> {
        self.objects.get(kind, key)
    }

    fn list(&self, kind: &Kind, namespace: Option<&str>) -> Vec<Value> {
        self.objects.list(kind, namespace).into_iter().filter(|object| !(self.is_own)(object)).collect()
    }

    fn on_hosts(&self, kind: &Kind, patterns: &[String]) -> Vec<Value> {
        self.objects.on_hosts(kind, patterns).into_iter().filter(|object| !(self.is_own)(object)).collect()
    }

    fn policies(&self, namespace: &str) -> (Vec<Value>, Vec<Kind>) {
        self.objects.policies(namespace)
    }
}
