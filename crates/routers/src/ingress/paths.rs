//! The paths of an Ingress, and how each router ranks them.

use laneway_api::{json::Json, rollout::Router};
use laneway_routing::hosts;
use serde_json::{Value, json};

use super::annotations;
use crate::{
    condition::{Condition, Subject, Test},
    line::{Line, Place, Rank, host_points},
};

/// Each path of a canary Ingress counts as three rules, from the lowest: its weight, its cookie and its header.
pub const SLOTS: usize = 3;
pub const WEIGHT: usize = 0;

pub struct Path<'a> {
    pub host: Option<&'a str>,
    /// Null for the default backend.
    written: &'a Value,
    backend: &'a Value,
}

/// The default backend of an Ingress without rules is the server of last resort, as the path `/` of any host is.
pub fn has_only_default_backend(ingress: &Value) -> bool {
    ingress["spec"]["rules"].items().is_empty() && ingress["spec"]["defaultBackend"].is_object()
}

pub fn paths(ingress: &Value) -> Vec<Path<'_>> {
    if has_only_default_backend(ingress) {
        return vec![Path { host: None, written: &Value::Null, backend: &ingress["spec"]["defaultBackend"] }];
    }
    let rules = ingress["spec"]["rules"].items().iter();
    rules
        .flat_map(|rule| {
            rule["http"]["paths"].items().iter().map(|written| Path {
                host: rule["host"].as_str(),
                written,
                backend: &written["backend"],
            })
        })
        .collect()
}

impl<'a> Path<'a> {
    pub fn backend(&self) -> &'a Value {
        &self.backend["service"]
    }

    /// The same path, leading to another Service.
    pub fn leading_to(&self, service: &str) -> Value {
        let of_default = || json!({"path": "/", "pathType": "Prefix", "backend": self.backend});
        let mut written = if self.written.is_null() { of_default() } else { self.written.clone() };
        written.put(&["backend", "service", "name"], service);
        written
    }

    pub fn service(&self) -> &'a str {
        self.backend()["name"].text()
    }

    fn text(&self) -> &'a str {
        self.written["path"].text_or("/")
    }

    pub fn is_at(&self, other: &Path<'_>) -> bool {
        self.host == other.host
            && self.text() == other.text()
            && self.written["pathType"].text_or("Prefix") == other.written["pathType"].text_or("Prefix")
    }

    fn test(&self, router: Router, ingress: &Value) -> Test {
        let is_regex = annotations::get(ingress, "use-regex") == Some("true")
            || annotations::get(ingress, "rewrite-target").is_some();
        match self.written["pathType"].text() {
            "Exact" => Test::Exact(self.text().to_owned()),
            _ if is_regex => Test::regex(&format!("(?i)^{}", self.text()), true),
            "ImplementationSpecific" if router != Router::Traefik => Test::Prefix(self.text().to_owned()),
            _ => Test::Segments(self.text().to_owned()),
        }
    }

    /// The rule that Traefik writes for it, whose length is its priority.
    fn traefik_rule(&self, test: &Test) -> String {
        let stem = test.text().trim_end_matches('/');
        let path = match test {
            Test::Exact(path) => format!("Path({path:?})"),
            Test::Regex(regex) => format!("PathRegexp({:?})", regex.source),
            _ if stem.is_empty() => "PathPrefix(\"/\")".to_owned(),
            _ => format!("(Path({stem:?}) || PathPrefix({:?}))", format!("{stem}/")),
        };
        self.host.map_or(path.clone(), |host| format!("Host({host:?}) && {path}"))
    }
}

/// What Traefik adds to that rule for a canary's header and cookie.
fn traefik_condition(ingress: &Value) -> String {
    let get = |name: &str| annotations::get(ingress, name);
    let header =
        get("canary-by-header").map(|name| match (get("canary-by-header-value"), get("canary-by-header-pattern")) {
            (None, Some(pattern)) => format!("HeaderRegexp({name:?}, {pattern:?})"),
            (value, _) => format!("Header({name:?}, {:?})", value.unwrap_or("always")),
        });
    let cookie = get("canary-by-cookie")
        .map(|name| format!("HeaderRegexp(\"Cookie\", {:?})", format!(r"(^|;\s*){name}=always(;|$)")));
    format!("() && ({})", Vec::from_iter(header.into_iter().chain(cookie)).join(" || "))
}

pub fn lines(router: Router, ingress: &Value, class: &str) -> Vec<Line> {
    let slots = match annotations::is_canary(ingress) {
        true => vec![
            annotations::weight(router, ingress).map(|_| None),
            annotations::cookie(ingress).map(Some),
            annotations::header(router, ingress).map(Some),
        ],
        false => vec![Some(annotations::matching(ingress).map(|name| Condition::exact(Subject::Other(name), "")))],
    };
    let mut lines = Vec::new();
    for (index, path) in paths(ingress).iter().enumerate() {
        let host = path.host.unwrap_or(hosts::ANY);
        let test = path.test(router, ingress);
        for (slot, condition) in slots.iter().enumerate().filter_map(|(slot, used)| Some((slot, used.as_ref()?))) {
            let tier = if slots.len() > 1 { slot as i64 + 1 } else { 0 };
            let rank = if router == Router::Traefik {
                let added = if tier > 1 { traefik_condition(ingress).len() } else { 0 };
                Rank::of([(path.traefik_rule(&test).len() + added) as i64, tier])
            } else {
                let exact = i64::from(matches!(test, Test::Exact(_)));
                Rank::of(host_points(host).into_iter().chain([exact, path.text().len() as i64, tier]))
            };
            lines.push(Line {
                object: ingress.id(),
                rule: index * slots.len() + slot,
                place: Place::named(format!("IngressClass {class}")),
                host: host.to_owned(),
                conditions: [Condition::path(test.clone())].into_iter().chain(condition.clone()).collect(),
                rank,
            });
        }
    }
    lines
}
