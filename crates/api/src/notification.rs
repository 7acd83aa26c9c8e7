//! Who is told of a release.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{check::url_problem, is_default, meta::Ref, problem::Problem};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Notification {
    /// The format.
    pub r#type: Channel,
    /// A Secret with the `url`, and for a `Webhook` its `signingKey`.
    pub secret_ref: Ref,
    /// The URL, if it is no secret.
    #[serde(default, skip_serializing_if = "is_default")]
    pub url: Option<String>,
    /// What is told; everything by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub events: Vec<Occasion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Channel {
    Slack,
    Teams,
    Webhook,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Occasion {
    Started,
    // For a person.
    Waiting,
    Promoted,
    Aborted,
}

impl Notification {
    pub(crate) fn problems(&self, namespace: &str) -> Vec<Problem> {
        let mut problems = self.secret_ref.problems("secretRef", namespace, &[("Secret", "")], false);
        problems.extend(self.url.as_ref().and_then(|url| url_problem("url", url)));
        problems
    }
}
