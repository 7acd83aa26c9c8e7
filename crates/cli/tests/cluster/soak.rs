//! Releases under load, while one thing after another goes wrong.
//!
//! `make test` goes on until each fault has struck once. `make soak` asks for 200 releases, and watches memory too.

mod faults;
mod requests;
mod variety;

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use faults::Fault;
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::SliceRandom};
use requests::Customer;
use variety::Variety;

use crate::support::*;

/// A run of so many releases is long enough to show whether memory grows.
const LONG_RUN: usize = 200;
/// No replica is killed after this share of the releases, so that their memory can be watched.
const KILLS_UNTIL: f64 = 0.5;
const KEPT_RECORDS: usize = 20;
const MOST_GROWTH: f64 = 1.15;
/// Laneway holds every release for so long after a restart of the API server.
const CATCH_UP: Duration = Duration::from_secs(120);
/// Releases need time to run between two such holds.
const BETWEEN_RESTARTS: Duration = Duration::from_secs(420);

/// Tells the other threads when its own has failed, so that the run ends at once.
struct TellsOfPanic<'a>(&'a AtomicBool);

impl Drop for TellsOfPanic<'_> {
    fn drop(&mut self) {
        self.0.fetch_or(thread::panicking(), Relaxed);
    }
}

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |number| number.parse().unwrap())
}

/// As a GitOps tool does, it tries again while the API server or the webhook is away.
fn sync(shop: &Shop) {
    until("a sync", || shop.send("apply --server-side --validate=false", &shop.manifests()), |ran| ran.code == 0);
}

fn is_over(status: &Value) -> bool {
    status["release"].is_null() && ["Healthy", "Aborted"].contains(&status["phase"].text())
}

/// Returns how it ended. A killed canary may end it before its gate.
fn release(shop: &mut Shop, variety: Variety, version: &str, random: &mut SmallRng) -> String {
    let last = shop.status()["history"].items().last().cloned();
    let has_ended = |status: &Value| is_over(status) && status["history"].items().last() != last.as_ref();
    variety.set_version(shop, version);
    sync(shop);
    let command = |verb: &str| {
        // A command may take effect although its answer is lost.
        let is_done = |ran: &Ran| ran.code == 0 || shop.status()["release"]["stage"] != "Steps";
        until(verb, || shop.laneway(&format!("{verb} shop")), is_done);
    };
    let disturb = |random: &mut SmallRng| match random.random_range(0..4) {
        0 => sync(shop),
        1 if variety.is_scaled() => {
            _ = shop.kubectl(&format!("scale deployment shop --replicas {}", random.random_range(1..=3)))
        }
        _ => {}
    };
    disturb(random);
    shop.await_status("the gate", |status| status["attention"]["need"] == "Approval" || has_ended(status));
    disturb(random);
    command(if random.random_bool(0.75) { "promote" } else { "abort" });
    disturb(random);
    let ended = shop.await_status("the end", has_ended);
    ended["history"].items().last().unwrap()["result"].text().to_owned()
}

/// Every other one is behind a gateway of Laneway's, which the first of them has.
fn open(count: usize) -> Vec<Shop> {
    let mut shops = Vec::from_iter((0..count).map(|at| Variety::of(at).open(&format!("soak{at}"))));
    let home = shops[0].namespace.clone();
    shops[0].add_gateway();
    shops[0].others[0]["spec"]["listeners"][0].put(&["allowedRoutes", "namespaces", "from"], "All");
    for (at, shop) in shops.iter_mut().enumerate() {
        if at % 2 == 0 {
            shop.route["spec"]["parentRefs"][0].put(&["name"], "edge");
            shop.route["spec"]["parentRefs"][0].put(&["namespace"], home.as_str());
        }
        sync(shop);
    }
    shops.iter().enumerate().for_each(|(at, shop)| Variety::of(at).await_rest(shop, "v1"));
    shops[0].await_available();
    shops
}

#[test]
fn no_fault_fails_a_request_that_it_does_not_carry_or_leaves_a_release_stuck() {
    let (_turn, seed) = (Turn::alone(), setting("LANEWAY_SOAK_SEED", 1));
    // At the usual pace, the polling of twenty services would take CPU from the cluster.
    Pace { interval: Duration::from_secs(1), extra_patience: CATCH_UP }.set();
    let total = setting("LANEWAY_SOAK_RELEASES", 8) as usize;
    let mut shops = open((total / 10).clamp(4, 20));
    let (all_have_struck, has_failed) = (&AtomicBool::new(false), &AtomicBool::new(false));
    let home = shops[0].namespace.clone();
    let customer = |(at, shop): (usize, &Shop)| {
        let router = if at % 2 == 0 { (home.as_str(), "edge-laneway") } else { ("gateway", "traefik") };
        Customer::start(router, &shop.namespace)
    };
    let (customers, ended) = (Vec::from_iter(shops.iter().enumerate().map(customer)), AtomicUsize::new(0));
    let (mut faults, mut memory, mut results) = (BTreeMap::new(), Vec::new(), BTreeMap::new());
    let endings = thread::scope(|scope| {
        let each = Vec::from_iter(shops.iter_mut().enumerate().map(|(at, shop)| {
            let (ended, mut random) = (&ended, SmallRng::seed_from_u64(seed * 100 + at as u64));
            // Some varieties take much longer than others, so each service takes as many as it gets to.
            let is_due = move || ended.load(Relaxed) < total || !all_have_struck.load(Relaxed);
            let numbers = (0..).take_while(move |_| is_due() && !has_failed.load(Relaxed));
            let releases = numbers.map(move |number| {
                let _telling = TellsOfPanic(has_failed);
                let version = format!("v{}", number + 2);
                (release(shop, Variety::of(at), &version, &mut random), version)
            });
            scope.spawn(move || Vec::from_iter(releases.inspect(|_| _ = ended.fetch_add(1, Relaxed))))
        }));
        let (mut random, mut due, mut next_restart) = (SmallRng::seed_from_u64(seed), Vec::new(), Instant::now());
        let _telling = TellsOfPanic(has_failed);
        while each.iter().any(|thread| !thread.is_finished()) {
            let done = ended.load(Relaxed) as f64 / total as f64;
            if due.is_empty() {
                due.extend(Fault::ALL);
                due.shuffle(&mut random);
            }
            let fault = due.pop().unwrap();
            if total < LONG_RUN && all_have_struck.load(Relaxed) {
                break;
            }
            if fault == Fault::RestartedApiServer {
                if Instant::now() < next_restart {
                    continue;
                }
                next_restart = Instant::now() + BETWEEN_RESTARTS;
            }
            if done < KILLS_UNTIL || !fault.kills_a_replica() || !faults.contains_key(&fault) {
                println!("{:.0}: {fault:?}, at {:.0}%", jiff::Timestamp::now(), 100.0 * done);
                fault.strike(&customers, &home, &mut random);
                *faults.entry(fault).or_insert(0) += 1;
                all_have_struck.store(faults.len() == Fault::ALL.len(), Relaxed);
                memory.push((done, faults::largest_replica()));
            }
        }
        Vec::from_iter(each.into_iter().map(|thread| thread.join().unwrap()))
    });

    for (at, (shop, endings)) in shops.iter_mut().zip(&endings).enumerate() {
        endings.iter().for_each(|(how, _)| *results.entry(how).or_insert(0) += 1);
        let serving = endings.iter().rfind(|(how, _)| how == "Promoted").map_or("v1", |(_, version)| version);
        Variety::of(at).set_version(shop, serving);
        sync(shop);
        Variety::of(at).await_rest(shop, serving);
        let records = || shop.kubectl("get rolloutrecords -o name").out.lines().count();
        until("a record of each release", records, |count| *count == endings.len().min(KEPT_RECORDS));
    }
    let (sent, carried, others) = requests::end(customers);
    println!(
        "{results:?}\n{faults:?}\n{sent} requests; {carried} were with a killed pod, and {} others failed",
        others.len()
    );
    assert_eq!(others, [""; 0]);
    assert_eq!(faults.len(), Fault::ALL.len(), "some fault never struck");
    if total >= LONG_RUN {
        assert_memory_is_steady(&memory);
    }
}

/// `memory` has the share of the releases that were done, and the larger replica's KiB at that time.
fn assert_memory_is_steady(memory: &[(f64, u64)]) {
    let most = |from: f64, to: f64| memory.iter().filter(|(at, _)| (from..=to).contains(at)).map(|one| one.1).max();
    let earlier = most(KILLS_UNTIL, 0.75).unwrap();
    let later = most(0.75, 1.0).unwrap();
    println!("the larger replica had {earlier} KiB at most in the third quarter, and {later} KiB in the last");
    assert!(later as f64 <= MOST_GROWTH * earlier as f64, "memory grows: {memory:?}");
}
