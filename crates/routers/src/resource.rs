//! The kinds of object that back ends read and write.

use laneway_api::{kind::Kind, meta::Key};
use serde_json::{Value, json};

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
