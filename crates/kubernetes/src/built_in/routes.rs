//! HTTPRoutes and GRPCRoutes are read one by one, so that an edit costs little however many routes there are.

use std::collections::{BTreeMap, BTreeSet};

use laneway_api::{
    json::Json,
    kind::Kind,
    meta::{Key, ObjectId},
    problem::Problem,
};
use laneway_manifest::{Manifests, as_declared};
use laneway_routing::proxy::Topology;
use serde_json::Value;

use super::{
    compile::{Compiled, Reading, by_object},
    gather::{self, Declared, References},
    versions::{Choice, Version, choose, kept_key, last_good, version},
};
use crate::store::{Part, Reader};

/// The routes that name a Gateway of the class.
#[derive(Default)]
pub struct Routes {
    /// Each as it was last written, with the Services that its version in force names.
    by_id: BTreeMap<ObjectId, (Version, Vec<Key>)>,
    /// How many of them name each Service.
    by_service: BTreeMap<Key, usize>,
    /// The routes that policies name, whether or not they exist. The policies were read against them.
    pub targeted: BTreeSet<ObjectId>,
}

impl Routes {
    pub fn latest(&self, id: &ObjectId) -> Option<&Version> {
        self.by_id.get(id).map(|(latest, _)| latest)
    }

    pub fn into_latest(self) -> impl Iterator<Item = (ObjectId, Version)> {
        self.by_id.into_iter().map(|(id, (latest, _))| (id, latest))
    }

    pub fn ids(&self) -> impl Iterator<Item = &ObjectId> {
        self.by_id.keys()
    }

    pub fn services_of(&self, id: &ObjectId) -> &[Key] {
        self.by_id.get(id).map_or(&[], |(_, services)| services)
    }

    pub fn services(&self) -> impl Iterator<Item = &Key> {
        self.by_service.keys()
    }

    pub fn name(&self, service: &Key) -> bool {
        self.by_service.contains_key(service)
    }

    fn insert(&mut self, id: &ObjectId, latest: Version, services: Vec<Key>) {
        for service in &services {
            *self.by_service.entry(service.clone()).or_default() += 1;
        }
        self.by_id.insert(id.clone(), (latest, services));
    }

    fn remove(&mut self, id: &ObjectId) {
        for service in self.by_id.remove(id).into_iter().flat_map(|(_, services)| services) {
            match self.by_service.get_mut(&service) {
                Some(count) if *count > 1 => *count -= 1,
                _ => _ = self.by_service.remove(&service),
            }
        }
    }
}

/// A route that has been added to a topology in the version that is to be in force.
pub struct Added {
    latest: Version,
    pub choice: Choice,
    /// Those of the latest version, and of the grants that were read for it.
    problems: Vec<Problem>,
    services: BTreeSet<Key>,
}

/// Gives the topology a route in this version, and returns its problems and the Services that it names.
fn put(topology: &mut Topology, reader: &Reader<'_>, route: &Value) -> (Vec<Problem>, BTreeSet<Key>) {
    let id = route.id();
    let references = References::of([route]);
    let (around, mut problems) = Manifests::of(references.objects(reader));
    topology.update(&around, &references.services, &references.granting, &mut problems);
    topology.remove_route(&id);
    problems.extend(topology.add_route(&around, &as_declared(route.clone())).into_iter().map(|found| found.of(&id)));
    (problems, references.services)
}

impl Reading<'_> {
    /// Tries the latest version of a route, and falls back if that has a fault.
    pub fn add_route(&mut self, topology: &mut Topology, live: &Value) -> Added {
        let id = live.id();
        let trials = &mut self.memory.trials;
        self.reader.for_part(Part::Route(id.clone()), |reader| {
            let latest = version(live, &Declared::new());
            let (mut problems, mut services) = put(topology, reader, &latest);
            let own = Vec::from_iter(problems.iter().filter(|problem| problem.object.as_ref() == Some(&id)).cloned());
            let choice = choose(last_good(reader, trials, live, &latest), trials, self.number, &latest, &own);
            problems.extend(choice.refusal.clone().map(|refusal| refusal.of(&id)));
            if !choice.is_latest {
                topology.remove_route(&id);
                services = choice.object().map(|good| put(topology, reader, &good).1).unwrap_or_default();
            }
            // So that it is stored again, should someone delete it.
            reader.subscribe(&Kind::CONFIG_MAP, &kept_key(&id));
            Added { latest: choice.shared(Version::new(&latest)), choice, problems, services }
        })
    }

    /// Brings all that `compiled` has of one route up to date, but for the proxies' models.
    pub fn read_route(&mut self, compiled: &mut Compiled, id: &ObjectId, live: Option<Value>) {
        compiled.routes.remove(id);
        compiled.problems.remove(id);
        let Some(live) = live.filter(|route| gather::is_carried(route, &compiled.declared, self.watched)) else {
            self.reader.for_part(Part::Route(id.clone()), |_| ());
            self.memory.trials.forget(id);
            compiled.topology.remove_route(id);
            compiled.choices.remove(id);
            return;
        };
        let Added { latest, choice, problems, services } = self.add_route(&mut compiled.topology, &live);
        compiled.routes.insert(id, latest, Vec::from_iter(services));
        compiled.problems.extend(by_object(problems));
        compiled.choices.insert(id.clone(), choice);
    }
}
