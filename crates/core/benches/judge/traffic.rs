//! Seeded traffic through four steps, and the judge's way through it. The tests use this too.

#![allow(dead_code, reason = "the tests and the benchmark each use a part")]

use laneway_api::evidence::{Bucket, Evidence};
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use rand_distr::{Binomial, Distribution, Poisson};

use crate::judge::{Counts, Sample, Verdict, next_step, verdict, weigh};

pub const WEIGHTS: [f64; 4] = [0.01, 0.05, 0.25, 0.5];
pub const RATES: [u32; 3] = [20, 200, 2000];
const EDGES: [f64; 10] = [0.0, 10.0, 25.0, 50.0, 100.0, 250.0, 500.0, 1000.0, 2500.0, 5000.0];

#[derive(Clone, Copy)]
pub struct Case {
    pub base_failures: f64,
    pub added_failures: f64,
    pub slower: f64,
    pub shared_outage: bool,
    /// The mean seconds between bursts on each side, and their mean length.
    pub bursts: Option<(f64, f64)>,
    /// Users keep their version, and the few who fail half the time cause every failure of the base.
    pub sticky: bool,
}

pub const IDENTICAL: Case =
    Case { base_failures: 0.001, added_failures: 0.0, slower: 0.0, shared_outage: false, bursts: None, sticky: false };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Promoted,
    Aborted,
    Held,
}

pub fn histogram(counts: impl IntoIterator<Item = u64>) -> Vec<Bucket> {
    let bucket = |(index, count)| Bucket { from: EDGES[index], to: EDGES.get(index + 1).copied(), count };
    counts.into_iter().enumerate().map(bucket).collect()
}

/// The share of requests in each bucket, for log-normal latency with a median of `median` ms.
fn bucket_shares(median: f64) -> Vec<f64> {
    // The logistic curve is within 1% of the normal distribution.
    let below = |edge: f64| 1.0 / (1.0 + (-1.702 * (edge / median).ln() / 0.5).exp());
    let cumulative = Vec::from_iter(EDGES.iter().map(|edge| below(*edge)).chain([1.0]));
    cumulative.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

fn binomial(random: &mut SmallRng, trials: u64, chance: f64) -> u64 {
    Binomial::new(trials, chance.min(1.0)).map_or(0, |binomial| binomial.sample(random))
}

/// One release's traffic. Each step has a stream of its own, which is the same for every controller.
pub struct Traffic {
    seed: u64,
    rate: u32,
    case: Case,
    random: SmallRng,
    step: usize,
    /// Of this step.
    pub second: u32,
    outage: (usize, std::ops::Range<u32>),
    bursting: [bool; 2],
    /// For each step, the unlucky users on the canary; then all of them.
    unlucky: [u64; 5],
    shares: [[Vec<f64>; 2]; 2],
    /// The part of the step's weight that the canary gets.
    pub throttle: f64,
    pub elapsed: u32,
    /// Requests that failed or were slowed because of the canary.
    pub harm: f64,
}

impl Traffic {
    pub fn new(seed: u64, rate: u32, case: Case) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let (step, start) = (random.random_range(0..4), random.random_range(0..30));
        let outage = (step, start..start + random.random_range(60..570));
        let (mut below, mut count) = (0.0, 0);
        let unlucky = [0.01, 0.05, 0.25, 0.5, 1.0].map(|weight: f64| {
            let users = (weight - std::mem::replace(&mut below, weight)) * f64::from(10 * rate);
            count += binomial(&mut random, users.round() as u64, 2.0 * case.base_failures);
            count
        });
        let shares =
            [1.0, 3.0].map(|factor| [80.0 * (1.0 + case.slower), 80.0].map(|median| bucket_shares(median * factor)));
        Self {
            seed,
            rate,
            case,
            random,
            step: 0,
            second: 0,
            outage,
            bursting: [false; 2],
            unlucky,
            shares,
            throttle: 1.0,
            elapsed: 0,
            harm: 0.0,
        }
    }

    pub fn begin(&mut self, step: usize) {
        (self.step, self.second, self.random) =
            (step, 0, SmallRng::seed_from_u64(self.seed + 1_000_000 * (step as u64 + 1)));
    }

    pub fn take(&mut self, seconds: u32) -> Sample {
        let mut sample = Sample { seconds: seconds.into(), ..Sample::default() };
        for _ in 0..seconds {
            let (case, weight) = (self.case, WEIGHTS[self.step]);
            let down = case.shared_outage && self.step == self.outage.0 && self.outage.1.contains(&self.second);
            let unlucky = [self.unlucky[self.step], self.unlucky[4] - self.unlucky[self.step]];
            for (side, (counts, users)) in
                [(&mut sample.canary, weight), (&mut sample.stable, 1.0 - weight)].into_iter().enumerate()
            {
                if let Some((gap, length)) = case.bursts {
                    self.bursting[side] ^=
                        self.random.random_bool(1.0 / if self.bursting[side] { length } else { gap });
                }
                let base = if case.sticky {
                    0.5 * unlucky[side] as f64 / (users * f64::from(10 * self.rate))
                } else {
                    case.base_failures
                };
                let failing = base
                    + 0.3 * f64::from(u8::from(down) + u8::from(self.bursting[side]))
                    + [case.added_failures, 0.0][side];
                let rate = f64::from(self.rate) * [weight * self.throttle, 1.0 - weight * self.throttle][side];
                let arrivals = |share: &f64| {
                    Poisson::new(rate * share).map_or(0, |poisson| poisson.sample(&mut self.random) as u64)
                };
                let latency = histogram(self.shares[usize::from(down)][side].iter().map(arrivals));
                let requests = latency.iter().map(|bucket| bucket.count).sum();
                counts.add(&Counts { requests, failures: binomial(&mut self.random, requests, failing), latency });
            }
            self.second += 1;
        }
        self.elapsed += seconds;
        self.harm +=
            sample.canary.requests as f64 * if self.case.slower > 0.0 { 1.0 } else { self.case.added_failures };
        sample
    }
}

/// With the default gates and a sample `every` so many seconds. `adjust` may change a sample, or the traffic to come.
pub fn judged(traffic: &mut Traffic, every: u32, mut adjust: impl FnMut(&mut Traffic, &Evidence, &mut Sample)) -> End {
    let mut evidence = Evidence::default();
    for (step, longest) in [300, 300, 300, 1800].into_iter().enumerate() {
        next_step(&mut evidence);
        traffic.begin(step);
        for time in (every..=longest).step_by(every as usize) {
            let mut sample = traffic.take(every);
            adjust(traffic, &evidence, &mut sample);
            weigh(&mut evidence, &sample, 0.5);
            match verdict(&evidence) {
                Verdict::Fine if time >= 60 => break,
                Verdict::Worse { .. } => return End::Aborted,
                _ => {}
            }
        }
    }
    if verdict(&evidence) == Verdict::Fine { End::Promoted } else { End::Held }
}
