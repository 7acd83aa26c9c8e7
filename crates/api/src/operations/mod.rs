//! A service's operations: the one list that every kind of specification is read into.

mod grpc;
mod open_api;
mod template;
#[cfg(test)]
mod tests;

pub(crate) use grpc::{from_descriptor_set, from_proto};
pub(crate) use open_api::from_open_api;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use template::{Segment, Template};

use crate::{
    is_default,
    matching::{Method, PathType, WrittenPath},
    pattern::Pattern,
    problem::Invalid,
    text::OperationName,
};

/// The bytes of a specification. The largest public ones have about half as many.
pub const LARGEST_SPECIFICATION: usize = 128 << 20;
pub const DEEPEST_SPECIFICATION: usize = 100;
pub const MOST_OPERATIONS: usize = 100_000;

/// One way to call an operation. Several may have the same name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Operation {
    /// What matches, policies and metrics call it.
    pub name: OperationName,
    /// The HTTP method; any by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub method: Option<Method>,
    /// The path, as the target sees it. In an `Exact` or `PathPrefix` value, `{name}` stands for all or part of a segment.
    pub path: OperationPath,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "WrittenPath", into = "WrittenPath")]
pub enum OperationPath {
    Template(Template),
    Regex(Pattern),
}

impl OperationPath {
    pub fn matches(&self, path: &str) -> bool {
        match self {
            Self::Template(template) => template.matches(path),
            Self::Regex(pattern) => pattern.matches(path),
        }
    }

    pub fn template(&self) -> Option<&Template> {
        match self {
            Self::Template(template) => Some(template),
            Self::Regex(_) => None,
        }
    }
}

impl TryFrom<WrittenPath> for OperationPath {
    type Error = Invalid;

    fn try_from(WrittenPath { r#type, value }: WrittenPath) -> Result<Self, Invalid> {
        Ok(match r#type {
            PathType::Exact => Self::Template(Template::exact(&value)?),
            PathType::PathPrefix => Self::Template(Template::prefix(&value)?),
            PathType::RegularExpression => Self::Regex(value.parse()?),
        })
    }
}

impl From<OperationPath> for WrittenPath {
    fn from(path: OperationPath) -> Self {
        match path {
            OperationPath::Template(template) => Self {
                r#type: if template.is_prefix() { PathType::PathPrefix } else { PathType::Exact },
                value: template.to_string(),
            },
            OperationPath::Regex(pattern) => {
                Self { r#type: PathType::RegularExpression, value: pattern.as_str().into() }
            }
        }
    }
}

fn too_many() -> Invalid {
    Invalid::new(format!("it has more than {MOST_OPERATIONS} operations"), "give each Service its own part")
}
