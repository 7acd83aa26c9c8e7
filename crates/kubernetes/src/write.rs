//! The writes that an action comes down to. `writer` carries them out.

use laneway_api::{json::Json, kind::Kind, meta::Key};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    edit::{Edit, Record},
    store::key_of,
};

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

    pub fn status(object: &Value, status: impl Serialize) -> Self {
        Self::Status(Seen::of(object), json!(status))
    }

    /// Gives the object the workload's edit, unless it has that already.
    pub fn edit(object: &Value, workload: String, edit: Edit) -> Option<Self> {
        let is_settled = Record::of(object).wanting(&workload, Some(edit.clone())).is_settled_in(object);
        (!is_settled).then(|| Self::Edit { object: Seen::of(object), workload, edit: Some(Box::new(edit)) })
    }

    pub fn take_back_edit(object: &Value, workload: &str) -> Self {
        Self::Edit { object: Seen::of(object), workload: workload.to_owned(), edit: None }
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
