//! What the built-in router has to work out again.

use std::collections::BTreeSet;

use laneway_api::meta::{Key, ObjectId};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// A part of the built-in router's work, which is done again when something that it has read changes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    /// Compiling everything.
    All,
    /// Reading the Gateways and the standing kinds. If only a status has changed, nothing is compiled.
    Declared,
    /// Reading the pods that have a proxy.
    Pods,
    /// Working out all writes but those for routes.
    Writes,
    /// Reading one HTTPRoute or GRPCRoute, and what it refers to.
    Route(ObjectId),
    /// Reading the releases and endpoints of one Service.
    Service(Key),
}

#[derive(Default)]
pub struct Staleness {
    stale: Mutex<BTreeSet<Part>>,
    changed: Notify,
}

impl Staleness {
    pub fn everything(&self) {
        self.mark(Part::All);
    }

    pub fn mark(&self, part: Part) {
        let mut stale = self.stale.lock();
        if !stale.contains(&Part::All) {
            stale.insert(part);
        }
        self.changed.notify_one();
    }

    pub fn has(&self, part: &Part) -> bool {
        self.stale.lock().contains(part)
    }

    pub fn take(&self) -> BTreeSet<Part> {
        std::mem::take(&mut self.stale.lock())
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}
