//! How each router ranks the paths of an Ingress.

use laneway_api::{json::Json, rollout::Router};
use laneway_routing::{
    condition::{Condition, Subject, Test},
    hosts,
};
use serde_json::Value;

use super::{
    annotations::{self, get},
    view::{Path, paths},
};
use crate::line::{Line, Place, Rank, host_points};

/// Each path of a canary Ingress counts as three rules, from the lowest: its weight, its cookie and its header.
pub const SLOTS: usize = 3;
pub const WEIGHT: usize = 0;

pub fn lines(router: Router, ingress: &Value, class: &str) -> Vec<Line> {
    // For each slot that is in use, the conditions that it adds to the path.
    let slots = if annotations::is_canary(ingress) {
        let weight = annotations::weight(ingress, router).map(|_| Vec::new());
        let cookie = annotations::cookie(ingress).map(|name| vec![Condition::cookie(name, "always")]);
        vec![weight, cookie, annotations::header(ingress, router).map(|header| vec![header])]
    } else {
        let unknown = annotations::matching(ingress).map(|name| Condition::exact(Subject::Other(name.to_owned()), ""));
        vec![Some(Vec::from_iter(unknown))]
    };
    let mut lines = Vec::new();
    for (index, path) in paths(ingress).iter().enumerate() {
        let host = path.host.unwrap_or(hosts::ANY);
        let test = test_of(path, router, ingress);
        for (slot, conditions) in slots.iter().enumerate() {
            let Some(conditions) = conditions else { continue };
            let tier = if slots.len() > 1 { slot as i64 + 1 } else { 0 };
            let rank = if router == Router::Traefik {
                let added = if tier > 1 { traefik_condition(ingress).len() } else { 0 };
                Rank::of([(traefik_rule(path, &test).len() + added) as i64, tier])
            } else {
                let exact = i64::from(matches!(test, Test::Exact(_)));
                Rank::of(host_points(host).into_iter().chain([exact, path.text.len() as i64, tier]))
            };
            let rule = index * slots.len() + slot;
            let place = Place::named(format!("IngressClass {class}"));
            let conditions = [&[Condition::path(test.clone())], &conditions[..]].concat();
            lines.push(Line { object: ingress.id(), rule, place, host: host.to_owned(), conditions, rank });
        }
    }
    lines
}

fn test_of(path: &Path<'_>, router: Router, ingress: &Value) -> Test {
    let is_regex = get(ingress, "use-regex") == "true" || !get(ingress, "rewrite-target").is_empty();
    match path.path_type {
        "Exact" => Test::Exact(path.text.to_owned()),
        _ if is_regex => Test::regex(&format!("(?i)^{}", path.text), true),
        "ImplementationSpecific" if router != Router::Traefik => Test::Prefix(path.text.to_owned()),
        _ => Test::Segments(path.text.to_owned()),
    }
}

/// The rule that Traefik writes for a path, whose length is its priority.
fn traefik_rule(path: &Path<'_>, test: &Test) -> String {
    let stem = test.text().trim_end_matches('/');
    let rule = match test {
        Test::Exact(path) => format!("Path({path:?})"),
        Test::Regex(regex) => format!("PathRegexp({:?})", regex.source),
        _ if stem.is_empty() => "PathPrefix(\"/\")".to_owned(),
        _ => format!("(Path({stem:?}) || PathPrefix({:?}))", format!("{stem}/")),
    };
    path.host.map_or(rule.clone(), |host| format!("Host({host:?}) && {rule}"))
}

/// What Traefik adds to that rule for a canary's header and cookie.
fn traefik_condition(canary: &Value) -> String {
    let mut parts = Vec::new();
    match annotations::by_header(canary) {
        ["", ..] => {}
        [name, "", ""] => parts.push(format!("Header({name:?}, \"always\")")),
        [name, "", pattern] => parts.push(format!("HeaderRegexp({name:?}, {pattern:?})")),
        [name, value, _] => parts.push(format!("Header({name:?}, {value:?})")),
    }
    if let Some(name) = annotations::cookie(canary) {
        let pattern = format!(r"(^|;\s*){name}=always(;|$)");
        parts.push(format!("HeaderRegexp(\"Cookie\", {pattern:?})"));
    }
    format!("() && ({})", parts.join(" || "))
}
