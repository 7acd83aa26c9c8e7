//! A match of the built-in router, in the shape that Envoy takes, with its rank under Gateway API's precedence.
//!
//! What its parts mean is decided by [`crate::condition`].

use std::{fmt, sync::Arc};

use itertools::Itertools;
use laneway_api::{
    matching::{Method, NamedMatch, PathMatch, RequestMatch, ValueMatch},
    operations::Template,
    pattern::{Pattern, escape},
    problem::{Invalid, quoted, refuse},
    route::{GrpcMatch, GrpcMethod, HttpMatch},
    text::{UrlPath, is_alphanumeric_or},
};

use crate::{
    condition::{Condition, HeaderName, Subject, Test},
    request::{Request, decode_unreserved},
};

/// Conditions that must all hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Conditions {
    pub path: Path,
    /// Holds as well as `path`.
    pub pattern: Option<Pattern>,
    /// These hold as well as `path` too.
    pub rules: Vec<PathRule>,
    pub method: Option<Method>,
    pub headers: Vec<NamedMatch>,
    pub query: Vec<NamedMatch>,
    pub cookies: Vec<NamedMatch>,
    pub grpc: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Path {
    Exact(String),
    /// Whole segments, without a trailing slash; empty for every path.
    Prefix(String),
}

/// The path of a rewrite or a redirect.
#[derive(Clone, Debug, Hash)]
pub enum PathEdit {
    Full(UrlPath),
    Prefix(UrlPath),
}

/// What operations and policies ask of a path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PathRule {
    Among(Arc<[Template]>),
    Outside(Arc<[Template]>),
    /// The same as `Among`, once its encoded slashes are taken for slashes.
    AmongWhenDecoded(Arc<[Template]>),
    /// It has no `;`.
    Plain,
    /// It has `%2F` or `%5C`.
    EncodedSlash,
    NoEncodedSlash,
    /// No backend could find a `.` or `..` segment in it, however it decodes.
    NoDotSegment,
    /// Normalising would change or refuse it.
    Odd,
}

impl PathRule {
    fn holds(&self, request: &Request) -> bool {
        let path = &request.path;
        let is_among = |templates: &[Template], path: &str| templates.iter().any(|template| template.matches(path));
        match self {
            Self::Among(templates) => is_among(templates, path),
            Self::Outside(templates) => !is_among(templates, path),
            Self::AmongWhenDecoded(templates) => is_among(templates, &request.decoded_path()),
            Self::Plain => !path.contains(';') && !path.to_lowercase().contains("%3b"),
            Self::EncodedSlash => request.has_encoded_slash(),
            Self::NoEncodedSlash => !request.has_encoded_slash(),
            Self::NoDotSegment => !request.has_dot_segment(),
            Self::Odd => request.normalised().is_none_or(|normal| normal.path != *path),
        }
    }
}

impl Default for Path {
    fn default() -> Self {
        Self::Prefix(String::new())
    }
}

impl Path {
    pub fn text(&self) -> &str {
        let (Self::Exact(text) | Self::Prefix(text)) = self;
        text
    }

    fn test(&self) -> Test {
        match self {
            Self::Exact(path) => Test::Exact(path.clone()),
            Self::Prefix(stem) => Test::Segments(stem.clone()),
        }
    }

    /// The paths that both match. One of the two always contains the other, or they share nothing.
    fn and(&self, other: &Self) -> Option<Self> {
        let ours = self.test();
        let theirs = other.test();
        if ours.implies(&theirs) { Some(self.clone()) } else { theirs.implies(&ours).then(|| other.clone()) }
    }
}

/// A match's standing under Gateway API's precedence; the greater wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank([usize; 6]);

impl Conditions {
    pub fn of_http(written: &HttpMatch) -> Self {
        let HttpMatch { path, method, headers, query_params } = written.clone();
        let headers = first_of_each(headers, str::to_lowercase);
        let query_params = first_of_each(query_params, str::to_owned);
        Self::from(&RequestMatch { path, method, headers, query_params, ..RequestMatch::default() })
    }

    pub fn of_grpc(written: &GrpcMatch) -> Result<(Self, Rank), Invalid> {
        let headers = first_of_each(written.headers.clone(), str::to_lowercase);
        let named = written.method.clone().unwrap_or_default();
        let length = |part: &Option<String>| part.as_ref().map_or(0, String::len);
        let rank = Rank([1, length(&named.service), length(&named.method), headers.len(), 0, 0]);
        let path = written.method.as_ref().map(grpc_path).transpose()?;
        Ok((Self { grpc: true, ..Self::from(&RequestMatch { path, headers, ..RequestMatch::default() }) }, rank))
    }

    /// The rank of an HTTPRoute's match. The specification leaves regular expressions open: here they come
    /// after exact paths and before prefixes, since below `/` they could never match.
    pub fn rank(&self) -> Rank {
        let (kind, length) = match (&self.path, &self.pattern) {
            (Path::Exact(_), _) => (2, 0),
            (_, Some(pattern)) => (1, pattern.as_str().len()),
            (Path::Prefix(stem), None) => (0, stem.len()),
        };
        Rank([0, kind, length, usize::from(self.method.is_some()), self.headers.len(), self.query.len()])
    }

    pub fn matches(&self, request: &Request) -> bool {
        let mut conditions = vec![Condition::path(self.path.test())];
        if let Some(pattern) = &self.pattern {
            conditions.push(Condition::path(Test::pattern(pattern)));
        }
        if let Some(method) = self.method {
            conditions.push(Condition::method(&method.to_string()));
        }
        conditions.into_iter().chain(self.on_names()).all(|condition| condition.is_met_by(request))
            && self.rules.iter().all(|rule| rule.holds(request))
            && (!self.grpc || request.is_grpc())
    }

    /// The conditions on headers, query parameters and cookies.
    fn on_names(&self) -> impl Iterator<Item = Condition> {
        let headers = self.headers.iter().map(|header| named(header, |name| Subject::Header(HeaderName(name))));
        let query = self.query.iter().map(|parameter| named(parameter, Subject::Query));
        let cookies = self.cookies.iter().map(|cookie| named(cookie, Subject::Cookie));
        headers.chain(query).chain(cookies)
    }

    /// The conditions of both; none if their paths or methods exclude each other.
    pub fn and(&self, other: &Self) -> Result<Option<Self>, Invalid> {
        let Some(path) = self.path.and(&other.path) else { return Ok(None) };
        if self.method.zip(other.method).is_some_and(|(ours, theirs)| ours != theirs) {
            return Ok(None);
        }
        let mut patterns = self.pattern.iter().chain(&other.pattern).dedup().collect_vec();
        if matches!(path, Path::Exact(_)) {
            if patterns.iter().any(|pattern| path.test().excludes(&Test::pattern(pattern))) {
                return Ok(None);
            }
            // The exact path implies them.
            patterns.clear();
        } else if patterns.len() > 1 {
            let both = patterns.iter().map(|pattern| quoted(pattern.as_str())).join(" and ");
            let message = format!("the path cannot be matched against both {both}");
            return refuse(message, "make one of them an `Exact` or `PathPrefix` match");
        }
        let both = |ours: &[NamedMatch], theirs: &[NamedMatch]| {
            ours.iter().chain(theirs.iter().filter(|condition| !ours.contains(condition))).cloned().collect()
        };
        Ok(Some(Self {
            path,
            pattern: patterns.first().copied().cloned(),
            rules: [&self.rules[..], &other.rules].concat(),
            method: self.method.or(other.method),
            headers: both(&self.headers, &other.headers),
            query: both(&self.query, &other.query),
            cookies: both(&self.cookies, &other.cookies),
            grpc: self.grpc || other.grpc,
        }))
    }

    pub fn with(&self, rule: PathRule) -> Self {
        Self { rules: self.rules.iter().cloned().chain([rule]).collect(), ..self.clone() }
    }
}

/// All but its `operations`, which take an ApiSpec to read.
impl From<&RequestMatch> for Conditions {
    fn from(written: &RequestMatch) -> Self {
        let RequestMatch { path, method, headers, query_params: query, cookies, .. } = written.clone();
        let (path, pattern) = match path {
            None => (Path::default(), None),
            Some(PathMatch::Exact(path)) => (Path::Exact(decode_unreserved(&path)), None),
            Some(PathMatch::Prefix(path)) => (Path::Prefix(decode_unreserved(path.stem())), None),
            Some(PathMatch::Regex(pattern)) => (Path::default(), Some(pattern)),
        };
        Self { path, pattern, method, headers, query, cookies, ..Self::default() }
    }
}

fn named(written: &NamedMatch, subject: fn(String) -> Subject) -> Condition {
    let test = match &written.value {
        ValueMatch::Exact(value) => Test::Exact(value.to_string()),
        ValueMatch::Regex(pattern) => Test::pattern(pattern),
    };
    Condition { subject: subject(written.name.to_string()), test }
}

/// Gateway API ignores all but the first condition on a name.
fn first_of_each(conditions: Vec<NamedMatch>, fold: fn(&str) -> String) -> Vec<NamedMatch> {
    conditions.into_iter().unique_by(|condition| fold(&condition.name)).collect()
}

fn grpc_path(named: &GrpcMethod) -> Result<PathMatch, Invalid> {
    let given = |part: &Option<String>| part.clone().filter(|text| !text.is_empty());
    let service = given(&named.service);
    let method = given(&named.method);
    if service.is_none() && method.is_none() {
        return refuse("neither a service nor a method is named", "give `service`, `method` or both");
    }
    if named.r#type == laneway_api::matching::ValueType::RegularExpression {
        let part = |part: Option<String>| {
            let Some(source) = part else { return Ok("[^/]+".to_owned()) };
            source.parse::<Pattern>()?;
            // Each part is matched whole, and an anchor inside the joined expression could never hold.
            let bare = source.strip_prefix('^').unwrap_or(&source);
            let bare = bare.strip_suffix('$').filter(|rest| !rest.ends_with('\\')).unwrap_or(bare);
            Ok::<_, Invalid>(format!("(?:{bare})"))
        };
        return Ok(PathMatch::Regex(format!("/{}/{}", part(service)?, part(method)?).parse()?));
    }
    if let Some(odd) = service.iter().chain(&method).find(|text| !is_alphanumeric_or("_.", text)) {
        return refuse(format!("{} is not a gRPC name", quoted(odd)), "use letters, digits, `_` and `.`");
    }
    Ok(match (service.as_deref().map(|service| service.trim_start_matches('.')), method) {
        (Some(service), Some(method)) => PathMatch::Exact(format!("/{service}/{method}").parse()?),
        (Some(service), None) => PathMatch::Prefix(format!("/{service}").parse()?),
        (None, method) => PathMatch::Regex(format!("/[^/]+/{}", escape(&method.unwrap_or_default())).parse()?),
    })
}

impl fmt::Display for Conditions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = if self.grpc { vec!["gRPC".to_owned()] } else { Vec::new() };
        match &self.path {
            Path::Exact(path) => parts.push(format!("path {path}")),
            Path::Prefix(stem) if stem.is_empty() && self.pattern.is_some() => {}
            Path::Prefix(stem) => parts.push(format!("path under {}", if stem.is_empty() { "/" } else { stem })),
        }
        if let Some(pattern) = &self.pattern {
            parts.push(format!("path {}", Test::pattern(pattern)));
        }
        for rule in &self.rules {
            match rule {
                PathRule::Among(all) if all.len() == 1 => parts.push(format!("path {}", all[0])),
                PathRule::Among(all) => parts.push(format!("the path of one of {} operations", all.len())),
                PathRule::Outside(_) => parts.push("no more specific operation".to_owned()),
                _ => {}
            }
        }
        if let Some(method) = self.method {
            parts.push(format!("method {method}"));
        }
        parts.extend(self.on_names().map(|condition| condition.to_string()));
        f.write_str(&parts.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{option, prelude::*, sample::select};
    use serde_json::json;

    use super::*;

    const PATHS: &[&str] = &["/", "/a", "/a/", "/a/b", "/ab", "/b"];

    fn conditions() -> impl Strategy<Value = Conditions> {
        let path = (select(&["Exact", "PathPrefix", "RegularExpression"][..]), select(PATHS));
        (option::of(path), option::of(select(&["GET", "PUT"][..])), option::of(select(&["1", "2"][..]))).prop_map(
            |(path, method, header)| {
                let path = path.map(|(kind, value)| {
                    json!({"type": kind, "value": if kind == "RegularExpression" { format!("{value}.?") } else { value.into() }})
                });
                let headers = Vec::from_iter(header.map(|value| json!({"name": "X-A", "value": value})));
                let written = json!({"path": path, "method": method, "headers": headers});
                Conditions::from(&serde_json::from_value::<RequestMatch>(written).unwrap())
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn joined_conditions_hold_exactly_when_both_do(one in conditions(), another in conditions()) {
            let Ok(both) = one.and(&another) else {
                prop_assert!(one.pattern.is_some() && another.pattern.is_some());
                return Ok(());
            };
            for (path, method, value) in PATHS.iter().flat_map(|path| [(path, "GET", "1"), (path, "PUT", "1"), (path, "GET", "2")]) {
                let request = Request::new(method, &format!("http://a{path}"), &[("x-a".into(), value.into())]).unwrap();
                let expected = one.matches(&request) && another.matches(&request);
                prop_assert_eq!(both.as_ref().is_some_and(|both| both.matches(&request)), expected);
            }
        }
    }

    #[test]
    fn matches_rank_as_the_specification_says() {
        let header = json!([{"name": "a", "value": "1"}]);
        let from_best = [
            json!({"path": {"type": "Exact", "value": "/a"}}),
            json!({"path": {"value": "/a/long"}}),
            json!({"path": {"value": "/a"}, "method": "GET"}),
            json!({"path": {"value": "/a"}, "headers": [{"name": "a", "value": "1"}, {"name": "b", "value": "1"}]}),
            json!({"path": {"value": "/a"}, "headers": header, "queryParams": header}),
            json!({"path": {"value": "/a"}, "headers": [{"name": "a", "value": "1"}, {"name": "A", "value": "2"}]}),
            json!({"path": {"value": "/a"}, "queryParams": header}),
            json!({"path": {"value": "/a/"}}),
            json!({}),
        ];
        let ranks = from_best.map(|written| Conditions::of_http(&serde_json::from_value(written).unwrap()).rank());
        assert!(ranks.is_sorted_by(|better, worse| better > worse), "{ranks:?}");
    }
}
