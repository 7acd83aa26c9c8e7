//! Reading manifests: every object of a kind that Laneway reads, and where each of its fields stands.
//!
//! This crate is internal.

mod attached;
mod document;
mod files;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::BTreeMap;

use laneway_api::{
    API_VERSION, GATEWAY_GROUP, GROUP,
    check::{self, AnalysisTemplate},
    command::{self, RolloutCommand},
    decode::decode,
    gateway,
    json::Json,
    meta::{DEFAULT_NAMESPACE, Key, Metadata, Object, ObjectId, group_of},
    policy::{self, ApiSpec, AuthenticationPolicy, Quota},
    problem::{Problem, quoted, slips, suggest},
    rollout::{self, Rollout},
    route,
    schema::SPECS,
    standing::{self, RouteGroup, TrafficSplit, TrafficTarget},
    workload::{self, StaticWorkload},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tree::Node;

pub use document::Document;
pub use files::{STATE_MARKER, Source, gather, is_manifest};

const KUSTOMIZE_GROUP: &str = "kustomize.config.k8s.io";

/// The objects of some files. Their order and spelling make no difference.
#[derive(Clone, Default)]
pub struct Manifests {
    /// The Rollouts and the RolloutLanes.
    pub rollouts: BTreeMap<Key, Rollout>,
    pub workloads: BTreeMap<Key, StaticWorkload>,
    pub templates: BTreeMap<Key, AnalysisTemplate>,
    pub commands: BTreeMap<Key, RolloutCommand>,
    pub splits: BTreeMap<Key, TrafficSplit>,
    pub targets: BTreeMap<Key, TrafficTarget>,
    pub groups: BTreeMap<Key, RouteGroup>,
    pub api_specs: BTreeMap<Key, ApiSpec>,
    pub authentications: BTreeMap<Key, AuthenticationPolicy>,
    pub quotas: BTreeMap<Key, Quota>,
    /// Other projects' objects. They are only held to Laneway's limits where they concern its router.
    foreign: BTreeMap<ObjectId, Value>,
    /// The file and the node of each object. An object from a cluster has neither.
    places: BTreeMap<ObjectId, Option<(String, Node)>>,
    /// What local mode has no use for, though a release on a cluster may.
    passed_over: Vec<Value>,
}

impl Manifests {
    /// Reads what can be read, and says what is wrong with each object taken alone.
    pub fn read(sources: &[Source]) -> (Self, Vec<Problem>) {
        let (mut manifests, mut problems) = Self::parse(sources);
        problems.extend(manifests.resolve(sources, &problems));
        (manifests, problems)
    }

    fn parse(sources: &[Source]) -> (Self, Vec<Problem>) {
        let mut manifests = Self::default();
        let mut problems = Vec::new();
        for source in sources.iter().filter(|source| !source.attached) {
            match documents_of(source) {
                Ok(documents) => documents.iter().for_each(|node| manifests.add(&source.name, node, &mut problems)),
                Err(problem) => problems.push(problem),
            }
        }
        (manifests, problems)
    }

    /// Like [`Self::read`], for a cluster's objects. The ConfigMaps and Secrets that policies name are not read.
    pub fn of(objects: impl IntoIterator<Item = Value>) -> (Self, Vec<Problem>) {
        let mut manifests = Self::default();
        let mut problems = Vec::new();
        for object in objects.into_iter().map(as_declared) {
            if is_read(object["apiVersion"].text(), object["kind"].text()) == Ok(true) {
                let id = object.id();
                problems.extend(manifests.insert(&id, object).into_iter().map(|problem| problem.of(&id)));
                manifests.places.insert(id, None);
            } else {
                manifests.passed_over.push(object);
            }
        }
        (manifests, problems)
    }

    /// Every object that was found, whether or not it could be read.
    pub fn ids(&self) -> impl Iterator<Item = &ObjectId> {
        self.places.keys()
    }

    pub fn has(&self, id: &ObjectId) -> bool {
        self.places.contains_key(id)
    }

    /// The names of the objects of `kind` in `namespace`.
    pub fn names<'a>(&'a self, kind: &'a str, namespace: &'a str) -> impl Iterator<Item = &'a str> {
        self.ids().filter(move |id| id.kind == kind && id.key.namespace == namespace).map(|id| id.key.name.as_str())
    }

    pub fn foreign(&self) -> &BTreeMap<ObjectId, Value> {
        &self.foreign
    }

    /// Every object that is not of Laneway's own kinds, as it was declared.
    pub fn others(&self) -> impl Iterator<Item = &Value> {
        self.foreign.values().chain(&self.passed_over)
    }

    /// Adds the file, line and column of the problem's object and field.
    pub fn locate(&self, problem: Problem) -> Problem {
        match problem.object.as_ref().and_then(|id| self.places.get(id)?.as_ref()) {
            Some((file, node)) if problem.file.is_none() => place(problem, file, node),
            _ => problem,
        }
    }

    fn add(&mut self, file: &str, node: &Node, problems: &mut Vec<Problem>) {
        for node in node.objects() {
            problems.extend(self.add_object(file, node).into_iter().map(|problem| place(problem, file, node)));
        }
    }

    fn add_object(&mut self, file: &str, node: &Node) -> Vec<Problem> {
        let (Some(api_version), Some(kind)) = (node.text("apiVersion"), node.text("kind")) else {
            return vec![no_manifest()];
        };
        match is_read(api_version, kind) {
            Ok(true) => {}
            Ok(false) => {
                self.passed_over.push(as_declared(node.to_json()));
                return Vec::new();
            }
            Err(problem) => return vec![problem],
        }
        let named = |field: &str| node.get("metadata").and_then(|metadata| metadata.text(field));
        let key = Key::new(named("namespace").unwrap_or(DEFAULT_NAMESPACE), named("name").unwrap_or("(unnamed)"));
        let id = ObjectId::new(kind, &key);
        if let Some(Some((other, first))) = self.places.get(&id) {
            let message = format!("it is also defined at {other}:{}", first.line);
            return vec![Problem::new("metadata.name", message, "remove or rename one of them").of(&id)];
        }
        self.places.insert(id.clone(), Some((file.to_owned(), node.clone())));
        let value = as_declared(node.to_json());
        self.insert(&id, value).into_iter().map(|problem| problem.of(&id)).collect()
    }

    fn insert(&mut self, id: &ObjectId, value: Value) -> Vec<Problem> {
        let namespace = &id.key.namespace;
        match id.kind.as_str() {
            rollout::KIND | rollout::LANE => match self.rollouts.get(&id.key) {
                Some(other) => vec![rollout::namesake(&other.id())],
                None => insert(&mut self.rollouts, &value, |spec| spec.problems(&id.kind, namespace)),
            },
            workload::KIND => insert(&mut self.workloads, &value, |spec| spec.problems()),
            check::KIND => insert(&mut self.templates, &value, |spec| spec.problems(namespace)),
            command::KIND => insert(&mut self.commands, &value, |spec| spec.problems(namespace)),
            standing::SPLIT => insert(&mut self.splits, &value, |spec| spec.problems(namespace)),
            standing::TARGET => insert(&mut self.targets, &value, |spec| spec.problems(namespace)),
            standing::ROUTE_GROUP => insert(&mut self.groups, &value, |spec| spec.problems()),
            policy::API_SPEC => insert(&mut self.api_specs, &value, |spec| spec.problems(namespace)),
            policy::AUTHENTICATION => insert(&mut self.authentications, &value, |spec| spec.problems(namespace)),
            policy::QUOTA => insert(&mut self.quotas, &value, |spec| spec.problems(namespace)),
            _ => {
                self.foreign.insert(id.clone(), value);
                Vec::new()
            }
        }
    }
}

/// What is wrong with one object of Laneway's kinds, taken alone.
pub fn problems_of(object: Value) -> Vec<Problem> {
    let mut alone = Manifests::default();
    let mut problems = alone.insert(&object.id(), as_declared(object));
    if problems.is_empty() {
        problems = Vec::from_iter(alone.resolve(&[], &[]).into_iter().map(|found| Problem { object: None, ..found }));
    }
    problems.retain(|problem| !problem.reason.is_absent_source());
    problems
}

/// The documents of a file. One that was only found in a folder has none unless something in it is meant as a manifest.
fn documents_of(source: &Source) -> Result<Vec<Node>, Problem> {
    let mut documents = tree::parse(source)?;
    if source.found && !documents.iter().flat_map(Node::objects).any(is_meant_as_manifest) {
        documents.clear();
    }
    Ok(documents)
}

/// A manifest that has lost a line must be refused, while a kustomization, a JSON schema or Helm's values are passed over.
fn is_meant_as_manifest(object: &Node) -> bool {
    let api_version = object.text("apiVersion");
    let kind = object.text("kind");
    if kind == Some("Kustomization") && api_version.is_none_or(|version| group_of(version) == KUSTOMIZE_GROUP) {
        return false;
    }
    let is_our_group = api_version.is_some_and(|version| [GROUP, GATEWAY_GROUP].contains(&group_of(version)));
    let is_our_kind = SPECS.iter().any(|(own, _)| kind == Some(own));
    let has_body = ["metadata", "spec"].iter().any(|field| object.get(field).is_some());
    let is_typed = api_version.is_some() && kind.is_some();
    is_typed || is_our_group || is_our_kind || has_body
}

/// Whether Laneway reads this kind. What looks like a slip in naming one of its kinds is not passed over in silence.
fn is_read(api_version: &str, kind: &str) -> Result<bool, Problem> {
    const GATEWAY_KINDS: [&str; 4] = [gateway::KIND, route::HTTP, route::GRPC, gateway::GRANT];
    let own_kinds = SPECS.map(|(kind, _)| kind);
    let misspelt = |kinds: &[&str]| {
        kinds.iter().any(|known| *known != kind && slips(&known.to_lowercase(), &kind.to_lowercase(), 1).is_some())
    };
    let unknown_kind = |kinds: &[&str]| {
        let remedy = suggest(kind, kinds.iter().copied(), "remove the object");
        Problem::new("kind", format!("the kind {} is not supported", quoted(kind)), remedy)
    };
    let wrong_version = |right: &str| {
        Problem::new("apiVersion", format!("{} has no {kind}", quoted(api_version)), format!("use `{right}`"))
    };
    let group = group_of(api_version);
    let near = |known: &str| group.is_empty() || slips(group, known, 3).is_some();
    let problem = match group {
        GROUP if !own_kinds.contains(&kind) => unknown_kind(&own_kinds),
        GROUP if api_version == API_VERSION => return Ok(true),
        GATEWAY_GROUP if misspelt(&GATEWAY_KINDS) => unknown_kind(&GATEWAY_KINDS),
        GATEWAY_GROUP => return Ok(!own_kinds.contains(&kind)),
        _ if own_kinds.contains(&kind) && near(GROUP) => wrong_version(API_VERSION),
        _ if GATEWAY_KINDS.contains(&kind) && near(GATEWAY_GROUP) => wrong_version("gateway.networking.k8s.io/v1"),
        _ => return Ok(api_version == "v1" && kind == gateway::SECRET),
    };
    Err(problem)
}

fn insert<Spec: DeserializeOwned, Status: DeserializeOwned>(
    objects: &mut BTreeMap<Key, Object<Spec, Status>>,
    value: &Value,
    check: impl FnOnce(&Spec) -> Vec<Problem>,
) -> Vec<Problem> {
    match decode::<Object<Spec, Status>>(value) {
        Ok(object) => {
            let problems = check(&object.spec);
            objects.insert(object.key(), object);
            problems
        }
        Err(problems) => problems,
    }
}

fn no_manifest() -> Problem {
    Problem::new(
        "",
        "this is not a manifest",
        "give it an `apiVersion` and a `kind`, name it in a policy's `file`, or move it away",
    )
}

fn place(problem: Problem, file: &str, object: &Node) -> Problem {
    let node = object.find(&problem.field);
    Problem { file: Some(file.to_owned()), line: Some(node.line), column: Some(node.column), ..problem }
}

/// An object as its author declared it: without its status, an API server's bookkeeping, or empty fields.
pub fn as_declared(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.remove("status");
    }
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|field, _| !Metadata::BOOKKEEPING.contains(&field.as_str()));
    }
    for step in object.pointer_mut("/spec/steps").and_then(Value::as_array_mut).into_iter().flatten() {
        for gate in ["pause", "analysis"] {
            if let Some(settings) = step.get_mut(gate).filter(|settings| settings.is_null()) {
                *settings = Value::Object(serde_json::Map::new());
            }
        }
    }
    if let Some(sidecar) = object.pointer_mut("/spec/sidecar").filter(|sidecar| sidecar.is_null()) {
        *sidecar = Value::Object(serde_json::Map::new());
    }
    drop_nulls(&mut object);
    object
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => fields.retain(|name, field| {
            // In a merge patch a null removes a field, and in a webhook's body it is data.
            if !["routeTemplate", "body"].contains(&name.as_str()) {
                drop_nulls(field);
            }
            !field.is_null()
        }),
        _ => {}
    }
}
