//! Conditions on a request: whether they hold, how they rank, and what two of them mean together.

use std::{fmt, sync::Arc};

use laneway_api::{
    matching::{Method, NamedMatch, PathMatch, RequestMatch, ValueMatch},
    operations::Template,
    pattern::{Pattern, escape},
    problem::{Invalid, quoted},
    route::{GrpcMatch, GrpcMethod, HttpMatch},
    text::UrlPath,
};

use crate::request::{Request, decode_unreserved};

/// Conditions that must all hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Conditions {
    pub path: Path,
    /// Holds as well as `path`.
    pub pattern: Option<Pattern>,
    /// And so do these.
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
        match self {
            Self::Among(templates) => templates.iter().any(|one| one.matches(path)),
            Self::Outside(templates) => !templates.iter().any(|one| one.matches(path)),
            Self::AmongWhenDecoded(templates) => templates.iter().any(|one| one.matches(&request.decoded_path())),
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
    fn exact(path: &UrlPath) -> Self {
        Self::Exact(decode_unreserved(path))
    }

    fn prefix(path: &UrlPath) -> Self {
        Self::Prefix(decode_unreserved(path.stem()))
    }

    pub fn text(&self) -> &str {
        let (Self::Exact(text) | Self::Prefix(text)) = self;
        text
    }

    pub fn matches(&self, path: &str) -> bool {
        match self {
            Self::Exact(exact) => exact == path,
            Self::Prefix(stem) => path.strip_prefix(stem).is_some_and(|rest| rest.is_empty() || rest.starts_with('/')),
        }
    }

    /// The paths that both match. One of the two always contains the other, or they share nothing.
    fn and(&self, other: &Self) -> Option<Self> {
        let inside = |narrow: &Self, wide: &Self| {
            narrow == wide || matches!(wide, Self::Prefix(_)) && wide.matches(narrow.text())
        };
        [(self, other), (other, self)]
            .into_iter()
            .find(|(narrow, wide)| inside(narrow, wide))
            .map(|(narrow, _)| narrow.clone())
    }
}

/// A match's standing under Gateway API's precedence; the greater wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank([usize; 6]);

impl Conditions {
    pub fn of_http(written: &HttpMatch) -> Self {
        let HttpMatch { path, method, headers, query_params } = written.clone();
        let headers = first_of_each(headers, str::to_lowercase);
        Self::from(&RequestMatch {
            path,
            method,
            headers,
            query_params: first_of_each(query_params, str::to_owned),
            ..RequestMatch::default()
        })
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
        self.path.matches(&request.path)
            && self.pattern.as_ref().is_none_or(|pattern| pattern.matches(&request.path))
            && self.rules.iter().all(|rule| rule.holds(request))
            && self.method.is_none_or(|method| method.to_string() == request.method)
            && self.headers.iter().all(|header| request.headers(&header.name).any(|value| header.value.matches(value)))
            && self
                .query
                .iter()
                .all(|query| request.parameter(&query.name).is_some_and(|value| query.value.matches(value)))
            && self
                .cookies
                .iter()
                .all(|cookie| request.cookie(&cookie.name).is_some_and(|value| cookie.value.matches(value)))
            && (!self.grpc || request.is_grpc())
    }

    /// The conditions of both; none if their paths or methods exclude each other.
    pub fn and(&self, other: &Self) -> Result<Option<Self>, Invalid> {
        let Some(path) = self.path.and(&other.path) else { return Ok(None) };
        if self.method.zip(other.method).is_some_and(|(one, another)| one != another) {
            return Ok(None);
        }
        let mut patterns: Vec<&Pattern> = self.pattern.iter().chain(&other.pattern).collect();
        patterns.dedup();
        if let Path::Exact(exact) = &path {
            if !patterns.drain(..).all(|pattern| pattern.matches(exact)) {
                return Ok(None);
            }
        } else if let [one, another] = patterns[..] {
            return Err(Invalid::new(
                format!(
                    "the path cannot be matched against both {} and {}",
                    quoted(one.as_str()),
                    quoted(another.as_str())
                ),
                "make one of them an `Exact` or `PathPrefix` match",
            ));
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
        let (path, pattern) = match &written.path {
            None => (Path::default(), None),
            Some(PathMatch::Exact(path)) => (Path::exact(path), None),
            Some(PathMatch::Prefix(path)) => (Path::prefix(path), None),
            Some(PathMatch::Regex(pattern)) => (Path::default(), Some(pattern.clone())),
        };
        let headers = written.headers.clone();
        let query = written.query_params.clone();
        let cookies = written.cookies.clone();
        Self { path, pattern, rules: Vec::new(), method: written.method, headers, query, cookies, grpc: false }
    }
}

/// Gateway API ignores all but the first condition on a name.
fn first_of_each(mut conditions: Vec<NamedMatch>, fold: fn(&str) -> String) -> Vec<NamedMatch> {
    let mut seen = std::collections::BTreeSet::new();
    conditions.retain(|condition| seen.insert(fold(&condition.name)));
    conditions
}

fn grpc_path(named: &GrpcMethod) -> Result<PathMatch, Invalid> {
    let given = |part: &Option<String>| part.clone().filter(|text| !text.is_empty());
    let service = given(&named.service);
    let method = given(&named.method);
    if service.is_none() && method.is_none() {
        return Err(Invalid::new("neither a service nor a method is named", "give `service`, `method` or both"));
    }
    if named.r#type == laneway_api::matching::ValueType::RegularExpression {
        let part = |part: Option<String>| {
            let Some(source) = part else { return Ok("[^/]+".to_owned()) };
            source.parse::<Pattern>()?;
            // Each part is matched whole, and an anchor inside the joined expression could never hold.
            let bare = source.strip_prefix('^').unwrap_or(&source);
            Ok::<_, Invalid>(format!(
                "(?:{})",
                bare.strip_suffix('$').filter(|rest| !rest.ends_with('\\')).unwrap_or(bare)
            ))
        };
        return Ok(PathMatch::Regex(format!("/{}/{}", part(service)?, part(method)?).parse()?));
    }
    let plain = |text: &&String| text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'.');
    if let Some(odd) = service.iter().chain(&method).find(|text| !plain(text)) {
        return Err(Invalid::new(format!("{} is not a gRPC name", quoted(odd)), "use letters, digits, `_` and `.`"));
    }
    Ok(match (service.as_deref().map(|service| service.trim_start_matches('.')), method) {
        (Some(service), Some(method)) => PathMatch::Exact(format!("/{service}/{method}").parse()?),
        (Some(service), None) => PathMatch::Prefix(format!("/{service}").parse()?),
        (None, method) => PathMatch::Regex(format!("/[^/]+/{}", escape(&method.unwrap_or_default())).parse()?),
    })
}

impl fmt::Display for Conditions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::from_iter(self.grpc.then(|| "gRPC".to_owned()));
        match &self.path {
            Path::Exact(path) => parts.push(format!("path {path}")),
            Path::Prefix(stem) if stem.is_empty() && self.pattern.is_some() => {}
            Path::Prefix(stem) => parts.push(format!("path under {}", if stem.is_empty() { "/" } else { stem })),
        }
        parts.extend(self.pattern.iter().map(|pattern| format!("path ~ {}", pattern.as_str())));
        parts.extend(self.rules.iter().filter_map(|rule| match rule {
            PathRule::Among(all) if all.len() == 1 => Some(format!("path {}", all[0])),
            PathRule::Among(all) => Some(format!("the path of one of {} operations", all.len())),
            PathRule::Outside(_) => Some("no more specific operation".to_owned()),
            _ => None,
        }));
        parts.extend(self.method.map(|method| format!("method {method}")));
        for (what, conditions) in [("header", &self.headers), ("query", &self.query), ("cookie", &self.cookies)] {
            parts.extend(conditions.iter().map(|condition| match &condition.value {
                ValueMatch::Exact(value) => format!("{what} {} = {value}", condition.name),
                ValueMatch::Regex(pattern) => format!("{what} {} ~ {}", condition.name, pattern.as_str()),
            }));
        }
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
