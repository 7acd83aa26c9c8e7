//! What pods say of themselves. Pods are not watched, so those of one set are listed when there is a reason to.

mod faults;
mod list;
mod troubles;

pub use faults::PodFaults;
pub use troubles::{Troubles, is_pod_ready, pod_trouble};
