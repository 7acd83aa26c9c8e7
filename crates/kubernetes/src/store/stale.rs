//! What the built-in router has to work out again.

use std::collections::BTreeSet;

use laneway_api::meta::Key;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub enum Stale {
    Everything,
    /// Only the releases or endpoints of these.
    Services(BTreeSet<Key>),
}

impl Default for Stale {
    fn default() -> Self {
        Self::Services(BTreeSet::new())
    }
}

#[derive(Default)]
pub struct Staleness {
    stale: Mutex<Stale>,
    changed: Notify,
}

impl Staleness {
    pub fn everything(&self) {
        *self.stale.lock() = Stale::Everything;
        self.changed.notify_one();
    }

    pub(super) fn service(&self, service: &Key) {
        if let Stale::Services(services) = &mut *self.stale.lock() {
            services.insert(service.clone());
        }
        self.changed.notify_one();
    }

    pub fn is_everything(&self) -> bool {
        matches!(*self.stale.lock(), Stale::Everything)
    }

    pub fn take(&self) -> Stale {
        std::mem::take(&mut self.stale.lock())
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}
