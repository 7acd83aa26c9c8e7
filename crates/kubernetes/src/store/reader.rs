//! Looking objects up, and keeping track of what could not be seen.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use laneway_api::{
    json::{Json, Labels},
    kind::Kind,
    meta::Key,
};
use laneway_routers::Objects;
use laneway_routing::hosts;
use serde_json::Value;

use super::{
    Access, Entry, IndexKey, Part, Store,
    interests::{Query, Subscriber},
};
use crate::{
    edit::unedited,
    model::{endpoints::Endpoints, in_place, service::selects},
    names,
};

type Answer = (Access, Arc<[Entry]>);

/// It gives the same answer each time that it is asked the same.
pub struct Reader<'a> {
    /// When the reading began.
    pub now: Timestamp,
    store: &'a Store,
    subscriber: Option<Arc<Subscriber>>,
    answers: RefCell<HashMap<Query, Answer>>,
    gaps: RefCell<BTreeMap<Kind, Access>>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(store: &'a Store, subscriber: Option<Subscriber>) -> Self {
        Self {
            now: Timestamp::now(),
            store,
            subscriber: subscriber.map(Arc::new),
            answers: RefCell::default(),
            gaps: RefCell::default(),
        }
    }

    /// For one part of the built-in router, which hears of changes to what is read now and no others. Its gaps are this
    /// reader's too.
    pub fn for_part<T>(&self, part: Part, read: impl FnOnce(&Reader<'_>) -> T) -> T {
        self.by(self.store.read_anew(Subscriber::Router(part)), read)
    }

    /// The same, for nobody in particular.
    pub fn for_nobody<T>(&self, read: impl FnOnce(&Reader<'_>) -> T) -> T {
        self.by(self.store.read(), read)
    }

    fn by<T>(&self, other: Reader<'_>, read: impl FnOnce(&Reader<'_>) -> T) -> T {
        let answer = read(&other);
        for (kind, access) in other.gaps() {
            self.note_gap(kind, access);
        }
        answer
    }

    /// To hear of changes to an object that is not needed now.
    pub fn subscribe(&self, kind: &Kind, key: &Key) {
        self.answer(kind, Some(&key.namespace), IndexKey::Named(key.name.clone()));
    }

    /// Notes a gap if the kind cannot be read.
    pub fn find(&self, kind: &Kind, namespace: Option<&str>, index_key: IndexKey) -> Vec<Value> {
        self.each(kind, namespace, index_key).collect()
    }

    /// The same, one at a time, since thousands at once would take more memory than the store.
    pub fn each(&self, kind: &Kind, namespace: Option<&str>, by: IndexKey) -> impl Iterator<Item = Value> + use<> {
        let entries = self.entries(kind, namespace, by);
        (0..entries.len()).filter_map(move |at| entries.get(at).map(Entry::object))
    }

    /// The same, as they are stored.
    pub fn entries(&self, kind: &Kind, namespace: Option<&str>, index_key: IndexKey) -> Arc<[Entry]> {
        let (access, entries) = self.answer(kind, namespace, index_key);
        if access != Access::Ready {
            self.note_gap(kind.clone(), access);
        }
        entries
    }

    /// For a kind that the release can do without.
    pub fn glance(&self, kind: &Kind, namespace: Option<&str>, index_key: IndexKey) -> (Access, Vec<Value>) {
        let (access, entries) = self.answer(kind, namespace, index_key);
        if access == Access::Loading {
            self.note_gap(kind.clone(), Access::Loading);
        }
        (access, entries.iter().map(Entry::object).collect())
    }

    /// For a kind that is watched only where it is needed. Until that watch has begun, it counts as loading.
    pub fn awaited(&self, kind: &Kind, namespace: Option<&str>, index_key: IndexKey) -> Vec<Value> {
        if self.answer(kind, namespace, index_key.clone()).0 == Access::Missing {
            self.note_gap(kind.clone(), Access::Loading);
        }
        self.find(kind, namespace, index_key)
    }

    /// Rollouts and lanes.
    pub fn releases(&self, namespace: Option<&str>, index_key: IndexKey) -> Vec<Value> {
        Kind::RELEASES.into_iter().flat_map(|kind| self.each(&kind, namespace, index_key.clone())).collect()
    }

    /// Those of every namespace.
    pub fn each_release(&self) -> impl Iterator<Item = Value> {
        Kind::RELEASES.map(|kind| self.each(&kind, None, IndexKey::All)).into_iter().flatten()
    }

    /// The webhook refuses a second of one name. If one got past it, the older counts.
    pub fn release(&self, key: &Key) -> Option<Value> {
        let named = self.releases(Some(&key.namespace), IndexKey::Named(key.name.clone())).into_iter();
        named.min_by_key(|release| release.created().unwrap_or(Timestamp::MAX))
    }

    /// The endpoints of a Service, slice by slice.
    pub fn endpoints(&self, service: &Key) -> impl Iterator<Item = Endpoints> + use<> {
        let slices = self.each(&Kind::ENDPOINT_SLICE, Some(&service.namespace), IndexKey::For(service.name.clone()));
        slices.map(|slice| Endpoints::of(&slice))
    }

    /// One object of a kind that the release can do without.
    pub fn glance_at(&self, kind: &Kind, key: &Key) -> Option<Value> {
        self.look_up(kind, key).1
    }

    /// The same, with whether its kind can be read there.
    pub fn look_up(&self, kind: &Kind, key: &Key) -> (Access, Option<Value>) {
        let (access, mut found) = self.glance(kind, Some(&key.namespace), IndexKey::Named(key.name.clone()));
        (access, found.pop())
    }

    /// The objects that are labelled as a release's.
    pub fn managed_by(&self, kind: &Kind, release: &Key) -> Vec<Value> {
        self.find(kind, Some(&release.namespace), IndexKey::Managed(release.name.clone()))
    }

    /// The same for workloads. A release of Deployments goes on though the other kinds cannot be read.
    pub fn managed_workloads(&self, release: &Key) -> Vec<Value> {
        let mut workloads = self.managed_by(&Kind::DEPLOYMENT, release);
        for kind in &in_place::KINDS {
            workloads.extend(self.glance(kind, Some(&release.namespace), IndexKey::Managed(release.name.clone())).1);
        }
        workloads
    }

    /// The Rollouts and lanes that split a Service.
    pub fn splitting(&self, service: &Key) -> Vec<Value> {
        self.releases(Some(&service.namespace), IndexKey::Splitting(service.name.clone()))
    }

    /// The user's Services whose selector, as written, takes in pods with these labels.
    pub fn services_selecting(&self, namespace: &str, labels: &Labels) -> Vec<Value> {
        let mut services = Vec::new();
        for (name, value) in labels {
            let index_key = IndexKey::Selecting(name.clone(), value.clone());
            services.extend(self.each(&Kind::SERVICE, Some(namespace), index_key));
        }
        services.retain(|service| service.label(names::GENERATED).is_none() && selects(&unedited(service), labels));
        services
    }

    pub fn policy_kinds(&self) -> Vec<Kind> {
        self.store.state.lock().policies.clone()
    }

    /// The kinds that were needed and could not be read.
    pub fn gaps(&self) -> BTreeMap<Kind, Access> {
        self.gaps.borrow().clone()
    }

    /// That a kind is not watched in one namespace must not hide that it cannot be read in another.
    fn note_gap(&self, kind: Kind, access: Access) {
        let mut gaps = self.gaps.borrow_mut();
        if access != Access::Missing || !gaps.contains_key(&kind) {
            gaps.insert(kind, access);
        }
    }

    fn answer(&self, kind: &Kind, namespace: Option<&str>, index_key: IndexKey) -> Answer {
        let query = Query { kind: kind.clone(), namespace: namespace.map(str::to_owned), index_key };
        self.answers.borrow_mut().entry(query).or_insert_with_key(|query| self.ask(query)).clone()
    }

    fn ask(&self, query: &Query) -> Answer {
        let mut state = self.store.state.lock();
        if let Some(subscriber) = &self.subscriber {
            state.interests.note(subscriber, query);
        }
        let cache = state.caches.get(&query.kind);
        let namespace = query.namespace.as_deref();
        let unwatched = if state.complete { Access::Ready } else { Access::Missing };
        // A namespace that is deleted takes the controller's role in it along.
        let is_gone = |name: &str| state.caches.get(&Kind::NAMESPACE).is_some_and(|all| all.lacks(&Key::new("", name)));
        match cache.and_then(|cache| cache.access(namespace, is_gone)).unwrap_or(unwatched) {
            Access::Missing => (Access::Missing, Arc::default()),
            access => (access, cache.map(|cache| cache.find(namespace, &query.index_key)).unwrap_or_default().into()),
        }
    }
}

impl Objects for Reader<'_> {
    fn get(&self, kind: &Kind, key: &Key) -> Option<Value> {
        // Each new route changes its Gateway's status, which would wake every release behind that Gateway.
        let index_key = if *kind == Kind::GATEWAY { IndexKey::Declared } else { IndexKey::Named };
        self.find(kind, Some(&key.namespace), index_key(key.name.clone())).pop()
    }

    fn list(&self, kind: &Kind, namespace: Option<&str>) -> Vec<Value> {
        self.find(kind, namespace, IndexKey::All)
    }

    fn on_hosts(&self, kind: &Kind, patterns: &[String]) -> Vec<Value> {
        if patterns.iter().any(|pattern| pattern.starts_with('*')) {
            return self.list(kind, None);
        }
        let covering = BTreeSet::from_iter(patterns.iter().flat_map(|host| hosts::covering(host)));
        let found = covering.into_iter().flat_map(|pattern| self.find(kind, None, IndexKey::Hosting(pattern)));
        BTreeMap::from_iter(found.map(|object| (object.key(), object))).into_values().collect()
    }

    fn policies(&self, namespace: &str) -> (Vec<Value>, Vec<Kind>) {
        let mut policies = Vec::new();
        let mut unreadable = Vec::new();
        for kind in self.policy_kinds() {
            match self.glance(&kind, Some(namespace), IndexKey::All) {
                (Access::Unreadable(_), _) => unreadable.push(kind),
                (_, found) => policies.extend(found),
            }
        }
        (policies, unreadable)
    }
}
