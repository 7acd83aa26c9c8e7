//! Which Services have sidecars, and which of them lead to the same pods.

use std::collections::{BTreeMap, BTreeSet};

use laneway_api::meta::Key;

use crate::proxy::Door;

/// A port of a Service.
pub type Served = (Key, u16);

#[derive(Clone, Debug, Default)]
pub struct Mesh {
    /// For each port that a sidecar stands before, those whose policies it enforces there.
    doors: BTreeMap<Served, BTreeSet<Served>>,
    /// Those that also have a pod without one.
    pub partial: BTreeSet<Served>,
}

impl Mesh {
    /// Takes in one sidecar's doors.
    pub fn add(&mut self, doors: &[Door]) {
        for door in doors {
            self.doors.entry(door.served()).or_default().extend(door.alike(doors).map(Door::served));
        }
    }

    pub fn has(&self, service: &Key) -> bool {
        self.doors.range((service.clone(), 0)..).next().is_some_and(|((known, _), _)| known == service)
    }

    pub fn behind(&self, served: &Served) -> impl Iterator<Item = &Served> + use<'_> {
        self.doors.get(served).into_iter().flatten()
    }

    /// Those whose policies are enforced whichever pod takes the request.
    pub fn surely_behind(&self, served: &Served) -> impl Iterator<Item = &Served> + use<'_> {
        self.doors.get(served).filter(|_| !self.partial.contains(served)).into_iter().flatten()
    }

    pub fn served(&self) -> impl Iterator<Item = &Served> {
        self.doors.keys()
    }
}
