//! Which version of each object is in force. An edit that is refused leaves the last good one, even for the next leader.

use std::collections::{BTreeMap, BTreeSet};

use laneway_api::{
    gateway,
    json::Json,
    kind::Kind,
    meta::{Key, ObjectId},
    policy,
    problem::{Problem, Reason},
    standing,
};
use laneway_core::{
    digest::digest,
    proxy::{Trials, Verdict},
};
use laneway_routers::Objects;
use serde_json::{Value, json};

use super::status::{self, PROGRAMMED};
use crate::{
    edit::unedited,
    names,
    store::{Reader, Term},
    write::Write,
};

/// The annotation that makes the groups which an object names a part of its version.
const RULES: &str = "laneway.dev/rules";

/// What matters of an object.
pub fn version(object: &Value, declared: &BTreeMap<ObjectId, Value>) -> Value {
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
    version
}

/// A fault of the object's own, rather than of what it refers to.
pub fn is_fault(problem: &Problem) -> bool {
    problem.is_error() && !problem.reason.is_reference() && !problem.reason.is_attachment()
}

pub struct Choice {
    /// Nothing, if the object is set aside.
    pub in_force: Option<Value>,
    pub is_latest: bool,
    /// Whether a proxy has taken the latest version.
    pub is_proven: bool,
    /// Envoy's.
    pub refusal: Option<Problem>,
}

impl Choice {
    /// The version that is in force in place of the latest.
    pub fn fallback(&self) -> Option<&Value> {
        self.in_force.as_ref().filter(|version| !self.is_latest && !version["metadata"]["generation"].is_null())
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
    Some(version).filter(|version| version.id() == live.id() && version["metadata"]["uid"] == live["metadata"]["uid"])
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
    let (now, before) = (targets(latest), targets(good));
    let is_lost = |(index, target): (usize, &Value)| {
        problem.is_under(&format!("spec.targetRefs[{index}]")) && !before.contains(target)
    };
    latest["kind"] == policy::AUTHENTICATION
        && problem.reason == Reason::TargetNotFound
        && now.iter().enumerate().any(is_lost)
        && before.iter().any(|target| !now.contains(target))
}

pub fn last_good(reader: &Reader<'_>, trials: &Trials<Value>, live: &Value, latest: &Value) -> Option<Value> {
    let id = live.id();
    let remembered = match trials.verdict(&id) {
        // A specification can change in its ConfigMap with no new generation, and be of use with no proxy to take it.
        _ if id.kind == policy::API_SPEC => trials.good(&id).cloned().or_else(|| kept(reader, live)),
        Some(_) => trials.good(&id).cloned(),
        None if status::holds(live, PROGRAMMED) => Some(latest.clone()),
        None => kept(reader, live),
    };
    remembered.filter(|good| good.id() == id && good["metadata"]["uid"] == latest["metadata"]["uid"])
}

/// For the publication `number`. `problems` are those of the `latest` version of the `live` object.
pub fn choose(
    reader: &Reader<'_>,
    trials: &mut Trials<Value>,
    number: u64,
    (live, latest): (&Value, &Value),
    problems: &[Problem],
) -> Choice {
    let id = live.id();
    let good = last_good(reader, trials, live, latest);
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
    let is_harmed = |good: &&Value| {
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
    trials.offer(&id, offered, number, || good.clone());
    let refusal = match trials.verdict(&id) {
        Some(Verdict::Refused(why)) => {
            Some(Problem::new("", format!("Envoy refuses it: {why}"), "correct it").because(Reason::RefusedByEnvoy))
        }
        Some(Verdict::Waiting) => None,
        verdict => {
            let is_latest = offered == latest;
            return Choice {
                in_force: Some(offered.clone()),
                is_latest,
                is_proven: is_latest && verdict == Some(&Verdict::Proven),
                refusal: None,
            };
        }
    };
    let closed = (id.kind == standing::TARGET).then(|| {
        let mut closed = latest.clone();
        closed.remove(&["spec", "sourceRefs"]);
        closed.remove(&["metadata", "generation"]);
        closed
    });
    Choice { in_force: closed.or(usable.cloned()), is_latest: false, is_proven: false, refusal }
}

/// Stores each good version, since a bad edit may come while there is no leader. A Secret is never copied.
pub fn keep(reader: &Reader<'_>, choices: &BTreeMap<ObjectId, Choice>, carried: &BTreeSet<&ObjectId>) -> Vec<Write> {
    let maps = reader.find(&Kind::CONFIG_MAP, None, Term::BuiltIn).into_iter();
    let mut maps = BTreeMap::from_iter(
        maps.filter(|map| map.label(names::GENERATED) == Some(names::KEPT)).map(|map| (map.key(), map)),
    );
    let mut writes = Vec::new();
    for (id, choice) in
        choices.iter().filter(|(id, _)| ![gateway::SECRET, standing::TARGET].contains(&id.kind.as_str()))
    {
        let key = kept_key(id);
        let is_good = choice.is_proven || id.kind == policy::API_SPEC && !carried.contains(id);
        match (choice.fallback().or(choice.in_force.as_ref().filter(|_| is_good)), maps.remove(&key)) {
            (Some(version), Some(map)) if kept_in(&map) != *version => {
                writes.push(Write::patch(&map, json!({"data": {"object": version.to_string()}})));
            }
            (Some(version), None) => {
                let owner = json!({"apiVersion": version["apiVersion"], "kind": id.kind, "name": id.key.name, "uid": version["metadata"]["uid"]});
                let metadata = json!({"name": key.name, "namespace": key.namespace, "labels": {names::GENERATED: names::KEPT}, "ownerReferences": [owner]});
                let data = json!({"object": version.to_string()});
                writes.push(Write::Create(
                    json!({"apiVersion": "v1", "kind": Kind::CONFIG_MAP.name, "metadata": metadata, "data": data}),
                ));
            }
            _ => {}
        }
    }
    writes.extend(maps.values().map(Write::delete));
    writes
}
