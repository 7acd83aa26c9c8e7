//! A sidecar's listeners and routes: for its application's calls, and for other proxies' calls to it.

use itertools::Itertools;
use laneway_api::{digest::digest, route::Scheme};
use laneway_routing::proxy::{AccessRule, Address, Identity, Inbound, InboundPort, Outbound, Peer, VirtualHost};

use crate::pb::extensions::http::early_header_mutation::header_mutation::v3::HeaderMutation as EarlyMutation;
use crate::pb::hcm::HttpConnectionManager;
use crate::pb::http::dynamic_forward_proxy::v3::{FilterConfig, filter_config::ImplementationSpecifier};
use crate::pb::listener::{FilterChain, Listener, listener};
use crate::pb::route::{self as envoy, route::Action, route_action, route_match};
use crate::pb::{endpoint::ClusterLoadAssignment, mutation::header_mutation, pack_any};
use crate::{
    cluster_name::ClusterNames,
    clusters::{PASS_THROUGH, assignment_of, dns_cache, endpoint_at},
    filters::fixed,
    headers::{PEER, mutations, overwrite},
    listeners::{connection_manager, filter_chain, listener, upgrade},
    matchers::{header, matching, route_match},
    mutual_tls::{from_proxies, inbound_port_matcher},
    policy::{Side, with_policies},
    protocol::HeaderLimits,
    retries,
    routes::{self, for_all, guards, plain_route, straight_to},
    wire::{direct_response, extension, flag, internal_address, seconds},
};

pub const OUTBOUND: &str = "outbound";
pub const INBOUND: &str = "inbound";
/// The cluster and the listener in which a CONNECT to a known Service ends, so that its calls are routed one by one.
pub const TUNNEL: &str = "tunnel";
/// The port that the caller named by SNI. The listener overwrites this header before routing, and the routes remove it.
const INBOUND_PORT_HEADER: &str = "x-laneway-door";

pub fn tunnel_endpoint() -> ClusterLoadAssignment {
    assignment_of(TUNNEL, vec![endpoint_at(internal_address(TUNNEL, String::new()))])
}

/// Requests are left as the application wrote them.
pub fn outbound_listeners(outbound: &Outbound) -> [Listener; 2] {
    let chain = |port: &str| {
        let mut manager = connection_manager(port, OUTBOUND.to_owned(), HeaderLimits::USUAL);
        let implementation_specifier = Some(ImplementationSpecifier::DnsCacheConfig(dns_cache()));
        let lookup = FilterConfig { implementation_specifier, ..Default::default() };
        let before_router = manager.http_filters.len().saturating_sub(1);
        manager.http_filters.insert(before_router, fixed("envoy.filters.http.dynamic_forward_proxy", pack_any(lookup)));
        manager.upgrade_configs.push(upgrade("CONNECT"));
        vec![filter_chain(manager)]
    };
    let tunnel = Listener {
        name: TUNNEL.to_owned(),
        listener_specifier: Some(listener::ListenerSpecifier::InternalListener(Default::default())),
        filter_chains: chain(TUNNEL),
        ..Default::default()
    };
    [listener(&Address::Tcp(outbound.address), chain(OUTBOUND)), tunnel]
}

fn connect_to(cluster: &str) -> envoy::Route {
    let upgrade = route_action::UpgradeConfig {
        upgrade_type: "CONNECT".to_owned(),
        connect_config: Some(Default::default()),
        ..Default::default()
    };
    let path_specifier = Some(route_match::PathSpecifier::ConnectMatcher(Default::default()));
    let action = envoy::RouteAction { upgrade_configs: vec![upgrade], ..straight_to(cluster) };
    plain_route(envoy::RouteMatch { path_specifier, ..Default::default() }, Action::Route(action))
}

fn host(domain: String, routes: Vec<envoy::Route>) -> envoy::VirtualHost {
    envoy::VirtualHost { name: domain.clone(), domains: vec![domain], routes, ..Default::default() }
}

pub fn known_host(known: &VirtualHost, caller: &Identity, clusters: ClusterNames<'_>) -> envoy::VirtualHost {
    let mut host = routes::virtual_host(known, (Scheme::Http, 80), Side::Outbound(caller), clusters);
    host.routes.insert(0, connect_to(TUNNEL));
    host
}

/// The outbound route configuration, without the known hosts.
pub fn outbound_routes(outbound: &Outbound) -> envoy::RouteConfiguration {
    // A request that names the sidecar itself would pass through to it without end.
    let own = host(format!("*:{}", outbound.address.port()), vec![for_all(direct_response(404))]);
    let unknown =
        host("*".to_owned(), vec![connect_to(PASS_THROUGH), for_all(Action::Route(straight_to(PASS_THROUGH)))]);
    routes::configuration(OUTBOUND.to_owned(), vec![own, unknown])
}

pub fn inbound_listener(inbound: &Inbound) -> Listener {
    let mut actions = Vec::new();
    for (name, value) in [(INBOUND_PORT_HEADER, "%REQUESTED_SERVER_NAME%"), (PEER, "%DOWNSTREAM_PEER_URI_SAN%")] {
        actions.push(header_mutation::Action::Remove(name.to_owned()));
        actions.push(header_mutation::Action::Append(overwrite(name, value)));
    }
    let early = extension("facts", pack_any(EarlyMutation { mutations: mutations(actions) }));
    let mut manager = HttpConnectionManager {
        // `/open/../admin` must not pass for a path under `/open`.
        normalize_path: flag(true),
        early_header_mutation_extensions: vec![early],
        local_reply_config: Some(retries::marks_of_a_sidecar()),
        // An old connection ends with an answer that says so, and not while the next request is on its way.
        http1_safe_max_connection_duration: true,
        ..connection_manager(INBOUND, INBOUND.to_owned(), HeaderLimits::BETWEEN_PROXIES)
    };
    // A certificate is checked only as a connection begins.
    manager.common_http_protocol_options.get_or_insert_default().max_connection_duration = seconds(3600);
    listener(&inbound.address, vec![FilterChain { transport_socket: Some(from_proxies()), ..filter_chain(manager) }])
}

pub fn cluster_of(inbound_port: &InboundPort) -> String {
    format!("{INBOUND}_{}", digest(&(&inbound_port.service, inbound_port.port, &inbound_port.revision)))
}

/// A route for each access rule, and one that refuses all other requests to the port.
fn inbound_port_routes(port: &InboundPort) -> Vec<envoy::Route> {
    let route = |mut matched: envoy::RouteMatch, action: Action| {
        let server_name = inbound_port_matcher(&port.service, port.port, port.revision.as_deref());
        matched.headers.push(header(INBOUND_PORT_HEADER, server_name));
        plain_route(matched, action)
    };
    let mut routes = Vec::new();
    for AccessRule { peers, conditions, route_policy } in &port.rules {
        let mut matched = route_match(conditions);
        if !peers.is_empty() {
            matched.headers.push(header(PEER, matching(&peers.iter().map(Peer::pattern).join("|"))));
        }
        let allowed = route(matched, Action::Route(straight_to(&cluster_of(port))));
        routes.extend(with_policies(allowed, route_policy, Side::Inbound));
    }
    routes.push(route(route_match(&Default::default()), direct_response(403)));
    routes
}

pub fn inbound_routes(inbound: &Inbound) -> envoy::RouteConfiguration {
    let rules = inbound.inbound_ports.iter().flat_map(|port| &port.rules);
    let guards = guards(rules.map(|rule| (&rule.conditions, &*rule.route_policy)));
    let routes = guards.into_iter().chain(inbound.inbound_ports.iter().flat_map(inbound_port_routes)).collect();
    envoy::RouteConfiguration {
        name: INBOUND.to_owned(),
        virtual_hosts: vec![host("*".to_owned(), routes)],
        request_headers_to_add: vec![retries::after_a_reset()],
        request_headers_to_remove: vec![INBOUND_PORT_HEADER.to_owned(), PEER.to_owned()],
        ..Default::default()
    }
}
