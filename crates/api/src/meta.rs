//! What every kind has in common: identity, metadata and references.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::id::{DEFAULT_NAMESPACE, Key, ObjectId};
use crate::{
    is_default,
    problem::{Problem, quoted},
    text::Name,
};

#[serde_with::apply(BTreeMap => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Metadata {
    pub name: Name,
    #[serde(default = "Name::default_namespace")]
    pub namespace: Name,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub generation: i64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub creation_timestamp: Option<Timestamp>,
}

impl Metadata {
    /// What an API server adds, and what says nothing about the object's meaning.
    pub const BOOKKEEPING: [&str; 9] = [
        "uid",
        "resourceVersion",
        "managedFields",
        "selfLink",
        "finalizers",
        "ownerReferences",
        "generateName",
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
    ];

    pub fn key(&self) -> Key {
        Key::new(self.namespace.as_str(), self.name.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Object<Spec, Status = ()> {
    pub api_version: String,
    pub kind: String,
    pub metadata: Metadata,
    pub spec: Spec,
    #[serde(default = "Option::default", skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
}

impl<Spec, Status> Object<Spec, Status> {
    pub fn key(&self) -> Key {
        self.metadata.key()
    }

    pub fn id(&self) -> ObjectId {
        ObjectId::new(&self.kind, &self.key())
    }
}

/// A reference to another object.
#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Ref {
    /// The group and version; the kind implies it.
    pub api_version: Option<String>,
    /// The group alone, as Gateway API writes it; the kind implies it.
    pub group: Option<String>,
    /// The kind; each field has a default.
    pub kind: Option<String>,
    /// The object's name.
    pub name: Name,
    /// The referrer's namespace by default.
    pub namespace: Option<Name>,
    /// Narrows a route to one named rule.
    pub section_name: Option<Name>,
}

impl Ref {
    pub fn to(kind: &str, name: Name) -> Self {
        Self { api_version: None, group: None, kind: Some(kind.to_owned()), name, namespace: None, section_name: None }
    }

    pub fn kind_or<'a>(&'a self, default: &'a str) -> &'a str {
        self.kind.as_deref().unwrap_or(default)
    }

    /// The object that it names, for a referrer in `namespace`.
    pub fn key_from(&self, namespace: &str) -> Key {
        Key::new(self.namespace.as_deref().unwrap_or(namespace), self.name.as_str())
    }

    /// Checks a reference that must stay in `namespace` and name one of `kinds`, given as kind and group. The
    /// first is meant if it names none.
    pub(crate) fn problems(
        &self,
        field: &str,
        namespace: &str,
        kinds: &[(&str, &str)],
        sections: bool,
    ) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut refuse = |part: &str, message: String, remedy: String| {
            problems.push(Problem::new(part, message, remedy).under(field));
        };
        let meant = self.kind.as_deref().or(kinds.first().map(|(usual, _)| *usual));
        let fitting = Vec::from_iter(kinds.iter().filter(|(kind, _)| Some(*kind) == meant).map(|(_, group)| *group));
        let remedy = || if self.kind.is_some() { "leave it out" } else { "add `kind`" }.to_owned();
        if fitting.is_empty() {
            let names: Vec<&str> = kinds.iter().map(|(kind, _)| *kind).collect();
            let kind = quoted(self.kind_or(""));
            refuse("kind", format!("the kind {kind} is not supported here"), format!("use {}", names.join(" or ")));
        } else if let Some(api_version) =
            self.api_version.as_deref().filter(|given| !fitting.contains(&group_of(given)))
        {
            let given = quoted(api_version);
            refuse("apiVersion", format!("{given} is not that kind's API group"), remedy());
        } else if let Some(group) = self.group.as_deref().filter(|given| !fitting.contains(given)) {
            refuse("group", format!("{} is not that kind's API group", quoted(group)), remedy());
        }
        if self.namespace.as_ref().is_some_and(|other| other.as_str() != namespace) {
            let remedy = format!("move both objects into `{namespace}`");
            refuse("namespace", "this reference cannot cross namespaces".into(), remedy);
        }
        if !sections && self.section_name.is_some() {
            refuse("sectionName", "this reference cannot be narrowed".into(), "leave it out".into());
        }
        problems
    }
}

/// The group of an `apiVersion`; empty for Kubernetes' core group.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}
