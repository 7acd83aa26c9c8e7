//! Reading the annotations of an Ingress.

use laneway_api::{
    json::{Json, Labels},
    rollout::Router,
};
use serde_json::Value;

use crate::condition::{Condition, Test};

pub const NGINX: &str = "nginx.ingress.kubernetes.io/";
pub const HIGRESS: &str = "higress.io/";
pub const MSE: &str = "mse.ingress.kubernetes.io/";

pub fn get<'a>(ingress: &'a Value, name: &str) -> Option<&'a str> {
    let annotations = &ingress["metadata"]["annotations"];
    [NGINX, HIGRESS, MSE]
        .iter()
        .find_map(|prefix| annotations[format!("{prefix}{name}")].as_str())
        .filter(|value| !value.is_empty())
}

/// Each with its name after the router's prefix.
pub fn all(ingress: &Value) -> impl Iterator<Item = (String, String, String)> {
    let annotations: Labels = ingress["metadata"]["annotations"].labels();
    annotations.into_iter().filter_map(|(name, value)| {
        let short = [NGINX, HIGRESS, MSE].iter().find_map(|prefix| name.strip_prefix(prefix))?.to_owned();
        Some((short, name, value))
    })
}

pub fn is_canary(ingress: &Value) -> bool {
    get(ingress, "canary") == Some("true")
}

pub fn session_cookie(ingress: &Value) -> Option<&str> {
    (get(ingress, "affinity") == Some("cookie")).then(|| get(ingress, "session-cookie-name").unwrap_or("INGRESSCOOKIE"))
}

/// An annotation by which Higress narrows the Ingress to some methods, headers or queries.
pub fn matching(ingress: &Value) -> Option<String> {
    let matchers = ["match-method", "exact-match-", "prefix-match-", "regex-match-"];
    all(ingress).find(|(short, ..)| matchers.iter().any(|start| short.starts_with(start))).map(|(_, name, _)| name)
}

pub fn header(router: Router, canary: &Value) -> Option<Condition> {
    let test = match (get(canary, "canary-by-header-value"), get(canary, "canary-by-header-pattern")) {
        (Some(value), _) if [Router::Higress, Router::Mse].contains(&router) => {
            Test::regex(&format!("always|{value}"), false)
        }
        (None, Some(pattern)) => Test::regex(pattern, true),
        (value, _) => Test::Exact(value.unwrap_or("always").to_owned()),
    };
    Some(Condition::header(get(canary, "canary-by-header")?, test))
}

pub fn cookie(canary: &Value) -> Option<Condition> {
    get(canary, "canary-by-cookie").map(|name| Condition::cookie(name, "always"))
}

/// The canary's part of the whole.
pub fn weight(router: Router, canary: &Value) -> Option<f64> {
    let number = |name: &str| get(canary, name)?.parse::<u32>().ok();
    let (weight, total) = (number("canary-weight")?, number("canary-weight-total").unwrap_or(100).max(100));
    Some(match router {
        Router::Higress | Router::Mse => f64::from(whole_percent(weight, total)) / 100.0,
        _ => (f64::from(weight) / f64::from(total)).min(1.0),
    })
}

/// What Higress makes of a weight.
pub fn whole_percent(weight: u32, total: u32) -> u32 {
    (weight as f32 / total as f32 * 100.0) as u32
}
