//! The writes that an action comes down to. `writer` carries them out.

use laneway_api::{json::Json, kind::Kind, meta::Key};
use serde_json::Value;

use crate::{edit::Edit, store::key_of};

/// An object as it was seen. A write to it fails if it has changed since.
#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub kind: Kind,
    pub key: Key,
    pub version: String,
}

impl Seen {
    pub fn of(object: &Value) -> Self {
        let kind = Kind::of(object);
        Self { key: key_of(&kind, object), kind, version: object.resource_version().into() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    Create(Value),
    /// A merge patch.
    Patch(Seen, Value),
    Status(Seen, Value),
    Delete(Seen),
    /// Gives a user's object the workload's edit, or takes it back.
    Edit {
        object: Seen,
        workload: String,
        edit: Option<Box<Edit>>,
    },
    /// Gives a Deployment the template of one of its ReplicaSets, and holds it.
    Revert {
        deployment: Seen,
        set: Key,
    },
    /// Copies a ReplicaSet's name and template, which the store does not keep, into a workload's ConfigMap.
    KeepStable {
        config_map: Seen,
        set: Key,
    },
    /// There is more to do, once Kubernetes has caught up.
    Wait,
}

impl Write {
    pub fn patch(object: &Value, patch: Value) -> Self {
        Self::Patch(Seen::of(object), patch)
    }

    pub fn delete(object: &Value) -> Self {
        Self::Delete(Seen::of(object))
    }

    pub fn target(&self) -> Option<(Kind, Key)> {
        match self {
            Self::Create(object) => Some((Kind::of(object), Seen::of(object).key)),
            Self::Patch(seen, _)
            | Self::Status(seen, _)
            | Self::Delete(seen)
            | Self::Edit { object: seen, .. }
            | Self::Revert { deployment: seen, .. }
            | Self::KeepStable { config_map: seen, .. } => Some((seen.kind.clone(), seen.key.clone())),
            Self::Wait => None,
        }
    }
}
