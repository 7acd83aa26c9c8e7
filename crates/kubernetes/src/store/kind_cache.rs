//! The objects of one kind. Watches and the answers to requests both fill it, and the newer version wins.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use laneway_api::{json::Json, kind::Kind, meta::Key};
use serde_json::Value;

use super::{
    Access, IndexKey,
    index::{self, Mark, mark},
    packed::Packed,
    trim::{key_of, trim},
};
use crate::edit::unedited;

/// One object, trimmed.
#[derive(Clone)]
pub struct Entry {
    pub(super) key: Arc<Key>,
    version: u64,
    /// It changes with the spec. Without one, every change counts.
    generation: Option<u64>,
    index_keys: Arc<[Mark]>,
    json: Packed,
    /// No watch has shown it yet.
    ahead: bool,
}

impl Entry {
    pub fn new(kind: &Kind, object: Value) -> Self {
        let version = object.resource_version().parse().unwrap_or(0);
        let object = trim(kind, object);
        Self {
            key: Arc::new(key_of(kind, &object)),
            version,
            generation: match kind {
                // An Ingress says much by its annotations, which its generation does not count.
                _ if *kind == Kind::INGRESS => None,
                _ if *kind == Kind::GATEWAY => Some(mark((&object["metadata"], &object["spec"]))),
                _ if *kind == Kind::SERVICE => Some(mark(&unedited(&object)["spec"])),
                _ => object["metadata"]["generation"].as_u64().map(|generation| mark((object.uid(), generation))),
            },
            index_keys: index::of(kind, &object).iter().map(mark).collect(),
            json: Packed::new(kind, &object),
            ahead: false,
        }
    }

    pub fn key(&self) -> &Key {
        &self.key
    }

    pub fn object(&self) -> Value {
        let mut object = self.json.object();
        object.put(&["metadata", "resourceVersion"], self.version.to_string());
        object
    }
}

/// An object has changed in what is kept of it.
pub struct Change {
    pub key: Arc<Key>,
    /// The index keys that found it before, or find it now.
    pub index_keys: Vec<Mark>,
}

impl Change {
    fn new(key: &Arc<Key>, index_keys: impl Iterator<Item = Mark>, is_respecified: bool) -> Self {
        let of_specs = is_respecified.then(|| [IndexKey::All, IndexKey::Declared(key.name.clone())].map(mark));
        Self { key: key.clone(), index_keys: index_keys.chain(of_specs.into_iter().flatten()).collect() }
    }
}

struct Watched {
    access: Access,
    /// The newest version that the watch has shown.
    version: u64,
}

#[derive(Default)]
pub struct KindCache {
    scopes: BTreeMap<Option<String>, Watched>,
    entries: BTreeMap<Arc<Key>, Entry>,
    index: BTreeSet<(Mark, Arc<Key>)>,
}

impl KindCache {
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.entries.keys().map(Arc::as_ref)
    }

    pub fn is_loading(&self) -> bool {
        self.scopes.values().any(|watched| watched.access == Access::Loading)
    }

    pub fn lacks(&self, key: &Key) -> bool {
        self.access(None, |_| false) == Some(Access::Ready) && !self.entries.contains_key(key)
    }

    /// Without a namespace, the worst of all those that are not gone.
    pub fn access(&self, namespace: Option<&str>, is_gone: impl Fn(&str) -> bool) -> Option<Access> {
        let covering = self.scopes.iter().filter(|(scope, _)| {
            scope.as_deref().is_none_or(|scope| namespace.map_or(!is_gone(scope), |namespace| namespace == scope))
        });
        covering.map(|(_, watched)| &watched.access).min_by_key(|access| **access == Access::Ready).cloned()
    }

    pub fn set_access(&mut self, namespace: Option<&str>, access: Access) -> bool {
        let version = self.scopes.get(&namespace.map(str::to_owned)).map_or(0, |watched| watched.version);
        let before = self.scopes.insert(namespace.map(str::to_owned), Watched { access: access.clone(), version });
        before.is_none_or(|before| before.access != access)
    }

    pub fn find(&self, namespace: Option<&str>, index_key: &IndexKey) -> Vec<Entry> {
        if self.entries.is_empty() {
            return Vec::new();
        }
        let first = Key::new(namespace.unwrap_or(""), "");
        match index_key {
            IndexKey::Named(name) | IndexKey::Declared(name) => {
                Vec::from_iter(self.entries.get(&first.sibling(name)).cloned())
            }
            IndexKey::All => {
                let found = self.entries.range::<Key, _>(first..).take_while(|(key, _)| is_in(namespace, key));
                found.map(|(_, entry)| entry.clone()).collect()
            }
            _ => {
                let wanted = mark(index_key);
                let rest = self.index.range((wanted, Arc::new(first))..);
                let found = rest.take_while(|(found, key)| *found == wanted && is_in(namespace, key));
                found.filter_map(|(_, key)| self.entries.get(key).cloned()).collect()
            }
        }
    }

    pub fn saw(&mut self, entry: Entry) -> Option<Change> {
        self.advance(&entry);
        self.insert(entry)
    }

    pub fn saw_deleted(&mut self, entry: &Entry) -> Option<Change> {
        self.advance(entry);
        self.entries.get(&entry.key).filter(|known| known.version <= entry.version)?;
        self.remove(&entry.key)
    }

    pub fn learn(&mut self, entry: Entry) -> Option<Change> {
        // The watch may be past this version, and past the object's deletion.
        let passed = self.watched(&entry.key).is_none_or(|watched| entry.version <= watched.version);
        if passed { None } else { self.insert(Entry { ahead: true, ..entry }) }
    }

    /// A list that begins now has everything that was learnt before.
    pub fn begin_list(&mut self, namespace: Option<&str>) {
        let entries = self.entries.values_mut().filter(|entry| is_in(namespace, &entry.key));
        for entry in entries {
            entry.ahead = false;
        }
    }

    pub fn replace(&mut self, namespace: Option<&str>, listed: Vec<Entry>) -> Vec<Change> {
        let keys: BTreeSet<&Key> = listed.iter().map(|entry| &*entry.key).collect();
        let gone = self.entries.values().filter(|entry| is_in(namespace, &entry.key) && !entry.ahead);
        let gone: Vec<Arc<Key>> = gone.map(|entry| entry.key.clone()).filter(|key| !keys.contains(&**key)).collect();
        let mut changes: Vec<Change> = gone.iter().filter_map(|key| self.remove(key)).collect();
        // After a restore from backup, the cluster's versions may be lower than those known here.
        for entry in &listed {
            if let Some(known) = self.entries.get_mut(&entry.key)
                && !known.ahead
            {
                known.version = 0;
            }
        }
        if let Some(watched) = self.scopes.get_mut(&namespace.map(str::to_owned)) {
            watched.version = 0;
        }
        changes.extend(listed.into_iter().filter_map(|entry| self.saw(entry)));
        changes
    }

    pub fn remove(&mut self, key: &Key) -> Option<Change> {
        let entry = self.take(key)?;
        Some(Change::new(&entry.key, entry.index_keys.iter().copied(), true))
    }

    fn take(&mut self, key: &Key) -> Option<Entry> {
        let entry = self.entries.remove(key)?;
        for index_key in entry.index_keys.iter() {
            self.index.remove(&(*index_key, entry.key.clone()));
        }
        Some(entry)
    }

    fn insert(&mut self, entry: Entry) -> Option<Change> {
        if self.entries.get(&entry.key).is_some_and(|known| known.version > entry.version) {
            return None;
        }
        let before = self.take(&entry.key);
        self.index.extend(entry.index_keys.iter().map(|index_key| (*index_key, entry.key.clone())));
        self.entries.insert(entry.key.clone(), entry.clone());
        if before.as_ref().is_some_and(|before| before.json == entry.json) {
            return None;
        }
        let respecified =
            before.as_ref().is_none_or(|old| old.generation.is_none() || old.generation != entry.generation);
        let index_keys = before.iter().chain([&entry]).flat_map(|entry| entry.index_keys.iter().copied());
        Some(Change::new(&entry.key, index_keys, respecified))
    }

    fn watched(&mut self, key: &Key) -> Option<&mut Watched> {
        self.scopes.iter_mut().find(|(scope, _)| is_in(scope.as_deref(), key)).map(|(_, watched)| watched)
    }

    fn advance(&mut self, entry: &Entry) {
        if let Some(watched) = self.watched(&entry.key) {
            watched.version = watched.version.max(entry.version);
        }
    }
}

fn is_in(namespace: Option<&str>, key: &Key) -> bool {
    namespace.is_none_or(|namespace| key.namespace == namespace)
}
