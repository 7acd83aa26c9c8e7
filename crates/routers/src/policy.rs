//! Policies that are attached by name, which a generated rule, route or Service would escape.

use laneway_api::{digest::digest, json::Json, kind::Kind, problem::Invalid};
use serde_json::{Value, json};

use crate::{objects::Objects, split::Split};

fn targets(policy: &Value) -> impl Iterator<Item = &Value> {
    policy["spec"]["targetRefs"].items().iter().chain(policy["spec"].get("targetRef"))
}

/// The same policy for the Service `twin`, if this one is attached to `service`.
pub fn copy_for(policy: &Value, service: &str, twin: &str) -> Option<Value> {
    let is_service = |target: &&Value| {
        target["kind"] == *Kind::SERVICE.name
            && ["", "core"].contains(&target["group"].text())
            && target["name"] == service
    };
    let mut own = Vec::from_iter(targets(policy).filter(is_service).cloned());
    own.iter_mut().for_each(|target| target.put(&["name"], twin));
    let first = own.first()?.clone();
    let mut spec = policy["spec"].clone();
    spec.remove(&["targetSelectors"]);
    spec.remove(&["targetRef"]);
    if spec["targetRefs"].is_array() {
        spec.put(&["targetRefs"], own);
    } else {
        spec.put(&["targetRef"], first);
    }
    let name = format!("{twin}-{}", digest(&policy.key().name));
    Some(json!({"apiVersion": policy["apiVersion"], "kind": policy["kind"], "metadata": {"name": name}, "spec": spec}))
}

/// Refuses a split whose requests would get past a policy. `rules` are the names of the rules that it derives from.
pub fn check(split: &Split, route: &Value, rules: &[&str], objects: &dyn Objects) -> Result<(), Invalid> {
    let id = route.id();
    let derives = split.has_managed_routes();
    let (policies, unreadable) = objects.policies(&id.key.namespace);
    for policy in &policies {
        let spec = &policy["spec"];
        let escape = |what: String, remedy: &str| {
            Err(Invalid::new(format!("{} is attached to {what} would escape it", policy.id()), remedy))
        };
        for target in targets(policy) {
            let kind = target["kind"].text();
            let name = target["name"].text();
            let on_route = derives && kind == id.kind && name == id.key.name;
            match target["sectionName"].as_str() {
                Some(section) if on_route && rules.contains(&section) => {
                    let what = format!("the rule `{section}`, and a managed route");
                    return escape(what, "attach it to the whole route, and give that rule a route of its own");
                }
                None if on_route && split.apart => return escape(format!("{id}, and an overlay"), IN_PLACE),
                _ => {}
            }
        }
        if derives && split.apart && spec["targetSelectors"].items().iter().any(|selector| selector["kind"] == id.kind)
        {
            return escape("routes by label, and an overlay".to_owned(), IN_PLACE);
        }
    }
    match unreadable.first() {
        Some(kind) => Err(Invalid::new(
            format!("the canary might escape a {kind}, which Laneway may not read"),
            format!("let the controller list, watch, create and delete that kind of `{}`", kind.group),
        )),
        None => Ok(()),
    }
}

const IN_PLACE: &str = "set `externallyManaged: true` on the canary route";
