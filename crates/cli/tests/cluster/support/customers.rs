//! Requests, sent by a pod in the cluster.

use std::collections::BTreeMap;

use laneway_planner::judge::withdrawal::LONGEST_RETEST;
use serde::Deserialize;

use super::*;

#[derive(Debug, Deserialize)]
pub struct Tally {
    pub answers: BTreeMap<String, u64>,
    pub failures: BTreeMap<String, u64>,
}

impl Tally {
    #[track_caller]
    pub fn versions(&self) -> Vec<&str> {
        assert!(self.failures.is_empty() && !self.answers.is_empty(), "{self:?}");
        self.answers.keys().map(String::as_str).collect()
    }

    pub fn of(&self, version: &str) -> u64 {
        self.answers.get(version).copied().unwrap_or(0)
    }
}

/// An order that ends in `&from=namespace/service` is sent by that Service's pod.
fn ask(path: &str, order: &str) -> Value {
    let (order, from) = order.split_once("&from=").unwrap_or((order, "gateway/customers"));
    let (namespace, service) = from.split_once('/').unwrap();
    get(namespace, &format!("services/{service}:http/proxy/{path}{order}"))
}

/// `order` is a query, as `Shop::routed` gives.
pub fn sample(order: &str, count: usize) -> Tally {
    Tally::deserialize(ask(&format!("sample?count={count}&"), order)).unwrap()
}

/// Waits until these versions, and no others, answer.
#[track_caller]
pub fn await_versions(order: &str, versions: &[&str]) {
    let holds = |tally: &Tally| tally.failures.is_empty() && tally.versions() == versions;
    until(&format!("{versions:?} at {order}"), || sample(order, 20 * versions.len()), holds);
}

/// Waits until the share of `version` is `percent`. Traefik deals requests out in turn, so it is close.
#[track_caller]
pub fn await_share(order: &str, version: &str, percent: u64) {
    let holds = |tally: &Tally| !tally.versions().is_empty() && tally.of(version).abs_diff(percent) <= 3;
    until(&format!("{percent}% on {version}"), || sample(order, 100), holds);
}

/// A steady load on each of some addresses.
pub struct Load(Vec<(String, String)>);

impl Load {
    pub fn on(name: &str, orders: &[String]) -> Self {
        let start = |(index, order): (usize, &String)| {
            until("an answer", || sample(order, 1), |tally| tally.failures.is_empty());
            ask(&format!("start/{name}-{index}?"), order);
            (format!("stop/{name}-{index}?"), order.clone())
        };
        Self(orders.iter().enumerate().map(start).collect())
    }

    /// Fails the test if any request failed.
    #[track_caller]
    pub fn end(mut self) -> Vec<Tally> {
        let stop = |(path, order): (String, String)| Tally::deserialize(ask(&path, &order)).unwrap();
        let tallies: Vec<Tally> = self.0.drain(..).map(stop).collect();
        println!("{tallies:?}");
        assert!(tallies.iter().all(|tally| !tally.versions().is_empty()));
        tallies
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.0.iter().for_each(|(path, order)| println!("{order}: {}", ask(path, order)));
    }
}

/// Sends requests until the status is as wanted.
///
/// A retest gets a fixed share of them. If the machine gets busier after that share is chosen, the retest can take its
/// whole five minutes, so the wait allows for that.
#[track_caller]
pub fn under_load(shop: &Shop, order: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let look = || {
        sample(order, 100);
        shop.status()
    };
    within(patience() + LONGEST_RETEST.duration(), what, look, holds)
}
