//! Policies that are attached by name, which a generated rule, route or Service would escape.

use laneway_api::{json::Json, kind::Kind, problem::Invalid};
use serde_json::Value;

use crate::{Objects, Split};

/// Refuses a split whose requests would get past a policy. `rules` are the names of the rules that it derives from.
pub fn check(split: &Split, route: &Value, rules: &[&str], objects: &dyn Objects) -> Result<(), Invalid> {
    let (id, derives) = (route.id(), split.has_managed_routes());
    let (policies, unreadable) = objects.policies(&id.key.namespace);
    for policy in &policies {
        let spec = &policy["spec"];
        let escape = |what: String, remedy: &str| {
            Err(Invalid::new(format!("{} is attached to {what} would escape it", policy.id()), remedy))
        };
        for target in spec["targetRefs"].items().iter().chain(spec.get("targetRef")) {
            let (kind, name) = (target["kind"].text(), target["name"].text());
            if kind == Kind::SERVICE.name && name == split.service {
                let what = format!("the Service {name}, and the canary's own Service");
                return escape(what, "attach it to the route or the Gateway, or release without `trafficRouting`");
            }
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
    match unreadable.first().filter(|_| derives && (split.apart || !rules.is_empty())) {
        Some(kind) => Err(Invalid::new(
            format!("a managed route might escape a {kind}, which Laneway may not read"),
            format!("let the controller list and watch that kind of `{}`", kind.group),
        )),
        None => Ok(()),
    }
}

const IN_PLACE: &str = "set `externallyManaged: true` on the canary route";
