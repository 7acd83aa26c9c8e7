//! A rule's matches as conditions, and back.

use laneway_api::{
    json::Json,
    matching::RequestMatch,
    problem::{Invalid, refuse},
};
use laneway_routing::condition::{Condition, Subject, Test};
use serde_json::{Value, json};

use super::view::{RouteKind, RouteMatch, ValueMatch};
use crate::{edit::without, view};

/// One of a rule's matches, which can be narrowed and written back.
pub struct Match {
    pub conditions: Vec<Condition>,
    /// The fields that are not known here.
    rest: Value,
}

/// `anywhere` is whether the router looks for an expression anywhere in a value.
pub fn of_rule(kind: RouteKind, rule: &Value, anywhere: bool) -> Vec<Match> {
    match rule["matches"].items() {
        [] => vec![Match::read(kind, &json!({}), anywhere)],
        matches => matches.iter().map(|written| Match::read(kind, written, anywhere)).collect(),
    }
}

impl Match {
    fn read(kind: RouteKind, written: &Value, anywhere: bool) -> Self {
        let test = |r#type: Option<&str>, value: &str| match r#type {
            Some("RegularExpression") => Test::regex(value, anywhere),
            Some("PathPrefix") => Test::Segments(value.to_owned()),
            _ => Test::Exact(value.to_owned()),
        };
        let matched: RouteMatch<'_> = view::read(written);
        let mut conditions = Vec::new();
        if kind == RouteKind::Http {
            let path = matched.path;
            conditions.push(Condition::path(test(path.r#type.or(Some("PathPrefix")), path.value.unwrap_or("/"))));
            if let Some(method) = matched.method {
                conditions.push(Condition::method(method));
            }
        }
        let names = [(Subject::GrpcService, matched.grpc_service), (Subject::GrpcMethod, matched.grpc_method)];
        for (subject, name) in names.into_iter().filter(|(_, name)| !name.is_empty()) {
            conditions.push(Condition { subject, test: test(matched.grpc_type, name) });
        }
        let test_of = |named: &ValueMatch<'_>| test(named.r#type, named.value.unwrap_or(""));
        for header in &matched.headers {
            conditions.push(Condition::header(header.name, test_of(header)));
        }
        for query in &matched.query_params {
            conditions.push(Condition { subject: Subject::Query(query.name.to_owned()), test: test_of(query) });
        }
        Self { conditions, rest: without(written, &["path", "method", "headers", "queryParams"]) }
    }

    /// The match with other conditions, and every default spelt out as an API server stores it.
    pub fn write(&self, conditions: &[Condition]) -> Result<Value, Invalid> {
        let mut written = self.rest.clone();
        let mut headers = Vec::new();
        let mut query = Vec::new();
        for Condition { subject, test } in conditions {
            let r#type = match test {
                Test::Exact(_) => "Exact",
                Test::Segments(_) => "PathPrefix",
                _ => "RegularExpression",
            };
            let named = |name: &str| json!({"type": r#type, "name": name, "value": test.text()});
            match subject {
                Subject::Path => written.put(&["path"], json!({"type": r#type, "value": test.text()})),
                Subject::Method => written.put(&["method"], test.text()),
                Subject::Header(name) => headers.push(named(&name.0)),
                Subject::Query(name) => query.push(named(name)),
                _ => {
                    if written["method"]["type"].text_or(r#type) != r#type {
                        let message = "a gRPC match cannot have an exact name beside an expression";
                        return refuse(message, "leave `path` out of the step's match");
                    }
                    written.put(&["method", "type"], r#type);
                    let field = if *subject == Subject::GrpcService { "service" } else { "method" };
                    written.put(&["method", field], test.text());
                }
            }
        }
        for (field, list) in [("headers", headers), ("queryParams", query)] {
            if list.len() > 16 {
                return refuse(format!("a match would have more than 16 `{field}`"), "use fewer");
            } else if !list.is_empty() {
                written.put(&[field], list);
            }
        }
        Ok(written)
    }
}

/// The conditions of a step's match, in the route's terms. Nothing, if no request on such a route can meet them.
pub fn of_step(kind: RouteKind, written: &RequestMatch) -> Result<Option<Vec<Condition>>, Invalid> {
    let conditions = Condition::of(written)?;
    if kind == RouteKind::Http {
        return Ok(Some(conditions));
    }
    let mut translated = Vec::new();
    for condition in conditions {
        match (&condition.subject, &condition.test) {
            (Subject::Method, test) if test.text() == "POST" => {}
            (Subject::Method | Subject::Query(_), _) => return Ok(None),
            (Subject::Path, Test::Regex(_)) => {
                let message = "a GRPCRoute cannot match a whole path against an expression";
                return refuse(message, "give `/package.Service` or `/package.Service/Method`");
            }
            (Subject::Path, test) => {
                let parts: Vec<&str> = test.text().split('/').filter(|part| !part.is_empty()).collect();
                if parts.len() > 2 || parts.len() < 2 && matches!(test, Test::Exact(_)) {
                    return Ok(None);
                }
                let named = [Subject::GrpcService, Subject::GrpcMethod].into_iter().zip(parts);
                translated.extend(named.map(|(subject, name)| Condition::exact(subject, name)));
            }
            _ => translated.push(condition),
        }
    }
    Ok(Some(translated))
}
