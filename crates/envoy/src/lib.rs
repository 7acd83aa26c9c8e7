//! The proxy model as Envoy's resources, and the gRPC services that Envoy connects to.
//!
//! This crate is internal.

mod ads;
mod bootstrap;
mod clusters;
mod config;
mod listeners;
mod matchers;
mod metrics;
mod routes;
mod session;
mod wire;

pub use ads::{Hub, ProxyState};
pub use bootstrap::bootstrap;
pub use clusters::{Pool, Service, Services};
pub use config::Config;
use envoy_types::pb::envoy::service::{
    discovery::v3::aggregated_discovery_service_server::AggregatedDiscoveryServiceServer,
    metrics::v3::metrics_service_server::MetricsServiceServer,
};
pub use metrics::{Second, Sink};
pub use session::Rejection;
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;

/// A flush of many clusters' statistics is larger than tonic's default.
const LARGEST_MESSAGE: usize = 64 << 20;

/// Serves xDS and the metrics sink.
pub async fn serve(listener: UnixListener, hub: Hub, sink: Sink) -> Result<(), tonic::transport::Error> {
    tonic::transport::Server::builder()
        .add_service(AggregatedDiscoveryServiceServer::new(hub).max_decoding_message_size(LARGEST_MESSAGE))
        .add_service(MetricsServiceServer::new(sink).max_decoding_message_size(LARGEST_MESSAGE))
        .serve_with_incoming(UnixListenerStream::new(listener))
        .await
}
