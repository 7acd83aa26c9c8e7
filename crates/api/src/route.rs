//! The parts of HTTPRoute and GRPCRoute that the built-in router carries.

use std::num::{NonZeroU16, NonZeroU32};

use serde::Deserialize;
use serde_json::Value;

use crate::{
    GATEWAY_GROUP,
    gateway::{self, GatewayRef, NotCarried},
    matching::{Method, NamedMatch, PathMatch, ValueType},
    meta::Key,
    span::Span,
    text::{HeaderValue, Hostname, Name, Token, UrlPath},
};

pub const HTTP: &str = "HTTPRoute";
pub const GRPC: &str = "GRPCRoute";
pub const KINDS: [&str; 2] = [HTTP, GRPC];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct RouteSpec {
    pub parent_refs: Vec<ParentRef>,
    pub hostnames: Vec<Hostname>,
    /// Left as written, because managed routes are patches on them.
    pub rules: Option<Vec<Value>>,
    pub use_default_gateways: Option<NotCarried>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ParentRef {
    pub group: Option<String>,
    pub kind: Option<String>,
    pub name: Name,
    pub namespace: Option<Name>,
    pub section_name: Option<Name>,
    pub port: Option<NonZeroU16>,
}

impl ParentRef {
    /// The Gateway that this names, if it names one.
    pub fn gateway(&self, route: &Key) -> Option<Key> {
        let is_gateway = self.group.as_deref().is_none_or(|group| group == GATEWAY_GROUP)
            && self.kind.as_deref().is_none_or(|kind| kind == gateway::KIND);
        is_gateway.then(|| Key::new(self.namespace.as_deref().unwrap_or(&route.namespace), self.name.as_str()))
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rule<Match> {
    pub name: Option<Name>,
    #[serde(default = "Vec::new")]
    pub matches: Vec<Match>,
    #[serde(default)]
    pub filters: Vec<Filter>,
    #[serde(default)]
    pub backend_refs: Vec<BackendRef>,
    pub timeouts: Option<Timeouts>,
    pub retry: Option<Retry>,
    pub session_persistence: Option<NotCarried>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct HttpMatch {
    pub path: Option<PathMatch>,
    pub method: Option<Method>,
    pub headers: Vec<NamedMatch>,
    pub query_params: Vec<NamedMatch>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct GrpcMatch {
    pub method: Option<GrpcMethod>,
    pub headers: Vec<NamedMatch>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct GrpcMethod {
    pub r#type: ValueType,
    pub service: Option<String>,
    pub method: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BackendRef {
    #[serde(default)]
    pub group: String,
    pub kind: Option<String>,
    pub name: Name,
    pub namespace: Option<Name>,
    pub port: Option<NonZeroU16>,
    pub weight: Option<u32>,
    #[serde(default)]
    pub filters: Vec<Filter>,
}

impl BackendRef {
    pub fn target(&self) -> GatewayRef {
        let Self { group, kind, name, namespace, port, .. } = self.clone();
        GatewayRef { group, kind, name, namespace, port }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Filter {
    pub r#type: FilterType,
    pub request_header_modifier: Option<HeaderEdits>,
    pub response_header_modifier: Option<HeaderEdits>,
    pub request_mirror: Option<Mirror>,
    pub request_redirect: Option<Redirect>,
    pub url_rewrite: Option<Rewrite>,
    pub cors: Option<Cors>,
    pub external_auth: Option<NotCarried>,
    pub extension_ref: Option<NotCarried>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum FilterType {
    RequestHeaderModifier,
    ResponseHeaderModifier,
    RequestMirror,
    RequestRedirect,
    URLRewrite,
    CORS,
    ExternalAuth,
    ExtensionRef,
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct HeaderEdits {
    pub set: Vec<Header>,
    pub add: Vec<Header>,
    pub remove: Vec<Token>,
}

#[derive(Clone, Debug, PartialEq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Header {
    pub name: Token,
    pub value: HeaderValue,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Mirror {
    pub backend_ref: GatewayRef,
    pub percent: Option<u32>,
    pub fraction: Option<Fraction>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fraction {
    pub numerator: u32,
    pub denominator: Option<NonZeroU32>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Redirect {
    pub scheme: Option<Scheme>,
    pub hostname: Option<Hostname>,
    pub path: Option<PathModifier>,
    pub port: Option<NonZeroU16>,
    pub status_code: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    Http,
    Https,
}

impl Scheme {
    pub fn as_str(self) -> &'static str {
        if self == Self::Http { "http" } else { "https" }
    }

    pub fn port(self) -> u16 {
        if self == Self::Http { 80 } else { 443 }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rewrite {
    pub hostname: Option<Hostname>,
    pub path: Option<PathModifier>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PathModifier {
    pub r#type: PathModifierType,
    pub replace_full_path: Option<UrlPath>,
    pub replace_prefix_match: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum PathModifierType {
    ReplaceFullPath,
    ReplacePrefixMatch,
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Cors {
    pub allow_origins: Vec<HeaderValue>,
    pub allow_credentials: bool,
    pub allow_methods: Vec<Token>,
    pub allow_headers: Vec<Token>,
    pub expose_headers: Vec<Token>,
    pub max_age: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Timeouts {
    pub request: Option<Span>,
    pub backend_request: Option<Span>,
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Retry {
    pub codes: Vec<u16>,
    pub attempts: Option<u32>,
    pub backoff: Option<Span>,
}
