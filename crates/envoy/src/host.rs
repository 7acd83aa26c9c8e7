//! One virtual host with its clusters, encoded. It is kept for as long as nothing that it was made from changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use envoy_types::{
    pb::envoy::config::route::v3::{self as envoy, route::Action, route_action::ClusterSpecifier},
    util::pack_any,
};
use laneway_api::{
    meta::{Key, ObjectId},
    status::Version,
};
use laneway_core::proxy::{Purpose, Route, Upstream, VirtualHost};

use crate::{
    clusters::{self, Endpoint, Pool, Services},
    resource::{Parts, Resource, hash, mix},
    routes::Clusters,
};

/// Where the upstreams of one proxy lead.
#[derive(Clone, Copy)]
pub struct Pools<'a> {
    pub services: &'a Services,
    pub strict: &'a BTreeSet<(Key, u16)>,
}

impl Pools<'_> {
    /// With whether only its sidecars may be reached.
    fn of(&self, upstream: &Upstream) -> (&Pool, bool) {
        let is_strict = !self.strict.is_empty() && self.strict.contains(&(upstream.service.clone(), upstream.port));
        (clusters::pool(self.services, upstream), is_strict)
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
        let endpoints = Resource::of(None, endpoints, pack_any(clusters::assignment(&name, endpoints)));
        Self { settings: Resource::cluster(&name), endpoints, name }
    }
}

pub struct Host {
    pub model: Arc<VirtualHost>,
    pools: Vec<(Upstream, Pool, bool)>,
    pub clusters: Vec<Cluster>,
    /// A route configuration that has nothing else.
    pub encoded: Vec<u8>,
    /// The digest of all but `weights`.
    pub shape: u64,
    /// By their keys in Envoy's runtime, which come before those in `encoded`.
    pub weights: Vec<(String, u32)>,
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
        let (mut names, mut seen, mut all) = (BTreeMap::new(), Vec::new(), Vec::new());
        for upstream in BTreeSet::from_iter(model.upstreams().flat_map(|one| [one.clone(), home(one)])) {
            let (pool, is_strict) = pools.of(&upstream);
            let allowed = pool.endpoints.iter().filter(|one| !is_strict || matches!(one, Endpoint::Sidecar(_)));
            let cluster = Cluster::new(clusters::name(&upstream, pool), &Vec::from_iter(allowed.cloned()));
            names.insert(upstream.clone(), cluster.name.clone());
            seen.push((upstream, pool.clone(), is_strict));
            all.push(cluster);
        }
        // A backend that is not there gets a name that no cluster has.
        let name_of = |upstream: &Upstream| names.get(upstream).map_or("unresolved", String::as_str).to_owned();
        let (mut parts, mut shapes, mut released) = (Parts::new(), Vec::new(), BTreeSet::new());
        for route in &model.routes {
            let is_apart = has_weights_apart(route, &name_of);
            released.extend(is_apart.then(|| crate::routes::name(route)));
            let digest = if is_apart { hash(unweighted(route)) } else { hash(route) };
            route.origin.objects().chain(&route.screen.policies).for_each(|object| mix(&mut parts, object, digest));
            shapes.push((digest, Vec::from_iter(route.upstreams().map(name_of))));
        }
        let shape = hash((&model.domain, &model.aliases, model.misdirected, &model.strips, shapes));
        let mut host = render(&name_of);
        let weights = key_weights(&mut host, shape, &released);
        let encoded = pack_any(envoy::RouteConfiguration { virtual_hosts: vec![host], ..Default::default() }).value;
        Self { model: model.clone(), pools: seen, clusters: all, encoded, shape, weights, parts: Vec::from_iter(parts) }
    }

    pub fn stands_for(&self, model: &Arc<VirtualHost>, pools: Pools<'_>) -> bool {
        (Arc::ptr_eq(&self.model, model) || hash(&self.model) == hash(model))
            && self.pools.iter().all(|(upstream, pool, is_strict)| pools.of(upstream) == (pool, *is_strict))
    }
}

/// Envoy looks a weight up by its cluster's name, so no two of a route may share one.
fn has_weights_apart(route: &Route, name_of: Clusters<'_>) -> bool {
    let clusters = || BTreeSet::from_iter(route.targets.iter().map(|target| name_of(&target.upstream)));
    route.origin.release.is_some() && route.targets.len() > 1 && clusters().len() == route.targets.len()
}

fn unweighted(route: &Route) -> Route {
    let mut route = route.clone();
    route.targets.iter_mut().for_each(|target| target.weight = 0);
    route
}

/// The keys are named after the shape, so that no weight ever applies to routes that it was not meant for.
/// A listener that is being replaced thus follows its successor's weights.
fn key_weights(host: &mut envoy::VirtualHost, shape: u64, released: &BTreeSet<String>) -> Vec<(String, u32)> {
    let mut weights = Vec::new();
    for (index, route) in host.routes.iter_mut().enumerate().filter(|(_, route)| released.contains(&route.name)) {
        let Some(Action::Route(forwarding)) = &mut route.action else { continue };
        let Some(ClusterSpecifier::WeightedClusters(split)) = &mut forwarding.cluster_specifier else { continue };
        if BTreeSet::from_iter(split.clusters.iter().map(|cluster| &cluster.name)).len() == split.clusters.len() {
            split.runtime_key_prefix = format!("{shape:x}-{index}");
            let keyed = |one: &envoy::weighted_cluster::ClusterWeight| {
                (format!("{}.{}", split.runtime_key_prefix, one.name), one.weight.map_or(0, |weight| weight.value))
            };
            weights.extend(split.clusters.iter().map(keyed));
        }
    }
    weights
}
