//! Reading the annotations of an Ingress.

use laneway_api::{json::Json, rollout::Router};
use laneway_routing::condition::{Condition, Test};
use serde_json::Value;

pub const NGINX: &str = "nginx.ingress.kubernetes.io";
pub const HIGRESS: &str = "higress.io";
pub const MSE: &str = "mse.ingress.kubernetes.io";
/// On an Ingress whose controller runs with another `--annotations-prefix`: that prefix.
pub const PREFIX: &str = "laneway.dev/annotation-prefix";

/// The prefixes that a router reads on this Ingress.
fn prefixes(ingress: &Value) -> Vec<&str> {
    ingress.annotation(PREFIX).map_or_else(|| vec![NGINX, HIGRESS, MSE], |own| vec![own])
}

/// Whether a router is Higress, or its hosted form.
pub fn is_higress(router: Router) -> bool {
    matches!(router, Router::Higress | Router::Mse)
}

/// An annotation under the first of its [`prefixes`] that has it. One that is absent is empty.
pub fn get<'a>(ingress: &'a Value, name: &str) -> &'a str {
    prefixes(ingress).iter().find_map(|prefix| ingress.annotation(&format!("{prefix}/{name}"))).unwrap_or("")
}

/// The routers' annotations: each one's name after the prefix, its full name and its value.
pub fn all(ingress: &Value) -> impl Iterator<Item = (&str, &str, &str)> {
    ingress["metadata"]["annotations"].entries().filter_map(|(name, value)| {
        let (_, short) = name.split_once('/').filter(|(prefix, _)| prefixes(ingress).contains(prefix))?;
        Some((short, name.as_str(), value.as_str()?))
    })
}

pub fn is_canary(ingress: &Value) -> bool {
    get(ingress, "canary") == "true"
}

pub fn session_cookie(ingress: &Value) -> Option<&str> {
    match (get(ingress, "affinity"), get(ingress, "session-cookie-name")) {
        ("cookie", "") => Some("INGRESSCOOKIE"),
        ("cookie", name) => Some(name),
        _ => None,
    }
}

/// An annotation by which Higress narrows the Ingress to some methods, headers or queries.
pub fn matching(ingress: &Value) -> Option<&str> {
    let matchers = ["match-method", "exact-match-", "prefix-match-", "regex-match-"];
    all(ingress).find(|(short, ..)| matchers.iter().any(|start| short.starts_with(start))).map(|(_, name, _)| name)
}

/// The name, value and pattern of the header by which a canary is chosen.
pub fn by_header(canary: &Value) -> [&str; 3] {
    ["canary-by-header", "canary-by-header-value", "canary-by-header-pattern"].map(|name| get(canary, name))
}

pub fn header(canary: &Value, router: Router) -> Option<Condition> {
    let [name, value, pattern] = by_header(canary);
    let test = match (value, pattern) {
        ("", "") => Test::Exact("always".to_owned()),
        ("", _) => Test::regex(pattern, true),
        _ if is_higress(router) => Test::regex(&format!("always|{value}"), false),
        _ => Test::Exact(value.to_owned()),
    };
    (!name.is_empty()).then(|| Condition::header(name, test))
}

/// The name of the cookie by which a canary is chosen.
pub fn cookie(canary: &Value) -> Option<&str> {
    Some(get(canary, "canary-by-cookie")).filter(|name| !name.is_empty())
}

/// The canary's part of the whole.
pub fn weight(canary: &Value, router: Router) -> Option<f64> {
    let weight: u32 = get(canary, "canary-weight").parse().ok()?;
    let total: u32 = get(canary, "canary-weight-total").parse().unwrap_or(100).max(100);
    if is_higress(router) {
        return Some(f64::from(whole_percent(weight, total)) / 100.0);
    }
    Some((f64::from(weight) / f64::from(total)).min(1.0))
}

/// What Higress makes of a weight.
pub fn whole_percent(weight: u32, total: u32) -> u32 {
    (weight as f32 / total as f32 * 100.0) as u32
}
