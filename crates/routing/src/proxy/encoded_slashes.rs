//! Paths with `%2F` or `%5C` pass unchanged, and a backend may decode them. These are the ones that are refused, because
//! decoding would make them the path of a route with other policies.

use std::collections::BTreeSet;

use itertools::Itertools;
use laneway_api::operations::Template;

use super::RoutePolicy;
use crate::{
    conditions::{Conditions, Path, PathRule},
    operations::batches,
};

/// What a request must pass, without what only describes it.
fn checks(route_policy: &RoutePolicy) -> impl PartialEq {
    (&route_policy.refusal, &route_policy.certificate, &route_policy.tokens, &route_policy.limits)
}

/// The conditions of the requests to refuse, ahead of these routes.
pub fn ambiguous_paths<'a>(routes: impl Iterator<Item = (&'a Conditions, &'a RoutePolicy)>) -> Vec<Conditions> {
    let routes = Vec::from_iter(routes);
    if routes.iter().map(|(_, route_policy)| checks(route_policy)).all_equal() {
        return Vec::new();
    }
    let encoded = Conditions::default().with(PathRule::EncodedSlash);
    let open = RoutePolicy::default();
    let mut guarded = BTreeSet::new();
    for (conditions, route_policy) in routes {
        // What a regular expression would make of the decoded path cannot be put as a condition.
        if conditions.pattern.is_some() {
            return vec![encoded];
        }
        if checks(route_policy) == checks(&open) {
            continue;
        }
        let path = match &conditions.path {
            Path::Prefix(stem) if stem.is_empty() => Ok(Template::any()),
            Path::Prefix(stem) => Template::prefix(stem),
            Path::Exact(path) => Template::exact(path),
        };
        let Ok(path) = path else { return vec![encoded] };
        guarded.insert(path);
        for rule in &conditions.rules {
            if let PathRule::Among(operations) = rule {
                guarded.extend(operations.iter().cloned());
            }
        }
    }
    guarded.remove(&Template::any());
    // Templates are grouped by depth. Otherwise a path that matches a short one as it is would pass, although it
    // matches a longer one when decoded.
    let mut groups: Vec<Vec<Template>> = Vec::new();
    for template in guarded {
        let depth = |template: &Template| (template.is_prefix(), template.segments().len());
        match groups.iter_mut().find(|group| depth(&group[0]) == depth(&template)) {
            Some(group) => group.push(template),
            None => groups.push(vec![template]),
        }
    }
    let only_when_decoded =
        |some: &[Template]| encoded.with(PathRule::AmongWhenDecoded(some.into())).with(PathRule::Outside(some.into()));
    groups.iter().flat_map(|group| batches(group)).map(only_when_decoded).collect()
}
