//! What a lane's entry does to the headers of a request.

use laneway_api::{json::Json, rollout::Tag, share::Share, table::Entry};
use serde_json::Value;

use crate::{
    backend::Backend,
    backend_list::{BackendList, service_in},
    objects::Objects,
    split::Split,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Change<'a> {
    Set(&'a Tag),
    /// Beside the baggage that the request has.
    Add(&'a Tag),
    /// The whole header.
    Remove(&'a Tag),
}

impl Change<'_> {
    pub fn tag(&self) -> &Tag {
        let (Self::Set(tag) | Self::Add(tag) | Self::Remove(tag)) = self;
        tag
    }
}

impl Split {
    /// For the requests of `entry` that go to the canary, or that it strips.
    pub(crate) fn change(&self, entry: &Entry) -> Option<Change<'_>> {
        let tag = self.tag.as_ref()?;
        match entry.strips {
            true => Some(Change::Remove(tag)),
            false if entry.canary == Share::NONE => None,
            false => Some(if tag.is_baggage() { Change::Add(tag) } else { Change::Set(tag) }),
        }
    }
}

impl BackendList {
    /// Those parts of a divided rule that are to make the entry's change: the rule itself where that will do, as every
    /// router can edit headers there, and otherwise its canaries.
    pub fn changing<'a>(&self, split: &Split, entry: &Entry, rule: &'a mut Value) -> Vec<&'a mut Value> {
        let is_canary = |backend: &Value| service_in(self.name_of(backend)) == split.canary;
        if entry.strips || self.of(rule).iter().all(is_canary) {
            return vec![rule];
        }
        let backends = rule.get_mut(self.list).and_then(Value::as_array_mut).into_iter().flatten();
        backends.filter(|backend| is_canary(backend)).collect()
    }
}

/// Where a client's own tag gets past an entry's route, if it does.
pub fn unguarded(backend: &dyn Backend, split: &Split, route: &Value, objects: &dyn Objects) -> Option<String> {
    let mut dialects = backend.dialects().iter().filter(|dialect| split.routers.contains(&dialect.router));
    if let Some(dialect) = dialects.find(|dialect| !dialect.strips) {
        return Some(format!("cannot be removed by {}", dialect.router));
    }
    let covered = backend.covered(split, route);
    let mut lines = split.routers.iter().flat_map(|one| backend.lines(*one, route, objects));
    let other = lines.find(|line| !covered.contains(&line.rule))?;
    Some(format!("is not removed on rule {} of {}", other.rule + 1, route.id()))
}

/// Adds `item` to the list at `path`.
pub fn push(node: &mut Value, path: &[&str], item: impl Into<Value>) {
    let known = node.remove(path).unwrap_or_default();
    node.put(path, [known.items(), &[item.into()]].concat());
}
