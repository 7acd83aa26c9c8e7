//! From an abort's creation to the canary's last request, beside an edit of an HTTPRoute on Traefik.

use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::json;

use crate::{
    Targets,
    api::Api,
    eventually,
    plane::{PORT, Plane, class, gateway, namespace},
    process::{Process, command},
    quantile, ratio,
    requests::Client,
    shops::{Shop, fresh},
};

const ROUNDS: usize = 25;
const TRAEFIK_PORT: u16 = 8000;
/// Longer than the two seconds for which Traefik holds a second change back.
const APART: Duration = Duration::from_millis(2500);

/// With its default settings, and one route to watch.
struct Traefik {
    shops: [Shop; 2],
    client: Client,
    edits: usize,
    _process: Process,
}

impl Traefik {
    async fn start(api: &Api) -> Self {
        let own = fresh("traefik");
        let shops = ["one", "two"].map(|name| Shop::new(&own, name));
        let routing = [
            class("traefik", "traefik.io/gateway-controller"),
            gateway(&own, "traefik", TRAEFIK_PORT),
            shops[0].route(&own),
        ];
        for object in namespace(&own).into_iter().chain(shops.iter().flat_map(Shop::workload)).chain(routing) {
            api.create(&object).await;
        }
        let line = format!(
            "traefik --entrypoints.web.address=127.0.0.1:{TRAEFIK_PORT} --providers.kubernetesgateway.namespaces={own} \
             --global.checknewversion=false"
        );
        let _process = Process::start("traefik", &mut command(&line));
        let client = eventually("Traefik serves", Duration::from_millis(200), async || {
            tokio::net::TcpStream::connect(("127.0.0.1", TRAEFIK_PORT)).await.ok()?;
            let mut client = Client::connect(TRAEFIK_PORT, &shops[0].host()).await;
            tokio::time::timeout(Duration::from_secs(1), client.pod()).await.ok()?.map(|_| client)
        });
        Self { client: client.await, shops, edits: 0, _process }
    }

    async fn edit(&mut self, api: &Api) -> Duration {
        self.edits += 1;
        let (before, patch) =
            (self.client.pod().await.unwrap(), json!({"spec": {"rules": self.shops[self.edits % 2].rules()}}));
        self.client.time(api.patch(&self.shops[0].namespace, "httproutes/one", &patch), |pod| pod == before).await
    }
}

/// Twice a second, edits one route and replaces one pod.
async fn disturb(api: &Api) {
    let mut ticks = tokio::time::interval(Duration::from_millis(250));
    for shop in (0..1000).map(Shop::numbered) {
        let mut rules = shop.rules();
        let header = json!({"set": [{"name": "x-edited", "value": fresh("at")}]});
        rules[0]["filters"] = json!([{"type": "RequestHeaderModifier", "requestHeaderModifier": header}]);
        ticks.tick().await;
        api.patch(&shop.namespace, &format!("httproutes/{}", shop.name), &json!({"spec": {"rules": rules}})).await;
        ticks.tick().await;
        api.delete(&shop.namespace, &format!("pods?labelSelector=app%3D{}", shop.name)).await;
    }
}

pub async fn compare(plane: &Plane, targets: &mut Targets) {
    let (api, own, steps) = (&plane.api, fresh("aborts"), json!([{"setWeight": 99.999}, {"pause": {}}]));
    let shops = Vec::from_iter((0..3 * ROUNDS).map(|number| Shop::new(&own, format!("shop-{number}"))));
    let prepare =
        async |shop: &Shop| (shop.start_release(api, &steps).await, shop.command(api, "Abort").await, shop.host());
    let mut prepared = stream::iter(&shops).map(prepare).buffered(10).collect::<Vec<_>>().await.into_iter();
    let mut abort = async || {
        let (stable, command, host) = prepared.next().unwrap();
        Client::connect(PORT, &host).await.time(api.create(&command), |pod| pod != stable).await
    };
    let mut traefik = Traefik::start(api).await;
    plane.rest().await;
    let [mut alone, mut their_alone, mut in_a_row, mut their_in_a_row] = [const { Vec::new() }; 4];
    for _ in 0..ROUNDS {
        their_alone.push(traefik.edit(api).await);
        tokio::time::sleep(APART / 5).await;
        alone.push(abort().await);
        tokio::time::sleep(APART * 4 / 5).await;
    }
    let disturbed = async {
        let mut times = Vec::new();
        for _ in 0..ROUNDS {
            // Out of step with the disturbances.
            tokio::time::sleep(APART * 37 / 100).await;
            times.push(abort().await);
        }
        quantile(&times, 0.5)
    };
    let disturbed = tokio::select! { median = disturbed => median, () = disturb(api) => panic!("it ran out of shops") };
    let slower = ratio(disturbed, quantile(&alone, 0.5));
    targets.check(
        format!("abort among edits and new pods: {disturbed:.1?}, {slower:.2} times a quiet one"),
        slower <= 1.5,
    );
    traefik.edit(api).await;
    for _ in 0..ROUNDS {
        their_in_a_row.push(traefik.edit(api).await);
    }
    for _ in 0..ROUNDS {
        in_a_row.push(abort().await);
    }
    for (how, ours, theirs, due) in
        [("alone", alone, their_alone, 1.0), ("back to back", in_a_row, their_in_a_row, 10.0)]
    {
        for (name, share) in [("p50", 0.5), ("p99", 0.99)] {
            let (ours, theirs) = (quantile(&ours, share), quantile(&theirs, share));
            let faster = ratio(theirs, ours);
            targets.check(
                format!("abort {how}, {name}: {ours:.1?}, {faster:.2} times as fast as Traefik's {theirs:.1?}"),
                faster >= due,
            );
        }
    }
    stream::iter(&shops).for_each_concurrent(10, |shop| shop.remove(api)).await;
}
