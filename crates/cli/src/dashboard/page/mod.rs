//! The dashboard's HTML, as pure functions. Maud escapes every value.
//!
//! The script keeps the elements marked `data-live` up to date, and leaves the others, such as forms, to the user.

mod commands;
mod evidence;
mod explain;
mod history;
mod lane;
mod layout;
mod list;
mod release;
mod routes;
mod traffic;

pub use commands::answer;
pub use explain::explanation;
pub use layout::{Site, failure, missing};
pub use list::{Filter, list};
pub use release::release;
pub use traffic::TrafficPanel;
