//! The measures of one contestant, inside its lab.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use derive_more::{Display, FromStr};
use futures::{StreamExt, future::join_all, stream::BoxStream};
use laneway_api::json::Json;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::contestant::{Contestant, Course, Gates, is_at_rest, is_waiting};
use crate::{
    plane::{Plane, await_webhook},
    process::{Audit, Process, api_server_cpu},
    quantile, ratio,
    shops::{self, Shop},
};

const ABORTS: usize = 7;
const STARTS: usize = 3;
/// Go collects its garbage at least this often, so each such time has one of the API server's collections.
const REST: Duration = Duration::from_secs(120);
const PATIENCE: Duration = Duration::from_secs(900);
const RELEASED: &str = "released";

/// In the order in which they come. Each ends with a figure.
#[derive(Clone, Copy, Display, FromStr)]
pub enum Stage {
    /// The seconds that it took to make the services, with no controller.
    Open,
    /// The percentage of a core that the API server and any controller use.
    Rest,
    /// The seconds from creating the first Rollout or Canary until all are at rest.
    TakeOn,
    /// The writes of one release.
    Release,
    /// The median seconds until the VirtualService changes.
    Abort,
    /// The same from the controller's start.
    AbortAtStart,
    /// The most MiB that it has had resident in any of its lives.
    Memory,
}

struct Lab {
    contestant: Contestant,
    plane: Plane,
    gates: Gates,
    fleet: Vec<Shop>,
    /// Beside the fleet, with a release that waits to be aborted.
    waiting: Vec<Shop>,
    controller: Option<Process>,
    earlier_peak: f64,
}

/// Takes each stage that its input names.
pub async fn serve(name: &str, size: usize) {
    let mut lab = Lab {
        contestant: name.parse().unwrap(),
        plane: Plane::without_laneway().await,
        gates: Gates::serve().await,
        fleet: (0..size).map(Shop::numbered).collect(),
        waiting: (0..ABORTS + STARTS).map(|number| Shop::new("aborted", format!("shop-{number}"))).collect(),
        controller: None,
        earlier_peak: 0.0,
    };
    for line in std::io::stdin().lines() {
        let figure = match line.unwrap().parse().unwrap() {
            Stage::Open => lab.open().await.as_secs_f64(),
            Stage::Rest => lab.rest().await,
            Stage::TakeOn => lab.take_on().await.as_secs_f64(),
            Stage::Release => lab.release().await as f64,
            Stage::Abort => lab.abort().await.as_secs_f64(),
            Stage::AbortAtStart => lab.abort_at_start().await.as_secs_f64(),
            Stage::Memory => lab.peak(),
        };
        println!("{figure}");
    }
}

async fn until(states: &mut BoxStream<'_, Value>, mut holds: impl FnMut(&Value) -> bool) {
    let mut last = Value::Null;
    let watching = async {
        while !holds(&last) {
            last = states.next().await.unwrap();
        }
    };
    assert!(timeout(PATIENCE, watching).await.is_ok(), "it has come no further than {last}");
}

fn is_split(route: &Value) -> bool {
    let has_share = |destination: &&Value| destination["weight"].as_u64() > Some(0);
    route["spec"]["http"].items().iter().any(|rule| rule["route"].items().iter().filter(has_share).count() > 1)
}

impl Lab {
    async fn open(&self) -> Duration {
        let began = Instant::now();
        let shops = [&self.fleet[..], &self.waiting, &[Shop::new(RELEASED, "shop")]].concat();
        shops::open(&self.plane, &shops, |shop| self.contestant.routing(shop)).await;
        self.contestant.install(&self.plane.api).await;
        began.elapsed()
    }

    async fn rest(&self) -> f64 {
        let cpu = || api_server_cpu() + self.controller.as_ref().map(Process::cpu).unwrap_or_default();
        sleep(Duration::from_secs(10)).await;
        let before = cpu();
        sleep(REST).await;
        100.0 * ratio(cpu() - before, REST)
    }

    async fn take_on(&mut self) -> Duration {
        self.controller = Some(self.contestant.start());
        match self.contestant {
            Contestant::Laneway => await_webhook().await,
            _ => sleep(Duration::from_secs(5)).await,
        }
        let objects =
            Vec::from_iter(self.fleet.iter().map(|shop| self.contestant.release_object(shop, Course::Unused)));
        let (mut states, mut done, began) = (self.plane.api.watch(&objects[0], ""), BTreeSet::new(), Instant::now());
        let are_done = until(&mut states, |object| {
            done.extend(is_at_rest(object).then(|| object.key()));
            done.len() == self.fleet.len()
        });
        tokio::join!(self.plane.api.create_all(objects.clone()), are_done);
        began.elapsed()
    }

    fn route_of(&self, shop: &Shop) -> BoxStream<'static, Value> {
        self.plane.api.follow(&self.contestant.routing(shop)[0])
    }

    /// Returns the states of its Rollout or Canary, once that is at rest.
    async fn take_on_one(&self, shop: &Shop, course: Course) -> BoxStream<'static, Value> {
        let object = self.contestant.release_object(shop, course);
        self.plane.api.create(&object).await;
        until(&mut self.plane.api.follow(&object), is_at_rest).await;
        sleep(Duration::from_secs(3)).await;
        self.plane.api.follow(&object)
    }

    /// It also brings the other releases to where they wait.
    async fn release(&self) -> usize {
        let api = &self.plane.api;
        let start_waiting = async |shop: &Shop| {
            let mut states = self.take_on_one(shop, Course::Waits).await;
            shop.deploy(api).await;
            until(&mut states, is_waiting).await;
        };
        let count = async {
            let shop = Shop::new(RELEASED, "shop");
            let mut states = self.take_on_one(&shop, Course::FiveSteps).await;
            let audit = Audit::begin();
            shop.deploy(api).await;
            until(&mut self.route_of(&shop), is_split).await;
            until(&mut states, |object| object.is_object() && !is_at_rest(object)).await;
            until(&mut states, is_at_rest).await;
            sleep(Duration::from_secs(5)).await;
            audit.lines().iter().filter(|line| line.contains(&format!("\"namespace\":\"{RELEASED}\""))).count()
        };
        tokio::join!(count, join_all(self.waiting.iter().map(start_waiting))).0
    }

    /// Makes the change, and returns when the shop's route was no longer split.
    async fn time(&self, shop: &Shop, change: impl Future<Output = ()>) -> Duration {
        let mut route = self.route_of(shop);
        until(&mut route, is_split).await;
        // The watch has to begin, after its list.
        let _ = timeout(Duration::from_millis(700), route.next()).await;
        // The watch has taken the idle connection, and the first request on a new one waits 40 ms for a delayed ACK.
        self.plane.api.get(&shop.namespace, &format!("services/{}", shop.name)).await;
        let began = Instant::now();
        let changed = async {
            until(&mut route, |route| route.is_object() && !is_split(route)).await;
            began.elapsed()
        };
        tokio::join!(change, changed).1
    }

    /// Each waits for the one before it, and then for a time that puts it out of step with any interval.
    async fn abort(&self) -> Duration {
        let mut times = Vec::new();
        for (round, shop) in (1..).zip(&self.waiting[..ABORTS]) {
            sleep(Duration::from_millis(1100) * round).await;
            let abort = self.contestant.prepare_abort(&self.plane.api, &self.gates, shop).await;
            times.push(self.time(shop, abort).await);
        }
        quantile(&times, 0.5)
    }

    async fn abort_at_start(&mut self) -> Duration {
        let mut times = Vec::new();
        for shop in &self.waiting[ABORTS..] {
            self.earlier_peak = self.peak();
            self.controller = None;
            self.contestant.prepare_abort(&self.plane.api, &self.gates, shop).await.await;
            let mut controller = None;
            times.push(self.time(shop, async { controller = Some(self.contestant.start()) }).await);
            self.controller = controller;
            sleep(Duration::from_secs(3)).await;
        }
        quantile(&times, 0.5)
    }

    fn peak(&self) -> f64 {
        self.controller.iter().map(Process::peak).fold(self.earlier_peak, f64::max)
    }
}
