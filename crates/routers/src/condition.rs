//! One condition on a request, in any router's terms, and what follows from it.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use laneway_api::{
    matching::{NamedMatch, PathMatch, RequestMatch, ValueMatch},
    pattern::{Pattern, escape},
    problem::Invalid,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub subject: Subject,
    pub test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Path,
    Method,
    Header(HeaderName),
    Query(String),
    GrpcService,
    GrpcMethod,
}

/// As it was written, though its case means nothing.
#[derive(Clone, Debug, Eq)]
pub struct HeaderName(pub String);

impl PartialEq for HeaderName {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Test {
    Exact(String),
    /// A prefix of whole path segments.
    Segments(String),
    Regex(Regex),
}

#[derive(Clone, Debug)]
pub struct Regex {
    pub source: String,
    /// Whether the router looks for it anywhere in the value.
    anywhere: bool,
    /// Nothing, if it is not RE2.
    compiled: Arc<OnceLock<Option<Pattern>>>,
}

impl PartialEq for Regex {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Test {
    pub fn regex(source: &str, anywhere: bool) -> Self {
        Self::Regex(Regex { source: source.to_owned(), anywhere, compiled: Arc::default() })
    }

    /// An expression for the whole value, whether or not the router anchors it.
    pub fn whole(source: &str) -> Self {
        Self::regex(&format!("^(?:{source})$"), false)
    }

    pub fn text(&self) -> &str {
        let (Self::Exact(text) | Self::Segments(text) | Self::Regex(Regex { source: text, .. })) = self;
        text
    }

    /// Nothing, if that cannot be told.
    pub fn accepts(&self, value: &str) -> Option<bool> {
        match self {
            Self::Exact(exact) => Some(exact == value),
            Self::Segments(prefix) => {
                let rest = value.strip_prefix(prefix.trim_end_matches('/'));
                Some(rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/')))
            }
            Self::Regex(Regex { source, anywhere, compiled }) => {
                let around = if *anywhere { "(?s:.*)" } else { "" };
                let pattern = compiled.get_or_init(|| format!("{around}(?:{source}){around}").parse().ok());
                pattern.as_ref().map(|pattern| pattern.matches(value))
            }
        }
    }

    fn is_trivial(&self) -> bool {
        matches!(self, Self::Segments(prefix) if prefix == "/")
    }
}

impl Condition {
    pub fn header(name: &str, test: Test) -> Self {
        Self { subject: Subject::Header(HeaderName(name.to_owned())), test }
    }

    /// Whether `other` is sure to hold when this does.
    pub fn implies(&self, other: &Self) -> bool {
        self.subject == other.subject
            && match (&self.test, &other.test) {
                (Test::Exact(value), wide) | (Test::Segments(value), wide @ Test::Segments(_)) => {
                    wide.accepts(value) == Some(true)
                }
                (narrow, wide) => narrow == wide || wide.is_trivial(),
            }
    }

    /// Whether the two are sure never to hold together.
    pub fn excludes(&self, other: &Self) -> bool {
        self.subject == other.subject
            && match (&self.test, &other.test) {
                (Test::Exact(value), test) | (test, Test::Exact(value)) => test.accepts(value) == Some(false),
                (Test::Segments(_), Test::Segments(_)) => !self.implies(other) && !other.implies(self),
                _ => false,
            }
    }

    /// The conditions of a step's match, for a router that has no match on cookies.
    pub fn of(written: &RequestMatch) -> Result<Vec<Self>, Invalid> {
        let path = written.path.as_ref().map(|path| match path {
            PathMatch::Exact(path) => Test::Exact(path.to_string()),
            PathMatch::Prefix(path) => Test::Segments(path.to_string()),
            PathMatch::Regex(pattern) => Test::whole(pattern.as_str()),
        });
        let test = |named: &NamedMatch| match &named.value {
            ValueMatch::Exact(value) => Test::Exact(value.to_string()),
            ValueMatch::Regex(pattern) => Test::whole(pattern.as_str()),
        };
        let mut conditions = Vec::from_iter(path.map(|test| Self { subject: Subject::Path, test }));
        conditions.extend(written.method.map(|method| Self::method(&method.to_string())));
        conditions.extend(written.headers.iter().map(|header| Self::header(&header.name, test(header))));
        for query in &written.query_params {
            conditions.push(Self { subject: Subject::Query(query.name.to_string()), test: test(query) });
        }
        for cookie in &written.cookies {
            let ValueMatch::Exact(value) = &cookie.value else {
                let message =
                    format!("the router cannot hold the cookie `{}` alone against an expression", cookie.name);
                return Err(Invalid::new(message, "give each value an `Exact` match of its own"));
            };
            let (name, value) = (escape(&cookie.name), escape(value));
            conditions.push(Self::header("Cookie", Test::whole(&format!("(?:.*; *)?{name}=\"?{value}\"?(?:;.*)?"))));
        }
        Ok(conditions)
    }

    pub fn method(method: &str) -> Self {
        Self { subject: Subject::Method, test: Test::Exact(method.to_owned()) }
    }
}

/// Whether each of `wide` is sure to hold when all of `narrow` do.
pub fn implies<'a>(narrow: impl IntoIterator<Item = &'a Condition> + Clone, wide: &[Condition]) -> bool {
    wide.iter().all(|wide| wide.test.is_trivial() || narrow.clone().into_iter().any(|narrow| narrow.implies(wide)))
}

/// Whether some request may meet both.
pub fn overlap(one: &[Condition], another: &[Condition]) -> bool {
    !one.iter().any(|one| another.iter().any(|another| one.excludes(another)))
}

/// Both, with one condition for each subject. Nothing, if no request can meet both.
pub fn join(one: &[Condition], another: &[Condition]) -> Result<Option<Vec<Condition>>, Invalid> {
    if !overlap(one, another) || !overlap(another, another) {
        return Ok(None);
    }
    let mut both = one.to_vec();
    for added in another {
        match both.iter_mut().find(|known| known.subject == added.subject) {
            None => both.push(added.clone()),
            Some(known) if known.implies(added) => {}
            Some(known) if added.implies(known) => *known = added.clone(),
            Some(known) => {
                let message = format!("the router cannot match both {known} and {added}");
                return Err(Invalid::new(message, "keep one of the two conditions"));
            }
        }
    }
    Ok(Some(both))
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.subject {
            Subject::Path => f.write_str("path")?,
            Subject::Method => f.write_str("method")?,
            Subject::Header(name) => write!(f, "header {}", name.0)?,
            Subject::Query(name) => write!(f, "query {name}")?,
            Subject::GrpcService => f.write_str("gRPC service")?,
            Subject::GrpcMethod => f.write_str("gRPC method")?,
        }
        let relation = match self.test {
            Test::Exact(_) => "=",
            Test::Segments(_) => "under",
            Test::Regex(_) => "~",
        };
        write!(f, " {relation} {}", self.test.text())
    }
}
