//! Who has asked what. A question is kept as its hash, since a collision could only wake someone for nothing.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use laneway_api::{kind::Kind, meta::Key};

use super::{
    Term,
    shelf::Change,
    terms::{Mark, mark},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Asker {
    /// The built-in router, for all that stands whatever is being released.
    Router,
    /// The built-in router, for the releases and endpoints of one Service.
    Served(Key),
    Release(Key),
}

impl Asker {
    pub fn is_release(&self) -> bool {
        matches!(self, Self::Release(_))
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Query {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub term: Term,
}

#[derive(Default)]
pub struct Interests {
    askers: BTreeSet<(Mark, Arc<Asker>)>,
    queries: HashMap<Arc<Asker>, Vec<Mark>>,
}

fn mark_of(kind: &Kind, namespace: Option<&str>, term: Mark) -> Mark {
    mark((kind, namespace, term))
}

impl Interests {
    pub fn note(&mut self, asker: &Arc<Asker>, query: &Query) {
        let query = mark_of(&query.kind, query.namespace.as_deref(), mark(&query.term));
        if self.askers.insert((query, asker.clone())) {
            self.queries.entry(asker.clone()).or_default().push(query);
        }
    }

    pub fn forget(&mut self, asker: &Asker) {
        if let Some((asker, queries)) = self.queries.remove_entry(asker) {
            queries.into_iter().for_each(|query| _ = self.askers.remove(&(query, asker.clone())));
        }
    }

    pub fn askers(&self) -> impl Iterator<Item = &Arc<Asker>> {
        self.queries.keys()
    }

    pub fn concerned(&self, kind: &Kind, change: &Change) -> BTreeSet<&Asker> {
        let (mut concerned, first) = (BTreeSet::new(), Arc::new(Asker::Router));
        for term in change.terms.iter().copied().chain([mark(Term::Named(change.key.name.clone()))]) {
            for namespace in [Some(change.key.namespace.as_str()), None] {
                let query = mark_of(kind, namespace, term);
                let found = self.askers.range((query, first.clone())..).take_while(|(known, _)| *known == query);
                concerned.extend(found.map(|(_, asker)| &**asker));
            }
        }
        concerned
    }
}
