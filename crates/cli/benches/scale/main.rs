//! The controller at 100, 1,000 and 10,000 Rollouts, on a real API server with no node. See docs/internals/benchmarks.md.
//!
//! The arguments name the measures to take; without any, all are taken. With `rivals`, it starts labs of its own.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a benchmark fails by panicking")]

mod abort;
mod api;
mod edits;
mod footprint;
mod plane;
mod process;
mod proxies;
mod releases;
mod requests;
mod rivals;
mod shops;
mod stand_in;
mod weights;

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use plane::{Plane, Router};

const MEASURES: [&str; 6] = ["weights", "edits", "proxies", "abort", "releases", "footprint"];

#[derive(Default)]
pub struct Targets {
    missed: Vec<String>,
}

impl Targets {
    fn exit_code(&self) -> ExitCode {
        if self.missed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }

    pub fn check(&mut self, what: String, is_met: bool) {
        println!("{} {what}", if is_met { "met:   " } else { "MISSED:" });
        self.missed.extend((!is_met).then_some(what));
    }
}

pub async fn eventually<T>(what: &str, pause: Duration, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = attempt().await {
            return found;
        }
        assert!(began.elapsed() < Duration::from_secs(900), "it never came to pass that {what}");
        tokio::time::sleep(pause).await;
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, Duration::from_millis(100), async || holds().await.then_some(())).await;
}

/// The time that this share of all does not exceed.
pub fn quantile(all: &[Duration], share: f64) -> Duration {
    let mut sorted = all.to_vec();
    sorted.sort();
    sorted[((sorted.len() as f64 * share).ceil() as usize).max(1) - 1]
}

pub fn ratio(one: Duration, another: Duration) -> f64 {
    one.as_secs_f64() / another.as_secs_f64()
}

#[tokio::main]
async fn main() -> ExitCode {
    let words = Vec::from_iter(std::env::args().skip(1).filter(|word| word != "--bench"));
    let mut targets = Targets::default();
    match Vec::from_iter(words.iter().map(String::as_str))[..] {
        ["rivals"] => rivals::compare(1000, &mut targets),
        ["rivals", size] => rivals::compare(size.parse().unwrap(), &mut targets),
        [rivals::IN_LAB, name, size] => rivals::serve(name, size.parse().unwrap()).await,
        _ => measure(&words, &mut targets).await,
    }
    targets.exit_code()
}

async fn measure(words: &[String], targets: &mut Targets) {
    let (sizes, named): (Vec<&String>, Vec<&String>) = words.iter().partition(|word| word.parse::<usize>().is_ok());
    assert!(named.iter().all(|word| MEASURES.contains(&word.as_str())), "give sizes, and some of {MEASURES:?}");
    let wants = |measure: &str| named.is_empty() || named.iter().any(|word| *word == measure);
    let is_due = |size: usize| sizes.is_empty() || sizes.contains(&&size.to_string());
    let (mut plane, mut first_weight, mut first_edit) = (Plane::start().await, None, None);
    for size in [100, 1000, 10_000].into_iter().filter(|size| is_due(*size)) {
        println!("\n# {size} Rollouts");
        plane.route_by(Router::Another).await;
        shops::grow(&plane, size).await;
        let compares = size > 100 && wants("footprint");
        let theirs = if compares { Some(footprint::compare(&mut plane, size, targets).await) } else { None };
        plane.route_by(Router::BuiltIn).await;
        if let Some(theirs) = &theirs {
            footprint::built_in(&mut plane, theirs, targets).await;
        }
        if wants("weights") {
            let cost = weights::measure(&plane).await;
            cost.check(first_weight.get_or_insert(cost), size, targets);
        }
        if wants("edits") {
            let time = edits::measure(&plane).await;
            let slower = ratio(time, *first_edit.get_or_insert(time));
            if size == 10_000 {
                targets.check(format!("that is {slower:.2} times as long as at the smallest size"), slower <= 3.0);
            }
        }
        if size == 100 && wants("proxies") {
            proxies::measure(&plane, targets).await;
        }
        if size == 1000 && wants("abort") {
            abort::compare(&plane, targets).await;
        }
        if size == 1000 && wants("releases") {
            releases::measure(&plane, targets).await;
        }
    }
}
