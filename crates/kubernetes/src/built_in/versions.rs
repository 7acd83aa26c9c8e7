//! Which version of each object is in force. An edit that is refused leaves the last good one, even for the next leader.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use laneway_api::{
    digest::digest,
    gateway,
    json::Json,
    kind::Kind,
    meta::{Key, ObjectId, Ref},
    policy,
    problem::{Problem, Reason},
    standing,
};
use laneway_routers::Objects;
use laneway_routing::proxy::{TrialOutcome, Trials};
use serde_json::{Value, json};

use super::{
    gather::{Declared, is_route, listeners_of, targets_of},
    generated,
    sealed::sealed_key,
    status::{self, PROGRAMMED},
};
use crate::{
    edit::unedited,
    names,
    store::{IndexKey, Reader},
    write::Write,
};

/// The annotation that makes the groups which an object names a part of its version.
const RULES: &str = "laneway.dev/rules";

/// What matters of an object, as JSON. There may be tens of thousands, and trees would take ten times the memory.
#[derive(Clone, PartialEq)]
pub struct Version(Arc<str>);

impl Version {
    pub fn new(object: &Value) -> Self {
        Self(object.to_string().into())
    }

    pub fn object(&self) -> Value {
        self.0.parse().unwrap_or_default()
    }
}

/// What matters of an object.
pub fn version(object: &Value, declared: &Declared) -> Value {
    let group = |rule: &Value| {
        let id = ObjectId::new(standing::ROUTE_GROUP, &object.key().sibling(rule["name"].text()));
        declared.get(&id).map(|group| &group["spec"])
    };
    let rules = digest(&Vec::from_iter(object["spec"]["ruleRefs"].items().iter().map(group)));
    let annotations = json!({RULES: rules, gateway::EXPOSURE: object.annotation(gateway::EXPOSURE)});
    let mut version =
        json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": {"annotations": annotations}});
    for field in ["name", "namespace", "uid", "generation", "creationTimestamp"] {
        version.put(&["metadata", field], object["metadata"][field].clone());
    }
    let content = if object["kind"] == gateway::SECRET { "data" } else { "spec" };
    version.put(&[content], unedited(object)[content].take());
    version
}

/// A fault of the object's own, rather than of what it refers to.
pub fn is_fault(problem: &Problem) -> bool {
    problem.is_error() && !problem.reason.is_reference() && !problem.reason.is_attachment()
}

/// The version of an object that the proxies are given, and what they have made of the latest.
#[derive(Default)]
pub struct Choice {
    /// Nothing, if the object is set aside.
    pub in_force: Option<Version>,
    pub is_latest: bool,
    /// Whether a proxy has taken the latest version.
    pub is_proven: bool,
    /// Envoy's.
    pub refusal: Option<Problem>,
}

impl Choice {
    /// The version that is in force.
    pub fn object(&self) -> Option<Value> {
        self.in_force.as_ref().map(Version::object)
    }

    /// `version`, without taking memory of its own if it is the one in force.
    pub fn shared(&self, version: Version) -> Version {
        self.in_force.clone().filter(|in_force| *in_force == version).unwrap_or(version)
    }

    /// The version that is in force in place of the latest.
    pub fn fallback(&self) -> Option<Value> {
        if self.is_latest {
            return None;
        }
        self.object().filter(|version| version.generation().is_some())
    }
}

pub fn kept_key(id: &ObjectId) -> Key {
    id.key.sibling(&format!("laneway-kept-{}", digest(id)))
}

fn kept_in(map: &Value) -> Value {
    serde_json::from_str(map["data"]["object"].text()).unwrap_or_default()
}

/// The version that is stored for the next leader.
pub fn kept(reader: &Reader<'_>, live: &Value) -> Option<Value> {
    let version = kept_in(&reader.get(&Kind::CONFIG_MAP, &kept_key(&live.id()))?);
    Some(version).filter(|version| version.id() == live.id() && version.uid() == live.uid())
}

pub fn all_kept(reader: &Reader<'_>) -> impl Iterator<Item = Value> {
    let of_routes = reader.each(&Kind::CONFIG_MAP, None, IndexKey::KeptRoute);
    let maps = generated::config_maps(reader, names::KEPT).chain(of_routes);
    // Whoever can write a ConfigMap speaks for its namespace alone.
    maps.filter_map(|map| Some(kept_in(&map)).filter(|version| kept_key(&version.id()) == map.key()))
}

/// The other routes of which a version is stored.
pub fn kept_routes_besides<'a>(reader: &Reader<'_>, known: impl Iterator<Item = &'a ObjectId>) -> Vec<ObjectId> {
    let known = BTreeSet::from_iter(known.map(kept_key));
    let maps = reader.entries(&Kind::CONFIG_MAP, None, IndexKey::KeptRoute);
    let others = maps.iter().filter(|map| !known.contains(map.key()));
    others.map(|map| kept_in(&map.object()).id()).filter(is_route).collect()
}

/// A Gateway's other listeners go on without one that never worked.
fn harms(fault: &Problem, latest: &Value, good: &Value) -> bool {
    let Some((_, listener)) = listeners_of(latest).find(|(field, _)| fault.is_under(field)) else { return true };
    let before = listeners_of(good).find(|(_, before)| before["name"] == listener["name"]);
    before.is_some_and(|(_, before)| before != listener || fault.reason == Reason::ProtocolConflict)
}

/// Whether an edit moves authentication from a target to one that is not there, as a slip in a name does.
fn strays(problem: &Problem, latest: &Value, good: &Value) -> bool {
    let lacks = |version: &Value, target: &Ref| targets_of(version).all(|(_, other)| other != *target);
    latest["kind"] == policy::AUTHENTICATION
        && problem.reason == Reason::TargetNotFound
        && targets_of(latest).any(|(field, target)| problem.is_under(&field) && lacks(good, &target))
        && targets_of(good).any(|(_, target)| lacks(latest, &target))
}

pub fn last_good(reader: &Reader<'_>, trials: &Trials<Version>, live: &Value, latest: &Value) -> Option<Value> {
    let id = live.id();
    let proven = || trials.good(&id).map(Version::object);
    let remembered = match trials.outcome(&id) {
        // A specification can change in its ConfigMap with no new generation, and be of use with no proxy to take it.
        _ if id.kind == policy::API_SPEC => proven().or_else(|| kept(reader, live)),
        Some(_) => proven(),
        None if status::holds(live, PROGRAMMED) => Some(latest.clone()),
        None => kept(reader, live),
    };
    remembered.filter(|good| good.id() == id && good.uid() == latest.uid())
}

/// For the publication `number`. `problems` are those of the `latest` version.
pub fn choose(
    good: Option<Value>,
    trials: &mut Trials<Version>,
    number: u64,
    latest: &Value,
    problems: &[Problem],
) -> Choice {
    let id = latest.id();
    // An issuer without keys passes no token, so the rest of its policy can serve.
    let is_fatal = |problem: &Problem| {
        is_fault(problem) && ![Reason::KeysUnavailable, Reason::KeysNotFound].contains(&problem.reason)
    };
    let must_be_whole = [policy::API_SPEC, policy::AUTHENTICATION].contains(&id.kind.as_str());
    if good.is_none() && must_be_whole && problems.iter().any(is_fatal) {
        return Choice::default();
    }
    let is_harmed = |good: &&Value| {
        problems.iter().any(|found| is_fault(found) && harms(found, latest, good) || strays(found, latest, good))
    };
    // What an access rule no longer says must not stay allowed.
    let usable =
        good.as_ref().filter(|good| id.kind != standing::TARGET && good.annotation(RULES) == latest.annotation(RULES));
    let offered = usable.filter(is_harmed).unwrap_or(latest);
    let is_latest = offered == latest;
    let offered = trials.offer(&id, &Version::new(offered), number, || good.as_ref().map(Version::new)).clone();
    let refusal = match trials.outcome(&id) {
        Some(TrialOutcome::Refused(why)) => {
            Some(Problem::general(format!("Envoy refuses it: {why}"), "correct it").because(Reason::RefusedByEnvoy))
        }
        Some(TrialOutcome::Waiting) => None,
        outcome => {
            let is_proven = is_latest && outcome == Some(&TrialOutcome::Proven);
            return Choice { in_force: Some(offered), is_latest, is_proven, refusal: None };
        }
    };
    let closed = (id.kind == standing::TARGET).then(|| {
        let mut closed = latest.clone();
        closed.remove(&["spec", "sourceRefs"]);
        closed.remove(&["metadata", "generation"]);
        closed
    });
    Choice { in_force: closed.as_ref().or(usable).map(Version::new), refusal, ..Choice::default() }
}

/// Stores each good version, since a bad edit may come while there is no leader. A Secret's is sealed instead.
pub fn keep(reader: &Reader<'_>, choices: &BTreeMap<ObjectId, Choice>, carried: &BTreeSet<&ObjectId>) -> Vec<Write> {
    let is_storable = |id: &ObjectId| !is_route(id) && ![gateway::SECRET, standing::TARGET].contains(&id.kind.as_str());
    let wanted = BTreeMap::from_iter(choices.iter().filter(|(id, _)| is_storable(id)).map(|(id, choice)| {
        let is_good = choice.is_proven || id.kind == policy::API_SPEC && !carried.contains(id);
        (kept_key(id), if is_good { choice.object() } else { choice.fallback() })
    }));
    generated::sync_config_maps(reader, names::KEPT, wanted, write_kept)
}

/// The same for one route. Without a choice, it is no longer the built-in router's.
pub fn keep_route(reader: &Reader<'_>, id: &ObjectId, choice: Option<&Choice>) -> Option<Write> {
    let key = kept_key(id);
    let existing = reader.get(&Kind::CONFIG_MAP, &key);
    let Some(choice) = choice else { return existing.as_ref().map(Write::delete) };
    write_kept(&key, if choice.is_proven { choice.object() } else { choice.fallback() }?, existing.as_ref())
}

fn write_kept(key: &Key, version: Value, existing: Option<&Value>) -> Option<Write> {
    if existing.is_some_and(|map| kept_in(map) == version) {
        return None;
    }
    let content = json!({"data": {"object": version.to_string()}});
    Some(generated::write_config_map(key, names::KEPT, &version, content, existing))
}

/// The good version of each certificate's Secret, to be sealed.
pub fn certificates(choices: &BTreeMap<ObjectId, Choice>) -> BTreeMap<Key, Option<(Value, String)>> {
    let mut wanted = BTreeMap::new();
    for (id, choice) in choices.iter().filter(|(id, _)| id.kind == gateway::SECRET) {
        let good = choice.in_force.as_ref().filter(|_| choice.is_proven);
        wanted.insert(sealed_key(&id.key.namespace, id), good.map(|version| (version.object(), version.0.to_string())));
    }
    wanted
}
