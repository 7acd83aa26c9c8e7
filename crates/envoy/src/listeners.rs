//! Listeners. A change to one drains its connections, so each has every filter from the start and nothing of a service.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use laneway_api::{route::Scheme, share::Share};
use laneway_routing::{
    conditions::PathRule,
    proxy::{Address, Certificate, Chain, Socket},
};

use crate::pb::hcm::{
    HttpConnectionManager, HttpFilter, LocalReplyConfig, Rds, ResponseMapper, http_connection_manager as manager,
};
use crate::pb::http::fault::v3::{FaultAbort, HttpFault, fault_abort::ErrorType};
use crate::pb::http::{
    cors::v3::Cors, grpc_stats::v3::FilterConfig as GrpcStats, jwt_authn::v3::JwtAuthentication,
    local_ratelimit::v3::LocalRateLimit, lua::v3::Lua, rbac::v3::Rbac, router::v3::Router,
};
use crate::pb::tls::{self, common_tls_context::ValidationContextType};
use crate::pb::{
    core, extensions::filters::listener::tls_inspector::v3::TlsInspector, listener, pack_any, route::HeaderMatcher,
};
use crate::{
    filters::{self, discovered, fixed},
    matchers::path_rule,
    operation_times,
    policy::limits,
    protocol::{self, HeaderLimits},
    wire::{address, ads, chain_of, flag, flagged, fraction, inline, number, sds, seconds, tls_socket},
};

pub fn routes_name(socket: &Socket, chain: &Chain) -> String {
    let server = chain.server_name.as_deref().unwrap_or("*");
    format!("{}://{server}:{}", socket.scheme.as_str(), socket.address.port())
}

pub fn secret_name(certificate: &Certificate) -> String {
    certificate.secret.key.clone().into()
}

/// Every HTTPS listener has this secret from the start, so that asking for client certificates does not change it.
pub fn clients_name(socket: &Socket, chain: &Chain) -> String {
    format!("clients of {}", routes_name(socket, chain))
}

/// A pod that is `leaving` closes each connection after one request, so that its clients move on before it ends.
pub fn gateway(socket: &Socket, leaving: bool) -> listener::Listener {
    let chains = socket.chains.iter().map(|chain| gateway_chain(socket, chain, leaving)).collect();
    listener(&Address::Tcp(socket.address), chains)
}

/// The twin of a listener on every IPv4 address. A second address would make Envoy bind the first again, and fail.
pub fn on_ipv6(listener: &listener::Listener) -> Option<listener::Listener> {
    let own: SocketAddr = listener.name.parse().ok().filter(|own: &SocketAddr| own.ip() == Ipv4Addr::UNSPECIFIED)?;
    let twin = Address::Tcp(SocketAddr::from((Ipv6Addr::UNSPECIFIED, own.port())));
    Some(listener::Listener { name: twin.to_string(), address: address(&twin), ..listener.clone() })
}

pub fn listener(at: &Address, filter_chains: Vec<listener::FilterChain>) -> listener::Listener {
    let inspector = listener::ListenerFilter {
        name: "envoy.filters.listener.tls_inspector".to_owned(),
        config_type: Some(listener::listener_filter::ConfigType::TypedConfig(pack_any(TlsInspector::default()))),
        ..Default::default()
    };
    let evenly = listener::listener::connection_balance_config::BalanceType::ExactBalance(Default::default());
    let is_secure = filter_chains.iter().any(|chain| chain.transport_socket.is_some());
    listener::Listener {
        name: at.to_string(),
        address: address(at),
        // Otherwise a second Envoy could bind the port too, and take half the traffic unnoticed.
        enable_reuse_port: flag(false),
        // With one socket, the first worker to wake would take every connection.
        connection_balance_config: Some(listener::listener::ConnectionBalanceConfig { balance_type: Some(evenly) }),
        listener_filters: Vec::from_iter(is_secure.then_some(inspector)),
        filter_chains,
        ..Default::default()
    }
}

pub fn filter_chain(manager: HttpConnectionManager) -> listener::FilterChain {
    chain_of("envoy.filters.network.http_connection_manager", pack_any(manager))
}

fn gateway_tls(socket: &Socket, chain: &Chain) -> core::TransportSocket {
    let clients = sds(clients_name(socket, chain));
    let common_tls_context = Some(tls::CommonTlsContext {
        tls_certificate_sds_secret_configs: chain.certificates.iter().map(secret_name).map(sds).collect(),
        validation_context_type: Some(ValidationContextType::ValidationContextSdsSecretConfig(clients)),
        alpn_protocols: vec!["h2".to_owned(), "http/1.1".to_owned()],
        ..Default::default()
    });
    tls_socket(pack_any(tls::DownstreamTlsContext { common_tls_context, ..Default::default() }))
}

fn gateway_chain(socket: &Socket, chain: &Chain, leaving: bool) -> listener::FilterChain {
    let mut manager = HttpConnectionManager {
        // At the edge, a client's word counts for neither its address nor its request id.
        use_remote_address: flag(true),
        // `//admin` and `/x/../admin` must take the route, and the policies, of `/admin`.
        normalize_path: flag(true),
        merge_slashes: true,
        path_with_escaped_slashes_action: manager::PathWithEscapedSlashesAction::KeepUnchanged.into(),
        local_reply_config: Some(dot_segment_reply()),
        ..connection_manager(&socket.address.port().to_string(), routes_name(socket, chain), HeaderLimits::USUAL)
    };
    manager.http_filters.insert(0, dot_segment_filter());
    if leaving {
        manager.common_http_protocol_options.get_or_insert_default().max_requests_per_connection = number(1);
    }
    listener::FilterChain {
        filter_chain_match: (chain.server_name.as_ref())
            .map(|name| listener::FilterChainMatch { server_names: vec![name.to_string()], ..Default::default() }),
        transport_socket: (socket.scheme == Scheme::Https).then(|| gateway_tls(socket, chain)),
        ..filter_chain(manager)
    }
}

/// Refuses the dot segments that normalising leaves. A backend that decodes slashes would take `/open/..%2Fadmin` for
/// `/admin`, which no route may lead to. One filter costs less than a route for each host.
fn dot_segment_filter() -> HttpFilter {
    let error_type = Some(ErrorType::HttpStatus(400));
    let abort = FaultAbort { percentage: fraction(Share::ALL).default_value, error_type, ..Default::default() };
    let has_dot_segment = HeaderMatcher { invert_match: false, ..path_rule(&PathRule::NoDotSegment) };
    let fault = HttpFault { abort: Some(abort), headers: vec![has_dot_segment], ..Default::default() };
    fixed("envoy.filters.http.fault", pack_any(fault))
}

fn dot_segment_reply() -> LocalReplyConfig {
    let mapper = ResponseMapper {
        filter: Some(flagged(&["FI"])),
        body: Some(inline("the path hides a `.` or `..` segment behind an encoded character\n")),
        ..Default::default()
    };
    LocalReplyConfig { mappers: vec![mapper], ..Default::default() }
}

pub fn upgrade(kind: &str) -> manager::UpgradeConfig {
    manager::UpgradeConfig { upgrade_type: kind.to_owned(), ..Default::default() }
}

/// The settings that every listener has.
pub fn connection_manager(port: &str, routes: String, limits: HeaderLimits) -> HttpConnectionManager {
    let common = core::HttpProtocolOptions { max_headers_count: number(limits.count), ..Default::default() };
    let http2 = core::Http2ProtocolOptions { max_concurrent_streams: number(1024), ..Default::default() };
    HttpConnectionManager {
        stat_prefix: format!("port_{port}"),
        route_specifier: Some(manager::RouteSpecifier::Rds(Rds { config_source: ads(), route_config_name: routes })),
        http_filters: http_filters(),
        access_log: vec![operation_times::logger()],
        server_header_transformation: manager::ServerHeaderTransformation::PassThrough.into(),
        upgrade_configs: vec![upgrade(protocol::WEBSOCKET)],
        http_protocol_options: Some(protocol::http1_from_callers()),
        common_http_protocol_options: Some(common),
        max_request_headers_kb: number(limits.kibibytes),
        http2_protocol_options: Some(http2),
        request_headers_timeout: seconds(60),
        stream_idle_timeout: seconds(3600),
        ..Default::default()
    }
}

/// Adding a filter would drain the listener's connections, so all are there from the start.
///
/// The first Lua's edits choose the route again, which must not happen after authentication. A request that a proxy's
/// own quota refuses never reaches the global count.
fn http_filters() -> Vec<HttpFilter> {
    vec![
        fixed(filters::LUA, pack_any(Lua::default())),
        fixed(filters::CORS, pack_any(Cors::default())),
        discovered(filters::TOKENS, pack_any(JwtAuthentication::default())),
        fixed(filters::ACCESS, pack_any(Rbac::default())),
        discovered(filters::SCRIPT, pack_any(Lua::default())),
        discovered(filters::PROXY_QUOTA, pack_any(LocalRateLimit::default())),
        fixed(filters::GLOBAL_QUOTA, pack_any(limits::global_filter())),
        discovered(filters::FALLBACK_QUOTA, pack_any(LocalRateLimit::default())),
        fixed(filters::GRPC_COUNTS, pack_any(GrpcStats::default())),
        fixed("envoy.filters.http.router", pack_any(Router { suppress_envoy_headers: true, ..Default::default() })),
    ]
}
