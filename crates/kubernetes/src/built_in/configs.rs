//! Each proxy's configuration under its name, and the pods that are to take it.

use std::{collections::BTreeMap, sync::Arc};

use laneway_api::json::Json;
use laneway_envoy::{Audience, Config, Patience, SnapshotCache};
use laneway_routing::proxy::Proxy;
use serde_json::Value;

use super::{
    Compiled,
    envoy::{SIDECAR_NODE, gateway_node},
    served::Changes,
};
use crate::model::pod::{Phase, PodSummary};

#[derive(Default)]
pub struct Configs {
    pub by_name: BTreeMap<String, Arc<Config>>,
    pub audiences: Vec<Audience>,
}

impl Configs {
    /// With `changes`, nothing else has changed since these were made.
    pub fn after(&self, compiled: &Compiled, changes: Option<&Changes>) -> Self {
        let config = |name: &str, proxy: &Proxy, leaving: bool| {
            let earlier = self.by_name.get(name);
            let pools = &compiled.served.pools;
            let keys = &compiled.keys;
            match earlier.zip(changes).filter(|(earlier, changes)| changes.moved.is_disjoint(&earlier.services)) {
                Some((earlier, changes)) if changes.rerouted.is_disjoint(&earlier.services) => earlier.clone(),
                Some((earlier, _)) => Arc::new(earlier.rerouted(proxy, pools, keys, leaving)),
                None => Arc::new(Config::new(proxy, pools, keys, leaving, earlier.map(Arc::as_ref))),
            }
        };
        let for_pod = |node: &str, pod: &Value| SnapshotCache::name_of_pod(node, &String::from(pod.key()));
        let serving = |pods: &[Value], holds: fn(&Value) -> bool| -> Arc<[String]> {
            pods.iter().filter(|pod| holds(pod)).map(|pod| String::from(pod.key())).collect()
        };
        let Self { mut by_name, mut audiences } = Self::default();
        for proxy in &compiled.gateways {
            let node = gateway_node(&proxy.owner.key);
            let pods = compiled.pods.gateways.get(&proxy.identity).map_or(&[][..], Vec::as_slice);
            for name in pods.iter().filter(|pod| pod.is_being_deleted()).map(|pod| for_pod(&node, pod)) {
                by_name.insert(name.clone(), config(&name, proxy, true));
            }
            let config = config(&node, proxy, false);
            let pods = serving(pods, |pod| PodSummary::of(pod).ready);
            let services = config.services.clone();
            audiences.push(Audience { proxy: node.clone(), pods, services, patience: Patience::WhileConnected });
            by_name.insert(node, config);
        }
        for (proxy, (_, pods)) in compiled.sidecars.iter().zip(&compiled.pods.sidecars) {
            let names = Vec::from_iter(pods.iter().map(|pod| for_pod(SIDECAR_NODE, pod)));
            let config = config(names.first().map_or("", String::as_str), proxy, false);
            by_name.extend(names.into_iter().map(|name| (name, config.clone())));
            let pods = serving(pods, |pod| PodSummary::of(pod).phase == Phase::Running && !pod.is_being_deleted());
            if !pods.is_empty() {
                let services = config.services.clone();
                audiences.push(Audience { proxy: SIDECAR_NODE.to_owned(), pods, services, patience: Patience::Never });
            }
        }
        Self { by_name, audiences }
    }
}
