//! `Quota`.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Claim, MOST_NAMED, validate_targets};
use crate::{
    is_default,
    meta::Ref,
    problem::Problem,
    span::Span,
    text::{OperationName, Token},
    validation::Field,
};

/// How much may be called. A request must be within every limit that covers it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct QuotaSpec {
    /// Services by default, or HTTPRoutes, GRPCRoutes or Gateways. `sectionName` narrows one to a port, rule or listener.
    #[schemars(length(min = 1, max = 16))]
    pub target_refs: Vec<Ref>,
    /// An empty list lifts a less specific Quota.
    #[schemars(length(max = 64))]
    pub limits: Vec<LimitSpec>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LimitSpec {
    /// The operations of an ApiSpec that are counted together; every request by default.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1000))]
    pub operations: Vec<OperationName>,
    /// How many are admitted.
    pub requests: NonZeroU32,
    /// In what time; a second or more.
    pub per: Span,
    /// What has a count of its own; by default there is one for everyone. Requests that lack it share one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub by: Option<By>,
    /// `Proxy`, the default, has each proxy count for itself. `Global` has Laneway count for all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scope: Scope,
}

/// Give one field.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct By {
    /// A claim of the verified token.
    pub claim: Option<Claim>,
    /// A header.
    pub header: Option<Token>,
    /// `true` for the caller: its identity at a sidecar, and its address at a gateway.
    #[schemars(schema_with = "any_value")]
    pub source: Option<Value>,
}

fn any_value(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Scope {
    #[default]
    Proxy,
    Global,
}

impl QuotaSpec {
    pub fn problems(&self, namespace: &str) -> Vec<Problem> {
        let spec = Field::spec(namespace);
        validate_targets(&spec, &self.target_refs);
        spec.at_most(64, "limits", &self.limits);
        for (limit, field) in spec.items("limits", &self.limits) {
            field.at_most(MOST_NAMED, "operations", &limit.operations);
            field.at_least(Span::seconds(1), "per", Some(limit.per));
            let Some(By { claim, header, source }) = &limit.by else { continue };
            field.one_of(
                "by",
                &[("claim", claim.is_some()), ("header", header.is_some()), ("source", source.is_some())],
            );
            if source.as_ref().is_some_and(|given| *given != true && *given != json!({})) {
                field.refuse("by.source", "it has no settings", "write `source: true`");
            }
        }
        spec.into_problems()
    }
}
