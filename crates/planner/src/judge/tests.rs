use jiff::Timestamp;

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
            let (canary, stable) = (Tally { requests: nc, bad: xc }, Tally { requests: ns, bad: xs });
            bet(&mut signal, bets::FAILURES, canary, stable, Stake::of(&Sample::default(), 0.5));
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
    assert!((latency::above(&both, latency::tolerated(cut)).bad - 26.0).abs() < 1e-6);
}

#[test]
fn a_second_without_both_versions_is_no_evidence() {
    let mut evidence = Evidence::default();
    let dead = Counts { requests: 50, failures: 50, ..Counts::default() };
    (0..100).for_each(|_| weigh(&mut evidence, &Sample { canary: dead.clone(), ..Sample::default() }, 0.5));
    assert_eq!((verdict(&evidence, Routing::AtRandom), &evidence.failures), (None, &Signal::default()));
}

fn counts(requests: u64, failures: u64) -> Counts {
    Counts { requests, failures, ..Counts::default() }
}

fn at(second: i64, canary: Counts, stable: Counts) -> Sample {
    Sample { at: Timestamp::from_second(second).unwrap(), seconds: 1.0, canary, stable, ..Sample::default() }
}

#[test]
fn a_verdict_has_the_numbers_since_the_fault_began() {
    let mut evidence = Evidence::default();
    (1..=60).for_each(|second| weigh(&mut evidence, &at(second, counts(50, 0), counts(1000, 1)), 0.5));
    weigh(&mut evidence, &at(61, counts(50, 25), counts(1000, 1)), 0.5);
    let saw = "failures 50.0% against 0.1% on stable, in 50 requests since 1970-01-01T00:01:00Z".to_owned();
    assert_eq!(verdict(&evidence, Routing::AtRandom), Some(Verdict::Alarm(saw)));
    assert_eq!(verdict(&evidence, Routing::ByPods), None);
}

#[test]
fn a_rare_broken_operation_holds_the_gate_until_it_is_named() {
    let mut evidence = Evidence::default();
    let timed = |requests, failures| Counts { latency: histogram([0, requests]), ..counts(requests, failures) };
    for second in 1..=100 {
        let mut sample = at(second, timed(2000, 1), timed(2000, 0));
        sample.operations.insert("refund".into(), [counts(1, 1), counts(1, 0)]);
        sample.operations.insert("list".into(), [counts(1999, 0), counts(1999, 0)]);
        weigh(&mut evidence, &sample, 0.5);
        assert!(!passes(&evidence, Standard::Fine));
        if let Some(Verdict::Alarm(saw)) = verdict(&evidence, Routing::AtRandom) {
            return assert!(saw.starts_with("failures of `refund` 100.0% against 0.0% on stable"), "{saw}");
        }
    }
    panic!("{evidence:?}");
}

#[test]
fn a_burst_in_one_operation_does_not_lengthen_the_retest() {
    let mut evidence = Evidence::default();
    let timed = |requests, failures| Counts { latency: histogram([0, requests]), ..counts(requests, failures) };
    let sample = |second, canary: Counts| {
        let operations = [("list".to_owned(), [canary.clone(), timed(500, 0)])].into();
        Sample { operations, ..at(second, canary, timed(500, 0)) }
    };
    weigh(&mut evidence, &sample(1, timed(500, 500)), 0.5);
    withdrawal::withdraw(&mut evidence);
    (100..160).for_each(|second| weigh(&mut evidence, &sample(second, timed(3, 0)), 0.5));
    assert!(passes(&evidence, Standard::Fair));
}

#[test]
fn a_scanner_and_a_few_more_refusals_are_no_fault() {
    let mut evidence = Evidence::default();
    let refused = |client_errors| Counts { client_errors, latency: histogram([0, 100]), ..counts(100, 0) };
    for second in 1..=600 {
        let scanned = if second % 100 < 30 { 60 } else { 0 };
        weigh(&mut evidence, &at(second, refused(scanned + 2), refused(scanned + 1)), 0.5);
        assert_eq!(verdict(&evidence, Routing::AtRandom), None);
    }
    assert!(passes(&evidence, Standard::Fine));
}

#[test]
fn only_the_pod_faults_that_stable_does_not_share_count() {
    let fault =
        |second| laneway_api::evidence::PodFault { at: Timestamp::from_second(second).unwrap(), what: "a".into() };
    let verdict = |canary: &[i64], stable: &[i64]| {
        let mut evidence = laneway_api::evidence::PodEvidence { since: fault(10).at, ..Default::default() };
        let [canary, stable] = [canary, stable].map(|seconds| seconds.iter().copied().map(fault).collect());
        let faults = pods::Faults { canary, stable };
        (0..2).for_each(|_| pods::weigh(&mut evidence, &faults));
        (pods::verdict(&evidence).is_some(), pods::doubt(&evidence).is_some())
    };
    assert_eq!(verdict(&[20, 30, 50], &[]), (true, true));
    assert_eq!(verdict(&[20, 30, 50], &[21, 31, 51]), (false, false));
    assert_eq!(verdict(&[20, 21, 22], &[]), (false, true));
    assert_eq!(verdict(&[1, 3, 9], &[]), (false, false));
}

#[test]
fn a_comparison_needs_a_steady_difference_beyond_its_tolerance() {
    use laneway_api::{
        check::{Better, Comparison},
        evidence::Finding,
    };
    let found = |better, canary: &[f64]| {
        let (mut differences, by) = (Vec::new(), Comparison { better, tolerance: None });
        canary.iter().map(|value| comparison::weigh(&mut differences, by, *value, 100.0).0).last().unwrap()
    };
    assert_eq!(found(Better::Lower, &[150.0, 152.0, 149.0, 151.0, 150.0]), Finding::Breach);
    assert_eq!(found(Better::Higher, &[150.0, 152.0, 149.0]), Finding::Pass);
    assert_eq!(found(Better::Lower, &[104.0, 103.0, 105.0]), Finding::Pass);
    assert_eq!(found(Better::Lower, &[100.0, 100.0, 190.0, 100.0, 100.0]), Finding::Counted);
    assert_eq!(found(Better::Higher, &[0.0; 5]), Finding::Breach);
}

/// Of 400 seeded releases at each rate, sampled every second and every 15, the percentages that end so.
fn percentages(case: Case, end: End) -> impl Iterator<Item = f64> {
    RATES.into_iter().flat_map(|rate| [(rate, 1), (rate, 15)]).map(move |(rate, every)| {
        (0..400).filter(|seed| judged(&mut Traffic::new(*seed, rate, case), every) == end).count() as f64 / 4.0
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

#[test]
fn a_cold_start_and_long_bursts_are_forgiven() {
    assert!(percentages(Case { cold: 45, ..IDENTICAL }, End::Aborted).all(|aborted| aborted <= 2.0));
    let bursts = Case { bursts: Some((900.0, 30.0)), ..IDENTICAL };
    assert!(percentages(bursts, End::Aborted).step_by(2).all(|aborted| aborted <= 5.0));
}

#[test]
fn a_canary_that_refuses_everything_or_fails_only_under_load_is_always_aborted() {
    let under_load = Case { under_load: true, added_failures: 0.3, ..IDENTICAL };
    for case in [Case { added_client_errors: 1.0, ..IDENTICAL }, under_load] {
        assert!(percentages(case, End::Aborted).all(|aborted| aborted == 100.0));
    }
}
