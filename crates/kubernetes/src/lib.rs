//! Releases on Kubernetes: the platform, its webhook, its manifests, and what the commands need of a cluster.
//!
//! This crate is internal.

mod certificates;
mod cluster;
mod controller;
mod edit;
mod events;
mod install;
mod lease;
mod metrics;
mod names;
mod offline;
mod platform;
mod remote;
mod store;
mod watch;
mod webhook;
mod world;
mod write;

pub use cluster::Cluster;
pub use controller::{Options, run};
pub use install::{Installation, Uninstalled, uninstall};
pub use offline::Offline;
pub use remote::Remote;
