//! What is kept of each kind. A change to anything else wakes nobody.

use laneway_api::{json::Json, kind::Kind, meta::Key, status::Revision};
use serde_json::{Value, json};

use crate::names;

/// A field that stands for the pod template of a Deployment or ReplicaSet.
pub const REVISION: &str = "revision";
/// The fields that stand for the endpoints of an EndpointSlice. A leaving pod is terminating, and still serves.
pub const READY_PODS: &str = "readyPods";
pub const LEAVING_PODS: &str = "leavingPods";

const METADATA: [&str; 9] = [
    "name",
    "namespace",
    "uid",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "labels",
    "ownerReferences",
    "finalizers",
];

/// How the annotations begin with which routers are told how to treat a Service or route.
const INHERITED: [&str; 10] = [
    "kubernetes.io/ingress.class",
    "traefik.ingress.kubernetes.io/",
    "service.kubernetes.io/topology-",
    "networking.istio.io/",
    "retry.linkerd.io/",
    "timeout.linkerd.io/",
    "balancer.linkerd.io/",
    "config.linkerd.io/",
    "konghq.com/",
    "projectcontour.io/",
];

/// Whether a generated object gets this annotation from the one that it is modelled on.
pub fn is_inherited(annotation: &str) -> bool {
    INHERITED.iter().any(|prefix| annotation.starts_with(prefix))
}

/// An object that belongs to no namespace has an empty one.
pub fn key_of(kind: &Kind, object: &Value) -> Key {
    let key = object.key();
    if [Kind::GATEWAY_CLASS, Kind::INGRESS_CLASS, Kind::DEFINITION, Kind::WEBHOOKS].contains(kind) {
        Key::new("", key.name)
    } else {
        key
    }
}

pub fn trim(kind: &Kind, mut object: Value) -> Value {
    let mut annotations = object["metadata"]["annotations"].labels();
    annotations.retain(|name, _| match kind {
        _ if [Kind::ROLLOUT, Kind::INGRESS, Kind::INGRESS_CLASS].contains(kind) => {
            !name.starts_with("kubectl.kubernetes.io/")
        }
        _ if *kind == Kind::REPLICA_SET => name == names::NUMBER,
        _ => name.starts_with("laneway.dev/") || is_inherited(name),
    });
    keep(&mut object, "metadata", &METADATA);
    if !annotations.is_empty() {
        object.put(&["metadata", "annotations"], json!(annotations));
    }
    if [Kind::DEPLOYMENT, Kind::REPLICA_SET].contains(kind) {
        let template = &object["spec"]["template"];
        let mut revision: Revision = names::revision(template);
        // A canary's own metadata makes no new revision.
        if let Some(name) = object.label(names::REVISION).filter(|_| *kind == Kind::REPLICA_SET) {
            revision.name = name.to_owned();
        }
        // Only a held template is ever copied.
        if object["spec"]["paused"] != true {
            let labels = template["metadata"]["labels"].clone();
            object.put(&["spec", "template"], json!({"metadata": {"labels": labels}}));
        }
        object.put(&[REVISION], json!(revision));
        keep(&mut object, "status", &["observedGeneration", "replicas", "availableReplicas", "updatedReplicas"]);
    }
    if *kind == Kind::REPLICA_SET {
        keep(&mut object, "spec", &["replicas", "template"]);
    } else if *kind == Kind::JOB {
        object.remove(&["spec"]);
        keep(&mut object, "status", &["conditions"]);
    } else if *kind == Kind::ENDPOINT_SLICE {
        let pods = |holds: fn(&Value) -> bool| {
            let endpoints = object["endpoints"].items().iter().filter(|endpoint| holds(&endpoint["conditions"]));
            let pods = endpoints.map(|endpoint| &endpoint["targetRef"]).filter(|target| target["kind"] == "Pod");
            Vec::from_iter(pods.map(|pod| &pod["name"]))
        };
        let (ready, leaving) =
            (pods(|is| is["ready"] != false), pods(|is| is["terminating"] == true && is["serving"] != false));
        let (name, namespace) = (&object["metadata"]["name"], &object["metadata"]["namespace"]);
        let metadata = json!({"name": name, "namespace": namespace, "labels": object["metadata"]["labels"]});
        object = json!({"metadata": metadata, READY_PODS: ready, LEAVING_PODS: leaving});
    } else if [Kind::SERVICE, Kind::BUDGET, Kind::GATEWAY, Kind::INGRESS].contains(kind) {
        object.remove(&["status"]);
    }
    object
}

fn keep(object: &mut Value, part: &str, fields: &[&str]) {
    if let Some(part) = object.get_mut(part).and_then(Value::as_object_mut) {
        part.retain(|field, _| fields.contains(&field.as_str()));
    }
}
