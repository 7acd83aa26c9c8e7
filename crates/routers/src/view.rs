//! What the views of all routers share.

pub use laneway_api::view::{read, spec};
use laneway_api::{kind::Kind, meta::Key};
use serde::Deserialize;

/// A reference to an object, as most routers write a backend, a parent or a policy's target.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reference<'a> {
    pub group: &'a str,
    pub kind: Option<&'a str>,
    pub name: &'a str,
    pub namespace: Option<&'a str>,
    pub section_name: Option<&'a str>,
    pub port: Option<u64>,
}

impl Reference<'_> {
    /// The object that it names, for a referrer in `namespace`.
    pub fn key_from(&self, namespace: &str) -> Key {
        Key::new(self.namespace.unwrap_or(namespace), self.name)
    }

    pub fn is_kind(&self, kind: &Kind) -> bool {
        self.kind == Some(&kind.name)
    }

    pub fn is_in_core_group(&self) -> bool {
        ["", "core"].contains(&self.group)
    }

    /// The namespace of a backend that is a Service, as one without a `kind` is.
    pub fn service_namespace(&self, own: &str) -> Option<String> {
        let is_service = self.kind.is_none() || self.is_kind(&Kind::SERVICE);
        is_service.then(|| self.namespace.unwrap_or(own).to_owned())
    }
}
