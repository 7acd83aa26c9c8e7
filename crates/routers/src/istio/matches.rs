//! Istio's matches as conditions, and narrowing them.

use laneway_api::{
    json::Json,
    problem::{Invalid, refuse},
};
use laneway_routing::condition::{Condition, Subject, Test};
use serde_json::{Value, json};

use super::view::{MESH, Match, StringMatch};
use crate::view;

const LONGEST_REGEX: usize = 1024;

pub fn written(rule: &Value) -> &[Value] {
    rule["match"].items()
}

/// A rule's matches. A rule without any has one that every request meets.
pub fn of(rule: &Value) -> Vec<Value> {
    if written(rule).is_empty() { vec![json!({})] } else { written(rule).to_vec() }
}

pub fn test(written: &StringMatch<'_>) -> Test {
    match (written.exact, written.prefix) {
        (Some(exact), _) => Test::Exact(exact.to_owned()),
        (_, Some(prefix)) => Test::Prefix(prefix.to_owned()),
        _ => Test::regex(written.regex.unwrap_or(".*"), false),
    }
}

pub fn read(written: &Value) -> Vec<Condition> {
    let matched: Match<'_> = view::read(written);
    let mut conditions = Vec::new();
    if let Some(path) = matched.uri.as_ref().map(test) {
        let folded = matched.ignore_uri_case && !matches!(path, Test::Regex(_));
        let path = if folded { Test::regex(&format!("(?i){}", path.as_regex()), false) } else { path };
        conditions.push(Condition::path(path));
    }
    let Match { method, authority, scheme, .. } = &matched;
    for (subject, value) in [(Subject::Method, method), (Subject::Host, authority), (Subject::Scheme, scheme)] {
        let Some(value) = value else { continue };
        conditions.push(Condition { subject, test: test(value) });
    }
    for (name, value) in &matched.headers {
        conditions.push(Condition::header(name, test(value)));
    }
    for (name, value) in &matched.without_headers {
        conditions.push(Condition::header(name, test(value).negated()));
    }
    for (name, value) in matched.query_params {
        conditions.push(Condition { subject: Subject::Query(name), test: test(&value) });
    }
    if let Some(port) = matched.port {
        conditions.push(Condition::exact(Subject::Port, &port.to_string()));
    }
    // Beside `gateways`, Istio ignores the caller.
    if matched.gateways.is_empty() {
        for (label, value) in matched.source_labels {
            conditions.push(Condition::exact(Subject::Caller(Some(label)), value.text()));
        }
        if let Some(namespace) = matched.source_namespace {
            conditions.push(Condition::exact(Subject::Caller(None), namespace));
        }
    }
    conditions
}

pub fn is_catch_all(conditions: &[Condition]) -> bool {
    let takes_any_path = |test: &Test| test.is_trivial() || test.text() == ".*";
    conditions.iter().all(|condition| condition.subject == Subject::Path && takes_any_path(&condition.test))
}

/// `parent` with what `conditions` add to it. Nothing, if they ask for a caller and it is for gateways alone.
pub fn narrowed(parent: &Value, conditions: &[Condition]) -> Result<Option<Value>, Invalid> {
    let mut written = parent.clone();
    let known = read(parent);
    for Condition { subject, test } in conditions.iter().filter(|condition| !known.contains(condition)) {
        let value = match test {
            Test::Exact(text) => json!({"exact": text}),
            Test::Prefix(text) => json!({"prefix": text}),
            _ if test.text().len() <= LONGEST_REGEX => json!({"regex": test.text()}),
            _ => {
                let message = format!("an expression would be longer than Istio's {LONGEST_REGEX} bytes");
                return refuse(message, "shorten it, or use several matches");
            }
        };
        match subject {
            Subject::Path => {
                written.remove(&["ignoreUriCase"]);
                written.put(&["uri"], value);
            }
            Subject::Header(name) => {
                let name = name.0.to_lowercase();
                if ["uri", "scheme", "method", "authority"].contains(&name.as_str()) {
                    return refuse(format!("Istio ignores a header named `{name}`"), "use another");
                }
                written.put(&["headers", &name], value);
            }
            Subject::Query(name) => written.put(&["queryParams", name], value),
            Subject::Caller(label) => {
                // An empty list, like none, inherits the VirtualService's gateways.
                let gateways = view::read::<Match<'_>>(parent).gateways;
                if !gateways.is_empty() && !gateways.contains(&MESH) {
                    return Ok(None);
                }
                written.remove(&["gateways"]);
                match label {
                    Some(label) => written.put(&["sourceLabels", label], test.text()),
                    None => written.put(&["sourceNamespace"], test.text()),
                }
            }
            _ => written.put(&["method"], value),
        }
    }
    Ok(Some(written))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_is_left_out_only_where_the_match_lists_gateways_without_the_mesh() {
        let caller = [Condition::exact(Subject::Caller(None), "shop")];
        for parent in [json!({}), json!({"gateways": []}), json!({"gateways": null}), json!({"gateways": ["mesh"]})] {
            assert_eq!(narrowed(&parent, &caller), Ok(Some(json!({"sourceNamespace": "shop"}))), "{parent}");
        }
        assert_eq!(narrowed(&json!({"gateways": ["public"]}), &caller), Ok(None));
    }
}
