//! The objects that a release makes, and the ConfigMap that owns them.
//!
//! The Rollout must not own them: deleting it would then remove a canary that still has traffic.

use laneway_api::{digest::digest, json::Json, kind::Kind};
use serde_json::{Value, json};

use super::{
    ReleaseView,
    deployment::{DeploymentView, as_controller},
    past::SPEC,
};
use crate::{names, store::is_inherited, write::Write};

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

/// Gives `object` the labels and annotations of `model` that routers may go by.
pub fn modelled_on(model: &Value, mut object: Value) -> Value {
    let mut labels = model["metadata"]["labels"].labels();
    labels.retain(|name, _| !TRACKING.iter().any(|prefix| name.starts_with(prefix)));
    let mut annotations = model["metadata"]["annotations"].labels();
    annotations.retain(|name, _| is_inherited(name));
    annotations.extend(object["metadata"]["annotations"].labels());
    object.put(&["metadata", "labels"], json!(labels));
    object.put(&["metadata", "annotations"], json!(annotations));
    object
}

impl ReleaseView<'_> {
    /// A write that needs the ConfigMap, or first the one that makes it.
    pub(super) fn with_config_map(&self, workload: &DeploymentView, write: impl FnOnce(&Value) -> Write) -> Write {
        workload.config_map.as_ref().map(write).unwrap_or_else(|| {
            let labels = json!({names::GENERATED: names::LASTING, names::MANAGED: self.release_object.intent.key.name});
            Write::Create(json!({
                "apiVersion": "v1",
                "kind": Kind::CONFIG_MAP.name,
                "metadata": {"name": names::config_map(workload.name()), "namespace": workload.key.namespace, "labels": labels},
                "data": {
                    "workload": workload.name(),
                    "note": "This owns the canary. Deleting it deletes pods that serve.",
                    SPEC: self.sound_spec(),
                },
            }))
        })
    }

    pub(super) fn create(&self, workload: &DeploymentView, mut object: Value) -> Write {
        self.with_config_map(workload, |config_map| {
            object.put(&["metadata", "namespace"], workload.key.namespace.as_str());
            if object.label(names::GENERATED).is_none() {
                object.put(&["metadata", "labels", names::GENERATED], names::LASTING);
            }
            object.put(&["metadata", "annotations", names::OWNER], config_map.key().name);
            object.put(&["metadata", "ownerReferences"], json!([as_controller(config_map)]));
            Write::Create(object)
        })
    }

    /// Makes `wanted`, or brings the one among `existing` that has its name up to date.
    pub(super) fn provide(&self, workload: &DeploymentView, mut wanted: Value, existing: &[Value]) -> Option<Write> {
        let stamp = digest(&wanted);
        wanted.put(&["metadata", "annotations", names::DIGEST], stamp.as_str());
        let same = |object: &&Value| object["kind"] == wanted["kind"] && object.key().name == wanted.key().name;
        let Some(actual) = existing.iter().find(same) else { return Some(self.create(workload, wanted)) };
        let parts = |object: &Value| json!([object["spec"], object["metadata"]["annotations"]]);
        if parts(&wanted).is_within(&parts(actual)) {
            return None;
        }
        if let Some(owner) = actual["metadata"]["annotations"].get(names::OWNER) {
            wanted.put(&["metadata", "annotations", names::OWNER], owner.clone());
        }
        // A Service's other fields are the API server's, such as its address.
        let spec = if Kind::of(actual) == Kind::SERVICE { "/spec/selector" } else { "/spec" };
        for pointer in [spec, "/metadata/annotations"] {
            wanted
                .pointer_mut(pointer)
                .zip(actual.pointer(pointer))
                .into_iter()
                .for_each(|(wanted, actual)| remove_rest(wanted, actual));
        }
        Some(Write::patch(actual, wanted))
    }
}

/// Makes a merge patch remove what it does not set.
pub fn remove_rest(patch: &mut Value, actual: &Value) {
    if let (Value::Object(patch), Value::Object(actual)) = (patch, actual) {
        actual.iter().for_each(|(field, value)| remove_rest(patch.entry(field).or_insert(Value::Null), value));
    }
}
