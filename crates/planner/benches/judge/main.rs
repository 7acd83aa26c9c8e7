//! The judge beside two fixed-threshold baselines, on the same seeded traffic. It prints the tables in the docs.

mod traffic;

use laneway_api::evidence::{PodEvidence, PodFault};
use laneway_planner::judge::{self, Counts, pods::Faults};
use traffic::{Case, End, IDENTICAL, RATES, Traffic, WEIGHTS, judged};

const RUNS: u64 = 400;

type Controller = fn(&mut Traffic) -> End;

/// No data fails it.
fn succeeds(counts: &Counts, least: f64) -> bool {
    counts.requests > 0 && (counts.requests - counts.failures) as f64 >= least * counts.requests as f64 - 1e-9
}

/// Flagger's tutorial: success of 99% and a p99 of 500 ms, each minute. It acts one tick after the fifth bad one.
fn flagger(traffic: &mut Traffic) -> End {
    let mut failed = 0;
    for step in 0..WEIGHTS.len() {
        traffic.begin(step);
        loop {
            let (mut minute, latest) = (traffic.take(30).canary, traffic.take(30).canary);
            minute.add(&latest);
            let slow: u64 =
                latest.latency.iter().filter(|bucket| bucket.from >= 500.0).map(|bucket| bucket.count).sum();
            if succeeds(&minute, 0.99) && latest.requests > 0 && 100 * slow <= latest.requests {
                break;
            }
            failed += 1;
            if failed == 5 {
                traffic.take(60);
                return End::Aborted;
            }
        }
    }
    End::Promoted
}

/// Argo Rollouts' example: steps of ten minutes, success of 95% every five, and a `failureLimit` of 3.
fn argo(traffic: &mut Traffic) -> End {
    let mut failed = 0;
    for step in 0..WEIGHTS.len() {
        traffic.begin(step);
        for _ in 0..2 {
            failed += u32::from(!succeeds(&traffic.take(300).canary, 0.95));
            if failed > 3 {
                return End::Aborted;
            }
        }
    }
    End::Promoted
}

/// A canary pod that crashes each time after running for `uptime` seconds, under Kubernetes' back-off. Returns the
/// seconds until the abort, and the reason.
fn crash_loop(uptime: i64) -> Option<(i64, String)> {
    let (mut evidence, mut now) = (PodEvidence::default(), 0);
    for back_off in [0, 10, 20, 40, 80] {
        now += back_off + uptime;
        let what = "the container app of shop-1 ended with Error, exit code 1".to_owned();
        let fault = PodFault { at: jiff::Timestamp::from_second(now).ok()?, what };
        judge::pods::weigh(&mut evidence, &Faults { canary: vec![fault], stable: Vec::new() });
        if let Some(saw) = judge::pods::verdict(&evidence) {
            return Some((now, saw));
        }
    }
    None
}

fn table(
    title: &str,
    controllers: &[(&str, Controller)],
    cases: &[(&str, Case)],
    cell: fn(Vec<(End, Traffic)>) -> String,
) {
    println!("| {title} | {} |", Vec::from_iter(controllers.iter().map(|(name, _)| *name)).join(" | "));
    println!("|{}", "---|".repeat(controllers.len() + 1));
    // `cargo bench -- WORD` prints only the rows that have it.
    let only = std::env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or_default();
    for (name, case) in cases.iter().filter(|(name, _)| name.contains(&only)) {
        let at = |controller: Controller, rate: u32| {
            let run = |seed| {
                let mut traffic = Traffic::new(seed, rate, *case);
                (controller(&mut traffic), traffic)
            };
            cell((0..RUNS).map(run).collect())
        };
        let cells = controllers.iter().map(|(_, controller)| RATES.map(|rate| at(*controller, rate)).join(" / "));
        println!("| {name} | {} |", Vec::from_iter(cells).join(" | "));
    }
    println!();
}

fn percent(runs: &[(End, Traffic)], end: End) -> String {
    format!("{}", 100.0 * runs.iter().filter(|(seen, _)| *seen == end).count() as f64 / RUNS as f64)
}

/// Of the runs that end so, if most do.
fn median(runs: &[(End, Traffic)], end: End, value: fn(&Traffic) -> f64) -> String {
    let mut values = Vec::from_iter(runs.iter().filter(|(seen, _)| *seen == end).map(|(_, traffic)| value(traffic)));
    values.sort_by(f64::total_cmp);
    if 2 * values.len() < runs.len() { "-".to_owned() } else { format!("{:.0}", values[values.len() / 2]) }
}

fn main() {
    let all: [(&str, Controller); 5] = [
        ("Judge, 1 s", |traffic| judged(traffic, 1)),
        ("Judge, 15 s", |traffic| judged(traffic, 15)),
        ("Judge, 60 s", |traffic| judged(traffic, 60)),
        ("Flagger", flagger),
        ("Argo", argo),
    ];
    let (noisy, sticky) = (Case { base_failures: 0.02, ..IDENTICAL }, Case { sticky: true, ..IDENTICAL });
    let healthy = [
        ("Identical", IDENTICAL),
        ("Identical, 2% failing", noisy),
        ("Shared outage", Case { shared_outage: true, ..IDENTICAL }),
        ("3 s bursts", Case { bursts: Some((300.0, 3.0)), ..IDENTICAL }),
        ("30 s bursts", Case { bursts: Some((900.0, 30.0)), ..IDENTICAL }),
        ("Sticky users", sticky),
        ("Cold for 45 s", Case { cold: 45, ..IDENTICAL }),
    ];
    let worse = |added_failures| Case { added_failures, ..IDENTICAL };
    let bad = [
        ("+0.5 point", worse(0.005)),
        ("+5 points", worse(0.05)),
        ("Dead", worse(1.0)),
        ("Dead from 50%", Case { from_step: 3, ..worse(1.0) }),
        ("+30 points under load", Case { under_load: true, ..worse(0.3) }),
        ("404 to everything", Case { added_client_errors: 1.0, ..IDENTICAL }),
        ("1.5 times as slow", Case { slower: 0.5, ..IDENTICAL }),
    ];
    let harm = |runs: Vec<_>| median(&runs, End::Aborted, |traffic| traffic.harm);
    table("Aborted in error, %", &all, &healthy, |runs| percent(&runs, End::Aborted));
    table("Promoted in error, %", &all, &bad, |runs| percent(&runs, End::Promoted));
    table("Median requests harmed", &all, &bad, harm);
    table("Median seconds to promote", &all, &healthy[..2], |runs| {
        median(&runs, End::Promoted, |traffic| traffic.elapsed.into())
    });
    let operations = Case { has_operations: true, ..IDENTICAL };
    let by_operation = [("Identical", operations), ("One is broken", Case { broken_operation: true, ..operations })];
    table("With 50 operations: aborted (and named), %", &all[..2], &by_operation, |runs| {
        let named = runs.iter().filter(|(_, traffic)| traffic.verdict.contains("`op0`")).count();
        format!("{} ({})", percent(&runs, End::Aborted), 100.0 * named as f64 / RUNS as f64)
    });
    table("Withdrawn at least once, %", &all[..2], &healthy[..2], |runs| {
        format!("{}", 100.0 * runs.iter().filter(|(_, traffic)| traffic.withdrawals > 0).count() as f64 / RUNS as f64)
    });
    if let Some((seconds, saw)) = crash_loop(5) {
        println!("A pod that crashes 5 s after each start is aborted in {seconds} s: {saw}");
    }
}
