//! What policies read from ConfigMaps, Secrets and issuers, and what is remembered of it.

use std::{cell::RefCell, collections::BTreeMap};

use laneway_api::{
    decode::decode,
    digest::digest,
    json::Json,
    kind::Kind,
    meta::{Key, ObjectId},
    policy::{self, ApiSpec, AuthenticationPolicy, EntryRef, KeySet, Place, Supplier},
    problem::Problem,
};
use laneway_manifest::as_declared;
use laneway_routers::Objects;
use laneway_routing::keys::{KeyAddress, Keys};
use serde_json::{Value, json};

use super::{
    sealed::sealed_key,
    versions::{self, Version},
};
use crate::{
    model::owners::as_controller,
    names,
    store::{IndexKey, Reader},
    write::Write,
};

/// Finds a ConfigMap or Secret of a user's.
pub type Attached<'a> = &'a dyn Fn(&Kind, &str, &EntryRef) -> Option<Value>;
type Texts = BTreeMap<(String, Place), String>;

#[derive(Default)]
pub struct PolicyInputs {
    /// The last good keys and authorities, by namespace.
    texts: RefCell<Texts>,
    /// Those of the pass before.
    earlier: Texts,
    /// What each specification was read into, with what it was read from.
    specifications: BTreeMap<ObjectId, (Value, Value, Vec<Problem>)>,
}

struct Near<'a> {
    namespace: &'a str,
    attached: Attached<'a>,
    memory: Option<(&'a PolicyInputs, Unseal<'a>)>,
}

/// Gives what an earlier leader has sealed in a ConfigMap.
type Unseal<'a> = &'a dyn Fn(&Key) -> Option<String>;

fn key_of_text(namespace: &str, place: &Place) -> Option<Key> {
    let Place::Entry(kind, entry) = place else { return None };
    Some(sealed_key(namespace, &(&kind.name, entry)))
}

impl Supplier for Near<'_> {
    fn object(&self, kind: &Kind, entry: &EntryRef) -> Option<Value> {
        (self.attached)(kind, self.namespace, entry)
    }

    fn last_good(&self, place: &Place, usable: Option<&str>) -> Option<String> {
        let (memory, unseal) = self.memory?;
        let key = (self.namespace.to_owned(), place.clone());
        let sealed = || unseal(&key_of_text(self.namespace, place)?);
        let text = usable.map(str::to_owned).or_else(|| memory.earlier.get(&key).cloned()).or_else(sealed)?;
        memory.texts.borrow_mut().insert(key, text.clone());
        Some(text)
    }
}

/// With its operations in `rest`, so that the version which is kept needs no other object.
fn read_specification(version: &Value, attached: Attached<'_>) -> (Value, Vec<Problem>) {
    let sound = decode::<ApiSpec>(&as_declared(version.clone())).ok();
    let Some(mut api) = sound.filter(|api| api.spec.problems(&api.metadata.namespace).is_empty()) else {
        return (version["spec"].clone(), Vec::new());
    };
    let problems = api.spec.resolve(&Near { namespace: &version.key().namespace, attached, memory: None });
    (json!(api.spec), problems.into_iter().map(|problem| problem.of(&version.id())).collect())
}

impl PolicyInputs {
    /// Reads the ApiSpecs among `versions`, each only if it or its source has changed.
    pub fn read_specifications(&mut self, versions: &mut [Version], attached: Attached<'_>) -> Vec<Problem> {
        let mut before = std::mem::take(&mut self.specifications);
        let mut problems = Vec::new();
        self.earlier = self.texts.take();
        for version in versions.iter_mut().filter(|version| version["kind"] == policy::API_SPEC).map(Version::make_mut)
        {
            let written = decode::<ApiSpec>(&as_declared(version.clone())).ok().and_then(|api| api.spec.place());
            let source = written.and_then(|(place, _)| match place {
                Place::Entry(kind, entry) => attached(&kind, &version.key().namespace, &entry),
                Place::File(_) => None,
            });
            let stamp = json!([version["metadata"], source.map(|one| one["metadata"].clone())]);
            let known = before.remove(&version.id()).filter(|(known, ..)| *known == stamp);
            let (spec, found) =
                known.map_or_else(|| read_specification(version, attached), |(_, spec, found)| (spec, found));
            version.put(&["spec"], spec.clone());
            problems.extend(found.clone());
            self.specifications.insert(version.id(), (stamp, spec, found));
        }
        problems
    }

    /// The texts that are in force, to be sealed. Each is owned by a policy of its namespace among `declared`.
    pub fn texts<'a>(&self, declared: &'a BTreeMap<ObjectId, Value>) -> BTreeMap<Key, Option<(&'a Value, String)>> {
        let policies = declared.iter().filter(|(id, _)| id.kind == policy::AUTHENTICATION);
        let owners = BTreeMap::from_iter(policies.map(|(id, object)| (&id.key.namespace, object)));
        let mut wanted = BTreeMap::new();
        for ((namespace, place), text) in self.texts.borrow().iter() {
            let content = owners.get(namespace).map(|owner| (*owner, text.clone()));
            wanted.extend(key_of_text(namespace, place).map(|key| (key, content)));
        }
        wanted
    }

    /// Puts inline what the AuthenticationPolicies among `objects` refer to.
    pub fn fill_in(&self, objects: &mut [Version], attached: Attached<'_>, unseal: Unseal<'_>) -> Vec<Problem> {
        let mut problems = Vec::new();
        for object in
            objects.iter_mut().filter(|object| object["kind"] == policy::AUTHENTICATION).map(Version::make_mut)
        {
            let id = object.id();
            let read = decode::<AuthenticationPolicy>(&as_declared(object.clone()));
            let Some(mut one) = read.ok().filter(|one| one.spec.problems(&id.key.namespace).is_empty()) else {
                continue;
            };
            let found =
                one.spec.resolve(&Near { namespace: &id.key.namespace, attached, memory: Some((self, unseal)) });
            problems.extend(found.into_iter().map(|problem| problem.of(&id)));
            object.put(&["spec"], json!(one.spec));
        }
        problems
    }
}

/// The ApiSpecs of a namespace as they are in force, for a release that names operations.
pub fn specifications(reader: &Reader<'_>, namespace: &str) -> Vec<Value> {
    let in_force = |mut live: Value| {
        versions::kept(reader, &live).unwrap_or_else(|| {
            let attached = |kind: &Kind, namespace: &str, entry: &EntryRef| {
                reader.glance(kind, Some(namespace), IndexKey::Named(entry.name.to_string())).1.pop()
            };
            live.put(&["spec"], read_specification(&live, &attached).0);
            live
        })
    };
    reader.list(&Kind::API_SPEC, Some(namespace)).into_iter().map(in_force).collect()
}

fn keys_key(address: &KeyAddress) -> Key {
    Key::new(&address.namespace, format!("laneway-keys-{}", digest(address)))
}

/// What the last leader fetched.
pub fn stored_keys(reader: &Reader<'_>, address: &KeyAddress) -> Option<KeySet> {
    reader.get(&Kind::CONFIG_MAP, &keys_key(address))?["data"]["keys"].text().parse().ok()
}

/// Stores each good set, since the issuer may be away when the leader changes. `owner` gives a policy that needs it.
pub fn store_keys<'a>(
    reader: &Reader<'_>,
    keys: &Keys,
    owner: impl Fn(&KeyAddress) -> Option<&'a Value>,
) -> Vec<Write> {
    let stored = reader.each(&Kind::CONFIG_MAP, None, IndexKey::BuiltIn);
    let stored = stored.filter(|map| map.label(names::GENERATED) == Some(names::KEYS));
    let mut maps = BTreeMap::from_iter(stored.map(|map| (map.key(), map)));
    let mut writes = Vec::new();
    for (address, fetched) in keys {
        let key = keys_key(address);
        let map = maps.remove(&keys_key(address));
        let Some((set, owner)) = fetched.keys.as_ref().zip(owner(address)) else { continue };
        let metadata = json!({"name": key.name, "namespace": key.namespace, "labels": {names::GENERATED: names::KEYS}, "ownerReferences": [as_controller(owner)]});
        let wanted =
            json!({"apiVersion": "v1", "kind": Kind::CONFIG_MAP.name, "metadata": metadata, "data": {"keys": set}});
        match map {
            None => writes.push(Write::Create(wanted)),
            Some(map) if wanted.is_within(&map) => {}
            Some(map) => writes.push(Write::patch(&map, wanted)),
        }
    }
    writes.extend(maps.values().map(Write::delete));
    writes
}
