//! Istio's matches as conditions, and narrowing them.

use laneway_api::{json::Json, problem::Invalid};
use serde_json::{Value, json};

use crate::condition::{Condition, Subject, Test};

const LONGEST_REGEX: usize = 1024;

/// A rule without any has one that every request meets.
pub fn of(rule: &Value) -> Vec<Value> {
    let written = rule["match"].items();
    if written.is_empty() { vec![json!({})] } else { written.to_vec() }
}

pub fn test(written: &Value) -> Test {
    match (written["exact"].as_str(), written["prefix"].as_str()) {
        (Some(exact), _) => Test::Exact(exact.to_owned()),
        (_, Some(prefix)) => Test::Prefix(prefix.to_owned()),
        _ => Test::regex(written["regex"].text_or(".*"), false),
    }
}

pub fn read(written: &Value) -> Vec<Condition> {
    let named = |field: &str| written[field].as_object().into_iter().flatten();
    let mut conditions = Vec::new();
    for (field, subject) in
        [("uri", Subject::Path), ("method", Subject::Method), ("authority", Subject::Host), ("scheme", Subject::Scheme)]
    {
        let Some(test) = written.get(field).map(test) else { continue };
        let folded = field == "uri" && written["ignoreUriCase"] == true && !matches!(test, Test::Regex(_));
        let test = if folded { Test::regex(&format!("(?i){}", test.as_regex()), false) } else { test };
        conditions.push(Condition { subject, test });
    }
    conditions.extend(named("headers").map(|(name, one)| Condition::header(name, test(one))));
    conditions.extend(named("withoutHeaders").map(|(name, one)| Condition::header(name, test(one).negated())));
    conditions.extend(
        named("queryParams").map(|(name, one)| Condition { subject: Subject::Query(name.clone()), test: test(one) }),
    );
    conditions.extend(written["port"].as_u64().map(|port| Condition::exact(Subject::Port, &port.to_string())));
    // Beside `gateways`, Istio ignores the caller.
    if written["gateways"].items().is_empty() {
        let labels = named("sourceLabels").map(|(name, value)| (Some(name.clone()), value.text()));
        let callers = labels.chain(written["sourceNamespace"].as_str().map(|namespace| (None, namespace)));
        conditions.extend(callers.map(|(label, value)| Condition::exact(Subject::Caller(label), value)));
    }
    conditions
}

pub fn is_catch_all(conditions: &[Condition]) -> bool {
    conditions.iter().all(|one| one.subject == Subject::Path && (one.test.is_trivial() || one.test.text() == ".*"))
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
                return Err(Invalid::new(message, "shorten it, or use several matches"));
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
                    return Err(Invalid::new(format!("Istio ignores a header named `{name}`"), "use another"));
                }
                written.put(&["headers", &name], value);
            }
            Subject::Query(name) => written.put(&["queryParams", name], value),
            Subject::Caller(label) => {
                if written
                    .remove(&["gateways"])
                    .is_some_and(|listed| listed.items().iter().all(|one| one != super::MESH))
                {
                    return Ok(None);
                }
                written.put(
                    &label.as_ref().map_or(vec!["sourceNamespace"], |label| vec!["sourceLabels", label]),
                    test.text(),
                );
            }
            _ => written.put(&["method"], value),
        }
    }
    Ok(Some(written))
}
