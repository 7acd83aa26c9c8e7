use rand::{RngExt, SeedableRng, rngs::SmallRng};
use rand_distr::{Binomial, Distribution, Poisson};

use super::*;

const EDGES: [f64; 10] = [0.0, 10.0, 25.0, 50.0, 100.0, 250.0, 500.0, 1000.0, 2500.0, 5000.0];

fn histogram(counts: impl IntoIterator<Item = u64>) -> Vec<Bucket> {
    let bucket = |(index, count)| Bucket { from: EDGES[index], to: EDGES.get(index + 1).copied(), count };
    counts.into_iter().enumerate().map(bucket).collect()
}

#[test]
fn the_reference_vectors_are_reproduced() {
    let vectors = [
        ([10.0, 0.0, 90.0, 0.0], 0.937146, 1.185741, ("pass", 115)),
        ([10.0, 10.0, 90.0, 0.0], 138.540418, 0.002015, ("rollback", 13)),
        ([10.0, 3.0, 90.0, 27.0], 0.412377, 0.455485, ("undecided", 3600)),
        ([100.0, 3.0, 900.0, 18.0], 1.934048, 0.275421, ("rollback", 54)),
    ];
    for ([nc, xc, ns, xs], worse, fine, expected) in vectors {
        let mut signal = Signal::default();
        let outcome = (1..=3600).find_map(|second| {
            bet(&mut signal, Tally { requests: nc, bad: xc }, Tally { requests: ns, bad: xs }, 0.5);
            if second == 10 {
                assert!((signal.worse.mean() - worse).abs() < 1e-6 && (signal.fine.mean() - fine).abs() < 1e-6);
            }
            let rollback = (signal.worse.mean() >= WORSE_AT).then_some(("rollback", second));
            rollback.or((signal.fine.mean() >= FINE_AT).then_some(("pass", second)))
        });
        assert_eq!(outcome.unwrap_or(("undecided", 3600)), expected);
    }
    let both = histogram([0, 0, 20, 60, 20]);
    let cut = latency::quantile(&both, 0.5);
    assert_eq!(cut, 75.0);
    assert!((latency::above(&both, cut).bad - 50.0).abs() < 1e-6);
    assert!((latency::above(&both, tolerated(cut)).bad - 26.0).abs() < 1e-6);
}

#[test]
fn a_second_without_both_versions_is_no_evidence() {
    let mut evidence = Evidence::default();
    let dead = Counts { requests: 50, failures: 50, latency: Vec::new() };
    (0..100).for_each(|_| weigh(&mut evidence, &Sample { canary: dead.clone(), ..Sample::default() }, 0.5));
    assert_eq!((verdict(&evidence), &evidence.failures), (Verdict::Undecided, &Signal::default()));
}

#[test]
fn a_rollback_says_what_it_saw() {
    let counts = |requests, failures| Counts { requests, failures, latency: Vec::new() };
    let sample = Sample { canary: counts(50, 25), stable: counts(1000, 1), ..Sample::default() };
    let mut evidence = Evidence::default();
    (0..13).for_each(|_| weigh(&mut evidence, &sample, 0.5));
    let saw = "failures 50.0% against 0.1% on stable, 650 requests".to_owned();
    assert_eq!(verdict(&evidence), Verdict::Worse { saw, gross: true });
}

#[derive(Clone, Copy, Default)]
struct Case {
    added_failures: f64,
    slower: f64,
    shared_outage: bool,
}

/// The share of requests in each bucket, for log-normal latency with a median of `median` ms.
fn bucket_shares(median: f64) -> Vec<f64> {
    // The logistic curve is within 1% of the normal distribution.
    let below = |edge: f64| 1.0 / (1.0 + (-1.702 * (edge / median).ln() / 0.5).exp());
    let mut cumulative: Vec<f64> = EDGES.iter().map(|edge| below(*edge)).collect();
    cumulative.push(1.0);
    cumulative.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

fn second(random: &mut SmallRng, rate: f64, shares: &[f64], failing: f64) -> Counts {
    let latency = histogram(shares.iter().map(|share| Poisson::new(rate * share).unwrap().sample(random) as u64));
    let requests = latency::total(&latency);
    Counts { requests, failures: Binomial::new(requests, failing.min(1.0)).unwrap().sample(random), latency }
}

/// Takes a canary through 1%, 5%, 25% and 50% with the default gates. `Undecided` means held.
fn release(seed: u64, rate: f64, case: Case) -> Verdict {
    let mut random = SmallRng::seed_from_u64(seed);
    let (outage_step, start) = (random.random_range(0..4), random.random_range(0..30));
    let outage = start..start + random.random_range(60..570);
    let shares =
        [1.0, 3.0].map(|factor| [80.0 * (1.0 + case.slower), 80.0].map(|median| bucket_shares(median * factor)));
    let mut evidence = Evidence::default();
    for (step, (weight, longest)) in [(0.01, 300), (0.05, 300), (0.25, 300), (0.5, 1800)].into_iter().enumerate() {
        next_step(&mut evidence);
        for time in 0..longest {
            let down = case.shared_outage && step == outage_step && outage.contains(&time);
            let base = if down { 0.301 } else { 0.001 };
            let [canary, stable] = &shares[usize::from(down)];
            let canary = second(&mut random, rate * weight, canary, base + case.added_failures);
            let stable = second(&mut random, rate * (1.0 - weight), stable, base);
            weigh(&mut evidence, &Sample { canary, stable, ..Sample::default() }, 0.5);
            match verdict(&evidence) {
                Verdict::Fine if time >= 59 => break,
                worse @ Verdict::Worse { .. } => return worse,
                _ => {}
            }
        }
    }
    verdict(&evidence)
}

/// Of 400 seeded releases at each rate, the percentages that were rolled back and that were promoted.
fn outcomes(case: Case) -> [(f64, f64); 3] {
    [20.0, 200.0, 2000.0].map(|rate| {
        let verdicts: Vec<Verdict> = (0..400).map(|seed| release(seed, rate, case)).collect();
        let percent =
            |wanted: fn(&Verdict) -> bool| verdicts.iter().filter(|verdict| wanted(verdict)).count() as f64 / 4.0;
        let result =
            (percent(|verdict| matches!(verdict, Verdict::Worse { .. })), percent(|verdict| *verdict == Verdict::Fine));
        println!("{rate} requests a second: {}% rolled back, {}% promoted", result.0, result.1);
        result
    })
}

#[test]
fn identical_versions_are_promoted_and_at_most_one_in_a_hundred_rolled_back() {
    assert!(outcomes(Case::default()).iter().all(|&(back, promoted)| back <= 1.0 && promoted >= 95.0));
}

#[test]
fn an_outage_of_both_versions_rolls_back_at_most_one_in_a_hundred() {
    assert!(outcomes(Case { shared_outage: true, ..Case::default() }).iter().all(|&(back, _)| back <= 1.0));
}

#[test]
fn half_a_point_more_failures_is_missed_at_most_one_time_in_twenty() {
    assert!(outcomes(Case { added_failures: 0.005, ..Case::default() }).iter().all(|&(_, promoted)| promoted <= 5.0));
}

#[test]
fn a_canary_half_again_as_slow_is_missed_at_most_one_time_in_a_hundred() {
    assert!(outcomes(Case { slower: 0.5, ..Case::default() }).iter().all(|&(_, promoted)| promoted <= 1.0));
}
