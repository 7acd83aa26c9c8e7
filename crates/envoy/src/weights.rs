//! The weights of releases under way. They travel apart from the routes, which take Envoy far longer to read.

use std::collections::{BTreeMap, BTreeSet};

use crate::pb::route::{self as envoy, route::Action, route_action::ClusterSpecifier};

/// Weights by their keys in Envoy's runtime. They override the weights in the routes.
pub type Weights = BTreeMap<String, u32>;

/// The weights of one route of a release.
#[derive(Clone)]
pub struct Shares {
    prefix: String,
    by_cluster: BTreeMap<String, u32>,
    pairs: Vec<Pair>,
}

/// The clusters of a Service's two versions.
#[derive(Clone)]
pub struct Pair {
    pub canary: Names,
    pub stable: Names,
}

/// The names of one version's clusters.
#[derive(Clone)]
pub struct Names {
    /// While the version has a part of a route.
    pub judged: String,
    /// While it has a whole one.
    pub direct: String,
}

impl Shares {
    /// Gives keys to the weights of the `released` routes. They are named after the shape, so that no weight ever applies
    /// to routes that it was not meant for. A listener that is being replaced thus follows its successor's weights.
    pub fn take(host: &mut envoy::VirtualHost, shape: u64, released: &BTreeSet<String>, pairs: &[Pair]) -> Vec<Self> {
        let mut all = Vec::new();
        for (index, route) in host.routes.iter_mut().enumerate().filter(|(_, route)| released.contains(&route.name)) {
            let Some(Action::Route(forwarding)) = &mut route.action else { continue };
            let Some(ClusterSpecifier::WeightedClusters(split)) = &mut forwarding.cluster_specifier else { continue };
            let weights = split.clusters.iter().map(|to| (to.name.clone(), to.weight.unwrap_or_default().value));
            let by_cluster = BTreeMap::from_iter(weights);
            if by_cluster.len() == split.clusters.len() {
                split.runtime_key_prefix = format!("{shape:x}-{index}");
                let is_here = |version: &Names| by_cluster.contains_key(&version.judged);
                let pairs =
                    pairs.iter().filter(|pair| is_here(&pair.canary) && is_here(&pair.stable)).cloned().collect();
                all.push(Self { prefix: split.runtime_key_prefix.clone(), by_cluster, pairs });
            }
        }
        all
    }

    pub fn weights(&self) -> impl Iterator<Item = (String, u32)> {
        self.by_cluster.iter().map(|(cluster, weight)| (self.key(cluster), *weight))
    }

    /// Gives stable the share of each canary that is no longer among `clusters`.
    pub fn return_to_stable<T>(&self, clusters: &BTreeMap<String, T>, weights: &mut Weights) {
        let stays = |version: &Names| clusters.contains_key(&version.judged) || clusters.contains_key(&version.direct);
        for Pair { canary, stable } in self.pairs.iter().filter(|pair| !stays(&pair.canary) && stays(&pair.stable)) {
            for (key, weight) in self.weights() {
                weights.entry(key).or_insert(weight);
            }
            let share = weights.insert(self.key(&canary.judged), 0).unwrap_or(0);
            weights.entry(self.key(&stable.judged)).and_modify(|weight| *weight = weight.saturating_add(share));
        }
    }

    fn key(&self, cluster: &str) -> String {
        format!("{}.{cluster}", self.prefix)
    }
}
