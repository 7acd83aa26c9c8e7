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
    meta::{Key, ObjectId},
    policy,
    problem::{Problem, Reason},
    standing,
};
use laneway_routers::Objects;
use laneway_routing::proxy::{TrialOutcome, Trials};
use serde_json::{Value, json};

use super::{
    sealed::sealed_key,
    status::{self, PROGRAMMED},
};
use crate::{
    edit::unedited,
    model::owners::as_owner,
    names,
    store::{IndexKey, Reader},
    write::Write,
};

/// The annotation that makes the groups which an object names a part of its version.
const RULES: &str = "laneway.dev/rules";

/// What matters of an object. It is shared, since there may be thousands.
pub type Version = Arc<Value>;

pub fn version(object: &Value, declared: &BTreeMap<ObjectId, Value>) -> Version {
    let metadata = &object["metadata"];
    let group = |rule: &Value| {
        let id = ObjectId::new(standing::ROUTE_GROUP, &object.key().sibling(rule["name"].text()));
        declared.get(&id).map(|group| &group["spec"])
    };
    let rules = digest(&Vec::from_iter(object["spec"]["ruleRefs"].items().iter().map(group)));
    let annotations = json!({RULES: rules, gateway::EXPOSURE: metadata["annotations"][gateway::EXPOSURE]});
    let mut version =
        json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": {"annotations": annotations}});
    for field in ["name", "namespace", "uid", "generation", "creationTimestamp"] {
        version.put(&["metadata", field], metadata[field].clone());
    }
    let content = if object["kind"] == gateway::SECRET { "data" } else { "spec" };
    version.put(&[content], unedited(object)[content].take());
    version.into()
}

/// A fault of the object's own, rather than of what it refers to.
pub fn is_fault(problem: &Problem) -> bool {
    problem.is_error() && !problem.reason.is_reference() && !problem.reason.is_attachment()
}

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
    /// The version that is in force in place of the latest.
    pub fn fallback(&self) -> Option<&Value> {
        self.in_force.as_deref().filter(|version| !self.is_latest && version.generation().is_some())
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
    let maps = reader.each(&Kind::CONFIG_MAP, None, IndexKey::BuiltIn);
    let maps = maps.filter(|map| map.label(names::GENERATED) == Some(names::KEPT));
    // Whoever can write a ConfigMap speaks for its namespace alone.
    maps.filter_map(|map| Some(kept_in(&map)).filter(|version| kept_key(&version.id()) == map.key()))
}

/// A Gateway's other listeners go on without one that never worked.
fn harms(fault: &Problem, latest: &Value, good: &Value) -> bool {
    let listeners = latest["spec"]["listeners"].items().iter().enumerate();
    let mut faulty = listeners.filter(|(index, _)| fault.is_under(&format!("spec.listeners[{index}]")));
    faulty.next().is_none_or(|(_, listener)| {
        let before = good["spec"]["listeners"].items().iter().find(|one| one["name"] == listener["name"]);
        before.is_some_and(|before| before != listener || fault.reason == Reason::ProtocolConflict)
    })
}

/// Whether an edit moves authentication from a target to one that is not there, as a slip in a name does.
fn strays(problem: &Problem, latest: &Value, good: &Value) -> bool {
    let targets = |version: &Value| version["spec"]["targetRefs"].items().to_vec();
    let now = targets(latest);
    let before = targets(good);
    let is_lost = |(index, target): (usize, &Value)| {
        problem.is_under(&format!("spec.targetRefs[{index}]")) && !before.contains(target)
    };
    latest["kind"] == policy::AUTHENTICATION
        && problem.reason == Reason::TargetNotFound
        && now.iter().enumerate().any(is_lost)
        && before.iter().any(|target| !now.contains(target))
}

pub fn last_good(reader: &Reader<'_>, trials: &Trials<Version>, live: &Value, latest: &Version) -> Option<Version> {
    let id = live.id();
    let remembered = match trials.outcome(&id) {
        // A specification can change in its ConfigMap with no new generation, and be of use with no proxy to take it.
        _ if id.kind == policy::API_SPEC => trials.good(&id).cloned().or_else(|| kept(reader, live).map(Arc::new)),
        Some(_) => trials.good(&id).cloned(),
        None if status::holds(live, PROGRAMMED) => Some(latest.clone()),
        None => kept(reader, live).map(Arc::new),
    };
    remembered.filter(|good| good.id() == id && good.uid() == latest.uid())
}

/// For the publication `number`. `problems` are those of the `latest` version of the `live` object.
pub fn choose(
    good: Option<Version>,
    trials: &mut Trials<Version>,
    number: u64,
    (live, latest): (&Value, &Version),
    problems: &[Problem],
) -> Choice {
    let id = live.id();
    // An issuer without keys passes no token, so the rest of its policy can serve.
    let is_fatal = |problem: &Problem| {
        is_fault(problem) && ![Reason::KeysUnavailable, Reason::KeysNotFound].contains(&problem.reason)
    };
    if good.is_none()
        && [policy::API_SPEC, policy::AUTHENTICATION].contains(&id.kind.as_str())
        && problems.iter().any(is_fatal)
    {
        return Choice { in_force: None, is_latest: false, is_proven: false, refusal: None };
    }
    let is_harmed = |good: &&Version| {
        problems
            .iter()
            .any(|problem| is_fault(problem) && harms(problem, latest, good) || strays(problem, latest, good))
    };
    // What an access rule no longer says must not stay allowed.
    let usable = good.as_ref().filter(|good| {
        id.kind != standing::TARGET
            && good["metadata"]["annotations"][RULES] == latest["metadata"]["annotations"][RULES]
    });
    let offered = usable.filter(is_harmed).unwrap_or(latest);
    let is_latest = offered == latest;
    let offered = trials.offer(&id, offered, number, || good.clone()).clone();
    let refusal = match trials.outcome(&id) {
        Some(TrialOutcome::Refused(why)) => {
            Some(Problem::new("", format!("Envoy refuses it: {why}"), "correct it").because(Reason::RefusedByEnvoy))
        }
        Some(TrialOutcome::Waiting) => None,
        outcome => {
            return Choice {
                in_force: Some(offered),
                is_latest,
                is_proven: is_latest && outcome == Some(&TrialOutcome::Proven),
                refusal: None,
            };
        }
    };
    let closed = (id.kind == standing::TARGET).then(|| {
        let mut closed = Value::clone(latest);
        closed.remove(&["spec", "sourceRefs"]);
        closed.remove(&["metadata", "generation"]);
        Arc::new(closed)
    });
    Choice { in_force: closed.or(usable.cloned()), is_latest: false, is_proven: false, refusal }
}

/// Stores each good version, since a bad edit may come while there is no leader. A Secret's is sealed instead.
pub fn keep(reader: &Reader<'_>, choices: &BTreeMap<ObjectId, Choice>, carried: &BTreeSet<&ObjectId>) -> Vec<Write> {
    let storable = choices.iter().filter(|(id, _)| ![gateway::SECRET, standing::TARGET].contains(&id.kind.as_str()));
    let mut due = BTreeMap::from_iter(storable.map(|(id, choice)| {
        let is_good = choice.is_proven || id.kind == policy::API_SPEC && !carried.contains(id);
        (kept_key(id), if is_good { choice.in_force.as_deref() } else { choice.fallback() })
    }));
    let maps = reader.each(&Kind::CONFIG_MAP, None, IndexKey::BuiltIn);
    let maps = maps.filter(|map| map.label(names::GENERATED) == Some(names::KEPT));
    let mut writes = Vec::from_iter(maps.filter_map(|map| {
        match due.remove(&map.key()) {
            Some(version) => version
                .filter(|version| kept_in(&map) != **version)
                .map(|version| Write::patch(&map, json!({"data": {"object": version.to_string()}}))),
            None => Some(Write::delete(&map)),
        }
    }));
    for (key, version) in due.into_iter().filter_map(|(key, version)| Some((key, version?))) {
        writes.push(Write::Create(map_for(&key, version, names::KEPT, json!({"object": version.to_string()}))));
    }
    writes
}

/// The good version of each certificate's Secret, to be sealed.
pub fn certificates(choices: &BTreeMap<ObjectId, Choice>) -> BTreeMap<Key, Option<(&Value, String)>> {
    let mut wanted = BTreeMap::new();
    for (id, choice) in choices.iter().filter(|(id, _)| id.kind == gateway::SECRET) {
        let good = if choice.is_proven { choice.in_force.as_deref() } else { None };
        wanted.insert(sealed_key(&id.key.namespace, id), good.map(|version| (version, version.to_string())));
    }
    wanted
}

/// A ConfigMap that goes with its `owner`.
pub fn map_for(key: &Key, owner: &Value, label: &str, data: Value) -> Value {
    let owner = as_owner(owner);
    let labels = json!({names::GENERATED: label});
    let metadata = json!({"name": key.name, "namespace": key.namespace, "labels": labels, "ownerReferences": [owner]});
    json!({"apiVersion": "v1", "kind": Kind::CONFIG_MAP.name, "metadata": metadata, "data": data})
}
