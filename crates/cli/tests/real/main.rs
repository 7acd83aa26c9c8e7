//! The `laneway` binary against real parts. One test program, because each costs a link.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a test fails by panicking")]

mod checks;
mod commands;
mod explain;
mod files;
#[path = "../golden/mod.rs"]
mod golden;
mod import;
mod lanes;
mod plan;
mod policies;
mod protocols;
mod release;
mod router;
mod sidecars;
mod support;
