//! Owner references and finalizers.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use laneway_api::{json::Json, kind::Kind, meta::group_of};
use serde_json::Value;

use super::view;

pub fn owners_of(object: &Value) -> Vec<OwnerReference> {
    view(&object["metadata"]["ownerReferences"])
}

pub fn controller_of(object: &Value) -> Option<OwnerReference> {
    owners_of(object).into_iter().find(|owner| owner.controller == Some(true))
}

pub fn is_controlled_by(object: &Value, owner: &Value) -> bool {
    controller_of(object).is_some_and(|controller| controller.uid == owner.uid())
}

pub fn kind_of(owner: &OwnerReference) -> Kind {
    Kind::new(group_of(&owner.api_version), &owner.kind)
}

/// The reference that makes an object go with `owner`.
pub fn as_owner(owner: &Value) -> OwnerReference {
    OwnerReference {
        api_version: owner["apiVersion"].text().to_owned(),
        kind: owner["kind"].text().to_owned(),
        name: owner.name().to_owned(),
        uid: owner.uid().to_owned(),
        ..OwnerReference::default()
    }
}

/// The reference by which `owner` controls an object.
pub fn as_controller(owner: &Value) -> OwnerReference {
    let block_owner_deletion = (Kind::of(owner) == Kind::DEPLOYMENT).then_some(true);
    OwnerReference { controller: Some(true), block_owner_deletion, ..as_owner(owner) }
}

pub fn finalizers_of(object: &Value) -> Vec<String> {
    view(&object["metadata"]["finalizers"])
}
