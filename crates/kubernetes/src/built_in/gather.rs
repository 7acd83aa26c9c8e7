//! Finding the objects that concern the built-in router, and no others.

use std::collections::{BTreeMap, BTreeSet};

use laneway_api::{
    gateway,
    json::Json,
    kind::Kind,
    matching::SERVICE,
    meta::{Key, ObjectId, Ref},
    policy,
    problem::Problem,
    rollout,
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
    model::release::split_services,
    names,
    store::{IndexKey, Reader},
};

pub const ROUTES: [Kind; 2] = [Kind::HTTP_ROUTE, Kind::GRPC_ROUTE];

/// The objects that get a status: Gateways of the class, their routes, and the standing kinds.
pub fn declared(reader: &Reader<'_>, is_watched: impl Fn(&str) -> bool) -> BTreeMap<ObjectId, Value> {
    let all = |kind: &Kind| reader.find(kind, None, IndexKey::BuiltIn);
    let class = reader.get(&Kind::GATEWAY_CLASS, &Key::new("", gateway::CLASS));
    let is_ours = class.is_none_or(|class| class["spec"]["controllerName"] == gateway::CONTROLLER);
    let mut objects =
        Vec::from_iter(all(&Kind::GATEWAY).into_iter().filter(|one| is_ours && is_watched(&one.key().namespace)));
    for key in Vec::from_iter(objects.iter().map(Json::key)) {
        objects.extend(ROUTES.iter().flat_map(|kind| reader.find(kind, None, IndexKey::Under(key.clone()))));
    }
    objects.extend(Kind::STANDING.iter().flat_map(all));
    // What a release writes for another router that shares a route means nothing to this one.
    objects.retain(|one| {
        is_watched(&one.key().namespace) && one.label(names::GENERATED).is_none() && !one.is_being_deleted()
    });
    objects.into_iter().map(|object| (object.id(), object)).collect()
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
    let targets = object["spec"]["targetRefs"].items().iter().filter_map(|one| Ref::deserialize(one).ok());
    let targets = targets.map(|one| policy::target_of(&object.key(), &one)).filter(|id| id.kind == SERVICE);
    named(object, &["backendRefs", "backendRef", "destinationRef"])
        .into_iter()
        .chain(targets.map(|id| id.key))
        .collect()
}

/// Those that a policy reads.
pub fn config_maps_of(object: &Value) -> BTreeSet<Key> {
    if policy::KINDS.contains(&object["kind"].text()) { named(object, &["configMapRef"]) } else { BTreeSet::new() }
}

/// The Services that some sidecar may be told of.
pub fn called(reader: &Reader<'_>, pods: &Pods) -> BTreeSet<Key> {
    let mut services = pods.meshed();
    for rollout in (!pods.sidecars.is_empty()).then(|| reader.each_release()).into_iter().flatten() {
        services.extend(split_services(&rollout).into_iter().map(|name| rollout.key().sibling(name)));
    }
    for (sidecar, _) in &pods.sidecars {
        for (namespace, name) in
            sidecar.calls.iter().flatten().map(|callee| callee.parts(&sidecar.identity.0.namespace))
        {
            let found = reader
                .glance(
                    &Kind::SERVICE,
                    Some(namespace),
                    name.map_or(IndexKey::All, |name| IndexKey::Declared(name.to_owned())),
                )
                .1;
            services
                .extend(found.iter().filter(|one| one.label(names::GENERATED) != Some(names::LASTING)).map(Json::key));
        }
    }
    services
}

/// The topology of some objects, with whatever they and `services` need beside them.
pub fn topology_of<'a>(
    reader: &Reader<'_>,
    objects: impl IntoIterator<Item = &'a Value>,
    services: &BTreeSet<Key>,
    domain: &str,
) -> (Topology, Manifests, Vec<Problem>) {
    let mut all = Vec::from_iter(objects.into_iter().map(unedited));
    let mut services = services.clone();
    let mut granting = BTreeSet::new();
    for object in &all {
        let own = services_of(object);
        let elsewhere = own.iter().cloned().chain(secrets_of(object)).map(|key| key.namespace);
        granting.extend(elsewhere.filter(|namespace| *namespace != object.key().namespace));
        services.extend(own);
    }
    let routed =
        BTreeSet::from_iter(all.iter().filter(|one| ROUTES.contains(&Kind::of(one))).map(|one| one.key().namespace));
    all.extend(routed.into_iter().flat_map(|name| reader.glance(&Kind::NAMESPACE, Some(""), IndexKey::Named(name)).1));
    all.extend(granting.iter().flat_map(|namespace| reader.list(&Kind::GRANT, Some(namespace))));
    all.extend(
        services
            .into_iter()
            .flat_map(|key| reader.find(&Kind::SERVICE, Some(&key.namespace), IndexKey::Declared(key.name))),
    );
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
            let members = rollout["status"]["members"].items().iter().filter_map(|one| Member::deserialize(one).ok());
            let member = members.into_iter().find(|member| member.service_or(&service.name) == service.name);
            Self {
                id: rollout.id(),
                traffic: Traffic::deserialize(&rollout["status"]["traffic"]).unwrap_or_default(),
                member,
            }
        };
        let found = reader.releases(Some(&service.namespace), IndexKey::Splitting(service.name.clone()));
        let mut all = Vec::from_iter(found.iter().map(read));
        // Of two that name one Service, the one that is blocked has nothing to say.
        all.sort_by_key(|one| {
            let splits = one.traffic.tables.iter().any(|table| !table.entries.is_empty());
            std::cmp::Reverse((one.member.is_some(), one.traffic.pin.is_some(), splits))
        });
        let enters = |one: &Self| one.id.kind == rollout::LANE && one.member.is_none();
        all.into_iter().enumerate().filter(|(index, one)| *index == 0 || enters(one)).map(|(_, one)| one).collect()
    }

    /// With no table of its own, the Service still has one, so that sidecars know it before any release.
    pub fn overlays(&self, service: &Key, tables: &[RouteTable]) -> Vec<Overlay> {
        let mut own = Vec::from_iter(tables.iter().filter(|table| table.service.as_str() == service.name).cloned());
        if own.is_empty() {
            own.extend(RouteTable::deserialize(serde_json::json!({"service": service.name, "routeRefs": []})));
        }
        own.into_iter().map(|table| Overlay { release: self.id.clone(), table }).collect()
    }
}
