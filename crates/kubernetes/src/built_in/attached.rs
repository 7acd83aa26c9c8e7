//! Watching, one by one, the ConfigMaps and Secrets that policies name. No others are listed or held.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    sync::Arc,
};

use laneway_api::{kind::Kind, meta::Key};
use serde_json::Value;
use tokio::task::JoinSet;

use crate::{
    Cluster,
    store::{Scope, Staleness},
    watch::Watches,
};

pub struct Attachments {
    cluster: Cluster,
    changed: Arc<Staleness>,
    watched: RefCell<BTreeMap<(Kind, Key), Watched>>,
    was_in_doubt: Cell<bool>,
}

struct Watched {
    watches: Watches,
    /// Since the last [`Attachments::sweep`].
    was_asked_for: bool,
    _relay: JoinSet<()>,
}

impl Attachments {
    /// `changed` hears of each change to one of them.
    pub fn new(cluster: &Cluster, changed: Arc<Staleness>) -> Self {
        Self { cluster: cluster.clone(), changed, watched: RefCell::default(), was_in_doubt: Cell::new(false) }
    }

    pub fn get(&self, kind: &Kind, key: &Key) -> Option<Value> {
        let mut watched = self.watched.borrow_mut();
        let own = watched.entry((kind.clone(), key.clone())).or_insert_with(|| self.watch(kind, key));
        own.was_asked_for = true;
        let (access, found) = own.watches.store().read().look_up(kind, key);
        self.was_in_doubt.set(self.was_in_doubt.get() || access.is_in_doubt());
        found
    }

    fn watch(&self, kind: &Kind, key: &Key) -> Watched {
        let mut watches = Watches::new(&self.cluster);
        let mut relay = JoinSet::new();
        let changed = self.changed.clone();
        let mut changes = watches.store().changes();
        watches.add_named(Scope::new(kind.clone(), Some(&key.namespace)), &key.name);
        relay.spawn(async move {
            while changes.changed().await.is_ok() {
                changed.everything();
            }
        });
        Watched { watches, was_asked_for: false, _relay: relay }
    }

    /// Ends the watches that nothing has asked for since the last time. Returns whether every answer was known.
    pub fn sweep(&self) -> bool {
        self.watched.borrow_mut().retain(|_, own| std::mem::take(&mut own.was_asked_for));
        !self.was_in_doubt.take()
    }
}
