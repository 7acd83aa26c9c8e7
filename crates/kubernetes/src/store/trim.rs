//! What is kept of each kind. A change to anything else wakes nobody.

use laneway_api::{gateway, json::Json, kind::Kind, meta::Key, status::Revision};
use serde_json::{Value, json};

use crate::names;

/// A field that stands for the pod template of a Deployment or ReplicaSet.
pub const REVISION: &str = "revision";
/// The field of a ReplicaSet's status that says why it cannot make its pods.
pub const FAILURE: &str = "failure";
/// The fields that stand for the endpoints of an EndpointSlice. A leaving pod is terminating, and still serves.
pub const READY_PODS: &str = "readyPods";
pub const LEAVING_PODS: &str = "leavingPods";
/// Each endpoint as its address, its pod and its health: 0 if it is ready, 1 if it is leaving, and otherwise 2.
pub const ADDRESSES: &str = "addresses";
/// The ports of an EndpointSlice or a pod, by name.
pub const PORTS: &str = "ports";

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
    if [Kind::GATEWAY_CLASS, Kind::INGRESS_CLASS, Kind::DEFINITION, Kind::WEBHOOKS, Kind::NAMESPACE].contains(kind) {
        Key::new("", key.name)
    } else {
        key
    }
}

pub fn trim(kind: &Kind, mut object: Value) -> Value {
    let mut annotations = object["metadata"]["annotations"].labels();
    annotations.retain(|name, _| match kind {
        _ if [Kind::ROLLOUT, Kind::LANE, Kind::INGRESS, Kind::INGRESS_CLASS].contains(kind) => {
            !name.starts_with("kubectl.kubernetes.io/")
        }
        _ if *kind == Kind::REPLICA_SET => name == names::NUMBER || name == names::OWNER,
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
        let conditions = object["status"]["conditions"].items();
        let failure = conditions.iter().find(|one| one["type"] == "ReplicaFailure" && one["status"] == "True");
        let failure = failure.map(|condition| condition["message"].clone());
        keep(&mut object, "status", &["observedGeneration", "replicas", "availableReplicas", "updatedReplicas"]);
        if let Some(message) = failure {
            object.put(&["status", FAILURE], message);
        }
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
        let ready = pods(|is| is["ready"] != false);
        let leaving = pods(|is| is["terminating"] == true && is["serving"] != false);
        let name = &object["metadata"]["name"];
        let namespace = &object["metadata"]["namespace"];
        let metadata = json!({"name": name, "namespace": namespace, "labels": object["metadata"]["labels"]});
        let address = |endpoint: &Value| {
            let is = &endpoint["conditions"];
            let health = if is["ready"] != false {
                0
            } else {
                2 - u8::from(is["terminating"] == true && is["serving"] != false)
            };
            json!([endpoint["addresses"][0], endpoint["targetRef"]["name"], health])
        };
        let addresses = object["endpoints"].items().iter().filter(|_| object["addressType"] != "FQDN").map(address);
        let addresses = Vec::from_iter(addresses);
        let ports = by_name(object["ports"].items().iter(), "port");
        object =
            json!({"metadata": metadata, READY_PODS: ready, LEAVING_PODS: leaving, ADDRESSES: addresses, PORTS: ports});
    } else if *kind == Kind::POD {
        let containers = ["containers", "initContainers"].into_iter().flat_map(|field| object["spec"][field].items());
        let ports = by_name(containers.flat_map(|container| container["ports"].items()), "containerPort");
        let ready =
            object["status"]["conditions"].items().iter().any(|one| one["type"] == "Ready" && one["status"] == "True");
        object.put(&[PORTS], ports);
        object.put(&["status", "ready"], ready);
        keep(&mut object, "spec", &["serviceAccountName"]);
        keep(&mut object, "status", &["phase", "ready"]);
    } else if [Kind::SERVICE, Kind::BUDGET, Kind::GATEWAY, Kind::INGRESS].contains(kind) {
        let is_ours = object["spec"]["gatewayClassName"] == gateway::CLASS
            || object.label(names::GENERATED) == Some(names::GATEWAY);
        if !is_ours {
            object.remove(&["status"]);
        }
    }
    object
}

fn by_name<'a>(ports: impl Iterator<Item = &'a Value>, number: &str) -> Value {
    ports.map(|port| (port["name"].text().to_owned(), port[number].clone())).collect()
}

fn keep(object: &mut Value, part: &str, fields: &[&str]) {
    if let Some(part) = object.get_mut(part).and_then(Value::as_object_mut) {
        part.retain(|field, _| fields.contains(&field.as_str()));
    }
}
