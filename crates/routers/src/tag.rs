//! What a lane's entry does to the headers of a request.

use laneway_api::{json::Json, rollout::Tag, share::Share, table::Entry};
use serde_json::Value;

use crate::{
    backend::Backend,
    backend_list::{BackendList, service_in},
    edit::items_mut,
    objects::Objects,
    split::Split,
};

/// An edit to the header that carries the tag.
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
        if entry.strips {
            Some(Change::Remove(tag))
        } else if entry.canary == Share::NONE {
            None
        } else if tag.is_baggage() {
            Some(Change::Add(tag))
        } else {
            Some(Change::Set(tag))
        }
    }
}

impl BackendList {
    /// The parts of a divided rule that must make the entry's change. That is the rule itself if all its requests
    /// need the change, since every router can edit headers there. Otherwise it is the rule's canary backends.
    pub fn changing<'a>(&self, split: &Split, entry: &Entry, rule: &'a mut Value) -> Vec<&'a mut Value> {
        let is_canary = |backend: &Value| service_in(self.name_of(backend)) == split.canary;
        if entry.strips || self.of(rule).iter().all(is_canary) {
            return vec![rule];
        }
        items_mut(rule, self.list).iter_mut().filter(|backend| is_canary(backend)).collect()
    }
}

/// Where a client's own tag gets past an entry's route, if it does.
pub fn unguarded(backend: &dyn Backend, split: &Split, route: &Value, objects: &dyn Objects) -> Option<String> {
    let mut dialects = backend.dialects().iter().filter(|dialect| split.is_on(dialect.router));
    if let Some(dialect) = dialects.find(|dialect| !dialect.strips) {
        return Some(format!("cannot be removed by {}", dialect.router));
    }
    let covered = backend.covered(split, route);
    let mut lines = split.routers.iter().flat_map(|router| backend.lines(*router, route, objects));
    let other = lines.find(|line| !covered.contains(&line.rule))?;
    Some(format!("is not removed on rule {} of {}", other.rule + 1, route.id()))
}
