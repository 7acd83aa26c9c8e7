//! Which release has asked what.

use std::collections::{BTreeSet, HashMap};

use laneway_api::{kind::Kind, meta::Key};

use super::{Term, shelf::Change};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Query {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub term: Term,
}

#[derive(Default)]
pub struct Interests {
    readers: HashMap<Query, BTreeSet<Key>>,
    queries: HashMap<Key, Vec<Query>>,
}

impl Interests {
    pub fn note(&mut self, release: &Key, query: Query) {
        if self.readers.entry(query.clone()).or_default().insert(release.clone()) {
            self.queries.entry(release.clone()).or_default().push(query);
        }
    }

    pub fn forget(&mut self, release: &Key) {
        for query in self.queries.remove(release).unwrap_or_default() {
            if self.readers.get_mut(&query).is_some_and(|readers| readers.remove(release) && readers.is_empty()) {
                self.readers.remove(&query);
            }
        }
    }

    pub fn readers(&self) -> impl Iterator<Item = &Key> {
        self.queries.keys()
    }

    pub fn concerned(&self, kind: &Kind, change: &Change) -> impl Iterator<Item = &Key> {
        let mut concerned = BTreeSet::new();
        for term in change.terms.iter().cloned().chain([Term::Named(change.key.name.clone())]) {
            for namespace in [Some(change.key.namespace.clone()), None] {
                let query = Query { kind: kind.clone(), namespace, term: term.clone() };
                concerned.extend(self.readers.get(&query).into_iter().flatten());
            }
        }
        concerned.into_iter()
    }
}
