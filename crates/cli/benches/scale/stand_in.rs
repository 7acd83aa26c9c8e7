//! What a kubelet would say of pods that start at once.

use std::net::Ipv4Addr;

use futures::{StreamExt, future::ready};
use kube::{
    core::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;

use crate::api::Api;

pub const NODE: &str = "stand-in";
/// The lab has every address from here on to itself.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 244, 1, 0);

pub async fn start(api: &Api) {
    api.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}})).await;
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Pod"));
    let (pods, api) = (kube::Api::<DynamicObject>::all_with(api.0.clone(), &resource), api.clone());
    let first = FIRST_ADDRESS.to_bits() + api.count("pods").await as u32;
    let pending = watcher(pods, watcher::Config::default().fields("status.phase=Pending")).default_backoff();
    let pending = pending.applied_objects().filter_map(|pod| ready(pod.ok())).enumerate();
    tokio::spawn(pending.for_each_concurrent(8, move |(index, pod)| {
        let (api, address) = (api.clone(), Ipv4Addr::from_bits(first + index as u32));
        async move {
            let conditions = json!([{"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}]);
            let status =
                json!({"phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "conditions": conditions});
            let (namespace, name) = (pod.metadata.namespace.unwrap(), pod.metadata.name.unwrap());
            api.patch(&namespace, &format!("pods/{name}/status"), &json!({"status": status})).await;
        }
    }));
}
