//! Clusters and their endpoints.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use envoy_types::{
    pb::{
        envoy::{
            config::{
                cluster::v3::{CircuitBreakers, Cluster, circuit_breakers::Thresholds, cluster},
                core::v3::{self as core, ConfigSource, Http2ProtocolOptions},
                endpoint::v3::{
                    self as endpoint, ClusterLoadAssignment, LbEndpoint, LocalityLbEndpoints,
                    lb_endpoint::HostIdentifier,
                },
            },
            extensions::upstreams::http::v3::{
                HttpProtocolOptions,
                http_protocol_options::{
                    ExplicitHttpConfig, UpstreamProtocolOptions, UseDownstreamHttpConfig,
                    explicit_http_config::ProtocolConfig,
                },
            },
        },
        google::protobuf::{Struct, Value, value::Kind},
    },
    util::pack_any,
};
use laneway_api::{meta::Key, status::Version};
use laneway_routing::proxy::{ANY_PORT, Address, Protocol, Purpose, Upstream};

use crate::{
    cluster_name::ClusterName,
    mirrors, mutual_tls, protocol, sidecar,
    wire::{address, ads, duration, number, seconds},
};

/// Always present, so that a proxy that reconnects lists its clusters before anything else is sent to it.
pub const ANCHOR: &str = "anchor";

/// By Service and port.
impl Service {
    /// A pin to the canary sends stable's share there too. A cluster is named after its revision, so that share cannot
    /// wait for the Service's own endpoints to follow the pin.
    pub fn new(stable: Pool, canary: Option<Pool>, pin: Option<Version>) -> Self {
        match canary {
            Some(canary) if pin == Some(Version::Canary) => Self { stable: canary.clone(), canary: Some(canary) },
            canary => Self { stable, canary },
        }
    }
}

pub type Services = BTreeMap<(Key, u16), Service>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    /// What a route that names the Service itself reaches.
    pub stable: Pool,
    pub canary: Option<Pool>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pool {
    pub revision: String,
    pub http2: bool,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Endpoint {
    Plain(SocketAddr),
    Sidecar(Address),
}

impl Endpoint {
    pub(crate) fn address(&self) -> Address {
        match self {
            Self::Plain(address) => Address::Tcp(*address),
            Self::Sidecar(address) => address.clone(),
        }
    }
}

/// The pool behind `upstream`. Once a canary has been handed over, its routes lead to the same pods as stable.
pub fn pool<'a>(services: &'a Services, upstream: &Upstream) -> &'a Pool {
    static EMPTY: Pool = Pool { revision: String::new(), http2: false, endpoints: Vec::new() };
    services.get(&(upstream.service.clone(), upstream.port)).map_or(&EMPTY, |service| {
        service.canary.as_ref().filter(|_| upstream.version == Version::Canary).unwrap_or(&service.stable)
    })
}

/// Whether `upstream` leads to the canary of a StaticWorkload, as the Service itself does once it is pinned there.
pub fn is_relayed(services: &Services, upstream: &Upstream) -> bool {
    if upstream.port != ANY_PORT || upstream.purpose == Purpose::Mirrored {
        return false;
    }
    let service = services.get(&(upstream.service.clone(), upstream.port));
    let canary = service.and_then(|service| service.canary.as_ref());
    canary.is_some_and(|canary| canary.revision == pool(services, upstream).revision)
}

pub fn name(services: &Services, upstream: &Upstream) -> String {
    let pool = pool(services, upstream);
    let relayed = is_relayed(services, upstream);
    let Upstream { service, port, purpose, protocol, .. } = upstream.clone();
    let protocol = if pool.http2 { Protocol::Http2 } else { protocol };
    let meshed = pool.endpoints.iter().any(|endpoint| matches!(endpoint, Endpoint::Sidecar(_)));
    ClusterName { purpose, protocol, meshed, relayed, service, port, revision: pool.revision.clone() }.to_string()
}

/// What marks an endpoint as a sidecar. A Service's pods may have one or not.
fn sidecar_mark() -> Struct {
    Struct { fields: [("sidecar".to_owned(), Value { kind: Some(Kind::BoolValue(true)) })].into() }
}

fn protocol_options(name: Option<&ClusterName>) -> HttpProtocolOptions {
    let protocol = name.map_or(Protocol::AsCaller, |name| name.protocol);
    let has_sidecars = name.is_some_and(|name| name.meshed);
    let is_mirror = name.is_some_and(|name| name.purpose == Purpose::Mirrored);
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
    let options = protocol_options(parsed.as_ref());
    let mirrored = parsed.as_ref().is_some_and(|name| name.purpose == Purpose::Mirrored);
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
    // One that an earlier Laneway left warming gets no endpoints from this one, and would hold up all others.
    let eds_config = ads().map(|source| ConfigSource { initial_fetch_timeout: seconds(10), ..source });
    let cluster = Cluster {
        name: name.to_owned(),
        cluster_discovery_type: Some(cluster::ClusterDiscoveryType::Type(cluster::DiscoveryType::Eds.into())),
        eds_cluster_config: Some(cluster::EdsClusterConfig { eds_config, service_name: String::new() }),
        connect_timeout: seconds(5),
        circuit_breakers: Some(CircuitBreakers { thresholds: vec![limits], ..Default::default() }),
        typed_extension_protocol_options: [(
            "envoy.extensions.upstreams.http.v3.HttpProtocolOptions".to_owned(),
            pack_any(options),
        )]
        .into(),
        transport_socket_matches: Vec::from_iter(secured),
        per_connection_buffer_limit_bytes: number(if mirrored { mirrors::BUFFER } else { 1 << 20 }),
        // Many copies can share one HTTP/2 connection, and fill its buffer together.
        per_connection_buffer_high_watermark_timeout: if mirrored {
            duration(Duration::from_millis(100))
        } else {
            None
        },
        ..Default::default()
    };
    if name == sidecar::PASS_THROUGH { sidecar::passing_through(cluster) } else { cluster }
}

pub fn assignment(name: &str, endpoints: &[Endpoint]) -> ClusterLoadAssignment {
    assignment_of(name, endpoints.iter().map(|one| lb_endpoint(one, address(&one.address()))).collect())
}

/// `endpoint`, as it is reached at `address`.
pub fn lb_endpoint(endpoint: &Endpoint, address: Option<core::Address>) -> LbEndpoint {
    let mut reached = endpoint_at(address);
    if let Endpoint::Sidecar(_) = endpoint {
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
