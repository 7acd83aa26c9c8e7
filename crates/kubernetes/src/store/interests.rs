//! Who has asked what. A question is kept as its hash, since a collision could only wake someone for nothing.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use laneway_api::{kind::Kind, meta::Key};

use super::{
    IndexKey, Part,
    index::{Mark, mark},
    kind_cache::Change,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subscriber {
    Router(Part),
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

/// Without a kind, it stands for that question about any kind.
fn mark_of(kind: Option<&Kind>, namespace: Option<&str>, index_key: Mark) -> Mark {
    mark((kind, namespace, index_key))
}

impl Interests {
    pub fn note(&mut self, subscriber: &Arc<Subscriber>, query: &Query) {
        // A release asks these of a dozen kinds each, and whatever they find is its own business.
        let is_of_any_kind = matches!(
            query.index_key,
            IndexKey::OwnedBy(_) | IndexKey::Edited(_) | IndexKey::Managed(_) | IndexKey::LeadingTo(_)
        );
        let kind = (!is_of_any_kind).then_some(&query.kind);
        let query = mark_of(kind, query.namespace.as_deref(), mark(&query.index_key));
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

    pub fn forget_router(&mut self) {
        let of_router = self.queries.keys().filter(|subscriber| matches!(***subscriber, Subscriber::Router(_)));
        for subscriber in Vec::from_iter(of_router.cloned()) {
            self.forget(&subscriber);
        }
    }

    pub fn concerned(&self, kind: &Kind, change: &Change) -> BTreeSet<&Subscriber> {
        let mut concerned = BTreeSet::new();
        if self.subscribers.is_empty() {
            return concerned;
        }
        let first = Arc::new(Subscriber::Router(Part::All));
        for index_key in change.index_keys.iter().copied().chain([mark(IndexKey::Named(change.key.name.clone()))]) {
            for (kind, namespace) in itertools::iproduct!([Some(kind), None], [Some(&*change.key.namespace), None]) {
                let query = mark_of(kind, namespace, index_key);
                let found = self.subscribers.range((query, first.clone())..).take_while(|(known, _)| *known == query);
                concerned.extend(found.map(|(_, subscriber)| &**subscriber));
            }
        }
        concerned
    }
}
