//! Copying a rule's requests to the canary: by a filter, or on Traefik, where that fails the rule, by a TraefikService.

use laneway_api::{digest::digest, json::Json, kind::Kind, problem::Invalid, share::Share, table::Entry};
use serde_json::{Value, json};

use super::BACKENDS;
use super::view::HTTP_ROUTE;
use crate::{
    split::Split,
    traefik::{services, view::TRAEFIK_SERVICE},
};

const MOST_FILTERS: usize = 16;

fn port<'a>(split: &Split, namespace: &str, rule: &'a Value) -> Result<&'a Value, Invalid> {
    if BACKENDS.of(rule).iter().any(|backend| !backend["filters"].items().is_empty()) {
        return Err(Invalid::new("a mirror's copies would miss the backend's own filters", "move them to the rule"));
    }
    Ok(&BACKENDS.mirrored(split, namespace, rule, "/port")?["port"])
}

pub fn by_filter(split: &Split, namespace: &str, share: Share, rule: &mut Value) -> Result<(), Invalid> {
    let port = port(split, namespace, rule)?;
    let mut mirror = json!({"backendRef": {"group": "", "kind": "Service", "name": split.canary, "port": port}});
    if share != Share::ALL {
        mirror.put(&["fraction"], json!({"numerator": share.millionths(), "denominator": Share::ALL.millionths()}));
    }
    let mut filters = rule["filters"].items().to_vec();
    filters.push(json!({"type": "RequestMirror", "requestMirror": mirror}));
    if filters.len() > MOST_FILTERS {
        return Err(Invalid::new(format!("the rule would have more than {MOST_FILTERS} filters"), "give it fewer"));
    }
    rule.put(&["filters"], filters);
    Ok(())
}

/// Returns the TraefikServices, which carry the entry's weights too.
pub fn by_traefik(split: &Split, route: &Value, entry: &Entry, rule: &mut Value) -> Result<Vec<Value>, Invalid> {
    let backends = json!({"services": [{"name": split.service, "port": port(split, &route.key().namespace, rule)?}]});
    let (entrance, generated) = services::carry(split, route, entry, &mut backends.clone())?;
    rule.put(&[BACKENDS.list], Vec::from_iter(entrance.iter().map(|service| backend(&service["name"]))));
    Ok(generated)
}

fn backend(name: &Value) -> Value {
    json!({"group": Kind::TRAEFIK_SERVICE.group, "kind": Kind::TRAEFIK_SERVICE.name, "name": name, "weight": 1})
}

/// A route that serves nothing, and whose status tells whether Traefik has its CRD provider on. Without that provider,
/// a rule that names a TraefikService answers 500.
pub fn probe(split: &Split, route: &Value) -> Vec<Value> {
    let mark = digest(&(&split.workload, route.id()));
    let key = route.key().sibling(&format!("laneway-probe-{mark}"));
    let nothing = json!({"weighted": {"services": [{"kind": Kind::TRAEFIK_SERVICE.name, "name": "noop@internal"}]}});
    let matched = json!({
        "path": {"type": "Exact", "value": format!("/{}", key.name)},
        "headers": [{"type": "Exact", "name": "laneway-probe", "value": mark}],
    });
    let mut spec = route["spec"].clone();
    spec.put(&["rules"], json!([{"matches": [matched], "backendRefs": [backend(&json!(key.name))]}]));
    vec![TRAEFIK_SERVICE.object(&key, nothing), HTTP_ROUTE.object(&key, spec)]
}
