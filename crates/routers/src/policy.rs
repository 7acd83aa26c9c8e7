//! Policies that are attached by name, which a generated rule, route or Service would escape.

use laneway_api::{
    digest::digest,
    json::Json,
    kind::Kind,
    problem::{Invalid, refuse},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    backend_list::Splitter,
    edit::{with, without},
    objects::Objects,
    view::{self, Reference},
};

const IN_PLACE: &str = "set `externallyManaged: true` on the canary route";

/// What a policy is attached to. Its references stay raw, because they are copied.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PolicySpec<'a> {
    target_refs: Vec<Value>,
    target_ref: Option<Value>,
    #[serde(borrow)]
    target_selectors: Vec<Reference<'a>>,
}

impl PolicySpec<'_> {
    fn targets(&self) -> impl Iterator<Item = &Value> {
        self.target_refs.iter().chain(&self.target_ref)
    }
}

/// The same policy for the Service `twin`, if this one is attached to `service`.
pub fn copy_for(policy: &Value, service: &str, twin: &str) -> Option<Value> {
    let is_service = |target: &&Value| {
        let target: Reference<'_> = view::read(target);
        target.is_kind(&Kind::SERVICE) && target.is_in_core_group() && target.name == service
    };
    let attached: PolicySpec<'_> = view::spec(policy);
    let targets = Vec::from_iter(attached.targets().filter(is_service).map(|target| with(target, &["name"], twin)));
    let first = targets.first()?.clone();
    let mut spec = without(&policy["spec"], &["targetSelectors", "targetRef"]);
    if spec["targetRefs"].is_array() {
        spec.put(&["targetRefs"], targets);
    } else {
        spec.put(&["targetRef"], first);
    }
    let name = format!("{twin}-{}", digest(&policy.key().name));
    Some(json!({"apiVersion": policy["apiVersion"], "kind": policy["kind"], "metadata": {"name": name}, "spec": spec}))
}

/// Refuses a split whose requests would get past a policy.
pub fn check(splitter: &Splitter<'_>, objects: &dyn Objects) -> Result<(), Invalid> {
    let Splitter { split, route, .. } = *splitter;
    let id = route.id();
    let derives = split.entries.iter().any(|entry| entry.name.is_some());
    let (policies, unreadable) = objects.policies(&id.key.namespace);
    for policy in &policies {
        let spec: PolicySpec<'_> = view::spec(policy);
        let escape = |what: String, remedy: &str| {
            refuse(format!("{} is attached to {what} would escape it", policy.id()), remedy)
        };
        for target in spec.targets().map(view::read::<Reference<'_>>) {
            let on_route = derives && target.kind == Some(&id.kind) && target.name == id.key.name;
            match target.section_name {
                Some(section) if on_route && splitter.covered_rules().any(|rule| rule["name"] == section) => {
                    let what = format!("the rule `{section}`, and a managed route");
                    return escape(what, "attach it to the whole route, and give that rule a route of its own");
                }
                None if on_route && split.apart => return escape(format!("{id}, and an overlay"), IN_PLACE),
                _ => {}
            }
        }
        if derives && split.apart && spec.target_selectors.iter().any(|selector| selector.kind == Some(&id.kind)) {
            return escape("routes by label, and an overlay".to_owned(), IN_PLACE);
        }
    }
    let Some(kind) = unreadable.first() else { return Ok(()) };
    let message = format!("the canary might escape a {kind}, which Laneway may not read");
    let remedy = format!("let the controller list, watch, create and delete that kind of `{}`", kind.group);
    refuse(message, remedy)
}
