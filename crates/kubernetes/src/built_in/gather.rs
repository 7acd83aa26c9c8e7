//! Finding the objects that concern the built-in router, and no others.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use laneway_api::{
    GATEWAY_GROUP, gateway,
    json::Json,
    kind::Kind,
    matching::SERVICE,
    meta::{Key, ObjectId, Ref},
    policy,
    problem::Problem,
    rollout, route,
    status::{Member, Traffic},
    table::RouteTable,
};
use laneway_manifest::Manifests;
use laneway_routers::Objects;
use laneway_routing::proxy::{Overlay, Site, Topology};
use serde::Deserialize;
use serde_json::Value;

use super::pods::Pods;
use crate::{
    edit::unedited,
    model::{release::split_services, view},
    names,
    store::{IndexKey, Part, Reader, gateway_of},
};

pub const ROUTES: [Kind; 2] = [Kind::HTTP_ROUTE, Kind::GRPC_ROUTE];

/// The Gateways of the class, and the objects of the standing kinds.
pub type Declared = BTreeMap<ObjectId, Value>;

/// `watched` are the installation's namespaces, or none for all.
pub fn declared(reader: &Reader<'_>, watched: &[String]) -> Declared {
    reader.for_part(Part::Declared, |reader| {
        let all = |kind: &Kind| reader.find(kind, None, IndexKey::BuiltIn);
        let class = reader.get(&Kind::GATEWAY_CLASS, &Key::new("", gateway::CLASS));
        let has_class = class.is_none_or(|class| is_ours(&class["spec"]));
        let mut objects = all(&Kind::GATEWAY);
        objects.retain(|_| has_class);
        objects.extend(Kind::STANDING.iter().flat_map(all));
        objects.into_iter().filter(|object| counts(object, watched)).map(|object| (object.id(), object)).collect()
    })
}

pub fn is_watched(namespace: &str, watched: &[String]) -> bool {
    watched.is_empty() || watched.iter().any(|own| own == namespace)
}

/// What a release writes for another router that shares a route means nothing to this one.
fn counts(object: &Value, watched: &[String]) -> bool {
    object.label(names::GENERATED).is_none() && is_watched(object.namespace(), watched) && !object.is_being_deleted()
}

pub fn is_route(id: &ObjectId) -> bool {
    route::KINDS.contains(&id.kind.as_str())
}

/// A route as the cluster has it, whoever carries it.
pub fn route(reader: &Reader<'_>, id: &ObjectId) -> Option<Value> {
    reader.get(&Kind::new(GATEWAY_GROUP, &id.kind), &id.key)
}

/// Whether a route is the built-in router's to carry.
pub fn is_carried(route: &Value, declared: &Declared, watched: &[String]) -> bool {
    let mut gateways = route["spec"]["parentRefs"].items().iter().filter_map(|parent| gateway_of(route, parent));
    counts(route, watched) && gateways.any(|key| declared.contains_key(&ObjectId::new(gateway::KIND, &key)))
}

/// Whether a GatewayClass's spec, or a parent in a route's status, names Laneway's controller.
pub fn is_ours(part: &Value) -> bool {
    part["controllerName"] == gateway::CONTROLLER
}

/// A Gateway's listeners as they are written, each with its field.
pub fn listeners_of(gateway: &Value) -> impl Iterator<Item = (String, &Value)> {
    let listeners = gateway["spec"]["listeners"].items().iter().enumerate();
    listeners.map(|(index, listener)| (format!("spec.listeners[{index}]"), listener))
}

/// Those of a policy's targets that can be read, each with its field.
pub fn targets_of(policy: &Value) -> impl Iterator<Item = (String, Ref)> {
    let targets = policy["spec"]["targetRefs"].items().iter().enumerate();
    targets.filter_map(|(index, target)| Some((format!("spec.targetRefs[{index}]"), Ref::deserialize(target).ok()?)))
}

/// What the fields of these names refer to, at any depth of a spec.
fn named(object: &Value, fields: &[&str]) -> BTreeSet<Key> {
    let own = object.key();
    let mut found = BTreeSet::new();
    let mut open = vec![(false, &object["spec"])];
    while let Some((is_reference, node)) = open.pop() {
        match node {
            Value::Array(items) => open.extend(items.iter().map(|item| (is_reference, item))),
            Value::Object(parts) => {
                if is_reference {
                    found.insert(Key::new(node["namespace"].text_or(&own.namespace), node["name"].text()));
                }
                open.extend(parts.iter().map(|(field, part)| (fields.contains(&field.as_str()), part)));
            }
            _ => {}
        }
    }
    found
}

pub fn secrets_of(gateway: &Value) -> BTreeSet<Key> {
    named(gateway, &["certificateRefs"])
}

pub fn services_of(object: &Value) -> BTreeSet<Key> {
    let mut services = named(object, &["backendRefs", "backendRef", "destinationRef"]);
    let targets = targets_of(object).map(|(_, target)| policy::target_of(&object.key(), &target));
    services.extend(targets.filter(|id| id.kind == SERVICE).map(|id| id.key));
    services
}

pub fn config_maps_of(policy: &Value) -> BTreeSet<Key> {
    named(policy, &["configMapRef"])
}

/// The Services that some sidecar may be told of.
pub fn called(reader: &Reader<'_>, pods: &Pods) -> BTreeSet<Key> {
    let mut services = pods.meshed();
    if pods.sidecars.is_empty() {
        return services;
    }
    for rollout in reader.each_release() {
        services.extend(split_services(&rollout).into_iter().map(|name| rollout.key().sibling(name)));
    }
    for (sidecar, _) in &pods.sidecars {
        for callee in sidecar.calls.iter().flatten() {
            let (namespace, name) = callee.parts(&sidecar.identity.0.namespace);
            let index_key = name.map_or(IndexKey::All, |name| IndexKey::Declared(name.to_owned()));
            let (_, mut found) = reader.glance(&Kind::SERVICE, Some(namespace), index_key);
            found.retain(|service| service.label(names::GENERATED) != Some(names::LASTING));
            services.extend(found.iter().map(Json::key));
        }
    }
    services
}

/// What some objects refer to.
#[derive(Default)]
pub struct References {
    pub services: BTreeSet<Key>,
    /// The other namespaces that they reach into.
    pub granting: BTreeSet<String>,
    /// The namespaces of the routes among them.
    routed: BTreeSet<Key>,
}

impl References {
    pub fn of<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut all = Self::default();
        for object in objects {
            let own = services_of(object);
            let elsewhere = own.iter().cloned().chain(secrets_of(object)).map(|key| key.namespace);
            all.granting.extend(elsewhere.filter(|namespace| namespace != object.namespace()));
            all.services.extend(own);
            if ROUTES.contains(&Kind::of(object)) {
                all.routed.insert(Key::new("", object.namespace()));
            }
        }
        all
    }

    /// The namespaces, grants and Services themselves.
    pub fn objects(&self, reader: &Reader<'_>) -> Vec<Value> {
        let mut all =
            self.routed.iter().filter_map(|namespace| reader.glance_at(&Kind::NAMESPACE, namespace)).collect_vec();
        all.extend(self.granting.iter().flat_map(|namespace| reader.list(&Kind::GRANT, Some(namespace))));
        for key in &self.services {
            all.extend(reader.find(&Kind::SERVICE, Some(&key.namespace), IndexKey::Declared(key.name.clone())));
        }
        all
    }
}

/// The topology of some objects, with whatever they and `services` need beside them.
pub fn topology_of<'a>(
    reader: &Reader<'_>,
    objects: impl IntoIterator<Item = &'a Value>,
    services: &BTreeSet<Key>,
    domain: &str,
) -> (Topology, Manifests, Vec<Problem>) {
    let mut all = objects.into_iter().map(unedited).collect_vec();
    let mut references = References::of(&all);
    references.services.extend(services.iter().cloned());
    all.extend(references.objects(reader));
    let (manifests, mut problems) = Manifests::of(all);
    (Topology::read(&manifests, Site::Cluster(domain.to_owned()), &mut problems), manifests, problems)
}

pub fn is_release(id: &ObjectId) -> bool {
    Kind::RELEASES.iter().any(|kind| kind.name == id.kind)
}

/// What a Rollout or lane has recorded, as far as one Service goes.
#[derive(PartialEq)]
pub struct RecordedRelease {
    pub id: ObjectId,
    pub traffic: Traffic,
    /// The member that is behind the Service.
    pub member: Option<Member>,
}

impl RecordedRelease {
    /// The one that releases the Service comes first, and then the lanes that only enter by it.
    pub fn all_of(reader: &Reader<'_>, service: &Key) -> Vec<Self> {
        let read = |rollout: &Value| {
            let status = &rollout["status"];
            let mut members = status["members"].items().iter().flat_map(Member::deserialize);
            let member = members.find(|member| member.service_or(&service.name) == service.name);
            Self { id: rollout.id(), traffic: view(&status["traffic"]), member }
        };
        let mut all = reader.splitting(service).iter().map(read).collect_vec();
        // Of two that name one Service, the one that is blocked has nothing to say.
        all.sort_by_key(|release| {
            let splits = release.traffic.tables.iter().any(|table| !table.entries.is_empty());
            std::cmp::Reverse((release.member.is_some(), release.traffic.pin.is_some(), splits))
        });
        let mut all = all.into_iter();
        let first = all.next();
        first.into_iter().chain(all.filter(|other| other.id.kind == rollout::LANE && other.member.is_none())).collect()
    }

    /// With no table of its own, the Service still has one, so that sidecars know it before any release.
    pub fn overlays(&self, service: &Key, tables: &[RouteTable]) -> Vec<Overlay> {
        let mut own = tables.iter().filter(|table| table.service.as_str() == service.name).cloned().collect_vec();
        if own.is_empty() {
            own.extend(RouteTable::deserialize(serde_json::json!({"service": service.name, "routeRefs": []})));
        }
        own.into_iter().map(|table| Overlay { release: self.id.clone(), table }).collect()
    }
}
