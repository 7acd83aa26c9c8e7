//! One virtual host with its clusters, encoded. It is kept for as long as nothing that it was made from changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use envoy_types::{
    pb::envoy::config::{endpoint::v3::ClusterLoadAssignment, route::v3 as envoy},
    util::pack_any,
};
use laneway_api::{
    meta::{Key, ObjectId},
    status::Version,
};
use laneway_routing::proxy::{ANY_PORT, Purpose, Upstream, VirtualHost};

use crate::{
    clusters::{self, Endpoint, Pool, Services},
    relay,
    resource::{Parts, Resource, hash, mix},
    routes::Clusters,
    weights::{self, Names, Pair, Shares},
};

/// Where the upstreams of one proxy lead.
#[derive(Clone, Copy)]
pub struct Pools<'a> {
    pub services: &'a Services,
    pub strict: &'a BTreeSet<(Key, u16)>,
}

/// How a proxy reaches a pool.
#[derive(Clone, Copy, PartialEq)]
struct Reach {
    /// By its sidecars alone.
    is_strict: bool,
    is_relayed: bool,
}

impl Reach {
    fn endpoints(self, pool: &Pool) -> Vec<Endpoint> {
        let is_allowed = |endpoint: &&Endpoint| !self.is_strict || matches!(endpoint, Endpoint::Sidecar(_));
        pool.endpoints.iter().filter(is_allowed).cloned().collect()
    }
}

impl Pools<'_> {
    fn of(&self, upstream: &Upstream) -> (&Pool, Reach) {
        let is_strict = !self.strict.is_empty() && self.strict.contains(&(upstream.service.clone(), upstream.port));
        let is_relayed = clusters::is_relayed(self.services, upstream);
        (clusters::pool(self.services, upstream), Reach { is_strict, is_relayed })
    }

    fn pair(&self, upstream: &Upstream) -> Pair {
        let [canary, stable] = [Version::Canary, Version::Stable].map(|version| {
            let [judged, direct] = [Purpose::Judged, Purpose::Direct]
                .map(|purpose| clusters::name(self.services, &Upstream { version, purpose, ..upstream.clone() }));
            Names { judged, direct }
        });
        Pair { canary, stable }
    }
}

#[derive(Clone)]
pub struct Cluster {
    pub name: String,
    pub settings: Arc<Resource>,
    pub endpoints: Arc<Resource>,
}

impl Cluster {
    pub fn new(name: String, endpoints: &[Endpoint]) -> Self {
        Self::assigned(clusters::assignment(&name, endpoints), endpoints)
    }

    /// `assignment` depends on nothing but its name and `endpoints`.
    pub fn assigned(assignment: ClusterLoadAssignment, endpoints: &[Endpoint]) -> Self {
        let name = assignment.cluster_name.clone();
        let endpoints = Resource::of(None, endpoints, pack_any(assignment));
        Self { settings: Resource::cluster(&name), endpoints, name }
    }
}

#[derive(Clone)]
pub struct Host {
    pub model: Arc<VirtualHost>,
    pools: Vec<(Upstream, Pool, Reach)>,
    pub clusters: Vec<Cluster>,
    /// A route configuration that has nothing else.
    pub encoded: Vec<u8>,
    /// The digest of all but the weights in `shares`.
    pub shape: u64,
    pub shares: Vec<Shares>,
    pub parts: Vec<(ObjectId, u64)>,
}

impl Host {
    pub fn new(
        model: &Arc<VirtualHost>,
        pools: Pools<'_>,
        render: impl FnOnce(Clusters<'_>) -> envoy::VirtualHost,
    ) -> Self {
        // The way home is always there, so that an abort is one change of routes.
        let home =
            |upstream: &Upstream| Upstream { version: Version::Stable, purpose: Purpose::Direct, ..upstream.clone() };
        let mut names = BTreeMap::new();
        let mut seen = Vec::new();
        let mut all = Vec::new();
        for upstream in BTreeSet::from_iter(model.upstreams().flat_map(|one| [one.clone(), home(one)])) {
            let (pool, reach) = pools.of(&upstream);
            let name = clusters::name(pools.services, &upstream);
            let endpoints = reach.endpoints(pool);
            names.insert(upstream.clone(), name.clone());
            all.push(if reach.is_relayed {
                let relay = relay::name(&upstream.service, &pool.revision);
                Cluster::assigned(relay::to_relay(&name, &relay, &endpoints), &endpoints)
            } else {
                Cluster::new(name, &endpoints)
            });
            seen.push((upstream, pool.clone(), reach));
        }
        // A relay lasts as long as its canary, so that streams have until the end of `drain` after the routes have gone.
        let canary = |upstream: &Upstream| Upstream { version: Version::Canary, ..home(upstream) };
        for upstream in BTreeSet::from_iter(names.keys().filter(|one| one.port == ANY_PORT).map(canary)) {
            let (pool, reach) = pools.of(&upstream);
            if reach.is_relayed {
                let relay = relay::name(&upstream.service, &pool.revision);
                let endpoints = reach.endpoints(pool);
                all.push(Cluster::assigned(relay::to_canary(&relay, &endpoints), &endpoints));
            }
            seen.push((upstream, pool.clone(), reach));
        }
        // A backend that is not there gets a name that no cluster has.
        let name_of = |upstream: &Upstream| names.get(upstream).map_or("unresolved", String::as_str).to_owned();
        let mut parts = Parts::new();
        let mut shapes = Vec::new();
        let mut released = BTreeSet::new();
        for route in &model.routes {
            let is_apart = weights::are_apart(route, &name_of);
            if is_apart {
                released.insert(crate::routes::name(route));
            }
            let digest = if is_apart { hash(weights::left_out(route)) } else { hash(route) };
            route
                .origin
                .objects()
                .chain(&route.route_policy.policies)
                .for_each(|object| mix(&mut parts, object, digest));
            shapes.push((digest, Vec::from_iter(route.upstreams().map(name_of))));
        }
        let shape = hash((&model.domain, &model.aliases, model.misdirected, &model.strips, shapes));
        let mut host = render(&name_of);
        let canaries = names.keys().filter(|one| (one.version, one.purpose) == (Version::Canary, Purpose::Judged));
        let shares = Shares::take(&mut host, shape, &released, &Vec::from_iter(canaries.map(|one| pools.pair(one))));
        let encoded = pack_any(envoy::RouteConfiguration { virtual_hosts: vec![host], ..Default::default() }).value;
        Self { model: model.clone(), pools: seen, clusters: all, encoded, shape, shares, parts: Vec::from_iter(parts) }
    }

    /// Itself, if it would be encoded the same. It takes an equal model over, which the next call then need not read.
    pub fn reused_for(self: &Arc<Self>, model: &Arc<VirtualHost>, pools: Pools<'_>) -> Option<Arc<Self>> {
        if self.pools.iter().any(|(upstream, pool, reach)| pools.of(upstream) != (pool, *reach)) {
            None
        } else if Arc::ptr_eq(&self.model, model) {
            Some(self.clone())
        } else {
            (hash(&self.model) == hash(model)).then(|| Arc::new(Self { model: model.clone(), ..Self::clone(self) }))
        }
    }
}
