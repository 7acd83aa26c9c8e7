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
use laneway_routing::{
    keys::{KeyAddress, Keys},
    proxy::Topology,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{gather::Declared, generated, sealed::sealed_key, versions};
use crate::{model::owners::as_controller, names, store::Reader, write::Write};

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

/// Supplies what one policy refers to, from the policy's own namespace.
struct Sources<'a> {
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

impl Supplier for Sources<'_> {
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

fn read<T: DeserializeOwned>(version: &Value) -> Option<T> {
    decode(&as_declared(version.clone())).ok()
}

fn of_kind<'a>(versions: &'a mut [Value], kind: &str) -> impl Iterator<Item = &'a mut Value> {
    versions.iter_mut().filter(move |version| version["kind"] == kind)
}

/// With its operations in `rest`, so that the version which is kept needs no other object.
fn read_specification(version: &Value, attached: Attached<'_>) -> (Value, Vec<Problem>) {
    let Some(mut api) = read::<ApiSpec>(version).filter(|api| api.spec.problems(&api.metadata.namespace).is_empty())
    else {
        return (version["spec"].clone(), Vec::new());
    };
    let problems = api.spec.resolve(&Sources { namespace: version.namespace(), attached, memory: None });
    (json!(api.spec), problems.into_iter().map(|problem| problem.of(&version.id())).collect())
}

impl PolicyInputs {
    /// Reads the ApiSpecs among `versions`, each only if it or its source has changed.
    pub fn read_specifications(&mut self, versions: &mut [Value], attached: Attached<'_>) -> Vec<Problem> {
        let mut before = std::mem::take(&mut self.specifications);
        let mut problems = Vec::new();
        self.earlier = self.texts.take();
        for version in of_kind(versions, policy::API_SPEC) {
            let source = match read::<ApiSpec>(version).and_then(|api| api.spec.place()) {
                Some((Place::Entry(kind, entry), _)) => attached(&kind, version.namespace(), &entry),
                _ => None,
            };
            let stamp = json!([version["metadata"], source.unwrap_or_default()["metadata"]]);
            let (spec, found) = match before.remove(&version.id()) {
                Some((known, spec, found)) if known == stamp => (spec, found),
                _ => read_specification(version, attached),
            };
            version.put(&["spec"], spec.clone());
            problems.extend(found.clone());
            self.specifications.insert(version.id(), (stamp, spec, found));
        }
        problems
    }

    /// The texts that are in force, to be sealed. Each is owned by a policy of its namespace among `declared`.
    pub fn texts(&self, declared: &Declared) -> BTreeMap<Key, Option<(Value, String)>> {
        let policies = declared.iter().filter(|(id, _)| id.kind == policy::AUTHENTICATION);
        let owners = BTreeMap::from_iter(policies.map(|(id, object)| (&id.key.namespace, object)));
        let mut wanted = BTreeMap::new();
        for ((namespace, place), text) in self.texts.borrow().iter() {
            let content = owners.get(namespace).map(|owner| (Value::clone(owner), text.clone()));
            wanted.extend(key_of_text(namespace, place).map(|key| (key, content)));
        }
        wanted
    }

    /// Puts inline what the AuthenticationPolicies among `objects` refer to.
    pub fn fill_in(&self, objects: &mut [Value], attached: Attached<'_>, unseal: Unseal<'_>) -> Vec<Problem> {
        let mut problems = Vec::new();
        for object in of_kind(objects, policy::AUTHENTICATION) {
            let id = object.id();
            let namespace = &id.key.namespace;
            if let Some(AuthenticationPolicy { mut spec, .. }) = read(object)
                && spec.problems(namespace).is_empty()
            {
                let found = spec.resolve(&Sources { namespace, attached, memory: Some((self, unseal)) });
                problems.extend(found.into_iter().map(|problem| problem.of(&id)));
                object.put(&["spec"], json!(spec));
            }
        }
        problems
    }
}

/// The ApiSpecs of a namespace as they are in force, for a release that names operations.
pub fn specifications(reader: &Reader<'_>, namespace: &str) -> Vec<Value> {
    let in_force = |mut live: Value| {
        versions::kept(reader, &live).unwrap_or_else(|| {
            let attached = |kind: &Kind, namespace: &str, entry: &EntryRef| {
                reader.glance_at(kind, &Key::new(namespace, entry.name.as_str()))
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

/// Stores each good set, since the issuer may be away when the leader changes. It goes with a policy that needs it.
pub fn store_keys(reader: &Reader<'_>, keys: &Keys, topology: &Topology, declared: &Declared) -> Vec<Write> {
    let wanted = BTreeMap::from_iter(keys.iter().map(|(address, fetched)| {
        let owner = topology.policies.fetcher_of(address).and_then(|policy| declared.get(policy));
        (keys_key(address), fetched.keys.as_ref().zip(owner))
    }));
    generated::sync_config_maps(reader, names::KEYS, wanted, |key, (set, owner), existing| {
        let content = json!({"data": {"keys": set}});
        let wanted = generated::object(&Kind::CONFIG_MAP, key, names::KEYS, as_controller(owner), content);
        let Some(map) = existing else { return Some(Write::Create(wanted)) };
        (!wanted.is_within(map)).then(|| Write::patch(map, wanted))
    })
}
