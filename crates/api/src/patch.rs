//! Free-form JSON in a spec: a route's template, a webhook's body or a Job.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A JSON merge patch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct Template(pub serde_json::Map<String, serde_json::Value>);
