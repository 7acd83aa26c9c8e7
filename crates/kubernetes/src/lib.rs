//! Releases on Kubernetes: the platform, its webhook, its manifests, and what the commands need of a cluster.
//!
//! This crate is internal.

mod built_in;
mod certificates;
mod cluster;
mod controller;
mod edit;
mod events;
pub mod gitops;
mod install;
mod lease;
mod metrics;
mod names;
mod platform;
mod pod_faults;
mod preview;
mod release;
mod remote;
#[cfg(test)]
mod simulation;
mod store;
mod troubles;
mod watch;
mod watched;
mod webhook;
mod write;

pub use built_in::{Elsewhere, bootstrap};
pub use cluster::Cluster;
pub use controller::{Options, run};
pub use install::{Installation, Uninstalled, uninstall};
pub use preview::{Preview, Snapshot, Wanted};
pub use remote::Remote;
