//! What a compilation starts from, and what stands in for the kinds that cannot be read.

use std::collections::{BTreeMap, BTreeSet};

use laneway_api::{gateway, json::Json, kind::Kind, meta::ObjectId};
use serde_json::Value;

use super::{
    gather::{self, Declared, ROUTES, is_route},
    versions::{self, Version},
};
use crate::store::{Entry, IndexKey, Reader};

#[derive(Clone, Default)]
pub struct Inputs {
    pub declared: Declared,
    pub routes: RouteInputs,
}

/// The routes that name those Gateways. Each is unpacked only when its turn comes.
pub type RouteInputs = BTreeMap<ObjectId, RouteInput>;

#[derive(Clone)]
pub enum RouteInput {
    Stored(Entry),
    Remembered(Version),
}

impl RouteInput {
    pub fn object(&self) -> Value {
        match self {
            Self::Stored(entry) => entry.object(),
            Self::Remembered(version) => version.object(),
        }
    }
}

/// The store tells of each change to a route, so these are not subscribed to.
pub fn routes(reader: &Reader<'_>, index_key: &IndexKey) -> RouteInputs {
    let mut routes = RouteInputs::new();
    for kind in &ROUTES {
        for entry in reader.for_nobody(|reader| reader.entries(kind, None, index_key.clone())).iter() {
            routes.insert(ObjectId::new(&kind.name, entry.key()), RouteInput::Stored(entry.clone()));
        }
    }
    routes
}

fn routes_under(reader: &Reader<'_>, declared: &Declared) -> RouteInputs {
    let gateways = declared.keys().filter(|id| id.kind == gateway::KIND);
    gateways.flat_map(|gateway| routes(reader, &IndexKey::Under(gateway.key.clone()))).collect()
}

impl Inputs {
    /// `watched` are the installation's namespaces, or none for all.
    pub fn read(reader: &Reader<'_>, watched: &[String]) -> Self {
        let first = gather::declared(reader, watched);
        let routes = routes_under(reader, &first);
        // No route may be newer than the policies, or it would be served without one that was there before it.
        let mut declared = gather::declared(reader, watched);
        // A Gateway that came meanwhile would lack its routes. Its coming makes for another compilation.
        declared.retain(|id, _| id.kind != gateway::KIND || first.contains_key(id));
        Self { declared, routes }
    }

    /// Adds the last good versions of the objects whose kinds are `unseen`.
    pub fn add_kept(&mut self, reader: &Reader<'_>, unseen: &BTreeSet<Kind>) {
        let mut standing = Declared::new();
        for kept in versions::all_kept(reader).filter(|kept| unseen.contains(&Kind::of(kept))) {
            if is_route(&kept.id()) {
                self.routes.entry(kept.id()).or_insert_with(|| RouteInput::Remembered(Version::new(&kept)));
            } else if !self.declared.contains_key(&kept.id()) {
                standing.insert(kept.id(), kept);
            }
        }
        self.routes.extend(routes_under(reader, &standing));
        self.declared.extend(standing);
    }
}
