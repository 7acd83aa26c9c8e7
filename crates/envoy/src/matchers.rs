//! Conditions as Envoy's matchers.

use itertools::Itertools;
use laneway_api::{matching::ValueMatch, operations::Template, pattern::escape};
use laneway_routing::conditions::{Conditions, Path, PathRule};

use crate::pb::matcher::metadata_matcher::{PathSegment, path_segment::Segment};
use crate::pb::matcher::{
    MetadataMatcher, RegexMatchAndSubstitute, RegexMatcher, StringMatcher, ValueMatcher, string_matcher::MatchPattern,
    value_matcher,
};
use crate::pb::route::{
    CookieMatcher, HeaderMatcher, QueryParameterMatcher, RouteMatch, header_matcher::HeaderMatchSpecifier,
    query_parameter_matcher::QueryParameterMatchSpecifier, route_match::PathSpecifier,
};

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
    let header_match_specifier = Some(HeaderMatchSpecifier::StringMatch(matcher));
    HeaderMatcher { name: header_name(name), header_match_specifier, ..Default::default() }
}

pub fn present(name: &str) -> HeaderMatcher {
    let header_match_specifier = Some(HeaderMatchSpecifier::PresentMatch(true));
    HeaderMatcher { name: header_name(name), header_match_specifier, ..Default::default() }
}

pub fn cookie(name: &str, matcher: StringMatcher) -> CookieMatcher {
    CookieMatcher { name: name.to_owned(), string_match: Some(matcher), invert_match: false }
}

pub fn metadata(namespace: &str, path: &[&str], pattern: value_matcher::MatchPattern) -> MetadataMatcher {
    let path = path.iter().map(|key| PathSegment { segment: Some(Segment::Key((*key).to_owned())) }).collect();
    let value = Some(ValueMatcher { match_pattern: Some(pattern) });
    MetadataMatcher { filter: namespace.to_owned(), path, value, invert: false }
}

/// `:path` has the query too. `\C` is any byte, even one that is no UTF-8.
pub fn path_rule(rule: &PathRule) -> HeaderMatcher {
    const SLASH: &str = "%(?i:2f|5c)";
    const DOTS: &str = r"(?:\.|%2[Ee]){1,2}";
    const NEEDLESS_ESCAPE: &str = "%(?i:2d|2e|5f|7e|3[0-9]|[46][1-9a-f]|[57][0-9a])";
    let any_of = |templates: &[Template], expression: fn(&Template) -> String| {
        format!(r"(?:{})(?:\?\C*)?", templates.iter().map(expression).join("|"))
    };
    let containing = |part: &str| format!(r"[^?]*(?:{part})\C*");
    let climbing = format!(r"(?:/|{SLASH}){DOTS}(?:[/?;]|%3[Bb]|{SLASH}|$)");
    let (source, invert_match) = match rule {
        PathRule::Among(templates) => (any_of(templates, Template::expression), false),
        PathRule::Outside(templates) => (any_of(templates, Template::expression), true),
        PathRule::AmongWhenDecoded(templates) => (any_of(templates, Template::decoding_expression), false),
        PathRule::Plain => (containing(";|%3[Bb]"), true),
        PathRule::EncodedSlash => (containing(SLASH), false),
        PathRule::NoEncodedSlash => (containing(SLASH), true),
        PathRule::NoDotSegment => (containing(&climbing), true),
        PathRule::Odd => (containing(&format!(r"//|\\|%00|{NEEDLESS_ESCAPE}|{climbing}")), false),
    };
    HeaderMatcher { invert_match, ..header(":path", matching(&source)) }
}

pub fn route_match(conditions: &Conditions) -> RouteMatch {
    let mut headers = Vec::new();
    if conditions.rules.contains(&PathRule::EncodedSlash) {
        // Most requests are so spared the expressions.
        let escape = StringMatcher { match_pattern: Some(MatchPattern::Contains("%".to_owned())), ignore_case: false };
        headers.push(header(":path", escape));
    }
    headers.extend(conditions.headers.iter().map(|named| header(&named.name, value(&named.value))));
    if let Some(method) = conditions.method {
        headers.push(header(":method", exactly(&method.to_string())));
    }
    headers.extend(conditions.rules.iter().map(path_rule));
    let path = match (&conditions.pattern, &conditions.path) {
        (None, Path::Exact(path)) => PathSpecifier::Path(path.clone()),
        (None, Path::Prefix(stem)) if stem.is_empty() => PathSpecifier::Prefix("/".to_owned()),
        (None, Path::Prefix(stem)) => PathSpecifier::PathSeparatedPrefix(stem.clone()),
        // A route has one path matcher. The literal moves to `:path`, where it can allow for the query.
        (Some(pattern), literal) => {
            let rest = if matches!(literal, Path::Exact(_)) { r"(?:\?.*)?" } else { "(?:[/?].*)?" };
            let text = literal.text();
            if !text.is_empty() {
                headers.push(header(":path", matching(&format!("{}{rest}", escape(text)))));
            }
            PathSpecifier::SafeRegex(regex(pattern.as_str()))
        }
    };
    let parameter = |named: &laneway_api::matching::NamedMatch| QueryParameterMatcher {
        name: named.name.to_string(),
        query_parameter_match_specifier: Some(QueryParameterMatchSpecifier::StringMatch(value(&named.value))),
    };
    RouteMatch {
        path_specifier: Some(path),
        headers,
        query_parameters: conditions.query.iter().map(parameter).collect(),
        cookies: conditions.cookies.iter().map(|named| cookie(&named.name, value(&named.value))).collect(),
        grpc: conditions.grpc.then(Default::default),
        ..Default::default()
    }
}
