//! The objects that the built-in router makes, and the ConfigMaps that it leaves for the next leader.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use laneway_api::{json::Json, kind::Kind, meta::Key};
use serde_json::{Value, json};

use crate::{
    cluster::resource,
    model::owners::as_owner,
    names,
    store::{IndexKey, Reader},
    write::Write,
};

/// Makes `content` a whole object, which is labelled with its `purpose` and goes with its `owner`.
pub fn object(kind: &Kind, key: &Key, purpose: &str, owner: OwnerReference, mut content: Value) -> Value {
    let labels = json!({names::GENERATED: purpose});
    let metadata = json!({"name": key.name, "namespace": key.namespace, "labels": labels, "ownerReferences": [owner]});
    let head = json!({"apiVersion": resource(kind).api_version, "kind": kind.name, "metadata": metadata});
    json_patch::merge(&mut content, &head);
    content
}

pub fn config_maps(reader: &Reader<'_>, purpose: &str) -> impl Iterator<Item = Value> + use<> {
    reader.each(&Kind::CONFIG_MAP, None, IndexKey::Generated(purpose.to_owned()))
}

pub fn write_config_map(key: &Key, purpose: &str, owner: &Value, content: Value, existing: Option<&Value>) -> Write {
    match existing {
        Some(map) => Write::patch(map, content),
        None => Write::Create(object(&Kind::CONFIG_MAP, key, purpose, as_owner(owner), content)),
    }
}

/// Deletes the ConfigMaps of that purpose which are not `wanted`. One that is wanted without content is left as it is.
/// For each of the others, `write` is given the content and the ConfigMap that exists.
pub fn sync_config_maps<T>(
    reader: &Reader<'_>,
    purpose: &str,
    mut wanted: BTreeMap<Key, Option<T>>,
    write: impl Fn(&Key, T, Option<&Value>) -> Option<Write>,
) -> Vec<Write> {
    let mut writes = Vec::from_iter(config_maps(reader, purpose).filter_map(|map| match wanted.remove(&map.key()) {
        Some(content) => write(&map.key(), content?, Some(&map)),
        None => Some(Write::delete(&map)),
    }));
    writes.extend(wanted.into_iter().filter_map(|(key, content)| write(&key, content?, None)));
    writes
}
