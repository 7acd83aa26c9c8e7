use super::{
    traffic::{Case, End, IDENTICAL, RATES, Traffic, histogram, judged},
    *,
};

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
            bet(&mut signal, Tally { requests: nc, bad: xc }, Tally { requests: ns, bad: xs }, Stake::of(1.0, 0.5));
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

/// Of 400 seeded releases at each rate, sampled every second and every 15, the percentages that end so.
fn percentages(case: Case, end: End) -> impl Iterator<Item = f64> {
    RATES.into_iter().flat_map(|rate| [(rate, 1), (rate, 15)]).map(move |(rate, every)| {
        (0..400).filter(|seed| judged(&mut Traffic::new(*seed, rate, case), every, |_, _, _| {}) == end).count() as f64
            / 4.0
    })
}

#[test]
fn identical_versions_are_promoted_all_but_one_time_in_a_hundred() {
    assert!(percentages(IDENTICAL, End::Promoted).all(|promoted| promoted >= 99.0));
}

#[test]
fn an_outage_of_both_versions_rolls_back_at_most_one_in_a_hundred() {
    assert!(percentages(Case { shared_outage: true, ..IDENTICAL }, End::Aborted).all(|aborted| aborted <= 1.0));
}

#[test]
fn half_a_point_more_failures_is_missed_at_most_one_time_in_twenty() {
    assert!(percentages(Case { added_failures: 0.005, ..IDENTICAL }, End::Promoted).all(|promoted| promoted <= 5.0));
}

#[test]
fn a_canary_half_again_as_slow_is_missed_at_most_one_time_in_a_hundred() {
    assert!(percentages(Case { slower: 0.5, ..IDENTICAL }, End::Promoted).all(|promoted| promoted <= 1.0));
}
