//! Workload drivers. A driver knows how one kind of workload is held, gets a canary, and takes the canary's revision.

mod deployment;
mod driver;

use std::rc::Rc;

pub use driver::{Driver, PodSet};
use laneway_api::meta::Key;

use crate::context::ReleaseContext;

/// The driver for one member of a release.
pub fn read<'a>(release: Rc<ReleaseContext<'a>>, key: Key) -> Box<dyn Driver + 'a> {
    Box::new(deployment::DeploymentDriver::read(release, key))
}
