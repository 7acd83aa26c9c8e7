//! An object of any kind, as a watch reads it.

use std::borrow::Cow;

use kube::{
    Resource,
    core::{ApiResource, DynamicObject, DynamicResourceScope, ObjectMeta},
};
use laneway_api::json::Json;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

/// Without its `managedFields`, which are half of most objects and would take most of the time to read.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Received")]
pub struct Watched {
    /// Its version alone.
    metadata: ObjectMeta,
    pub object: Value,
}

#[derive(Deserialize)]
struct Received {
    metadata: Metadata,
    #[serde(flatten)]
    rest: Value,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "managedFields")]
    _skipped: Option<IgnoredAny>,
    #[serde(flatten)]
    rest: Value,
}

impl From<Received> for Watched {
    fn from(Received { metadata, rest: mut object }: Received) -> Self {
        let resource_version = metadata.rest["resourceVersion"].as_str().map(str::to_owned);
        object.put(&["metadata"], metadata.rest);
        Self { metadata: ObjectMeta { resource_version, ..ObjectMeta::default() }, object }
    }
}

impl Resource for Watched {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
