//! What a kubelet would say of pods that start at once.

use std::net::Ipv4Addr;

use futures::StreamExt;
use laneway_api::json::Json;
use serde_json::json;

use crate::api::Api;

pub const NODE: &str = "stand-in";
/// The lab has every address from here on to itself.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 244, 1, 0);

pub async fn start(api: &Api) {
    api.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}})).await;
    let api = api.clone();
    let first = FIRST_ADDRESS.to_bits() + api.count("pods").await as u32;
    let pending = api.watch(&json!({"apiVersion": "v1", "kind": "Pod"}), "status.phase=Pending").enumerate();
    tokio::spawn(pending.for_each_concurrent(8, move |(index, pod)| {
        let (api, address) = (api.clone(), Ipv4Addr::from_bits(first + index as u32));
        async move {
            let conditions = json!([{"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}]);
            let status =
                json!({"phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "conditions": conditions});
            api.patch(pod.namespace(), &format!("pods/{}/status", pod.name()), &json!({"status": status})).await;
        }
    }));
}
