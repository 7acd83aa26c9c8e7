//! Every decision that Laneway makes, as pure functions: no I/O, no clock and no runtime.
//!
//! This crate is internal.

pub mod checks;
pub mod conditions;
pub mod digest;
pub mod gates;
pub mod hosts;
pub mod intent;
pub mod judge;
pub mod keys;
pub mod lane;
pub mod layout;
pub mod meter;
pub mod notices;
pub mod observed;
pub mod operations;
pub mod planner;
pub mod proxy;
pub mod quota;
pub mod request;
pub mod setup;
pub mod stall;
pub mod wait;
