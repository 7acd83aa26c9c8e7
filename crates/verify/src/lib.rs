//! `laneway doctor`, which checks an installation, and `laneway verify`, which proves a cluster's router with real
//! requests. This crate is internal.

mod checks;
mod client;
pub mod doctor;
mod entry;
mod expectation;
mod gateway;
mod installation;
mod manifests;
pub mod pod;
mod poll;
mod release;
mod report;
mod scratch;
mod suite;

pub use entry::{Entry, Mesh};
pub use report::{Check, Finding, Outcome, Report};
pub use scratch::Scratch;
pub use suite::{Options, Suite};
