//! What workload drivers and traffic both start from: a Rollout or lane, its status, and each of its members.

mod generated;
mod member;
mod object;
mod obstacle;
mod release;
mod targets;

pub use generated::{config_map_of, modelled_on, service_like};
pub use member::{LiveWorkload, MemberContext};
pub use object::ReleaseObject;
pub use obstacle::Obstacle;
pub use release::{ROUTING, ReleaseContext};
pub use targets::{Target, outline, parents_of};
