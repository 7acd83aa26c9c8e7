//! What is wrong with some input, where, and what to do about it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::id::ObjectId;

/// Why one value cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}; {remedy}")]
pub struct Invalid {
    pub message: String,
    pub remedy: String,
}

impl Invalid {
    pub fn new(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { message: message.into(), remedy: remedy.into() }
    }

    pub fn at(self, field: impl Into<String>) -> Problem {
        Problem::new(field, self.message, self.remedy)
    }
}

/// Fails with an [`Invalid`].
pub fn refuse<T>(message: impl Into<String>, remedy: impl Into<String>) -> Result<T, Invalid> {
    Err(Invalid::new(message, remedy))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    #[default]
    Error,
    Warning,
}

/// An error or a warning about a manifest: where it is, what is wrong, and the remedy.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Problem {
    pub file: Option<String>,
    pub line: Option<u64>,
    pub column: Option<u64>,
    pub severity: Severity,
    pub object: Option<ObjectId>,
    /// A path such as `spec.steps[2].setWeight`; empty for the object or file as a whole.
    pub field: String,
    pub message: String,
    pub remedy: String,
    #[serde(skip)]
    pub reason: Reason,
}

/// What a condition in a status calls a problem. Most are Gateway API's words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    #[default]
    UnsupportedValue,
    UnsupportedProtocol,
    UnsupportedAddress,
    ProtocolConflict,
    HostnameConflict,
    NoMatchingParent,
    NotAllowedByListeners,
    NoMatchingListenerHostname,
    BackendNotFound,
    RuleNotFound,
    RefNotPermitted,
    InvalidKind,
    InvalidCertificateRef,
    InvalidRouteKinds,
    TargetNotFound,
    OperationNotFound,
    SourceNotFound,
    KeysNotFound,
    KeysUnavailable,
    Conflicted,
    Loop,
    NoRouter,
    RefusedByEnvoy,
}

impl Reason {
    /// Whether a reference leads nowhere, which is no fault of the object's own.
    pub fn is_reference(self) -> bool {
        use Reason::*;
        matches!(
            self,
            BackendNotFound | RuleNotFound | RefNotPermitted | InvalidKind | InvalidCertificateRef | InvalidRouteKinds
        )
    }

    /// Whether something that a policy reads is not among the objects at hand.
    pub fn is_absent_source(self) -> bool {
        matches!(self, Self::SourceNotFound | Self::KeysNotFound)
    }

    /// Whether it concerns one of a route's parents, or of a policy's targets, alone.
    pub fn is_attachment(self) -> bool {
        use Reason::*;
        matches!(
            self,
            NoMatchingParent | NotAllowedByListeners | NoMatchingListenerHostname | TargetNotFound | Conflicted
        )
    }
}

impl Problem {
    pub fn new(field: impl Into<String>, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into(), remedy: remedy.into(), ..Self::default() }
    }

    /// A problem that lies in no particular field.
    pub fn general(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new("", message, remedy)
    }

    pub fn because(self, reason: Reason) -> Self {
        Self { reason, ..self }
    }

    /// Whether it concerns `field` or a part of it.
    pub fn is_under(&self, field: &str) -> bool {
        self.field.strip_prefix(field).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }

    pub fn in_file(file: impl Into<String>, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { file: Some(file.into()), ..Self::general(message, remedy) }
    }

    pub fn warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    /// Names the object, unless the problem already has one.
    pub fn of(mut self, object: &ObjectId) -> Self {
        self.object.get_or_insert_with(|| object.clone());
        self
    }

    /// Moves the problem below the field `parent`.
    pub fn under(mut self, parent: &str) -> Self {
        self.field = join(parent, &self.field);
        self
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

/// Lets `?` pass one problem on, where several may be returned.
impl From<Problem> for Vec<Problem> {
    fn from(problem: Problem) -> Self {
        vec![problem]
    }
}

/// Moves each of the problems below the field `parent`.
pub fn under(parent: &str, problems: impl IntoIterator<Item = Problem>) -> Vec<Problem> {
    problems.into_iter().map(|problem| problem.under(parent)).collect()
}

pub fn join(parent: &str, field: &str) -> String {
    let dot = if parent.is_empty() || field.is_empty() || field.starts_with('[') { "" } else { "." };
    format!("{parent}{dot}{field}")
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{file}:{line}:{}: ", self.column.unwrap_or(1))?,
            (Some(file), None) => write!(f, "{file}: ")?,
            (None, _) => {}
        }
        if let Some(object) = &self.object {
            write!(f, "{object}: ")?;
        }
        if !self.field.is_empty() {
            write!(f, "{}: ", self.field)?;
        }
        write!(f, "{}; {}", self.message, self.remedy)
    }
}

/// A remedy for a name that is none of `known`: the likely typo, else the choices, else `otherwise`.
pub fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>, otherwise: &str) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let lowered = name.to_lowercase();
    let most = (name.len() / 3).clamp(1, 3);
    let nearest =
        known.iter().filter_map(|candidate| Some((slips(&lowered, &candidate.to_lowercase(), most)?, candidate))).min();
    match nearest {
        Some((_, candidate)) => format!("did you mean `{candidate}`?"),
        None if known.is_empty() || known.len() > 20 => otherwise.to_owned(),
        None => format!("{otherwise}, or use one of `{}`", known.join("`, `")),
    }
}

/// The edit distance between two texts, if it is no more than `most`.
pub fn slips(one: &str, another: &str, most: usize) -> Option<usize> {
    // Counting them takes memory for the product of the two lengths.
    let is_near = one.len().abs_diff(another.len()) <= most && one.len() <= 512;
    is_near.then(|| strsim::damerau_levenshtein(one, another)).filter(|slips| *slips <= most)
}

/// User text as it is quoted in a message: short, and free of control characters.
pub fn quoted(text: &str) -> String {
    let mut shown = String::new();
    for c in text.chars().take(80) {
        if c.is_control() { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    let cut = if text.chars().nth(80).is_some() { "…" } else { "" };
    format!("`{shown}{cut}`")
}
