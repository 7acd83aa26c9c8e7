//! Where a rule sends requests: dividing that between the versions, mirroring it, and putting it back.

use laneway_api::{json::Json, kind::Kind, problem::Invalid, share::Share};
use serde_json::{Value, json};

use crate::{
    Memo, Split,
    weights::{self, Replaced, Weighed},
};

const LARGEST_WEIGHT: u64 = 1_000_000;
const MOST: usize = 16;

pub fn of(rule: &Value) -> &[Value] {
    rule["backendRefs"].items()
}

fn weight(backend: &Value) -> u64 {
    backend["weight"].as_u64().unwrap_or(1)
}

/// Whether the backend is that Service, and gets any request.
pub fn serves(backend: &Value, namespace: &str, service: &str) -> bool {
    backend["name"] == service
        && backend["kind"].text_or(&Kind::SERVICE.name) == Kind::SERVICE.name
        && ["", "core"].contains(&backend["group"].text())
        && backend["namespace"].text_or(namespace) == namespace
        && weight(backend) > 0
}

/// A version without a share is left out, since some routers fail a rule that names a Service with no endpoint.
pub fn divide(split: &Split, namespace: &str, canary: Share, rule: &mut Value) -> Result<Vec<Replaced>, Invalid> {
    let weigh =
        |backend: &Value| Weighed { weight: weight(backend), split: serves(backend, namespace, &split.service) };
    let parts = weights::divide(&Vec::from_iter(of(rule).iter().map(weigh)), canary, LARGEST_WEIGHT)?;
    let (mut divided, mut replaced) = (Vec::new(), Vec::new());
    for (backend, (kept, given)) in of(rule).iter().zip(parts) {
        let name = backend["name"].text();
        replaced.push(Replaced { backend: name.to_owned(), written: backend["weight"].as_u64(), set: kept + given });
        for (name, weight, wanted) in [(name, kept, kept > 0 || given == 0), (&split.canary, given, given > 0)] {
            let mut part = backend.clone();
            part.put(&["name"], name);
            part.put(&["weight"], weight);
            divided.extend(wanted.then_some(part));
        }
    }
    if divided.len() > MOST {
        return Err(Invalid::new(format!("the rule would have more than {MOST} backends"), "give it fewer"));
    }
    rule.put(&["backendRefs"], divided);
    Ok(replaced)
}

/// The reverse of [`divide`].
pub fn reunite(split: &Split, memo: &Memo, index: usize, rule: &mut Value) {
    let is_canary = |backend: &Value| backend["name"] == split.canary;
    if !of(rule).iter().any(is_canary) {
        return;
    }
    let mut united: Vec<(Value, u64)> = Vec::new();
    let mut after_stable = false;
    for backend in of(rule) {
        match united.last_mut().filter(|_| is_canary(backend) && after_stable) {
            Some((_, total)) => *total = total.saturating_add(weight(backend)),
            None => united.push((backend.clone(), weight(backend))),
        }
        after_stable = backend["name"] == split.service && weight(backend) > 0;
    }
    for (backend, _) in united.iter_mut().filter(|(backend, _)| is_canary(backend)) {
        backend.put(&["name"], split.service.as_str());
    }
    let weights: Vec<(String, u64)> =
        united.iter().map(|(backend, weight)| (backend["name"].text().to_owned(), *weight)).collect();
    let restored = united.into_iter().zip(memo.recall(index, &weights)).map(|((mut backend, _), written)| {
        backend.remove(&["weight"]);
        written.into_iter().for_each(|written| backend.put(&["weight"], written));
        backend
    });
    rule.put(&["backendRefs"], Vec::from_iter(restored));
}

/// Copies `share` of the rule's requests to the canary, on the port that they go to.
pub fn mirror(split: &Split, namespace: &str, share: Share, rule: &mut Value) -> Result<(), Invalid> {
    let used: Vec<&Value> = of(rule).iter().filter(|backend| weight(backend) > 0).collect();
    let port = used.first().map_or(&Value::Null, |first| &first["port"]);
    let own = "give the Service a rule of its own, with one port";
    if !used.iter().all(|backend| serves(backend, namespace, &split.service)) {
        return Err(Invalid::new("a mirror would copy another backend's requests too", own));
    }
    if used.iter().any(|backend| backend["port"] != *port) {
        return Err(Invalid::new("the rule leads to several ports, and a mirror has one", own));
    }
    if used.iter().any(|backend| !backend["filters"].items().is_empty()) {
        return Err(Invalid::new("a mirror's copies would miss the backend's own filters", "move them to the rule"));
    }
    let mut mirror = json!({"backendRef": {"group": "", "kind": "Service", "name": split.canary, "port": port}});
    if share != Share::ALL {
        mirror.put(&["fraction"], json!({"numerator": share.millionths(), "denominator": Share::ALL.millionths()}));
    }
    let mut filters = rule["filters"].items().to_vec();
    filters.push(json!({"type": "RequestMirror", "requestMirror": mirror}));
    if filters.len() > MOST {
        return Err(Invalid::new(format!("the rule would have more than {MOST} filters"), "give it fewer"));
    }
    rule.put(&["filters"], filters);
    Ok(())
}
