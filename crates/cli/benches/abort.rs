//! How long `laneway abort` takes to reach traffic: from starting the command to the canary's last request.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a benchmark fails by panicking")]

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/real/support/mod.rs"]
mod support;

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use support::{Site, until};

const ROUNDS: usize = 50;
const MOST_REQUESTS: usize = 2_000_000;
const TARGET: Duration = Duration::from_millis(50);

#[tokio::main]
async fn main() -> ExitCode {
    let (site, v1, v2) = Site::releasing("", "steps: [{setWeight: 90}, {pause: {}}]").await;
    site.edit("drain: 1s", "drain: 100ms");
    site.deploy(2);
    // One client that never rests, so that the last request is within a round trip of the change.
    let http = site.http.clone();
    let load = tokio::spawn(async move {
        for _ in 0..MOST_REQUESTS {
            assert_eq!(http.get("/checkout?quiet").await.status, 200);
        }
    });
    let (began, mut aborts, mut floors) = (Instant::now(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        site.reach("Paused", Some(2)).await;
        let before = v2.count();
        until("the canary serves", async || v2.count() > before + 100).await;
        let start = Instant::now();
        site.run("status").await.expect(0, "");
        floors.push(start.elapsed());

        let start = Instant::now();
        site.run("abort checkout").await.expect(0, "");
        site.reach("Aborted", None).await;
        aborts.push(v2.last_request.lock().unwrap().unwrap().saturating_duration_since(start));
        site.run("retry checkout").await.expect(0, "");
    }
    assert!(!load.is_finished(), "a request failed, or the load ran out");
    load.abort();
    aborts.sort();
    floors.sort();
    let (median, worst, floor) = (aborts[ROUNDS / 2], aborts[ROUNDS - 1], floors[ROUNDS / 2]);
    let rate = (v1.count() + v2.count()) as f64 / began.elapsed().as_secs_f64();
    println!("{ROUNDS} aborts under {rate:.0} requests a second, none failed");
    println!("abort to the canary's last request: median {median:.1?}, worst {worst:.1?} (target {TARGET:?})");
    println!(
        "that median is {:.1} times a plain `laneway status` ({floor:.1?})",
        median.as_secs_f64() / floor.as_secs_f64()
    );
    if worst <= TARGET { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
