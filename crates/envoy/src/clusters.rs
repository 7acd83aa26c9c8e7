//! Clusters and their endpoints.

use std::time::Duration;

use laneway_routing::proxy::{Protocol, Purpose};

use crate::pb::cluster::{CircuitBreakers, Cluster, circuit_breakers::Thresholds, cluster};
use crate::pb::core::{self, ConfigSource, Http2ProtocolOptions};
use crate::pb::endpoint::{self, ClusterLoadAssignment, LbEndpoint, LocalityLbEndpoints, lb_endpoint::HostIdentifier};
use crate::pb::extensions::clusters::dynamic_forward_proxy::v3::{ClusterConfig, cluster_config};
use crate::pb::extensions::upstreams::http::v3::http_protocol_options::{
    ExplicitHttpConfig, UpstreamProtocolOptions, UseDownstreamHttpConfig, explicit_http_config::ProtocolConfig,
};
use crate::pb::extensions::{
    common::dynamic_forward_proxy::v3::DnsCacheConfig, upstreams::http::v3::HttpProtocolOptions,
};
use crate::pb::pack_any;
use crate::pb::protobuf::{Struct, Value, value::Kind};
use crate::{
    cluster_name::ClusterName,
    mirrors, mutual_tls,
    pools::Endpoint,
    protocol,
    wire::{ads, duration, number, seconds},
};

/// An empty cluster. It is always present, so that a proxy that reconnects lists its clusters before anything else is sent to it.
pub const ANCHOR: &str = "anchor";
/// The cluster of every host that Laneway does not know.
pub const PASS_THROUGH: &str = "pass-through";
const PROTOCOL_OPTIONS: &str = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";

/// What marks an endpoint as a sidecar. A Service's pods may have one or not.
fn sidecar_mark() -> Struct {
    Struct { fields: [("sidecar".to_owned(), Value { kind: Some(Kind::BoolValue(true)) })].into() }
}

fn protocol_options(name: Option<&ClusterName>, is_mirror: bool) -> HttpProtocolOptions {
    let protocol = name.map_or(Protocol::AsCaller, |name| name.protocol);
    let has_sidecars = name.is_some_and(|name| name.meshed);
    let http1 = protocol::http1();
    let http2 = Http2ProtocolOptions {
        allow_connect: true,
        // It is also the size of a stream's buffer.
        initial_stream_window_size: if is_mirror { number(mirrors::BUFFER) } else { None },
        ..Default::default()
    };
    let explicit =
        |config| UpstreamProtocolOptions::ExplicitHttpConfig(ExplicitHttpConfig { protocol_config: Some(config) });
    let options = match protocol {
        Protocol::Declared => explicit(ProtocolConfig::HttpProtocolOptions(http1)),
        Protocol::Http2 => explicit(ProtocolConfig::Http2ProtocolOptions(http2)),
        Protocol::AsCaller => UpstreamProtocolOptions::UseDownstreamProtocolConfig(UseDownstreamHttpConfig {
            http_protocol_options: Some(http1),
            http2_protocol_options: Some(http2),
            ..Default::default()
        }),
    };
    HttpProtocolOptions {
        upstream_protocol_options: Some(options),
        common_http_protocol_options: Some(protocol::to_backends(protocol == Protocol::Http2, has_sidecars)),
        http_filters: if is_mirror { mirrors::upstream_filters() } else { Vec::new() },
        ..Default::default()
    }
}

pub fn cluster(name: &str) -> Cluster {
    let parsed = ClusterName::parse(name);
    let mirrored = parsed.as_ref().is_some_and(|name| name.purpose == Purpose::Mirrored);
    let options = protocol_options(parsed.as_ref(), mirrored);
    // Envoy's defaults would fail real requests at 1,024 connections or 3 retries. Copies are expendable.
    let most = number(if mirrored { 1024 } else { 1 << 20 });
    let limits = Thresholds {
        max_connections: most,
        max_pending_requests: most,
        max_requests: most,
        max_retries: most,
        ..Default::default()
    };
    let secured = parsed.filter(|name| name.meshed).map(|name| cluster::TransportSocketMatch {
        name: "sidecar".to_owned(),
        r#match: Some(sidecar_mark()),
        transport_socket: Some(mutual_tls::to_sidecar(&name.service, name.port, &name.revision)),
    });
    // Without a time-out, a cluster that an earlier Laneway left warming would get no endpoints and hold up all others.
    let eds_config = ads().map(|source| ConfigSource { initial_fetch_timeout: seconds(10), ..source });
    // Many copies can share one HTTP/2 connection, and fill its buffer together.
    let full_buffer_timeout = if mirrored { duration(Duration::from_millis(100)) } else { None };
    let cluster = Cluster {
        name: name.to_owned(),
        cluster_discovery_type: Some(cluster::ClusterDiscoveryType::Type(cluster::DiscoveryType::Eds.into())),
        eds_cluster_config: Some(cluster::EdsClusterConfig { eds_config, service_name: String::new() }),
        connect_timeout: seconds(5),
        circuit_breakers: Some(CircuitBreakers { thresholds: vec![limits], ..Default::default() }),
        typed_extension_protocol_options: [(PROTOCOL_OPTIONS.to_owned(), pack_any(options))].into(),
        transport_socket_matches: Vec::from_iter(secured),
        per_connection_buffer_limit_bytes: number(if mirrored { mirrors::BUFFER } else { 1 << 20 }),
        per_connection_buffer_high_watermark_timeout: full_buffer_timeout,
        ..Default::default()
    };
    if name == PASS_THROUGH { passing_through(cluster) } else { cluster }
}

/// The pass-through cluster and its HTTP filter share this cache.
pub fn dns_cache() -> DnsCacheConfig {
    DnsCacheConfig {
        name: PASS_THROUGH.to_owned(),
        dns_lookup_family: cluster::DnsLookupFamily::V4Preferred.into(),
        dns_min_refresh_rate: seconds(1),
        dns_refresh_rate: seconds(5),
        max_hosts: number(16_384),
        ..Default::default()
    }
}

fn passing_through(plain: Cluster) -> Cluster {
    let cache = cluster_config::ClusterImplementationSpecifier::DnsCacheConfig(dns_cache());
    let config = ClusterConfig {
        cluster_implementation_specifier: Some(cache),
        // It starts no TLS of its own: the application's passes through a CONNECT.
        allow_insecure_cluster_options: true,
        ..Default::default()
    };
    let name = "envoy.clusters.dynamic_forward_proxy".to_owned();
    let kind = cluster::CustomClusterType { name, typed_config: Some(pack_any(config)) };
    Cluster {
        cluster_discovery_type: Some(cluster::ClusterDiscoveryType::ClusterType(kind)),
        eds_cluster_config: None,
        lb_policy: cluster::LbPolicy::ClusterProvided.into(),
        ..plain
    }
}

/// `endpoint`, as it is reached at `address`.
pub fn lb_endpoint(endpoint: &Endpoint, address: Option<core::Address>) -> LbEndpoint {
    let mut reached = endpoint_at(address);
    if endpoint.is_sidecar() {
        let filter_metadata = [("envoy.transport_socket_match".to_owned(), sidecar_mark())].into();
        reached.metadata = Some(core::Metadata { filter_metadata, ..Default::default() });
    }
    reached
}

pub fn endpoint_at(address: Option<core::Address>) -> LbEndpoint {
    let endpoint = endpoint::Endpoint { address, ..Default::default() };
    LbEndpoint { host_identifier: Some(HostIdentifier::Endpoint(endpoint)), ..Default::default() }
}

pub fn assignment_of(name: &str, lb_endpoints: Vec<LbEndpoint>) -> ClusterLoadAssignment {
    let endpoints = vec![LocalityLbEndpoints { lb_endpoints, ..Default::default() }];
    ClusterLoadAssignment { cluster_name: name.to_owned(), endpoints, ..Default::default() }
}
