//! Checks on how Laneway is told to call a server: Prometheus, a webhook, a receiver of notifications or an issuer.

use std::collections::BTreeMap;

use crate::{
    meta::Ref,
    problem::Problem,
    span::Span,
    text::{HeaderValue, Token},
    variables::{Landing, Variables},
};

pub fn interval_problem(interval: Option<Span>) -> Option<Problem> {
    (interval? < Span::seconds(1)).then(|| Problem::new("interval", "it is too short", "use at least 1s"))
}

/// A URL must not hold credentials. They belong in a Secret, and not where everyone can read them.
pub fn url_problem(field: &str, url: &str) -> Option<Problem> {
    let rest = url.strip_prefix("http://").or(url.strip_prefix("https://"));
    let authority = rest.and_then(|rest| rest.split(['/', '?']).next());
    let is_sound = authority.is_some_and(|host| !host.is_empty() && !host.contains(['@', '%']))
        && url.bytes().all(|byte| byte.is_ascii_graphic());
    let remedy = "start with `http://` or `https://`, leave out spaces and credentials, and give a host and its port a variable each";
    (!is_sound).then(|| Problem::new(field, "this is not a plain HTTP URL", remedy))
}

pub fn endpoint_problems(
    (field, url): (&str, &str),
    headers: &BTreeMap<Token, String>,
    secret: Option<&Ref>,
    namespace: &str,
    variables: &Variables,
) -> Vec<Problem> {
    let mut problems = match variables.fill(url, Landing::Url) {
        Ok(url) => Vec::from_iter(url_problem(field, &url)),
        Err(invalid) => vec![invalid.at(field)],
    };
    if let Some(secret) = secret {
        problems.extend(secret.problems("secretRef", namespace, &[("Secret", "")], false));
    }
    for (name, value) in headers {
        if let Err(invalid) = variables.fill(value, Landing::Text).and_then(|value| value.parse::<HeaderValue>()) {
            problems.push(invalid.at(format!("headers.{name}")));
        }
    }
    problems
}
