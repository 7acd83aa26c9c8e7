//! Conditions as Envoy's matchers.

use envoy_types::pb::envoy::{
    config::route::v3::{
        CookieMatcher, HeaderMatcher, QueryParameterMatcher, RouteMatch, header_matcher::HeaderMatchSpecifier,
        query_parameter_matcher::QueryParameterMatchSpecifier, route_match,
    },
    r#type::matcher::v3::{RegexMatchAndSubstitute, RegexMatcher, StringMatcher, string_matcher::MatchPattern},
};
use laneway_api::{matching::ValueMatch, pattern::escape};
use laneway_core::conditions::{Conditions, Path};

fn regex(source: &str) -> RegexMatcher {
    RegexMatcher { regex: source.to_owned(), ..Default::default() }
}

pub fn matching(source: &str) -> StringMatcher {
    StringMatcher { match_pattern: Some(MatchPattern::SafeRegex(regex(source))), ignore_case: false }
}

pub fn substitute(pattern: &str, substitution: &str) -> RegexMatchAndSubstitute {
    RegexMatchAndSubstitute { pattern: Some(regex(pattern)), substitution: substitution.to_owned() }
}

pub fn exactly(text: &str) -> StringMatcher {
    StringMatcher { match_pattern: Some(MatchPattern::Exact(text.to_owned())), ignore_case: false }
}

fn value(value: &ValueMatch) -> StringMatcher {
    match value {
        ValueMatch::Exact(text) => exactly(text),
        ValueMatch::Regex(pattern) => matching(pattern.as_str()),
    }
}

/// Envoy knows the host only by its HTTP/2 name.
pub fn header_name(name: &str) -> String {
    if name.eq_ignore_ascii_case("host") { ":authority".to_owned() } else { name.to_lowercase() }
}

pub fn header(name: &str, matcher: StringMatcher) -> HeaderMatcher {
    HeaderMatcher {
        name: header_name(name),
        header_match_specifier: Some(HeaderMatchSpecifier::StringMatch(matcher)),
        ..Default::default()
    }
}

pub fn cookie(name: &str, matcher: StringMatcher) -> CookieMatcher {
    CookieMatcher { name: name.to_owned(), string_match: Some(matcher), invert_match: false }
}

pub fn route_match(conditions: &Conditions) -> RouteMatch {
    use route_match::PathSpecifier;
    let mut headers: Vec<HeaderMatcher> =
        conditions.headers.iter().map(|one| header(&one.name, value(&one.value))).collect();
    headers.extend(conditions.method.map(|method| header(":method", exactly(&method.to_string()))));
    let path = match (&conditions.pattern, &conditions.path) {
        (None, Path::Exact(path)) => PathSpecifier::Path(path.clone()),
        (None, Path::Prefix(stem)) if stem.is_empty() => PathSpecifier::Prefix("/".to_owned()),
        (None, Path::Prefix(stem)) => PathSpecifier::PathSeparatedPrefix(stem.clone()),
        // A route has one path matcher. The literal moves to `:path`, where it can allow for the query.
        (Some(pattern), literal) => {
            let rest = if matches!(literal, Path::Exact(_)) { r"(?:\?.*)?" } else { "(?:[/?].*)?" };
            let text = literal.text();
            headers.extend((!text.is_empty()).then(|| header(":path", matching(&format!("{}{rest}", escape(text))))));
            PathSpecifier::SafeRegex(regex(pattern.as_str()))
        }
    };
    let parameter = |one: &laneway_api::matching::NamedMatch| QueryParameterMatcher {
        name: one.name.to_string(),
        query_parameter_match_specifier: Some(QueryParameterMatchSpecifier::StringMatch(value(&one.value))),
    };
    RouteMatch {
        path_specifier: Some(path),
        headers,
        query_parameters: conditions.query.iter().map(parameter).collect(),
        cookies: conditions.cookies.iter().map(|one| cookie(&one.name, value(&one.value))).collect(),
        grpc: conditions.grpc.then_some(route_match::GrpcRouteMatchOptions {}),
        ..Default::default()
    }
}
