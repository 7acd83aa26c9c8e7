//! Releases on Kubernetes: the platform, its webhook, its manifests, and what the commands need of a cluster.
//!
//! This crate is internal.

mod built_in;
mod callers;
mod certificates;
mod cluster;
mod config;
mod context;
mod controller;
mod edit;
mod events;
mod field_managers;
mod freeze;
pub mod gitops;
mod install;
mod lease;
mod metrics;
mod model;
pub mod names;
mod options;
mod person;
mod platform;
mod pods;
mod preview;
pub mod records;
mod release;
mod remote;
mod replace;
#[cfg(test)]
mod simulation;
mod store;
mod traffic;
mod watch;
mod watched;
mod webhook;
mod workload;
mod write;
mod writer;

pub use built_in::{OUTBOUND, TOKEN_FILE, bootstrap};
pub use cluster::{Cluster, Error as ClusterError, Unconfirmed, api_version};
pub use controller::run;
pub use freeze::{freeze, unfreeze};
pub use install::{Installation, Uninstalled, uninstall};
pub use model::{pod::is_ready as is_pod_ready, view};
pub use options::Options;
pub use person::Person;
pub use pods::pod_trouble;
pub use preview::{Preview, Snapshot, Wanted};
pub use remote::Remote;
