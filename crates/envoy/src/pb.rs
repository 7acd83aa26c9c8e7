//! Short names for the packages of Envoy's API, version 3.

pub use envoy_types::pb::envoy::config::{
    accesslog::v3 as accesslog, cluster::v3 as cluster, common::mutation_rules::v3 as mutation, core::v3 as core,
    endpoint::v3 as endpoint, listener::v3 as listener, ratelimit::v3 as ratelimit, rbac::v3 as rbac,
    route::v3 as route,
};
pub use envoy_types::pb::envoy::extensions::{
    self, filters::http, filters::network::http_connection_manager::v3 as hcm, transport_sockets::tls::v3 as tls,
};
pub use envoy_types::pb::envoy::r#type::{matcher::v3 as matcher, metadata::v3 as metadata, v3 as types};
pub use envoy_types::pb::{envoy::service, google::protobuf, io::prometheus::client as prometheus};
pub use envoy_types::util::pack_any;
