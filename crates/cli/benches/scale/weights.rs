//! From a `promote` that leads to another weight, to the gateway's requests following it.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    Targets,
    plane::{PORT, Plane},
    quantile, ratio,
    requests::Client,
    shops::{Shop, fresh},
};

const ROUNDS: usize = 21;

#[derive(Clone, Copy)]
pub struct Cost {
    time: Duration,
    bytes: u64,
}

/// So far apart that a few requests tell which is in force.
pub fn see_saw(gates: usize) -> Value {
    let weights = [0.001, 99.999].into_iter().cycle().take(gates);
    weights.flat_map(|weight| [json!({"setWeight": weight}), json!({"pause": {}})]).collect()
}

pub async fn measure(plane: &Plane) -> Cost {
    let (api, shop) = (&plane.api, Shop::new(&fresh("weights"), "shop"));
    let stable = shop.start_release(api, &see_saw(ROUNDS + 1)).await;
    plane.rest().await;
    let (mut client, mut times, mut bytes) = (Client::connect(PORT, &shop.host()).await, Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let (command, before) = (shop.command(api, "Promote").await, plane.bytes_sent().await);
        // Reading those statistics, and the step before, must not be in the way.
        tokio::time::sleep(Duration::from_millis(450)).await;
        times.push(client.time(api.create(&command), |pod| (pod == stable) == round.is_multiple_of(2)).await);
        shop.reach(api, |status| status["phase"] == "Paused" && status["step"] == 2 * round + 4).await;
        bytes.push(plane.bytes_sent().await - before);
    }
    shop.remove(api).await;
    bytes.sort();
    let cost = Cost { time: quantile(&times, 0.5), bytes: bytes[ROUNDS / 2] };
    println!(
        "a weight takes effect in {:.1?} ({:.1?} at worst), by {} bytes",
        cost.time,
        quantile(&times, 1.0),
        cost.bytes
    );
    cost
}

impl Cost {
    pub fn check(&self, smallest: &Self, size: usize, targets: &mut Targets) {
        let (slower, larger) = (ratio(self.time, smallest.time), self.bytes as f64 / smallest.bytes as f64);
        if size == 10_000 {
            let what =
                format!("that is {slower:.2} times the time, and {larger:.2} times the bytes, of the smallest size");
            targets.check(what, slower <= 2.0 && larger <= 3.0);
        }
    }
}
