//! Where a request goes: matches and their precedence, and the model of the built-in router with its policies.
//!
//! It has no I/O and no Envoy types. This crate is internal.

pub mod condition;
pub mod conditions;
pub mod explanation;
pub mod hosts;
pub mod keys;
pub mod lane;
pub mod operations;
pub mod proxy;
pub mod request;
