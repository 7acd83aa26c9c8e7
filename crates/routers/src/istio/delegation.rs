//! A root VirtualService can hand a route to a delegate. Istio drops, in silence, a delegate's route that does not fit.

use laneway_api::{json::Json, meta::Key, problem::Invalid};
use serde_json::Value;

use super::{matches, render::mirrors, rules};
use crate::{condition::Test, rendered::Rendered, split::Split};

pub fn delegate_of(root: &Value, rule: &Value) -> Option<Key> {
    let delegate = rule.get("delegate")?;
    Some(Key::new(delegate["namespace"].text_or(&root.key().namespace), delegate["name"].text()))
}

/// Each root that hands a route to `delegate`, with the index of that route.
pub fn roots<'a>(delegate: &Value, all: &'a [Value]) -> Vec<(&'a Value, usize)> {
    let each = all.iter().flat_map(|root| rules(root).iter().enumerate().map(move |(at, rule)| (root, at, rule)));
    each.filter(|(root, _, rule)| delegate_of(root, rule) == Some(delegate.key()))
        .map(|(root, at, _)| (root, at))
        .collect()
}

pub fn check(split: &Split, rendered: &Rendered, route: &Value, roots: &[(&Value, usize)]) -> Result<(), Invalid> {
    let Some((edited, _)) = &rendered.edited else { return Ok(()) };
    for ((_, index), origin) in &rendered.origins {
        let Some(entry) = origin.entry else { continue };
        let derived = &edited["spec"]["http"][index];
        let parent = &route["spec"]["http"][origin.rule];
        for (root, at) in roots {
            let outer = &root["spec"]["http"][at];
            let refuse = |why: &str, remedy: &str| {
                Err(Invalid::new(format!("{} {why} rule {} of {}", split.describe(entry), at + 1, root.id()), remedy))
            };
            let is_new = |inner: &&Value| !parent["match"].items().contains(inner);
            let mut added = derived["match"].items().iter().filter(is_new);
            if added.clone().any(|inner| !matches::of(outer).iter().any(|outer| fits(outer, inner)))
                && !outer["match"].items().is_empty()
            {
                return refuse(
                    "would be dropped by Istio, as its match does not lie within",
                    "narrow it, and use no expression where the root has a condition",
                );
            }
            let moves_path = added.any(|inner| matches::of(parent).iter().all(|own| own["uri"] != inner["uri"]));
            let leans_on_root =
                |rule: &Value| rule["rewrite"].is_null() || matches::of(parent).iter().any(|own| own["uri"].is_null());
            let rewrites = [outer, derived].iter().any(|rule| rule["rewrite"]["uri"].is_string());
            if moves_path && rewrites && leans_on_root(derived) {
                return refuse("would change the path that is rewritten under", "leave `path` out of its match");
            }
            if !mirrors(outer).is_empty() && mirrors(parent).is_empty() && !mirrors(derived).is_empty() {
                return refuse("would replace the mirror of", "move that mirror to the delegate");
            }
        }
    }
    Ok(())
}

fn fits(outer: &Value, inner: &Value) -> bool {
    let within = |outer: &Value, inner: &Value| {
        outer.is_null()
            || inner.is_null()
            || match (matches::test(outer), matches::test(inner)) {
                (Test::Exact(outer), Test::Exact(inner)) => outer == inner,
                (Test::Prefix(outer), Test::Exact(inner) | Test::Prefix(inner)) => inner.starts_with(&outer),
                _ => false,
            }
    };
    let each = |field: &str, agree: &dyn Fn(&Value, &Value) -> bool| {
        outer[field].as_object().into_iter().flatten().all(|(name, value)| agree(value, &inner[field][name]))
    };
    ["uri", "scheme", "method", "authority"].iter().all(|field| within(&outer[field], &inner[field]))
        && ["headers", "withoutHeaders", "queryParams"].iter().all(|field| each(field, &within))
        && each("sourceLabels", &|outer, inner| inner.is_null() || outer == inner)
        && (outer["ignoreUriCase"] == true) == (inner["ignoreUriCase"] == true)
        && (outer["sourceNamespace"].is_null() || outer["sourceNamespace"] == inner["sourceNamespace"])
}
