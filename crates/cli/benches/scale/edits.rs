//! From an edit that leads a route to another Service, to the gateway's requests following it.

use std::time::Duration;

use serde_json::json;

use crate::{
    eventually,
    plane::{GATEWAYS, PORT, Plane},
    quantile,
    requests::Client,
    shops::{self, Shop, fresh},
};

const ROUNDS: usize = 7;

/// Returns the median. Each edit names a Service that the gateway has no cluster for yet.
pub async fn measure(plane: &Plane) -> Duration {
    let (api, own) = (&plane.api, fresh("edits"));
    let shops = Vec::from_iter((0..=ROUNDS).map(|number| Shop::new(&own, format!("shop-{number}"))));
    shops::open(plane, &shops, |_| Vec::new()).await;
    api.create(&shops[0].route(GATEWAYS)).await;
    let connect = async || Client::connect(PORT, &shops[0].host()).await;
    eventually("it serves", Duration::from_millis(100), async || connect().await.pod().await).await;
    let cpu = || (plane.laneway().cpu(), plane.envoy.as_ref().unwrap().cpu());
    let (mut client, mut times) = (connect().await, Vec::new());
    let [mut ours, mut envoys] = [Duration::ZERO; 2];
    for next in &shops[1..] {
        plane.rest().await;
        let (pod, edit, before) = (client.pod().await.unwrap(), json!({"spec": {"rules": next.rules()}}), cpu());
        times.push(client.time(api.patch(&own, "httproutes/shop-0", &edit), |answering| answering == pod).await);
        let after = cpu();
        ours += after.0 - before.0;
        envoys += after.1 - before.1;
    }
    shops[0].remove(api).await;
    let (time, [ours, envoys]) = (quantile(&times, 0.5), [ours, envoys].map(|all| all / ROUNDS as u32));
    println!(
        "a route's edit takes effect in {time:.1?}, with {ours:.0?} of the controller's CPU and {envoys:.0?} of Envoy's"
    );
    time
}
