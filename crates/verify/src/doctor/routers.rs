//! The routers of a cluster, each with the command that verifies it.

use laneway_api::{json::Json, kind::Kind};
use laneway_kubernetes::{Cluster, ClusterError};
use serde_json::Value;

use super::unchecked;
use crate::{
    gateway::Gateway,
    report::{Checked, Outcome},
};

/// The routers that are known only by a kind of theirs, with the options of `verify`.
const BY_KIND: [(Kind, &str, &str); 4] = [
    (Kind::VIRTUAL_SERVICE, "Istio", "--mesh istio"),
    (Kind::SERVICE_PROFILE, "Linkerd", "--mesh linkerd"),
    (Kind::INGRESS_ROUTE, "Traefik", "--traefik-entry-point NAME --address HOST:PORT"),
    (Kind::MAPPING, "Emissary", "--emissary --address HOST:PORT"),
];

/// Nothing, if the cluster lacks the kind.
async fn list(cluster: &Cluster, kind: &Kind, namespace: &str) -> Checked<Option<Vec<Value>>> {
    match cluster.list(kind, namespace, "").await {
        Ok(objects) => Ok(Some(objects)),
        Err(ClusterError::NotFound) => Ok(None),
        Err(error) => Err(unchecked(error)),
    }
}

fn gateway(object: &Value) -> String {
    let class = Gateway::read(object).spec.gateway_class_name;
    format!("Gateway {0} of the class {class}: `laneway verify --gateway {0}`", object.key())
}

fn ingress_class(object: &Value) -> String {
    let controller = object["spec"]["controller"].text();
    format!("IngressClass {0} of {controller}: `laneway verify --ingress-class {0}`", object.name())
}

pub async fn find(cluster: &Cluster) -> Vec<Checked> {
    let mut found = Vec::new();
    for (kind, describe) in [(Kind::GATEWAY, gateway as fn(&Value) -> String), (Kind::INGRESS_CLASS, ingress_class)] {
        match list(cluster, &kind, "").await {
            Ok(objects) => found.extend(objects.iter().flatten().map(describe).map(Ok)),
            Err(finding) => found.push(Err(finding)),
        }
    }
    for (kind, router, options) in BY_KIND {
        match list(cluster, &kind, cluster.namespace()).await {
            Ok(Some(_)) => found.push(Ok(format!("{router}'s definitions are there: `laneway verify {options}`"))),
            Ok(None) => {}
            Err(finding) => found.push(Err(finding)),
        }
    }
    if found.is_empty() {
        found.push(Err(Outcome::Warning.because("none was found; create a Gateway of the class `laneway`")));
    }
    found
}
