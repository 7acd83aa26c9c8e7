//! The objects that a release makes, and the ConfigMap that owns them.
//!
//! The Rollout must not own them: deleting it would then remove a canary that still has traffic.

use laneway_api::{digest::digest, json::Json, kind::Kind, meta::Key};
use laneway_routers::{Objects, generated_kinds};
use serde_json::{Value, json};

use super::object::ReleaseObject;
use crate::{
    model::{
        owners::{as_controller, controller_of},
        remove_rest,
    },
    names,
    store::{IndexKey, Reader, is_inherited},
    write::Write,
};

/// How the labels begin by which a GitOps tool would take an object for its own, and prune it.
const TRACKING: [&str; 10] = [
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "applyset.kubernetes.io/",
    "argocd.argoproj.io/",
    "config.kubernetes.io/",
    "helm.sh/",
    "helm.toolkit.fluxcd.io/",
    "kapp.k14s.io/",
    "kustomize.toolkit.fluxcd.io/",
    "laneway.dev/",
];

/// The fields of a Service that say how its pods are reached, but for its ports.
const SERVICE_FIELDS: [&str; 6] = [
    "sessionAffinity",
    "sessionAffinityConfig",
    "internalTrafficPolicy",
    "trafficDistribution",
    "ipFamilies",
    "ipFamilyPolicy",
];

/// Gives `object` the labels and annotations of `model` that routers may go by.
pub fn modelled_on(model: &Value, mut object: Value) -> Value {
    let mut labels = model.all_labels();
    labels.retain(|name, _| !TRACKING.iter().any(|prefix| name.starts_with(prefix)));
    let mut annotations = model.all_annotations();
    annotations.retain(|name, _| is_inherited(name));
    annotations.extend(object.all_annotations());
    object.put(&["metadata", "labels"], json!(labels));
    object.put(&["metadata", "annotations"], json!(annotations));
    object
}

/// A Service with the ports and settings of `model`, and another name and selector.
pub fn service_like(model: &Value, name: &str, selector: Value) -> Value {
    let mut spec = json!({"selector": selector});
    for field in SERVICE_FIELDS {
        if let Some(value) = model["spec"].get(field) {
            spec.put(&[field], value.clone());
        }
    }
    if model["spec"]["clusterIP"] == "None" {
        spec.put(&["clusterIP"], "None");
    }
    let mut ports = model["spec"]["ports"].items().to_vec();
    for port in &mut ports {
        port.remove(&["nodePort"]);
    }
    if !ports.is_empty() {
        spec.put(&["ports"], ports);
    }
    modelled_on(model, json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}))
}

/// The name of the ConfigMap that a generated object belongs to.
pub fn config_map_of(object: &Value) -> Option<String> {
    object.annotation(names::OWNER).map(str::to_owned).or_else(|| Some(controller_of(object)?.name))
}

/// What has been made for one workload, but for the canary's pods.
pub struct Generated<'a> {
    release: &'a ReleaseObject,
    workload: Key,
    /// The ConfigMap `laneway-WORKLOAD`, which owns the canary and every other generated object.
    pub config_map: Option<Value>,
    /// The Services, policies, budget and routers' objects that stay as long as the canary.
    pub supporting: Vec<Value>,
    /// The objects that follow the route table, in the order in which they are safely deleted.
    pub overlays: Vec<Value>,
}

impl<'a> Generated<'a> {
    pub fn read(reader: &Reader<'_>, release: &'a ReleaseObject, workload: &Key) -> Self {
        let owner = workload.sibling(&names::config_map(&workload.name));
        let owned = || IndexKey::OwnedBy(owner.name.clone());
        let optional = |kind: &Kind| reader.glance(kind, Some(&owner.namespace), owned()).1;
        let mut all: Vec<Value> = generated_kinds().chain([Kind::BUDGET]).flat_map(|kind| optional(&kind)).collect();
        all.extend(reader.find(&Kind::SERVICE, Some(&owner.namespace), owned()));
        all.extend(reader.policy_kinds().iter().flat_map(optional));
        all.retain(|object| !object.is_being_deleted());
        let (overlays, supporting) =
            all.into_iter().partition(|object| object.label(names::GENERATED) == Some(names::ROUTE));
        let config_map = reader.get(&Kind::CONFIG_MAP, &owner).filter(|object| !object.is_being_deleted());
        Self { release, workload: workload.clone(), config_map, supporting, overlays }
    }

    /// A write that needs the ConfigMap, or first the one that makes it.
    pub fn with_config_map(&self, write: impl FnOnce(&Value) -> Write) -> Write {
        if let Some(config_map) = &self.config_map {
            return write(config_map);
        }
        let Key { namespace, name } = &self.workload;
        let labels = json!({names::GENERATED: names::LASTING, names::MANAGED: self.release.intent.key.name});
        Write::Create(json!({
            "apiVersion": "v1",
            "kind": Kind::CONFIG_MAP.name,
            "metadata": {"name": names::config_map(name), "namespace": namespace, "labels": labels},
            "data": {
                names::WORKLOAD: name,
                "note": "This owns the canary. Deleting it deletes pods that serve.",
                names::SPEC: self.release.valid_spec(),
            },
        }))
    }

    /// Keeps the last valid spec in the ConfigMap. A release goes on by that one after an edit that cannot be read.
    pub fn keep_spec(&self) -> Option<Write> {
        let config_map = self.config_map.as_ref()?;
        let spec = self.release.valid_spec()?;
        (config_map["data"][names::SPEC] != spec)
            .then(|| Write::patch(config_map, json!({"data": {names::SPEC: spec}})))
    }

    pub fn create(&self, mut object: Value) -> Write {
        self.with_config_map(|config_map| {
            object.put(&["metadata", "namespace"], self.workload.namespace.as_str());
            if object.label(names::GENERATED).is_none() {
                object.set_label(names::GENERATED, names::LASTING);
            }
            object.set_annotation(names::OWNER, config_map.name());
            object.put(&["metadata", "ownerReferences"], json!([as_controller(config_map)]));
            Write::Create(object)
        })
    }

    /// Makes `wanted`, or brings the object of that name among `existing` up to date.
    pub fn create_or_update(&self, mut wanted: Value, existing: &[Value]) -> Option<Write> {
        wanted.set_annotation(names::DIGEST, digest(&wanted));
        let is_same = |object: &&Value| object["kind"] == wanted["kind"] && object.name() == wanted.name();
        let Some(actual) = existing.iter().find(is_same) else { return Some(self.create(wanted)) };
        let parts = |object: &Value| json!([object["spec"], object["metadata"]["annotations"]]);
        if parts(&wanted).is_within(&parts(actual)) {
            return None;
        }
        if let Some(owner) = actual.annotation(names::OWNER) {
            wanted.set_annotation(names::OWNER, owner);
        }
        // A Service's other fields are the API server's, such as its address.
        let spec = if Kind::of(actual) == Kind::SERVICE { "/spec/selector" } else { "/spec" };
        for pointer in [spec, "/metadata/annotations"] {
            if let (Some(wanted), Some(actual)) = (wanted.pointer_mut(pointer), actual.pointer(pointer)) {
                remove_rest(wanted, actual);
            }
        }
        Some(Write::patch(actual, wanted))
    }
}
