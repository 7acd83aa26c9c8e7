//! Prometheus, as a provider for checks and as the judge's source.

pub mod counters;
mod presets;
mod promql;
mod server;
mod traffic;

pub use server::Prometheus;
pub use traffic::{traffic, try_source};
