//! The names of the HTTP filters, and how a host switches them on and off.

use std::collections::HashMap;

use crate::pb::hcm::{HttpFilter, http_filter::ConfigType};
use crate::pb::route::{FilterConfig, Route, VirtualHost};
use crate::pb::{core, pack_any, protobuf::Any};
use crate::wire::ads;

pub const LUA: &str = "envoy.filters.http.lua";
pub const CORS: &str = "envoy.filters.http.cors";
pub const TOKENS: &str = "envoy.filters.http.jwt_authn";
pub const ACCESS: &str = "envoy.filters.http.rbac";
pub const SCRIPT: &str = "laneway.screen";
pub const PROXY_QUOTA: &str = "envoy.filters.http.local_ratelimit";
pub const GLOBAL_QUOTA: &str = "envoy.filters.http.ratelimit";
pub const FALLBACK_QUOTA: &str = "laneway.fallback_quota";
pub const GRPC_COUNTS: &str = "envoy.filters.http.grpc_stats";

/// The namespace of the metadata that routes and `screen.lua` attach to a request.
pub const METADATA: &str = "laneway";

pub fn fixed(name: &str, config: Any) -> HttpFilter {
    HttpFilter { name: name.to_owned(), config_type: Some(ConfigType::TypedConfig(config)), ..Default::default() }
}

/// A filter whose settings, of the type of `model`, travel by ECDS.
pub fn discovered(name: &str, model: Any) -> HttpFilter {
    let source =
        core::ExtensionConfigSource { config_source: ads(), type_urls: vec![model.type_url], ..Default::default() };
    HttpFilter { name: name.to_owned(), config_type: Some(ConfigType::ConfigDiscovery(source)), ..Default::default() }
}

/// The filters that do nothing unless a route or its host has settings for them. Left on, each would slow every request.
const ON_DEMAND: [&str; 8] = [LUA, CORS, TOKENS, ACCESS, SCRIPT, PROXY_QUOTA, GLOBAL_QUOTA, FALLBACK_QUOTA];

/// The settings that switch a filter off.
pub fn off() -> Any {
    pack_any(FilterConfig { disabled: true, ..Default::default() })
}

/// A route configuration's settings, which switch those filters off.
pub fn switched_off() -> HashMap<String, Any> {
    ON_DEMAND.map(|name| (name.to_owned(), off())).into()
}

/// A request's filters are fixed before a script can move it to another route, so they are on for the whole host.
pub fn switch_on_if_used(host: &mut VirtualHost) {
    // A quota is named in a route's metadata alone.
    let uses_any = |route: &Route| route.metadata.is_some() || !route.typed_per_filter_config.is_empty();
    if !host.typed_per_filter_config.is_empty() || host.routes.iter().any(uses_any) {
        let on = pack_any(FilterConfig { config: Some(Any::default()), ..Default::default() });
        for name in ON_DEMAND {
            host.typed_per_filter_config.entry(name.to_owned()).or_insert(on.clone());
        }
    }
}
