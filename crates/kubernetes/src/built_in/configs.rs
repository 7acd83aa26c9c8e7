//! Each proxy's configuration under its name, and the pods that are to take it.

use std::{collections::BTreeMap, sync::Arc};

use laneway_api::json::Json;
use laneway_envoy::{Audience, Config, Patience, SnapshotCache};
use laneway_routing::proxy::Proxy;
use serde_json::Value;

use super::{
    Compiled,
    envoy::{SIDECAR_NODE, gateway_node},
    follow::Followed,
};
use crate::model::pod::{Phase, PodSummary};

#[derive(Default)]
pub struct Configs {
    pub by_name: BTreeMap<String, Arc<Config>>,
    pub audiences: Vec<Audience>,
    /// In the order of the models.
    sidecars: Vec<Arc<Config>>,
}

impl Configs {
    /// With `followed`, nothing else has changed since these were made.
    pub fn after(&self, compiled: &Compiled, followed: Option<&Followed>) -> Self {
        let config = |earlier: Option<&Arc<Config>>, proxy: &Proxy, leaving: bool| {
            let pools = &compiled.served.pools;
            let keys = &compiled.keys;
            let Some((earlier, Followed { services, gateways, .. })) = earlier.zip(followed) else {
                return Arc::new(Config::new(proxy, pools, keys, leaving, earlier.map(Arc::as_ref)));
            };
            let is_same = [&services.moved, &services.rerouted].iter().all(|some| some.is_disjoint(&earlier.services))
                && !gateways.contains(&proxy.owner.key);
            if is_same {
                earlier.clone()
            } else {
                Arc::new(earlier.updated(proxy, pools, keys, leaving, &services.moved))
            }
        };
        let for_pod = |node: &str, pod: &Value| SnapshotCache::name_of_pod(node, &String::from(pod.key()));
        let serving = |pods: &[Value], holds: fn(&Value) -> bool| -> Arc<[String]> {
            pods.iter().filter(|pod| holds(pod)).map(|pod| String::from(pod.key())).collect()
        };
        let Self { mut by_name, mut audiences, mut sidecars } = Self::default();
        for proxy in &compiled.gateways {
            let node = gateway_node(&proxy.owner.key);
            let pods = compiled.pods.gateways.get(&proxy.identity).map_or(&[][..], Vec::as_slice);
            let own = config(self.by_name.get(&node), proxy, false);
            for name in pods.iter().filter(|pod| pod.is_being_deleted()).map(|pod| for_pod(&node, pod)) {
                let first = || Arc::new(Config::new(proxy, &compiled.served.pools, &compiled.keys, true, Some(&own)));
                let leaving = self.by_name.get(&name).map_or_else(first, |earlier| config(Some(earlier), proxy, true));
                by_name.insert(name, leaving);
            }
            let pods = serving(pods, |pod| PodSummary::of(pod).ready);
            let services = own.services.clone();
            audiences.push(Audience { proxy: node.clone(), pods, services, patience: Patience::WhileConnected });
            by_name.insert(node, own);
        }
        for (at, (proxy, (_, pods))) in compiled.sidecars.iter().zip(&compiled.pods.sidecars).enumerate() {
            let names = Vec::from_iter(pods.iter().map(|pod| for_pod(SIDECAR_NODE, pod)));
            let by_pod = || names.iter().find_map(|name| self.by_name.get(name));
            let config = config(if followed.is_some() { self.sidecars.get(at) } else { by_pod() }, proxy, false);
            sidecars.push(config.clone());
            by_name.extend(names.into_iter().map(|name| (name, config.clone())));
            let pods = serving(pods, |pod| PodSummary::of(pod).phase == Phase::Running && !pod.is_being_deleted());
            if !pods.is_empty() {
                let services = config.services.clone();
                audiences.push(Audience { proxy: SIDECAR_NODE.to_owned(), pods, services, patience: Patience::Never });
            }
        }
        Self { by_name, audiences, sidecars }
    }
}
