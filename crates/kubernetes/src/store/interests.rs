//! Who has asked what. A question is kept as its hash, since a collision could only wake someone for nothing.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use laneway_api::{kind::Kind, meta::Key};

use super::{
    IndexKey,
    index::{Mark, mark},
    kind_cache::Change,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subscriber {
    /// The built-in router, for all that stands whatever is being released.
    Router,
    /// The built-in router, for the releases and endpoints of one Service.
    Service(Key),
    Release(Key),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Query {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub index_key: IndexKey,
}

#[derive(Default)]
pub struct Interests {
    subscribers: BTreeSet<(Mark, Arc<Subscriber>)>,
    queries: HashMap<Arc<Subscriber>, Vec<Mark>>,
}

fn mark_of(kind: &Kind, namespace: Option<&str>, index_key: Mark) -> Mark {
    mark((kind, namespace, index_key))
}

impl Interests {
    pub fn note(&mut self, subscriber: &Arc<Subscriber>, query: &Query) {
        let query = mark_of(&query.kind, query.namespace.as_deref(), mark(&query.index_key));
        if self.subscribers.insert((query, subscriber.clone())) {
            self.queries.entry(subscriber.clone()).or_default().push(query);
        }
    }

    pub fn forget(&mut self, subscriber: &Subscriber) {
        if let Some((subscriber, queries)) = self.queries.remove_entry(subscriber) {
            for query in queries {
                self.subscribers.remove(&(query, subscriber.clone()));
            }
        }
    }

    /// The subscribers that stand for the built-in router.
    pub fn of_router(&self) -> Vec<Arc<Subscriber>> {
        self.queries.keys().filter(|subscriber| !matches!(***subscriber, Subscriber::Release(_))).cloned().collect()
    }

    pub fn concerned(&self, kind: &Kind, change: &Change) -> BTreeSet<&Subscriber> {
        let mut concerned = BTreeSet::new();
        let first = Arc::new(Subscriber::Router);
        for index_key in change.index_keys.iter().copied().chain([mark(IndexKey::Named(change.key.name.clone()))]) {
            for namespace in [Some(change.key.namespace.as_str()), None] {
                let query = mark_of(kind, namespace, index_key);
                let found = self.subscribers.range((query, first.clone())..).take_while(|(known, _)| *known == query);
                concerned.extend(found.map(|(_, subscriber)| &**subscriber));
            }
        }
        concerned
    }
}
