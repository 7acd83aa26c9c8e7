//! The objects that run a Gateway's Envoy.

use std::collections::BTreeSet;

use laneway_api::{
    digest::digest,
    gateway::{self, Infrastructure},
    json::{Json, Labels},
    kind::Kind,
};
use laneway_routers::Objects;
use laneway_routing::proxy::{Identity, Listener};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Families,
    envoy::{Envoy, XDS_PORT},
    generated,
};
use crate::{
    model::owners::{as_controller, controller_of, is_controlled_by},
    names,
    store::{IndexKey, Reader},
    write::Write,
};

/// The annotations of a Gateway's account, from which `laneway bootstrap` learns of the xDS server.
pub const ANCHOR: &str = "laneway.dev/xds-authority";
pub const ADDRESS: &str = "laneway.dev/xds-address";
/// The annotation that remembers which labels and annotations came from `infrastructure`.
const GIVEN: &str = "laneway.dev/infrastructure";
pub const KINDS: [Kind; 4] = [Kind::ACCOUNT, Kind::SERVICE, Kind::DEPLOYMENT, Kind::BUDGET];

pub fn exposure(gateway: &Value) -> &str {
    gateway.annotation(gateway::EXPOSURE).unwrap_or(gateway::EXPOSURES[0])
}

/// The Gateway's own object of that kind.
pub fn owned(reader: &Reader<'_>, gateway: &Value, kind: &Kind) -> Option<Value> {
    reader.get(kind, &Identity::of_gateway(&gateway.key()).0).filter(|object| is_controlled_by(object, gateway))
}

fn wanted(kind: &Kind, gateway: &Value, listeners: &[Listener], envoy: &Envoy) -> Option<Value> {
    let name = Identity::of_gateway(&gateway.key()).0.name;
    if *kind == Kind::ACCOUNT {
        let address = format!("{}:{XDS_PORT}", envoy.host);
        return Some(json!({"metadata": {"annotations": {ANCHOR: envoy.anchor, ADDRESS: address}}}));
    } else if exposure(gateway) == gateway::EXTERNAL {
        return None;
    }
    let selector = json!({names::PROXY: names::GATEWAY, "laneway.dev/gateway": name});
    let spec = if *kind == Kind::SERVICE {
        // A listener that is closed for now keeps its port, and so its place in a load balancer.
        let mut ports = BTreeSet::from_iter(listeners.iter().map(|listener| listener.written.port.get()));
        ports.remove(&Listener::STATUS_PORT);
        if ports.is_empty() {
            return None;
        }
        let ports = Vec::from_iter(ports.iter().map(|port| json!({"name": format!("port-{port}"), "port": port})));
        let mut spec = json!({"type": exposure(gateway), "selector": selector, "ports": ports});
        if envoy.families == Families::Both {
            spec.put(&["ipFamilyPolicy"], "PreferDualStack");
        }
        spec
    } else if *kind == Kind::BUDGET {
        json!({"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": {"matchLabels": selector}})
    } else {
        let mut template = envoy.gateway(&gateway.key(), &name);
        json_patch::merge(&mut template, &json!({"metadata": {"labels": selector}}));
        let spread = json!({"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {"matchLabels": selector}});
        template.put(&["spec", "topologySpreadConstraints"], vec![spread]);
        json!({"selector": {"matchLabels": selector}, "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}, "template": template})
    };
    Some(json!({"spec": spec}))
}

/// Puts `given` beneath the object's own metadata, and beneath its pods'.
fn with_metadata(given: &Value, object: Value) -> Value {
    let mut base = json!({"metadata": given});
    if object["spec"]["template"].is_object() {
        base.put(&["spec", "template", "metadata"], given.clone());
    }
    overlay(&mut base, object);
    base
}

/// Unlike a merge patch, it keeps nulls.
fn overlay(base: &mut Value, top: Value) {
    match (base, top) {
        (Value::Object(base), Value::Object(top)) => {
            for (field, value) in top {
                overlay(base.entry(field).or_insert(Value::Null), value);
            }
        }
        (base, top) => *base = top,
    }
}

/// An object is written only when what is wanted of it changes. So its replicas, for one, are the user's to set.
pub fn writes(reader: &Reader<'_>, gateway: &Value, listeners: &[Listener], envoy: &Envoy) -> Vec<Write> {
    let Infrastructure { mut labels, annotations, .. } =
        Deserialize::deserialize(&gateway["spec"]["infrastructure"]).unwrap_or_default();
    labels.remove(names::SIDECAR);
    if gateway.name().len() <= names::LONGEST_LABEL {
        labels.insert("gateway.networking.k8s.io/gateway-name".to_owned(), gateway.key().name);
    }
    let given = json!({"labels": labels, "annotations": annotations});
    let key = Identity::of_gateway(&gateway.key()).0;
    let nulls = |all: &Labels| Value::from_iter(all.keys().map(|name| (name.clone(), Value::Null)));
    let remembered = json!({"labels": nulls(&labels), "annotations": nulls(&annotations)}).to_string();
    let write = |kind: Kind| {
        let actual = owned(reader, gateway, &kind);
        let Some(object) = wanted(&kind, gateway, listeners, envoy) else { return actual.as_ref().map(Write::delete) };
        let mut object = with_metadata(&given, object);
        let stamp = digest(&object);
        object.set_label(names::GENERATED, names::GATEWAY);
        object.set_annotation(names::DIGEST, stamp.as_str());
        object.set_annotation(GIVEN, remembered.as_str());
        let Some(actual) = actual else {
            if kind == Kind::DEPLOYMENT {
                object.put(&["spec", "replicas"], 2);
            }
            return Some(Write::Create(generated::object(&kind, &key, names::GATEWAY, as_controller(gateway), object)));
        };
        let before = serde_json::from_str(actual.annotation(GIVEN).unwrap_or("")).unwrap_or(json!({}));
        let is_outdated = actual.annotation(names::DIGEST) != Some(&stamp);
        is_outdated.then(|| Write::patch(&actual, with_metadata(&before, object)))
    };
    KINDS.into_iter().filter_map(write).collect()
}

/// Deletes what still runs for a Gateway that has gone over to another class.
pub fn abandoned(reader: &Reader<'_>) -> Vec<Write> {
    let has_left = |object: &Value| {
        let owner = reader.get(&Kind::GATEWAY, &object.key().sibling(&controller_of(object).unwrap_or_default().name));
        object.label(names::GENERATED) == Some(names::GATEWAY)
            && owner.is_some_and(|gateway| !gateway::has_our_class(&gateway))
    };
    let running = KINDS.into_iter().filter(|kind| *kind != Kind::ACCOUNT);
    let objects = running.flat_map(|kind| reader.find(&kind, None, IndexKey::BuiltIn));
    objects.filter(has_left).map(|object| Write::delete(&object)).collect()
}
