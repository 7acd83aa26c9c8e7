//! A Mapping, as far as Laneway reads it.

use laneway_api::{json::Json, kind::Kind};
use laneway_routing::{
    condition::{Condition, Subject, Test},
    hosts,
};
use serde::Deserialize;
use serde_json::Value;

use crate::{backend::Resource, line::Rank};

pub const MAPPING: Resource = Resource::generated(Kind::MAPPING, "v3alpha1", "mappings");

/// The fields that decide which group a Mapping is in.
pub const MATCH: [&str; 13] = [
    "prefix",
    "prefix_exact",
    "prefix_regex",
    "method",
    "method_regex",
    "headers",
    "regex_headers",
    "query_parameters",
    "regex_query_parameters",
    "host",
    "host_regex",
    "hostname",
    "precedence",
];

/// A Mapping's host and Service. The controller's index reads only these, for every Mapping.
#[derive(Default, Deserialize)]
pub struct Target<'a> {
    hostname: Option<&'a str>,
    host: Option<&'a str>,
    host_regex: bool,
    service: &'a str,
    pub shadow: bool,
    pub host_redirect: bool,
}

impl<'a> Target<'a> {
    /// The scheme of its Service, if any, and what follows it.
    pub fn address(&self) -> (&'a str, &'a str) {
        self.service.split_at(self.service.find("://").map_or(0, |at| at + 3))
    }

    pub fn host(&self) -> Option<&'a str> {
        self.hostname.or(self.host)
    }

    pub fn host_pattern(&self) -> String {
        if self.host_regex { hosts::ANY.to_owned() } else { self.host().unwrap_or(hosts::ANY).to_lowercase() }
    }
}

#[derive(Default, Deserialize)]
pub struct MappingSpec<'a> {
    #[serde(rename = "")]
    pub target: Target<'a>,
    prefix: &'a str,
    prefix_exact: bool,
    prefix_regex: bool,
    pub case_sensitive: Option<bool>,
    method: Option<&'a str>,
    method_regex: bool,
    headers: Value,
    regex_headers: Value,
    query_parameters: Value,
    regex_query_parameters: Value,
    precedence: Option<i64>,
    ambassador_id: Vec<&'a str>,
    pub weight: Option<Value>,
    pub add_linkerd_headers: bool,
    pub rewrite: Option<&'a str>,
    pub regex_rewrite: Option<Value>,
}

/// A header or query parameter that is matched: its name, its value, and whether that is an expression.
type Named<'a> = (&'a str, &'a str, bool);

impl<'a> MappingSpec<'a> {
    /// The installations of Emissary that read it.
    pub fn instances(&self) -> &[&'a str] {
        if self.ambassador_id.is_empty() { &["default"] } else { &self.ambassador_id }
    }

    pub fn precedence(&self) -> i64 {
        self.precedence.unwrap_or(0)
    }

    pub fn conditions(&self) -> Vec<Condition> {
        let test = |value: &str, regex: bool| if regex { Test::regex(value, false) } else { Test::Exact(value.into()) };
        let is_whole = self.prefix_regex || self.prefix_exact;
        let mut path = if is_whole { test(self.prefix, self.prefix_regex) } else { Test::Prefix(self.prefix.into()) };
        if self.case_sensitive == Some(false) && !matches!(path, Test::Regex(_)) {
            path = test(&format!("(?i){}", path.as_regex()), true);
        }
        let mut conditions = vec![Condition::path(path)];
        if let Some(method) = self.method {
            conditions.push(Condition { subject: Subject::Method, test: test(method, self.method_regex) });
        }
        if self.target.host_regex
            && let Some(host) = self.target.host()
        {
            conditions.push(Condition { subject: Subject::Host, test: test(host, true) });
        }
        for (name, value, regex) in named(&self.headers, &self.regex_headers) {
            conditions.push(Condition::header(name, test(value, regex)));
        }
        for (name, value, regex) in named(&self.query_parameters, &self.regex_query_parameters) {
            conditions.push(Condition { subject: Subject::Query(name.to_owned()), test: test(value, regex) });
        }
        conditions
    }

    /// To Emissary the host and the method are headers too.
    fn all_headers(&self) -> Vec<Named<'_>> {
        let mut headers = named(&self.headers, &self.regex_headers);
        if let Some(host) = self.target.host() {
            headers.push((":authority", host, self.target.host_regex));
        }
        if let Some(method) = self.method {
            headers.push((":method", method, self.method_regex));
        }
        headers
    }

    pub fn headers_length(&self) -> i64 {
        length(&self.all_headers())
    }

    /// Emissary goes by the lengths of conditions, and then by their text. Mappings of one rank are one group.
    pub fn rank(&self) -> Rank {
        let headers = self.all_headers();
        let query = named(&self.query_parameters, &self.regex_query_parameters);
        let mut text = format!("{}\0{}", self.prefix, self.method.unwrap_or("GET"));
        text.extend(headers.iter().chain(&query).map(|(name, value, _)| format!("\0{name}-{value}")));
        let points = [self.precedence(), self.prefix.len() as i64, length(&headers), length(&query)];
        Rank::of(points.into_iter().chain(text.bytes().map(i64::from)))
    }
}

fn named<'a>(exact: &'a Value, regex: &'a Value) -> Vec<Named<'a>> {
    let entries = |map: &'a Value, is_regex: bool| {
        let fields = map.entries();
        fields.filter_map(move |(name, value)| Some((name.as_str(), value.as_str()?, is_regex)))
    };
    entries(exact, false).chain(entries(regex, true)).collect()
}

fn length(list: &[Named<'_>]) -> i64 {
    list.iter().map(|(name, value, regex)| (name.len() + value.len()) as i64 + i64::from(*regex)).sum()
}
