//! The planner and the judge. They make every decision about a release, as pure functions with no I/O and no clock.
//!
//! Start at [`plan`]. This crate is internal.

pub mod checks;
pub mod gates;
pub mod intent;
pub mod judge;
pub mod lane;
pub mod layout;
pub mod observed;
mod pass;
pub mod stall;
pub mod wait;

pub use pass::{Plan, plan};
