//! The ways in which objects are looked up.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, Hash, RandomState},
    sync::LazyLock,
};

use laneway_api::{
    gateway,
    json::Json,
    kind::Kind,
    meta::Key,
    route::{self, ParentRef},
};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    edit::{Record, unedited},
    model::{
        autoscaler,
        config::CopyRecord,
        in_place,
        owners::{controller_of, kind_of, owners_of},
        release::{member_specs, split_services, workloads_with_kinds},
    },
    names,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum IndexKey {
    /// It wakes its readers only when a spec changes.
    All,
    Named(String),
    /// The same, but it wakes its readers only when the spec, as the user wrote it, changes.
    Declared(String),
    /// A router's object that has this pattern among its hosts.
    Hosting(String),
    /// Owned by this ConfigMap. A ReplicaSet, ControllerRevision or pod may be owned by its workload instead.
    OwnedBy(String),
    /// Edited for this workload.
    Edited(String),
    /// It has the label [`names::RESTORING_MANAGERS`].
    RestoringManagers,
    /// Labelled as this Rollout's.
    Managed(String),
    /// A Rollout, autoscaler or copy of configuration for this workload, a command for this Rollout, or an EndpointSlice of this Service.
    For(String),
    /// A Service whose selector begins with this label.
    Selecting(String, String),
    /// A Rollout that splits the traffic of this Service.
    Splitting(String),
    /// A route that, as the user wrote it, has this Service as a backend.
    LeadingTo(Key),
    /// A Rollout or lane in mid-release.
    Releasing,
    /// A Rollout or lane that names a StatefulSet or DaemonSet, or one of those that has Laneway's labels.
    InPlace,
    /// A Rollout or lane that orders nodes by their labels.
    OrderingNodes,
    /// A ResourceQuota that counts every pod.
    Limiting,
    /// A route that names this Gateway.
    Under(Key),
    /// A ConfigMap that Laneway has made for this purpose, but not for a route.
    Generated(String),
    /// A ConfigMap with the last good version of a route. There is one for each route.
    KeptRoute,
    /// Of concern to the built-in router. Unlike [`IndexKey::All`], it wakes its readers for any change.
    BuiltIn,
}

/// It stands for an index key or a question, in a fraction of the memory. With a secret seed, none can be made to collide.
pub type Mark = u64;

pub fn mark(value: impl Hash) -> Mark {
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    SEED.hash_one(value)
}

pub fn of(kind: &Kind, object: &Value) -> Vec<IndexKey> {
    let of_workload = controller_of(object).filter(|owner| Kind::WORKLOADS.contains(&kind_of(owner)));
    let of_workload = of_workload.map(|owner| IndexKey::OwnedBy(names::config_map(&owner.name)));
    if [Kind::POD_METADATA, Kind::CONTROLLER_REVISION].contains(kind) {
        let kept = || Some(IndexKey::OwnedBy(object.annotation(names::OWNER)?.to_owned()));
        return Vec::from_iter(of_workload.or_else(kept));
    }
    if kind.is_metadata() {
        return Vec::from_iter(CopyRecord::of(object).map(|record| IndexKey::For(record.workload)));
    }
    let record = Record::of(object);
    let generated = object.label(names::GENERATED);
    let spec = &object["spec"];
    let mut index_keys: Vec<_> = record.workloads().map(|name| IndexKey::Edited(name.to_owned())).collect();
    match controller_of(object) {
        Some(owner) if kind_of(&owner) == Kind::CONFIG_MAP => index_keys.push(IndexKey::OwnedBy(owner.name)),
        _ if *kind == Kind::REPLICA_SET => index_keys.extend(of_workload),
        _ => {}
    }
    if let Some(index_key) = object.annotation(names::OWNER).map(|name| IndexKey::OwnedBy(name.to_owned()))
        && generated.is_some()
        && !index_keys.contains(&index_key)
    {
        index_keys.push(index_key);
    }
    index_keys.extend(object.label(names::MANAGED).map(|rollout| IndexKey::Managed(rollout.to_owned())));
    index_keys.extend(object.label(names::RESTORING_MANAGERS).map(|_| IndexKey::RestoringManagers));
    let built_in_makes = [names::SPLIT, names::POLICY, names::GATEWAY];
    let mut is_built_in = *kind == Kind::POD
        || Kind::STANDING.contains(kind)
        || *kind == Kind::GATEWAY && gateway::has_our_class(object)
        || generated.is_some_and(|label| built_in_makes.contains(&label))
        || record.splits().next().is_some();
    let for_name = |name: &str| IndexKey::For(name.to_owned());
    if *kind == Kind::CONFIG_MAP {
        if owners_of(object).iter().any(|owner| route::KINDS.contains(&owner.kind.as_str())) {
            index_keys.extend((generated == Some(names::KEPT)).then_some(IndexKey::KeptRoute));
        } else {
            index_keys.extend(generated.map(|purpose| IndexKey::Generated(purpose.to_owned())));
        }
    } else if *kind == Kind::COMMAND {
        index_keys.extend(spec["targetRef"]["name"].as_str().map(for_name));
    } else if *kind == Kind::TARGET_GROUP_BINDING {
        index_keys.extend(spec["serviceRef"]["name"].as_str().map(for_name));
    } else if *kind == Kind::ENDPOINT_SLICE {
        index_keys.extend(object.label("kubernetes.io/service-name").map(for_name));
    } else if [Kind::AUTOSCALER, Kind::VERTICAL_AUTOSCALER].contains(kind) {
        index_keys.extend(autoscaler::target(object)["name"].as_str().map(for_name));
    } else if *kind == Kind::RESOURCE_QUOTA && spec["scopes"].is_null() && spec["scopeSelector"].is_null() {
        index_keys.push(IndexKey::Limiting);
    } else if in_place::KINDS.contains(kind) && object.label(names::MANAGED).or(object.label(names::HELD)).is_some() {
        index_keys.push(IndexKey::InPlace);
    } else if *kind == Kind::SERVICE {
        let first = spec["selector"].labels().into_iter().find(|(name, _)| name != names::HASH);
        index_keys.extend(first.map(|(name, value)| IndexKey::Selecting(name, value)));
    } else if Kind::RELEASES.contains(kind) {
        index_keys.extend(member_specs(object).map(|member| for_name(member["workloadRef"]["name"].text())));
        if workloads_with_kinds(object).any(|(kind, _)| in_place::KINDS.contains(&kind)) {
            index_keys.push(IndexKey::InPlace);
        }
        if !spec["nodeOrder"].items().is_empty() {
            index_keys.push(IndexKey::OrderingNodes);
        }
        if object["status"]["release"].is_object() {
            index_keys.push(IndexKey::Releasing);
        }
        index_keys.extend(split_services(object).into_iter().map(|service| IndexKey::Splitting(service.to_owned())));
    } else if [Kind::HTTP_ROUTE, Kind::GRPC_ROUTE].contains(kind) {
        let reports = object["status"]["parents"].items();
        is_built_in = reports.iter().any(|report| report["controllerName"] == gateway::CONTROLLER);
        let gateways = spec["parentRefs"].items().iter().filter_map(|parent| gateway_of(object, parent));
        index_keys.extend(gateways.map(IndexKey::Under));
    }
    index_keys.extend(laneway_routers::hosts_of(kind, object).into_iter().map(IndexKey::Hosting));
    if let Some(backend) = laneway_routers::backend_of(kind)
        && generated.is_none()
    {
        let is_edited = object.label(names::EDITED).is_some();
        let services = if is_edited { backend.services(&unedited(object)) } else { backend.services(object) };
        index_keys.extend(BTreeSet::from_iter(services).into_iter().map(IndexKey::LeadingTo));
    }
    if is_built_in {
        index_keys.push(IndexKey::BuiltIn);
    }
    index_keys
}

/// The Gateway that a route's parent is, if it is one.
pub fn gateway_of(route: &Value, parent: &Value) -> Option<Key> {
    ParentRef::deserialize(parent).ok()?.gateway(&route.key())
}
