//! Clusters: one for each revision of a Service, purpose and protocol.
//!
//! A cluster's settings follow from its name alone, so none is ever modified and made to warm again.

use std::{collections::BTreeMap, net::SocketAddr};

use envoy_types::{
    pb::envoy::{
        config::{
            cluster::v3::{CircuitBreakers, Cluster, circuit_breakers::Thresholds, cluster},
            core::v3::{ConfigSource, Http1ProtocolOptions, Http2ProtocolOptions},
            endpoint::v3::{
                ClusterLoadAssignment, Endpoint, LbEndpoint, LocalityLbEndpoints, lb_endpoint::HostIdentifier,
            },
        },
        extensions::upstreams::http::v3::{
            HttpProtocolOptions,
            http_protocol_options::{
                ExplicitHttpConfig, UpstreamProtocolOptions, explicit_http_config::ProtocolConfig,
            },
        },
    },
    util::pack_any,
};
use laneway_api::{meta::Key, status::Version};
use laneway_core::{
    digest::digest,
    proxy::{Purpose, Upstream},
};

use crate::wire::{address, ads, number, seconds};

/// Always present, so that a proxy that reconnects lists its clusters before anything else is sent to it.
pub const ANCHOR: &str = "direct-h1_laneway";

pub type Services = BTreeMap<Key, Service>;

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
    pub endpoints: Vec<SocketAddr>,
}

/// The pool behind `upstream`. Once a canary has been handed over, its routes lead to the same pods as stable.
pub fn pool<'a>(services: &'a Services, upstream: &Upstream) -> &'a Pool {
    static EMPTY: Pool = Pool { revision: String::new(), http2: false, endpoints: Vec::new() };
    services.get(&upstream.service).map_or(&EMPTY, |service| {
        service.canary.as_ref().filter(|_| upstream.version == Version::Canary).unwrap_or(&service.stable)
    })
}

pub fn name(upstream: &Upstream, pool: &Pool) -> String {
    let purpose = match upstream.purpose {
        Purpose::Direct => "direct",
        Purpose::Judged => "judged",
        Purpose::Mirrored => "mirrored",
    };
    let protocol = if upstream.grpc || pool.http2 { "h2" } else { "h1" };
    format!("{purpose}-{protocol}_{}", pool_name(&upstream.service, &pool.revision))
}

/// Readable, and safe in the name of a statistic.
pub fn pool_name(service: &Key, revision: &str) -> String {
    let readable =
        format!("{}_{revision}", service.name).replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    format!("{readable}_{}", digest(&(service, revision)))
}

/// The pool's name, if this cluster's traffic is judged.
pub fn judged_pool(cluster: &str) -> Option<&str> {
    Some(cluster.strip_prefix("judged-")?.split_once('_')?.1)
}

pub fn cluster(name: &str) -> Cluster {
    let kind = name.split('_').next().unwrap_or(name);
    let protocol = if kind.ends_with("-h2") {
        ProtocolConfig::Http2ProtocolOptions(Http2ProtocolOptions { allow_connect: true, ..Default::default() })
    } else {
        ProtocolConfig::HttpProtocolOptions(Http1ProtocolOptions::default())
    };
    let options = HttpProtocolOptions {
        upstream_protocol_options: Some(UpstreamProtocolOptions::ExplicitHttpConfig(ExplicitHttpConfig {
            protocol_config: Some(protocol),
        })),
        ..Default::default()
    };
    let mirrored = kind.starts_with("mirrored");
    // Envoy's defaults would fail real requests at 1,024 connections or 3 retries. Copies are expendable.
    let most = number(if mirrored { 1024 } else { 1 << 20 });
    let limits = Thresholds {
        max_connections: most,
        max_pending_requests: most,
        max_requests: most,
        max_retries: most,
        ..Default::default()
    };
    // One that an earlier Laneway left warming gets no endpoints from this one, and would hold up all others.
    let eds_config = ads().map(|source| ConfigSource { initial_fetch_timeout: seconds(10), ..source });
    Cluster {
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
        // A mirror that stops reading would stall the caller's upload: buffer much, then drop the copy.
        per_connection_buffer_limit_bytes: number(if mirrored { 16 << 20 } else { 1 << 20 }),
        per_connection_buffer_high_watermark_timeout: seconds(1).filter(|_| mirrored),
        ..Default::default()
    }
}

pub fn assignment(name: &str, endpoints: &[SocketAddr]) -> ClusterLoadAssignment {
    let endpoint = |&at: &SocketAddr| LbEndpoint {
        host_identifier: Some(HostIdentifier::Endpoint(Endpoint { address: address(at), ..Default::default() })),
        ..Default::default()
    };
    ClusterLoadAssignment {
        cluster_name: name.to_owned(),
        endpoints: vec![LocalityLbEndpoints {
            lb_endpoints: endpoints.iter().map(endpoint).collect(),
            ..Default::default()
        }],
        ..Default::default()
    }
}
