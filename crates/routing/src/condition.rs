//! One condition on a request, in any router's terms: whether a request meets it, and whether it implies or excludes
//! another. The built-in router's `Conditions` are decided here too.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use derive_more::Display;
use laneway_api::{
    matching::{PathMatch, RequestMatch, ValueMatch},
    pattern::{Pattern, escape},
    problem::{Invalid, refuse},
};

use crate::request::Request;

/// A test on one part of a request.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub subject: Subject,
    pub test: Test,
}

/// The part of a request that a condition tests.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
#[display(rename_all = "lowercase")]
pub enum Subject {
    Path,
    Method,
    #[display("header {}", _0.0)]
    Header(HeaderName),
    #[display("query {_0}")]
    Query(String),
    /// One cookie. Only the built-in router matches on it; the others test the `Cookie` header.
    #[display("cookie {_0}")]
    Cookie(String),
    #[display("gRPC service")]
    GrpcService,
    #[display("gRPC method")]
    GrpcMethod,
    Host,
    Scheme,
    Port,
    /// The caller's namespace, or one of its labels.
    #[display("caller's {}", _0.as_ref().map_or("namespace".to_owned(), |label| format!("label {label}")))]
    Caller(Option<String>),
    /// The name of the router's port, which a URL does not tell.
    #[display("entry point")]
    EntryPoint,
    /// A matcher that is not understood here, as it was written.
    Other(String),
}

/// A header's name. It keeps its case, and is compared without it.
#[derive(Clone, Debug, Eq)]
pub struct HeaderName(pub String);

impl PartialEq for HeaderName {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }
}

/// What a condition asks of a value.
#[derive(Clone, Debug, PartialEq, Display)]
pub enum Test {
    #[display("= {_0}")]
    Exact(String),
    /// A prefix of whole path segments.
    #[display("under {_0}")]
    Segments(String),
    /// A prefix of any length.
    #[display("begins with {_0}")]
    Prefix(String),
    #[display("~ {}", _0.source)]
    Regex(Regex),
    /// It also holds where there is no value.
    #[display("not {_0}")]
    Not(Box<Test>),
}

/// A regular expression as a router has it, which is compiled on first use.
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

    /// An expression that is already compiled.
    pub(crate) fn pattern(pattern: &Pattern) -> Self {
        let compiled = Arc::new(OnceLock::from(Some(pattern.clone())));
        Self::Regex(Regex { source: pattern.as_str().to_owned(), anywhere: false, compiled })
    }

    pub fn text(&self) -> &str {
        match self {
            Self::Exact(text) | Self::Segments(text) | Self::Prefix(text) => text,
            Self::Regex(regex) => &regex.source,
            Self::Not(test) => test.text(),
        }
    }

    pub fn negated(self) -> Self {
        if let Self::Not(test) = self { *test } else { Self::Not(Box::new(self)) }
    }

    /// The same as an expression for the whole value.
    pub fn as_regex(&self) -> String {
        match self {
            Self::Exact(text) => format!("^{}$", escape(text)),
            Self::Prefix(text) => format!("^{}.*$", escape(text)),
            _ => self.text().to_owned(),
        }
    }

    /// Whether the value passes. `None` for an expression that is not RE2.
    pub fn accepts(&self, value: &str) -> Option<bool> {
        match self {
            Self::Exact(exact) => Some(exact == value),
            Self::Prefix(prefix) => Some(value.starts_with(prefix)),
            Self::Not(test) => test.accepts(value).map(|accepted| !accepted),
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

    /// Whether a subject with these values passes. One value is enough, but a negated test must hold for all.
    pub fn accepts_among<'a>(&self, values: impl IntoIterator<Item = &'a str>) -> bool {
        let mut values = values.into_iter();
        let passes = |value| self.accepts(value) == Some(true);
        if matches!(self, Self::Not(_)) { values.all(passes) } else { values.any(passes) }
    }

    /// Whether `other` is sure to accept every value that this accepts.
    pub(crate) fn implies(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Not(narrow), Self::Not(wide)) => wide.implies(narrow),
            (_, Self::Not(wide)) => self.excludes(wide),
            (Self::Exact(value), wide)
            | (Self::Segments(value), wide @ Self::Segments(_))
            | (Self::Prefix(value), wide @ Self::Prefix(_)) => wide.accepts(value) == Some(true),
            (Self::Prefix(value), Self::Segments(stem)) => {
                value.starts_with(&format!("{}/", stem.trim_end_matches('/')))
            }
            (narrow, wide) => narrow == wide,
        }
    }

    /// Whether the two are sure to accept no value in common.
    pub(crate) fn excludes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Not(_), Self::Not(_)) => false,
            (Self::Not(wide), test) | (test, Self::Not(wide)) => wide.is_trivial() || test.implies(wide),
            (Self::Exact(value), test) | (test, Self::Exact(value)) => test.accepts(value) == Some(false),
            (Self::Segments(_), Self::Segments(_)) => !self.implies(other) && !other.implies(self),
            (Self::Prefix(ours) | Self::Segments(ours), Self::Prefix(theirs) | Self::Segments(theirs)) => {
                !ours.starts_with(theirs) && !theirs.starts_with(ours)
            }
            _ => false,
        }
    }

    /// Whether every path passes it.
    pub fn is_trivial(&self) -> bool {
        matches!(self, Self::Segments(prefix) | Self::Prefix(prefix) if prefix == "/")
    }
}

impl Condition {
    pub fn header(name: &str, test: Test) -> Self {
        Self { subject: Subject::Header(HeaderName(name.to_owned())), test }
    }

    pub fn path(test: Test) -> Self {
        Self { subject: Subject::Path, test }
    }

    pub fn exact(subject: Subject, value: &str) -> Self {
        Self { subject, test: Test::Exact(value.to_owned()) }
    }

    /// Whether the request meets the condition, when nothing is known of its caller.
    pub fn is_met_by(&self, request: &Request) -> bool {
        let port = request.port_or_default().to_string();
        let value = match &self.subject {
            Subject::Path => Some(request.path.as_str()),
            Subject::Header(name) if name.0 == ":path" => Some(request.path.as_str()),
            Subject::Header(name) => return self.test.accepts_among(request.headers(&name.0)),
            Subject::Method => Some(request.method.as_str()),
            Subject::Query(name) => request.parameter(name),
            Subject::Cookie(name) => request.cookie(name),
            Subject::GrpcService => request.path.split('/').nth(1),
            Subject::GrpcMethod => request.path.split('/').nth(2),
            Subject::Host => Some(request.host.as_str()),
            Subject::Scheme => Some(request.scheme.as_str()),
            Subject::Port => Some(port.as_str()),
            Subject::EntryPoint => return true,
            Subject::Caller(_) | Subject::Other(_) => None,
        };
        self.test.accepts_among(value)
    }

    fn always_holds(&self) -> bool {
        self.subject == Subject::Path && self.test.is_trivial()
            || self.subject == Subject::Header(HeaderName(":path".to_owned()))
                && self.test.text().replace(".*", "").is_empty()
    }

    /// Whether `other` is sure to hold when this does.
    pub fn implies(&self, other: &Self) -> bool {
        self.subject == other.subject && (other.always_holds() || self.test.implies(&other.test))
    }

    /// Whether the two are sure never to hold together.
    pub fn excludes(&self, other: &Self) -> bool {
        self.subject == other.subject && self.test.excludes(&other.test)
    }

    /// The conditions of a step's match, for a router that has no match on cookies.
    pub fn of(written: &RequestMatch) -> Result<Vec<Self>, Invalid> {
        let test = |value: &ValueMatch| match value {
            ValueMatch::Exact(value) => Test::Exact(value.to_string()),
            ValueMatch::Regex(pattern) => Test::whole(pattern.as_str()),
        };
        let mut conditions = match &written.path {
            None => Vec::new(),
            Some(PathMatch::Exact(path)) => vec![Self::path(Test::Exact(path.to_string()))],
            Some(PathMatch::Prefix(path)) => vec![Self::path(Test::Segments(path.to_string()))],
            Some(PathMatch::Regex(pattern)) => vec![Self::path(Test::whole(pattern.as_str()))],
        };
        if let Some(method) = written.method {
            conditions.push(Self::method(&method.to_string()));
        }
        conditions.extend(written.headers.iter().map(|header| Self::header(&header.name, test(&header.value))));
        for query in &written.query_params {
            conditions.push(Self { subject: Subject::Query(query.name.to_string()), test: test(&query.value) });
        }
        for cookie in &written.cookies {
            let ValueMatch::Exact(value) = &cookie.value else {
                let message =
                    format!("the router cannot hold the cookie `{}` alone against an expression", cookie.name);
                return refuse(message, "give each value an `Exact` match of its own");
            };
            conditions.push(Self::cookie(&cookie.name, value));
        }
        Ok(conditions)
    }

    pub fn cookie(name: &str, value: &str) -> Self {
        Self::header("Cookie", Test::whole(&format!("(?:.*; *)?{}=\"?{}\"?(?:;.*)?", escape(name), escape(value))))
    }

    pub fn method(method: &str) -> Self {
        Self::exact(Subject::Method, method)
    }
}

/// Whether each of `wide` is sure to hold when all of `narrow` do.
pub fn implies<'a>(narrow: impl IntoIterator<Item = &'a Condition> + Clone, wide: &[Condition]) -> bool {
    wide.iter().all(|wide| wide.always_holds() || narrow.clone().into_iter().any(|narrow| narrow.implies(wide)))
}

/// Whether some request may meet both.
pub fn overlap(ours: &[Condition], theirs: &[Condition]) -> bool {
    !ours.iter().any(|own| theirs.iter().any(|other| own.excludes(other)))
}

/// Both, with one condition for each subject. Nothing, if no request can meet both.
pub fn join(parent: &[Condition], extra: &[Condition]) -> Result<Option<Vec<Condition>>, Invalid> {
    if !overlap(parent, extra) || !overlap(extra, extra) {
        return Ok(None);
    }
    let mut both = parent.to_vec();
    for added in extra {
        match both.iter_mut().find(|known| known.subject == added.subject && !matches!(known.test, Test::Not(_))) {
            None => both.push(added.clone()),
            Some(known) if known.implies(added) => {}
            Some(known) if added.implies(known) => *known = added.clone(),
            Some(known) => {
                let message = format!("the router cannot match both {known} and {added}");
                return refuse(message, "keep one of the two conditions");
            }
        }
    }
    Ok(Some(both))
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.subject, &self.test) {
            (Subject::Other(written), Test::Not(_)) => write!(f, "not {written}"),
            (Subject::Other(written), _) => f.write_str(written),
            (subject, test) => write!(f, "{subject} {test}"),
        }
    }
}
