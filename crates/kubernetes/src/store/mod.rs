//! What is known of a cluster. It remembers which release read what, and wakes those whom a change concerns.

mod index;
mod interests;
mod kind_cache;
mod packed;
mod reader;
mod stale;
#[cfg(test)]
mod tests;
mod trim;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use index::{IndexKey, gateway_of};
use interests::{Interests, Subscriber};
use jiff::Timestamp;
pub use kind_cache::Entry;
use kind_cache::{Change, KindCache};
use laneway_api::{
    kind::Kind,
    meta::{Key, ObjectId},
};
use laneway_engine::Waker;
use parking_lot::Mutex;
pub use reader::Reader;
use serde_json::Value;
pub use stale::{Part, Staleness};
use tokio::sync::watch;
pub use trim::{is_inherited, key_of};

use crate::cluster::Error;

/// Whether a kind can be read.
#[derive(Clone, Debug, PartialEq)]
pub enum Access {
    Loading,
    Ready,
    /// The cluster has no such kind.
    Missing,
    Unreadable(Error),
}

impl Access {
    pub fn is_denied(&self) -> bool {
        matches!(self, Self::Unreadable(Error::Forbidden(_)))
    }

    /// Whether an object that is not found may yet be there. A right that is denied is denied on purpose.
    pub fn is_in_doubt(&self) -> bool {
        matches!(self, Self::Loading | Self::Unreadable(_)) && !self.is_denied()
    }
}

/// One kind in one namespace, or in all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope {
    pub kind: Kind,
    pub namespace: Option<String>,
}

impl Scope {
    pub fn new(kind: Kind, namespace: Option<&str>) -> Self {
        Self { kind, namespace: namespace.map(str::to_owned) }
    }
}

#[derive(Default)]
pub struct Store {
    state: Mutex<State>,
    changes: watch::Sender<u64>,
}

#[derive(Default)]
struct State {
    caches: BTreeMap<Kind, KindCache>,
    policies: Vec<Kind>,
    interests: Interests,
    waker: Option<Waker>,
    router: Arc<Staleness>,
    /// Whether the built-in router reads from this store.
    has_router: bool,
    /// Nothing is watched: a kind that is not here has no objects.
    complete: bool,
    routers_lag_until: Option<Timestamp>,
}

impl Store {
    /// A store of these objects and no others.
    pub fn of<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Self {
        let store = Self::default();
        store.state.lock().complete = true;
        for object in objects {
            let kind = Kind::of(object);
            store.set_access(&Scope::new(kind.clone(), None), Access::Ready);
            store.saw(&kind, Entry::new(&kind, object.clone()));
            if kind.name.ends_with("Policy") && kind != Kind::AUTHENTICATION {
                store.set_policy(&kind, true);
            }
        }
        store
    }

    /// Reads for nobody in particular.
    pub fn read(&self) -> Reader<'_> {
        Reader::new(self, None)
    }

    /// Reads for a release, which is woken from now on by changes to what it reads, and by no others.
    pub fn read_for(&self, release: &Key) -> Reader<'_> {
        self.read_anew(Subscriber::Release(release.clone()))
    }

    /// The same, for the built-in router as it compiles everything. What its other parts have read is forgotten.
    /// From now on it also hears of each change to an HTTPRoute or GRPCRoute, without having asked.
    pub fn read_for_router(&self) -> Reader<'_> {
        let mut state = self.state.lock();
        state.has_router = true;
        state.interests.forget_router();
        Reader::new(self, Some(Subscriber::Router(Part::All)))
    }

    fn read_anew(&self, subscriber: Subscriber) -> Reader<'_> {
        self.state.lock().interests.forget(&subscriber);
        Reader::new(self, Some(subscriber))
    }

    /// Tells of a change to what the built-in router has read.
    pub fn router(&self) -> Arc<Staleness> {
        self.state.lock().router.clone()
    }

    pub fn forget_reader(&self, release: &Key) {
        self.state.lock().interests.forget(&Subscriber::Release(release.clone()));
    }

    /// The namespaces in which objects of these kinds have that index key.
    pub fn namespaces_with(&self, kinds: &[Kind], index_key: &IndexKey) -> BTreeSet<String> {
        let state = self.state.lock();
        let found =
            kinds.iter().filter_map(|kind| state.caches.get(kind)).flat_map(|cache| cache.find(None, index_key));
        found.map(|entry| entry.key.namespace.clone()).collect()
    }

    /// Counts the changes.
    pub fn changes(&self) -> watch::Receiver<u64> {
        self.changes.subscribe()
    }

    /// Wakes every release now, and from now on those that need it.
    pub fn attach(&self, waker: Option<Waker>) {
        let mut state = self.state.lock();
        state.waker = waker;
        state.has_router = false;
        state.wake_releases();
    }

    pub async fn loaded(&self) {
        let _ = self.changes().wait_for(|_| !self.state.lock().caches.values().any(KindCache::is_loading)).await;
    }

    /// Returns whether that is news.
    pub fn set_access(&self, scope: &Scope, access: Access) -> bool {
        let mut state = self.state.lock();
        let changed = state.cache(&scope.kind).set_access(scope.namespace.as_deref(), access);
        if changed {
            state.wake_all();
            drop(state);
            self.changes.send_modify(|count| *count += 1);
        }
        changed
    }

    /// The API server has been away, so routers and kube-proxy may be out of date until then.
    pub fn note_routers_lag(&self, until: Timestamp) {
        let known = &mut self.state.lock().routers_lag_until;
        *known = Some(until).max(*known);
    }

    pub fn routers_lag_until(&self) -> Option<Timestamp> {
        self.state.lock().routers_lag_until
    }

    /// Says whether `kind` is a kind of Gateway API policy.
    pub fn set_policy(&self, kind: &Kind, is_policy: bool) {
        let mut state = self.state.lock();
        state.policies.retain(|known| known != kind);
        if is_policy {
            state.policies.push(kind.clone());
        }
        state.wake_all();
    }

    pub fn begin_list(&self, scope: &Scope) {
        self.state.lock().cache(&scope.kind).begin_list(scope.namespace.as_deref());
    }

    pub fn listed(&self, scope: &Scope, entries: Vec<Entry>) {
        self.change(&scope.kind, |cache| cache.replace(scope.namespace.as_deref(), entries));
        self.set_access(scope, Access::Ready);
    }

    /// From a watch.
    pub fn saw(&self, kind: &Kind, entry: Entry) {
        self.change(kind, |cache| cache.saw(entry));
    }

    pub fn saw_deleted(&self, kind: &Kind, entry: &Entry) {
        self.change(kind, |cache| cache.saw_deleted(entry));
    }

    /// From the answer to a request, which may be ahead of the watch.
    pub fn learn(&self, kind: &Kind, key: &Key, object: Option<Value>) {
        match object.map(|object| Entry::new(kind, object)) {
            Some(entry) => self.change(kind, |cache| cache.learn(entry)),
            None => self.change(kind, |cache| cache.remove(key)),
        }
    }

    fn change<C: IntoIterator<Item = Change>>(&self, kind: &Kind, change: impl FnOnce(&mut KindCache) -> C) {
        let mut state = self.state.lock();
        let changes = Vec::from_iter(change(state.cache(kind)));
        for change in &changes {
            let own = if Kind::RELEASES.contains(kind) {
                Some(Subscriber::Release(Key::clone(&change.key)))
            } else if state.has_router && [Kind::HTTP_ROUTE, Kind::GRPC_ROUTE].contains(kind) {
                Some(Subscriber::Router(Part::Route(ObjectId::new(&kind.name, &change.key))))
            } else {
                None
            };
            let mut concerned = state.interests.concerned(kind, change);
            concerned.extend(&own);
            for subscriber in concerned {
                state.wake(subscriber, kind);
            }
        }
        drop(state);
        if !changes.is_empty() {
            self.changes.send_modify(|count| *count += 1);
        }
    }
}

impl State {
    fn cache(&mut self, kind: &Kind) -> &mut KindCache {
        self.caches.entry(kind.clone()).or_default()
    }

    /// For a change to an object of that kind.
    fn wake(&self, subscriber: &Subscriber, kind: &Kind) {
        match (subscriber, &self.waker) {
            (Subscriber::Router(part), _) => self.router.mark(part.clone()),
            (Subscriber::Release(release), Some(waker)) if *kind == Kind::COMMAND => waker.wake_first(release),
            (Subscriber::Release(release), Some(waker)) => waker.wake(release),
            (Subscriber::Release(_), None) => {}
        }
    }

    fn wake_all(&self) {
        self.router.everything();
        self.wake_releases();
    }

    /// Those under way go first.
    fn wake_releases(&self) {
        let Some(waker) = &self.waker else { return };
        let caches = || Kind::RELEASES.into_iter().filter_map(|kind| self.caches.get(&kind));
        caches().flat_map(KindCache::keys).for_each(|release| waker.wake_at_leisure(release));
        caches().flat_map(|cache| cache.find(None, &IndexKey::Releasing)).for_each(|release| waker.wake(&release.key));
    }
}
