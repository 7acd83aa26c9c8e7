//! Reading the annotations of an Ingress.

use std::collections::BTreeMap;

use laneway_api::rollout::Router;
use laneway_routing::condition::{Condition, Test};
use serde::{
    Deserialize,
    de::value::{BorrowedStrDeserializer, Error, MapDeserializer},
};
use serde_json::Value;

pub const NGINX: &str = "nginx.ingress.kubernetes.io/";
pub const HIGRESS: &str = "higress.io/";
pub const MSE: &str = "mse.ingress.kubernetes.io/";
const PREFIXES: [&str; 3] = [NGINX, HIGRESS, MSE];

/// The annotations that Laneway reads, under any router's prefix. One that is absent is empty.
#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub struct Annotations<'a> {
    canary: &'a str,
    pub canary_by_header: &'a str,
    pub canary_by_header_value: &'a str,
    pub canary_by_header_pattern: &'a str,
    pub canary_by_cookie: &'a str,
    canary_weight: &'a str,
    canary_weight_total: &'a str,
    affinity: &'a str,
    session_cookie_name: &'a str,
    pub use_regex: &'a str,
    pub rewrite_target: &'a str,
    pub ssl_passthrough: &'a str,
    pub upstream_hash_by: &'a str,
    pub upstream_hash_by_subset: &'a str,
    pub request_header_control_add: &'a str,
    pub request_header_control_update: &'a str,
}

/// Whether a router is Higress, or its hosted form.
pub fn is_higress(router: Router) -> bool {
    matches!(router, Router::Higress | Router::Mse)
}

/// An annotation by its full name.
pub fn get<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][name].as_str()
}

/// The routers' annotations: each one's name after the prefix, its full name and its value.
pub fn all(ingress: &Value) -> impl Iterator<Item = (&str, &str, &str)> {
    ingress["metadata"]["annotations"].as_object().into_iter().flatten().filter_map(|(name, value)| {
        let short = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix))?;
        Some((short, name.as_str(), value.as_str()?))
    })
}

pub fn is_canary(ingress: &Value) -> bool {
    Annotations::of(ingress).canary == "true"
}

pub fn session_cookie(ingress: &Value) -> Option<&str> {
    let annotations = Annotations::of(ingress);
    match (annotations.affinity, annotations.session_cookie_name) {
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

impl<'a> Annotations<'a> {
    /// Where one is written under several prefixes, the first of [`PREFIXES`] counts.
    pub fn of(ingress: &'a Value) -> Self {
        let mut values = BTreeMap::new();
        for prefix in PREFIXES {
            for (short, _, value) in all(ingress).filter(|(_, name, _)| name.starts_with(prefix)) {
                values.entry(short).or_insert(BorrowedStrDeserializer::<Error>::new(value));
            }
        }
        Self::deserialize(MapDeserializer::new(values.into_iter())).unwrap_or_default()
    }

    pub fn header(&self, router: Router) -> Option<Condition> {
        let test = match (self.canary_by_header_value, self.canary_by_header_pattern) {
            ("", "") => Test::Exact("always".to_owned()),
            ("", pattern) => Test::regex(pattern, true),
            (value, _) if is_higress(router) => Test::regex(&format!("always|{value}"), false),
            (value, _) => Test::Exact(value.to_owned()),
        };
        (!self.canary_by_header.is_empty()).then(|| Condition::header(self.canary_by_header, test))
    }

    pub fn cookie(&self) -> Option<Condition> {
        (!self.canary_by_cookie.is_empty()).then(|| Condition::cookie(self.canary_by_cookie, "always"))
    }

    /// The canary's part of the whole.
    pub fn weight(&self, router: Router) -> Option<f64> {
        let weight: u32 = self.canary_weight.parse().ok()?;
        let total: u32 = self.canary_weight_total.parse().unwrap_or(100).max(100);
        if is_higress(router) {
            return Some(f64::from(whole_percent(weight, total)) / 100.0);
        }
        Some((f64::from(weight) / f64::from(total)).min(1.0))
    }
}

/// What Higress makes of a weight.
pub fn whole_percent(weight: u32, total: u32) -> u32 {
    (weight as f32 / total as f32 * 100.0) as u32
}
