//! Digests of the model, by which changes are noticed.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
};

use laneway_api::meta::ObjectId;

/// A digest of what each object contributed to a resource, so that a rejection can be traced to the ones that changed.
pub type Parts = BTreeMap<ObjectId, u64>;

pub fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

pub fn mix(parts: &mut Parts, object: &ObjectId, digest: u64) {
    let part = parts.entry(object.clone()).or_default();
    *part = hash((*part, digest));
}
