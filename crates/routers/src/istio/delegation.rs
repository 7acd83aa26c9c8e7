//! A root VirtualService can hand a route to a delegate. Istio drops, in silence, a delegate's route that does not fit.

use std::collections::BTreeMap;

use laneway_api::{
    json::Json,
    meta::Key,
    problem::{Invalid, refuse},
};
use laneway_routing::condition::Test;
use serde_json::Value;

use super::{
    matches,
    render::mirrors,
    view::{DESTINATIONS, Match, Rule, StringMatch},
};
use crate::{rendered::Rendered, split::Split, view};

pub fn delegate_of(root: &Value, rule: &Value) -> Option<Key> {
    Some(view::read::<Rule<'_>>(rule).delegate?.key_from(root.namespace()))
}

/// Each root that hands a route to `delegate`, with the index of that route.
pub fn roots<'a>(delegate: &Value, all: &'a [Value]) -> Vec<(&'a Value, usize)> {
    let mut roots = Vec::new();
    for root in all {
        for (at, rule) in DESTINATIONS.rules(root).iter().enumerate() {
            if delegate_of(root, rule) == Some(delegate.key()) {
                roots.push((root, at));
            }
        }
    }
    roots
}

pub fn check(split: &Split, rendered: &Rendered, route: &Value, roots: &[(&Value, usize)]) -> Result<(), Invalid> {
    let Some((edited, _)) = &rendered.edited else { return Ok(()) };
    for ((_, index), origin) in &rendered.origins {
        let Some(entry) = origin.entry else { continue };
        let derived = DESTINATIONS.rule(edited, *index);
        let parent = DESTINATIONS.rule(route, origin.rule);
        for (root, at) in roots {
            if let Some((why, remedy)) = conflict(DESTINATIONS.rule(root, *at), parent, derived) {
                return refuse(format!("{} {why} rule {} of {}", split.describe(entry), at + 1, root.id()), remedy);
            }
        }
    }
    Ok(())
}

/// Why a rule derived from `parent` cannot stand under the root's rule `outer`, and the remedy.
fn conflict(outer: &Value, parent: &Value, derived: &Value) -> Option<(&'static str, &'static str)> {
    let new = matches::written(derived).iter().filter(|inner| !matches::written(parent).contains(inner));
    let added: Vec<Match<'_>> = new.map(view::read).collect();
    let allowed: Vec<Match<'_>> = matches::written(outer).iter().map(view::read).collect();
    if !allowed.is_empty() && added.iter().any(|inner| !allowed.iter().any(|outer| fits(outer, inner))) {
        let why = "would be dropped by Istio, as its match does not lie within";
        return Some((why, "narrow it, and use no expression where the root has a condition"));
    }
    let own = matches::of(parent);
    let own_uris = Vec::from_iter(own.iter().map(|own| view::read::<Match<'_>>(own).uri));
    let moves_path = added.iter().any(|inner| !own_uris.contains(&inner.uri));
    let leans_on_root = view::read::<Rule<'_>>(derived).rewrite.is_none() || own_uris.contains(&None);
    let rewrites = [outer, derived].iter().any(|rule| view::read::<Rule<'_>>(rule).rewritten_uri.is_some());
    if moves_path && rewrites && leans_on_root {
        return Some(("would change the path that is rewritten under", "leave `path` out of its match"));
    }
    if !mirrors(outer).is_empty() && mirrors(parent).is_empty() && !mirrors(derived).is_empty() {
        return Some(("would replace the mirror of", "move that mirror to the delegate"));
    }
    None
}

fn fits(outer: &Match<'_>, inner: &Match<'_>) -> bool {
    let each = |outer: &BTreeMap<String, StringMatch<'_>>, inner: &BTreeMap<String, StringMatch<'_>>| {
        outer.iter().all(|(name, value)| within(Some(value), inner.get(name)))
    };
    within(outer.uri.as_ref(), inner.uri.as_ref())
        && within(outer.scheme.as_ref(), inner.scheme.as_ref())
        && within(outer.method.as_ref(), inner.method.as_ref())
        && within(outer.authority.as_ref(), inner.authority.as_ref())
        && each(&outer.headers, &inner.headers)
        && each(&outer.without_headers, &inner.without_headers)
        && each(&outer.query_params, &inner.query_params)
        && outer.source_labels.iter().all(|(name, value)| inner.source_labels.get(name).is_none_or(|own| own == value))
        && outer.ignore_uri_case == inner.ignore_uri_case
        && (outer.source_namespace.is_none() || outer.source_namespace == inner.source_namespace)
}

fn within(outer: Option<&StringMatch<'_>>, inner: Option<&StringMatch<'_>>) -> bool {
    match (outer.map(matches::test), inner.map(matches::test)) {
        (None, _) | (_, None) => true,
        (Some(Test::Exact(outer)), Some(Test::Exact(inner))) => outer == inner,
        (Some(Test::Prefix(outer)), Some(Test::Exact(inner) | Test::Prefix(inner))) => inner.starts_with(&outer),
        _ => false,
    }
}
