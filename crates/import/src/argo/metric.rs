//! One of Argo's metrics as a check.

use std::collections::BTreeMap;

use laneway_api::{
    json::Json,
    problem::{Invalid, refuse},
};
use serde_json::{Map, Value, json};

use super::{
    condition::{Condition, pointer},
    workload::HASH,
};
use crate::{
    checks::{fill, other_provider, rename_in_query},
    field::{Field, compact, plain, span_of},
};

/// Reads the metrics of a template, with its arguments filled in.
pub struct MetricReader<'a> {
    /// What stands for each argument: its value, or one of Laneway's variables.
    pub args: BTreeMap<&'a str, String>,
    /// The Service to which Argo's routes sent the canary's requests.
    pub canary_service: Option<&'a str>,
}

impl MetricReader<'_> {
    fn fill(&self, text: &str) -> Result<String, Invalid> {
        fill(text, |name| self.args.get(name.strip_prefix("args.")?).cloned())
    }

    fn fill_all(&self, value: &Value) -> Result<Value, Invalid> {
        Ok(match value {
            // Other braces are the Job's or the body's own business.
            Value::String(text) if text.contains("args.") => self.fill(text)?.into(),
            Value::Array(items) => items.iter().map(|item| self.fill_all(item)).collect::<Result<_, _>>()?,
            Value::Object(fields) => {
                let filled = fields.iter().map(|(name, value)| Ok((name.clone(), self.fill_all(value)?)));
                Value::Object(filled.collect::<Result<_, Invalid>>()?)
            }
            other => other.clone(),
        })
    }

    fn text(&self, field: &Field<'_>) -> Result<Option<String>, Invalid> {
        field.text().map(|text| self.fill(text)).transpose()
    }

    /// A number or a duration, which may be an argument.
    pub fn setting<T>(&self, field: &Field<'_>, read: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        field.read(|value| read(&self.fill(&plain(value)?).ok()?))
    }

    pub fn check(&self, metric: &Field<'_>) -> Result<Value, Invalid> {
        let number = |name: &str| self.setting(&metric.get(name), |text| text.parse::<u32>().ok()).filter(|n| *n > 0);
        let interval = self.setting(&metric.get("interval"), span_of);
        let count = number("count").or(interval.is_none().then_some(1));
        let mut check = compact(json!({"interval": interval, "count": count, "failureLimit": number("failureLimit")}));
        let (name, provider) = metric.get("provider").entries().into_iter().next().ok_or_else(other_provider)?;
        match name {
            "prometheus" => check.put(&["prometheus"], self.prometheus(metric, &provider)?),
            "web" => check.put(&["webhook"], self.web(metric, &provider)?),
            "job" => check.put(&["job"], self.fill_all(&provider.get("spec").copy())?),
            _ => return Err(other_provider()),
        }
        Ok(check)
    }

    fn condition(&self, metric: &Field<'_>) -> Result<Option<Condition>, Invalid> {
        let read = |name: &str, fails: bool| {
            let unreadable = || Invalid::new(format!("`{name}` is no plain comparison"), "use bounds on one result");
            let text = self.text(&metric.get(name))?;
            text.map(|text| Condition::parse(&text, fails).ok_or_else(unreadable)).transpose()
        };
        let success = read("successCondition", false)?;
        let failure = read("failureCondition", true)?;
        if success.is_some() && failure.is_some() && success != failure {
            let message = "no result is inconclusive: what does not meet `successCondition` is a breach";
            metric.get("failureCondition").lose(message, "choose one bound");
        }
        let condition = success.or(failure);
        if condition.as_ref().is_some_and(|condition| condition.judges_no_data) {
            let message = "an empty result or NaN is neither a pass nor a breach, and holds a gate";
            metric.differs(message, "let the query give a number then, as with `or vector(0)`");
        }
        Ok(condition)
    }

    fn headers(&self, provider: &Field<'_>) -> Result<Map<String, Value>, Invalid> {
        let header =
            |entry: &Field<'_>| Ok((entry.get("key").text_or("").to_owned(), self.text(&entry.get("value"))?.into()));
        provider.get("insecure").is(false);
        provider.get("authentication").read(|given| (!given.to_string().contains(":\"")).then_some(()));
        provider.get("headers").items().iter().map(header).collect()
    }

    fn prometheus(&self, metric: &Field<'_>, provider: &Field<'_>) -> Result<Value, Invalid> {
        if provider.get("rangeQuery").exists() {
            return refuse("Laneway asks for one instant", "use `min_over_time` or `max_over_time`");
        }
        let is_bounds = |condition: &Condition| condition.equals.is_none() && ["", "/0"].contains(&&*condition.pointer);
        let bounds = self.condition(metric)?.filter(is_bounds);
        let bounds = bounds.ok_or_else(|| Invalid::new("it has no bounds on its result", "give it `min` or `max`"))?;
        let written = self.text(&provider.get("query"))?.unwrap_or_default();
        let mut query =
            written.replace(HASH, "pod-template-hash").replace(&HASH.replace('-', "_"), "pod_template_hash");
        if let Some(service) = self.canary_service {
            query = rename_in_query(&query, service, "{{ canary.service }}");
        }
        if query != written {
            let message = "it now names the canary by Laneway's Service or by `pod-template-hash`";
            provider.get("query").note(message, "try it during a release");
        }
        let address = self.text(&provider.get("address"))?;
        let headers = self.headers(provider)?;
        let address = address.ok_or_else(|| Invalid::new("it has no address", "give it that of Prometheus"))?;
        let Condition { min, max, .. } = bounds;
        Ok(compact(json!({"address": address, "headers": headers, "query": query, "min": min, "max": max})))
    }

    fn web(&self, metric: &Field<'_>, provider: &Field<'_>) -> Result<Value, Invalid> {
        if !provider.get("method").is("POST") {
            return refuse("a webhook is always a POST", "let the service take one, or use a `job`");
        }
        let body = match provider.get("body").text() {
            Some(text) => {
                serde_json::from_str(text).map_err(|_| Invalid::new("its body is no JSON", "use `jsonBody`"))?
            }
            None => provider.get("jsonBody").copy(),
        };
        let path = provider.get("jsonPath").text_or("").trim_matches(['{', '}']).trim_start_matches('$');
        let above = pointer(path).ok_or_else(|| Invalid::new("`jsonPath` names no single field", "name one"))?;
        let mut headers = self.headers(provider)?;
        headers.retain(|name, value| !name.eq_ignore_ascii_case("content-type") || value != "application/json");
        Ok(compact(json!({
            "url": self.text(&provider.get("url"))?,
            "headers": headers,
            "body": self.fill_all(&body)?,
            "timeout": provider.get("timeoutSeconds").span(),
            "condition": self.condition(metric)?.map(|condition| condition.written(&above)),
        })))
    }
}
