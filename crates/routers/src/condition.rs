//! Conditions on a request. They are defined in `laneway_routing`.

pub use laneway_routing::condition::*;
