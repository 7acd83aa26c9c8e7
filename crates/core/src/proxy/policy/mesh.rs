//! Which Services have sidecars, and which of them lead to the same pods.

use std::collections::{BTreeMap, BTreeSet};

use laneway_api::meta::Key;

use crate::proxy::Door;

/// A port of a Service.
pub type Served = (Key, u16);

/// For each port that a sidecar stands before, those whose policies it enforces there.
#[derive(Clone, Debug, Default)]
pub struct Mesh(BTreeMap<Served, BTreeSet<Served>>);

impl Mesh {
    /// Takes in one sidecar's doors.
    pub fn add(&mut self, doors: &[Door]) {
        for door in doors {
            self.0.entry(door.served()).or_default().extend(door.alike(doors).map(Door::served));
        }
    }

    pub fn has(&self, service: &Key) -> bool {
        self.0.range((service.clone(), 0)..).next().is_some_and(|((known, _), _)| known == service)
    }

    pub fn behind(&self, served: &Served) -> impl Iterator<Item = &Served> + use<'_> {
        self.0.get(served).into_iter().flatten()
    }
}
