//! The HTTP filters of every listener. Adding one would drain its connections, so all are there from the start.

use std::collections::HashMap;

use envoy_types::{
    pb::{
        envoy::{
            config::{
                core::v3 as core,
                route::v3::{FilterConfig, Route, VirtualHost},
            },
            extensions::filters::{
                http::{
                    cors::v3::Cors, grpc_stats::v3::FilterConfig as GrpcStats, jwt_authn::v3::JwtAuthentication,
                    local_ratelimit::v3::LocalRateLimit, lua::v3::Lua, rbac::v3::Rbac, router::v3::Router,
                },
                network::http_connection_manager::v3::{HttpFilter, http_filter::ConfigType},
            },
        },
        google::protobuf::Any,
    },
    util::pack_any,
};

use crate::{policy::limits, wire::ads};

pub const LUA: &str = "envoy.filters.http.lua";
pub const CORS: &str = "envoy.filters.http.cors";
pub const TOKENS: &str = "envoy.filters.http.jwt_authn";
pub const ACCESS: &str = "envoy.filters.http.rbac";
pub const SCRIPT: &str = "laneway.screen";
pub const PROXY_QUOTA: &str = "envoy.filters.http.local_ratelimit";
pub const GLOBAL_QUOTA: &str = "envoy.filters.http.ratelimit";
pub const FALLBACK_QUOTA: &str = "laneway.fallback_quota";
const GRPC_COUNTS: &str = "envoy.filters.http.grpc_stats";

pub fn fixed(name: &str, config: Any) -> HttpFilter {
    HttpFilter { name: name.to_owned(), config_type: Some(ConfigType::TypedConfig(config)), ..Default::default() }
}

/// Its settings, of the type of `model`, travel by ECDS.
fn discovered(name: &str, model: Any) -> HttpFilter {
    let source =
        core::ExtensionConfigSource { config_source: ads(), type_urls: vec![model.type_url], ..Default::default() };
    HttpFilter { name: name.to_owned(), config_type: Some(ConfigType::ConfigDiscovery(source)), ..Default::default() }
}

/// The first Lua's edits choose the route again, which must not happen after authentication. A request that a proxy's
/// own quota refuses never reaches the global count.
pub fn all() -> Vec<HttpFilter> {
    vec![
        fixed(LUA, pack_any(Lua::default())),
        fixed(CORS, pack_any(Cors::default())),
        discovered(TOKENS, pack_any(JwtAuthentication::default())),
        fixed(ACCESS, pack_any(Rbac::default())),
        discovered(SCRIPT, pack_any(Lua::default())),
        discovered(PROXY_QUOTA, pack_any(LocalRateLimit::default())),
        fixed(GLOBAL_QUOTA, pack_any(limits::global_filter())),
        discovered(FALLBACK_QUOTA, pack_any(LocalRateLimit::default())),
        fixed(GRPC_COUNTS, pack_any(GrpcStats::default())),
        fixed("envoy.filters.http.router", pack_any(Router { suppress_envoy_headers: true, ..Default::default() })),
    ]
}

/// Those that do nothing unless a route or its host has settings for them. Each would still cost every request time.
const ON_DEMAND: [&str; 8] = [LUA, CORS, TOKENS, ACCESS, SCRIPT, PROXY_QUOTA, GLOBAL_QUOTA, FALLBACK_QUOTA];

fn off(name: &str) -> (String, Any) {
    (name.to_owned(), pack_any(FilterConfig { disabled: true, ..Default::default() }))
}

/// For a route configuration.
pub fn switched_off() -> HashMap<String, Any> {
    ON_DEMAND.map(off).into()
}

/// For a host whose backends all speak HTTP/1, where looking for gRPC would cost each request 4%.
pub fn count_no_grpc(host: &mut VirtualHost) {
    host.typed_per_filter_config.extend([off(GRPC_COUNTS)]);
}

/// A request's filters are fixed before a script can move it to another route, so they are on for the whole host.
pub fn switch_on_if_used(host: &mut VirtualHost) {
    // A quota is named in a route's metadata alone.
    let uses_any = |route: &Route| route.metadata.is_some() || !route.typed_per_filter_config.is_empty();
    if !host.typed_per_filter_config.is_empty() || host.routes.iter().any(uses_any) {
        let on = pack_any(FilterConfig { config: Some(Any::default()), ..Default::default() });
        ON_DEMAND
            .into_iter()
            .for_each(|name| _ = host.typed_per_filter_config.entry(name.to_owned()).or_insert(on.clone()));
    }
}
