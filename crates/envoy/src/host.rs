//! Encoding one virtual host. The result is kept for as long as nothing that it was made from changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use itertools::Itertools;
use laneway_api::status::Version;
use laneway_routing::proxy::{ANY_PORT, Purpose, Upstream, VirtualHost};

use crate::pb::{pack_any, route as envoy};
use crate::{
    cluster_name::ClusterNames,
    pools::Pools,
    relay,
    resource::{Cluster, Host, Parts, hash, mix},
    routes,
    weights::{Names, Pair, Shares},
};

fn direct(upstream: &Upstream, version: Version) -> Upstream {
    Upstream { version, purpose: Purpose::Direct, ..upstream.clone() }
}

pub fn encode(
    model: &Arc<VirtualHost>,
    pools: Pools<'_>,
    render: impl FnOnce(ClusterNames<'_>) -> envoy::VirtualHost,
) -> Arc<Host> {
    // Stable's direct cluster is always there, so that an abort is one change of routes.
    let upstreams = model.upstreams().flat_map(|upstream| [upstream.clone(), direct(upstream, Version::Stable)]);
    let mut names = BTreeMap::new();
    let upstreams = BTreeSet::from_iter(upstreams);
    let mut seen = Vec::with_capacity(upstreams.len());
    let mut clusters = Vec::with_capacity(upstreams.len());
    for upstream in upstreams {
        let (pool, reach) = pools.of(&upstream);
        let name = pools.cluster_name(&upstream);
        let endpoints = reach.endpoints(pool);
        if reach.is_relayed {
            let relay = relay::name(&upstream.service, &pool.revision);
            clusters.push(Cluster::assigned(relay::to_relay(&name, &relay, &endpoints), &endpoints));
        } else {
            clusters.push(Cluster::new(&name, &endpoints));
        }
        names.insert(upstream.clone(), name);
        seen.push((upstream, pool.clone(), reach));
    }
    // A relay lasts as long as its canary, so that streams have until the end of `drain` after the routes have gone.
    let of_static_workloads = names.keys().filter(|upstream| upstream.port == ANY_PORT);
    for upstream in BTreeSet::from_iter(of_static_workloads.map(|upstream| direct(upstream, Version::Canary))) {
        let (pool, reach) = pools.of(&upstream);
        if reach.is_relayed {
            let relay = relay::name(&upstream.service, &pool.revision);
            let endpoints = reach.endpoints(pool);
            clusters.push(Cluster::assigned(relay::to_canary(&relay, &endpoints), &endpoints));
        }
        seen.push((upstream, pool.clone(), reach));
    }
    // A backend that is not there gets a name that no cluster has.
    let name_of = |upstream: &Upstream| names.get(upstream).map_or("unresolved", String::as_str).to_owned();
    let mut parts = Parts::new();
    let mut shapes = Vec::new();
    let mut released = BTreeSet::new();
    for route in &model.routes {
        let is_released = route.origin.release.is_some() && route.targets.len() > 1;
        // Envoy looks a weight up by its cluster's name, so weights travel by RTDS only if no two share one.
        let digest = if is_released && route.targets.iter().map(|target| name_of(&target.upstream)).all_unique() {
            released.insert(routes::name(route));
            let mut unweighted = route.clone();
            for target in &mut unweighted.targets {
                target.weight = 0;
            }
            hash(unweighted)
        } else {
            hash(route)
        };
        for object in route.origin.objects().chain(&route.route_policy.policies) {
            mix(&mut parts, object, digest);
        }
        shapes.push((digest, route.upstreams().map(name_of).collect_vec()));
    }
    let shape = hash((&model.domain, &model.aliases, model.misdirected, &model.strips, shapes));
    let mut pairs = Vec::new();
    for upstream in names.keys() {
        if upstream.version == Version::Canary && upstream.purpose == Purpose::Judged {
            let name = |version, purpose| pools.cluster_name(&Upstream { version, purpose, ..upstream.clone() });
            let of = |version| Names { judged: name(version, Purpose::Judged), direct: name(version, Purpose::Direct) };
            pairs.push(Pair { canary: of(Version::Canary), stable: of(Version::Stable) });
            // Beside a baseline, stable has its part of the route by its direct cluster.
            if names.contains_key(&Upstream { version: Version::Baseline, ..upstream.clone() }) {
                let direct = name(Version::Stable, Purpose::Direct);
                pairs.push(Pair { canary: of(Version::Canary), stable: Names { judged: direct.clone(), direct } });
            }
        }
    }
    let mut host = render(&name_of);
    let shares = Shares::take(&mut host, shape, &released, &pairs);
    let encoded = pack_any(envoy::RouteConfiguration { virtual_hosts: vec![host], ..Default::default() }).value;
    Arc::new(Host { model: model.clone(), pools: seen, clusters, encoded, shape, shares, parts: Vec::from_iter(parts) })
}

/// `host`, if `model` would be encoded the same. It takes an equal model over, so that the next call need not hash it.
pub fn reuse(host: &Arc<Host>, model: &Arc<VirtualHost>, pools: Pools<'_>) -> Option<Arc<Host>> {
    if host.pools.iter().any(|(upstream, pool, reach)| pools.of(upstream) != (pool, *reach)) {
        None
    } else if Arc::ptr_eq(&host.model, model) {
        Some(host.clone())
    } else {
        (hash(&host.model) == hash(model)).then(|| Arc::new(Host { model: model.clone(), ..Host::clone(host) }))
    }
}
