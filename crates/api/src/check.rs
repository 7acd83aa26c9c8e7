//! The `AnalysisTemplate` kind: checks that many Rollouts share.

use std::{collections::BTreeMap, num::NonZeroU32};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    decode::{at_most, repeated_names},
    endpoint::{endpoint_problems, interval_problem},
    is_default,
    json::Json,
    meta::{Object, Ref},
    patch::Template,
    problem::{Invalid, Problem, under},
    share::Share,
    span::Span,
    text::{Name, Token},
    variables::{Landing, Variables},
};

pub const KIND: &str = "AnalysisTemplate";

pub type AnalysisTemplate = Object<TemplateSpec>;

/// Checks that many Rollouts share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TemplateSpec {
    /// What a Rollout can fill in. Checks read each as the variable `args.NAME`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Vec<Argument>,
    /// What is measured.
    #[schemars(length(min = 1, max = 16))]
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Argument {
    /// Its name.
    pub name: Token,
    /// Without one, every Rollout must give it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TemplateRef {
    /// An AnalysisTemplate in the Rollout's namespace.
    pub name: Name,
    /// Its arguments.
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: BTreeMap<String, String>,
    /// Its checks are reported, never abort, and hold a gate for 10s at most.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dry_run: bool,
}

/// It has exactly one of `prometheus`, `webhook` and `job`.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Check {
    /// What status calls it.
    #[serde_with(skip_apply)]
    pub name: Name,
    /// The time between measurements; 30s by default.
    pub interval: Option<Span>,
    /// It stops after so many passes, and a gate needs them all. By default it goes on, and a gate needs its latest.
    pub count: Option<NonZeroU32>,
    /// How many breaches are tolerated. The next aborts the release.
    pub failure_limit: u32,
    /// It is reported, never aborts, and holds a gate for 10s at most.
    pub dry_run: bool,
    /// Holds every series of a query within bounds.
    pub prometheus: Option<Query>,
    /// Asks a service. A reply outside 2xx is a breach.
    pub webhook: Option<Webhook>,
    /// The `spec` of a Kubernetes Job. A failed Job is a breach.
    pub job: Option<Template>,
}

#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Query {
    /// The URL of Prometheus, or of anything with its query API.
    pub address: String,
    /// A Secret with credentials.
    pub secret_ref: Option<Ref>,
    /// More headers for each request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: BTreeMap<Token, String>,
    /// PromQL.
    pub query: String,
    /// The least that passes.
    pub min: Option<f64>,
    /// The most that passes.
    pub max: Option<f64>,
    /// Instead of bounds: the query is asked for both versions, which the `version` variables tell apart.
    pub compare: Option<Comparison>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Comparison {
    /// Which way the value is better.
    pub better: Better,
    /// By what percentage of stable's value the canary's may be worse; 10 by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tolerance: Option<Share>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Better {
    Higher,
    Lower,
}

#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Webhook {
    /// Where the POST goes.
    pub url: String,
    /// A Secret with credentials.
    pub secret_ref: Option<Ref>,
    /// More headers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: BTreeMap<Token, String>,
    /// Sent as JSON.
    pub body: Option<Template>,
    /// With no reply by then there is no data; 10s by default.
    pub timeout: Option<Span>,
    /// What the JSON reply must hold.
    pub condition: Option<Condition>,
}

#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Condition {
    /// A JSON pointer, such as `/result/ok`.
    pub field: String,
    /// The value that passes.
    #[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
    pub equals: Option<Value>,
    /// The least that passes.
    pub min: Option<f64>,
    /// The most that passes.
    pub max: Option<f64>,
}

impl TemplateSpec {
    pub fn problems(&self, namespace: &str) -> Vec<Problem> {
        let example = |argument: &Argument| (argument.name.to_string(), argument.default.clone().unwrap_or("1".into()));
        let mut problems = self.problems_with(namespace, &self.args.iter().map(example).collect());
        problems.extend(at_most(16, "spec.checks", &self.checks));
        if self.checks.is_empty() {
            problems.push(Problem::new("spec.checks", "there is nothing to measure", "add a check"));
        }
        problems.extend(repeated_names("spec.checks", "one", self.checks.iter().map(|check| &check.name)));
        problems.extend(repeated_names("spec.args", "one", self.args.iter().map(|argument| &argument.name)));
        problems
    }

    pub fn problems_with(&self, namespace: &str, arguments: &BTreeMap<String, String>) -> Vec<Problem> {
        let variables = Variables::examples(&["canary", "stable"]).with_arguments(arguments);
        let checks = self.checks.iter().enumerate();
        checks
            .flat_map(|(at, check)| under(&format!("spec.checks[{at}]"), check.problems(namespace, &variables)))
            .collect()
    }
}

impl Check {
    pub fn comparison(&self) -> Option<Comparison> {
        self.prometheus.as_ref()?.compare
    }

    fn problems(&self, namespace: &str, variables: &Variables) -> Vec<Problem> {
        let mut problems = Vec::from_iter(interval_problem(self.interval));
        problems.extend(match (&self.prometheus, &self.webhook, &self.job) {
            (Some(query), None, None) => under("prometheus", query.problems(namespace, variables)),
            (None, Some(webhook), None) => under("webhook", webhook.problems(namespace, variables)),
            (None, None, Some(job)) => Vec::from_iter(job_spec(job, variables).err().map(|invalid| invalid.at("job"))),
            _ => vec![Problem::new("", "a check measures one thing", "give one of `prometheus`, `webhook` and `job`")],
        });
        problems
    }
}

impl Query {
    fn problems(&self, namespace: &str, variables: &Variables) -> Vec<Problem> {
        let Self { address, secret_ref, headers, query, min, max, compare } = self;
        let mut problems = endpoint_problems(("address", address), headers, secret_ref.as_ref(), namespace, variables);
        let variables = if compare.is_some() { variables.of_version("canary") } else { variables.clone() };
        if let Err(invalid) = variables.fill(query, Landing::Query) {
            problems.push(invalid.at("query"));
        }
        if compare.is_none() {
            problems.extend(bounds_problem("", *min, *max, false));
        } else if min.is_some() || max.is_some() {
            problems.push(Problem::new("compare", "`min` or `max` is given too", "make them two checks"));
        } else if !query.contains("version.") {
            let remedy = r#"select by a version's variable, as in `pod=~"{{ version.pods }}"`"#;
            problems.push(Problem::new("query", "it is the same for both versions", remedy));
        }
        problems
    }
}

impl Webhook {
    fn problems(&self, namespace: &str, variables: &Variables) -> Vec<Problem> {
        let Self { url, secret_ref, headers, body, timeout, condition } = self;
        let mut problems = endpoint_problems(("url", url), headers, secret_ref.as_ref(), namespace, variables);
        if let Some(Err(invalid)) = body.as_ref().map(|body| variables.fill_json(&Value::Object(body.0.clone()))) {
            problems.push(invalid.at("body"));
        }
        if timeout.is_some_and(|timeout| timeout == Span::ZERO || timeout > Span::seconds(600)) {
            problems.push(Problem::new("timeout", "it is out of range", "use more than 0s, and at most 10m"));
        }
        if let Some(Condition { field, equals, min, max }) = condition {
            problems.extend(bounds_problem("condition", *min, *max, equals.is_some()));
            if !field.is_empty() && !field.starts_with('/') {
                problems.push(Problem::new("condition.field", "this is no JSON pointer", "write it as `/result/ok`"));
            }
        }
        problems
    }
}

fn bounds_problem(field: &str, min: Option<f64>, max: Option<f64>, has_other_bound: bool) -> Option<Problem> {
    let is_bound = min.is_some() || max.is_some() || has_other_bound;
    let is_sound = is_bound && min.zip(max).is_none_or(|(min, max)| min <= max);
    let remedy = "give a bound, with `min` no more than `max`";
    (!is_sound).then(|| Problem::new(field, "every value would pass, or none", remedy))
}

/// Variables go into the environment alone. In a command, a shell could take a value for code.
pub fn job_spec(job: &Template, variables: &Variables) -> Result<Value, Invalid> {
    let mut spec = Value::Object(job.0.clone());
    if spec["template"]["spec"]["containers"].items().is_empty() {
        return Err(Invalid::new("the Job has no container", "give `template.spec.containers`"));
    }
    let mut rest = spec.clone();
    let mut pointers = Vec::new();
    for list in ["containers", "initContainers"] {
        for (index, container) in spec["template"]["spec"][list].items().iter().enumerate() {
            pointers.extend(
                (0..container["env"].items().len()).map(|at| format!("/template/spec/{list}/{index}/env/{at}/value")),
            );
        }
    }
    for pointer in &pointers {
        rest.pointer_mut(pointer).map(Value::take);
        if let Some(Value::String(value)) = spec.pointer_mut(pointer) {
            *value = variables.fill(value, Landing::Environment)?;
        }
    }
    let is_variable = |after: &str| {
        ["args.", "canary.", "stable.", "rollout."].iter().any(|start| after.trim_start().starts_with(start))
    };
    if rest.to_string().split("{{").skip(1).any(is_variable) {
        return Err(Invalid::new(
            "a Job takes variables in `env` alone",
            "put it there, and use the environment variable",
        ));
    }
    Ok(spec)
}
