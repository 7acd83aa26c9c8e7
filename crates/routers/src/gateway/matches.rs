//! A rule's matches as conditions, and back.

use laneway_api::{json::Json, matching::RequestMatch, problem::Invalid};
use serde_json::{Value, json};

use super::Gateway;
use crate::condition::{Condition, Subject, Test};

#[derive(Clone, Debug)]
pub struct Match {
    pub conditions: Vec<Condition>,
    /// The fields that are not known here.
    rest: Value,
}

/// `anywhere` is whether the router looks for an expression anywhere in a value.
pub fn read(kind: Gateway, rule: &Value, anywhere: bool) -> Vec<Match> {
    let every = [json!({})];
    let written = Some(rule["matches"].items()).filter(|matches| !matches.is_empty()).unwrap_or(&every);
    written.iter().map(|written| Match::read(kind, written, anywhere)).collect()
}

impl Match {
    fn read(kind: Gateway, written: &Value, anywhere: bool) -> Self {
        let test = |r#type: &str, value: &str| match r#type {
            "RegularExpression" => Test::regex(value, anywhere),
            "PathPrefix" => Test::Segments(value.to_owned()),
            _ => Test::Exact(value.to_owned()),
        };
        let path = &written["path"];
        let method = &written["method"];
        let mut conditions = Vec::new();
        if kind == Gateway::Http {
            let test = test(path["type"].text_or("PathPrefix"), path["value"].text_or("/"));
            conditions.push(Condition { subject: Subject::Path, test });
            conditions.extend(method.as_str().map(Condition::method));
        }
        for (subject, field) in [(Subject::GrpcService, "service"), (Subject::GrpcMethod, "method")] {
            let name = method[field].as_str().filter(|name| !name.is_empty());
            conditions.extend(name.map(|name| Condition { subject, test: test(method["type"].text(), name) }));
        }
        let named = |one: &Value| test(one["type"].text(), one["value"].text());
        for header in written["headers"].items() {
            conditions.push(Condition::header(header["name"].text(), named(header)));
        }
        for query in written["queryParams"].items() {
            conditions.push(Condition { subject: Subject::Query(query["name"].text().to_owned()), test: named(query) });
        }
        let mut rest = written.clone();
        for known in ["path", "method", "headers", "queryParams"] {
            rest.remove(&[known]);
        }
        Self { conditions, rest }
    }

    pub fn with(&self, conditions: Vec<Condition>) -> Self {
        Self { conditions, rest: self.rest.clone() }
    }

    pub fn path(&self) -> Option<&Test> {
        crate::narrow::path_of(&self.conditions)
    }

    /// With every default spelt out, as an API server stores it.
    pub fn write(&self) -> Result<Value, Invalid> {
        let mut written = self.rest.clone();
        let mut headers = Vec::new();
        let mut query = Vec::new();
        for Condition { subject, test } in &self.conditions {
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
                        return Err(Invalid::new(message, "leave `path` out of the step's match"));
                    }
                    written.put(&["method", "type"], r#type);
                    written.put(
                        &["method", if *subject == Subject::GrpcService { "service" } else { "method" }],
                        test.text(),
                    );
                }
            }
        }
        for (field, list) in [("headers", headers), ("queryParams", query)] {
            if list.len() > 16 {
                return Err(Invalid::new(format!("a match would have more than 16 `{field}`"), "use fewer"));
            } else if !list.is_empty() {
                written.put(&[field], list);
            }
        }
        Ok(written)
    }
}

/// The conditions of a step's match, in the route's terms. Nothing, if no request on such a route can meet them.
pub fn of_step(kind: Gateway, written: &RequestMatch) -> Result<Option<Vec<Condition>>, Invalid> {
    let conditions = Condition::of(written)?;
    if kind == Gateway::Http {
        return Ok(Some(conditions));
    }
    let mut translated = Vec::new();
    for condition in conditions {
        match (&condition.subject, &condition.test) {
            (Subject::Method, test) if test.text() == "POST" => {}
            (Subject::Method | Subject::Query(_), _) => return Ok(None),
            (Subject::Path, Test::Regex(_)) => {
                let message = "a GRPCRoute cannot match a whole path against an expression";
                return Err(Invalid::new(message, "give `/package.Service` or `/package.Service/Method`"));
            }
            (Subject::Path, test) => {
                let parts: Vec<&str> = test.text().split('/').filter(|part| !part.is_empty()).collect();
                if parts.len() > 2 || parts.len() < 2 && matches!(test, Test::Exact(_)) {
                    return Ok(None);
                }
                let named = [Subject::GrpcService, Subject::GrpcMethod].into_iter().zip(parts);
                translated
                    .extend(named.map(|(subject, name)| Condition { subject, test: Test::Exact(name.to_owned()) }));
            }
            _ => translated.push(condition),
        }
    }
    Ok(Some(translated))
}
