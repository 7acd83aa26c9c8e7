//! Policies as Envoy's settings. What a route asks for travels with it; keys, buckets and operations travel by ECDS,
//! so that no change of routes resets them.

mod access;
pub mod limits;
pub mod script;
pub mod tokens;

use laneway_routing::proxy::RoutePolicy;
pub use script::Side;

use crate::pb::{pack_any, route as envoy};
use crate::{
    filters::{ACCESS, CORS, SCRIPT, TOKENS},
    matchers::{exactly, header},
    wire::direct_response,
};

/// `route` with what its requests must pass.
pub fn with_policies(mut route: envoy::Route, route_policy: &RoutePolicy, side: Side<'_>) -> Vec<envoy::Route> {
    if let Some(refusal) = &route_policy.refusal {
        // Envoy answers a preflight only on a route that forwards.
        let preflight = route.typed_per_filter_config.contains_key(CORS).then(|| {
            let mut preflight = route.clone();
            preflight.r#match.get_or_insert_default().headers.push(header(":method", exactly("OPTIONS")));
            preflight.typed_per_filter_config.insert(ACCESS.to_owned(), pack_any(access::for_nobody()));
            preflight
        });
        route.action = Some(direct_response(refusal.status().into()));
        return preflight.into_iter().chain([route]).collect();
    }
    let settings = [
        (TOKENS, tokens::for_route(route_policy).map(pack_any)),
        (ACCESS, access::for_route(route_policy).map(pack_any)),
        (SCRIPT, script::for_route(route_policy, side).map(pack_any)),
    ];
    route.typed_per_filter_config.extend(settings.into_iter().filter_map(|(name, own)| Some((name.to_owned(), own?))));
    limits::add_to(&mut route, route_policy);
    vec![route]
}
