use std::collections::BTreeMap;

use laneway_manifest::Manifests;
use proptest::{collection::vec, option, prelude::*};
use serde_json::{Value, json};

use super::*;
use crate::request::Request;

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "laneway.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Its destination, its caller, its path and its backends with their weights.
type Written = (usize, Option<usize>, Option<usize>, Vec<(usize, u32)>);

/// The share of each Service, by following the splits as the manual says.
fn followed(
    splits: &[&Written],
    at: usize,
    (caller, path): (usize, usize),
    share: f64,
    shares: &mut BTreeMap<String, f64>,
) {
    let applies = |split: &&&Written| {
        split.0 == at && split.1.is_none_or(|one| one == caller) && split.2.is_none_or(|one| one == path)
    };
    let Some((.., backends)) = splits.iter().filter(applies).min_by_key(|split| (split.1.is_none(), split.2.is_none()))
    else {
        return *shares.entry(format!("s{at}")).or_default() += share;
    };
    let total: u32 = backends.iter().map(|(_, weight)| weight).sum();
    for (backend, weight) in backends.iter().filter(|(_, weight)| *weight > 0) {
        followed(splits, *backend, (caller, path), share * f64::from(*weight) / f64::from(total), shares);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_routes_of_any_splits_do_what_following_them_does(
        splits in vec((0..4_usize, option::of(0..2_usize), option::of(0..2_usize), vec((0..4_usize, 0..4_u32), 1..3)), 0..7),
    ) {
        let workload = |at| object("StaticWorkload", &format!("s{at}"), json!({"revision": "v", "endpoints": ["a:1"], "sidecar": {"outbound": "127.0.0.1:1"}}));
        let group = object("HTTPRouteGroup", "g", json!({"matches": ([0, 1].map(|at| json!({"name": format!("p{at}"), "path": {"value": format!("/p{at}")}})))}));
        let split = |(index, (destination, caller, path, backends)): (usize, &Written)| object("TrafficSplit", &format!("t{index}"), json!({
            "destinationRef": {"name": format!("s{destination}")},
            "sourceRefs": Vec::from_iter(caller.map(|at| json!({"name": format!("s{at}")}))),
            "ruleRefs": Vec::from_iter(path.map(|at| json!({"name": "g", "sectionName": format!("p{at}")}))),
            "backendRefs": Vec::from_iter(backends.iter().map(|(at, weight)| json!({"name": format!("s{at}"), "weight": weight}))),
        }));
        let (manifests, mut problems) = Manifests::of((0..4).map(workload).chain([group]).chain(splits.iter().enumerate().map(split)));
        let topology = Topology::read(&manifests, Site::Local, &mut problems);
        let is_sound = |(index, _): &(usize, &Written)| problems.iter().all(|problem| problem.object.as_ref().unwrap().key.name != format!("t{index}"));
        let sound = Vec::from_iter(splits.iter().enumerate().filter(is_sound).map(|(_, split)| split));
        for (caller, workload) in manifests.workloads.values().enumerate().take(3) {
            let proxy = topology.sidecar(&topology.sidecar_of(workload).unwrap(), &[], &mut Vec::new());
            for (called, path) in (0..4).flat_map(|called| (0..3).map(move |path| (called, path))) {
                let mut expected = BTreeMap::new();
                followed(&sound, called, (caller, path), 100.0, &mut expected);
                let request = Request::new("GET", &format!("http://s{called}/p{path}"), &[]).unwrap();
                let backends = explain_call(&proxy, &[], &request).unwrap().backends;
                prop_assert_eq!(backends.len(), expected.len());
                prop_assert!(backends.iter().all(|one| (one.weight.percent() - expected[&one.service]).abs() < 1e-3), "{backends:?}, not {expected:?}");
            }
        }
    }
}

#[test]
fn of_several_that_are_refused_together_only_the_faulty_one_is_set_aside() {
    let ids = ["a", "bad", "c", "old"].map(|name| ObjectId::new("HTTPRoute", &Key::new("n", name)));
    let mut trials = Trials::default();
    for number in 1..10 {
        ids.iter().for_each(|id| _ = trials.offer(id, &2, number, || Some(if id.key.name == "old" { 2 } else { 1 })));
        let is_in =
            |id: &&ObjectId| matches!(trials.outcome(id), Some(TrialOutcome::Offered(_) | TrialOutcome::Proven));
        let published = Vec::from_iter(ids.iter().filter(is_in).cloned());
        assert!(published.contains(&ids[3]), "what is known to be good is never taken out");
        if published.contains(&ids[1]) {
            assert!(trials.refused(number, &published, "why"));
        } else {
            trials.accepted(number, &published);
            trials.admit_next(number + 1);
        }
    }
    let verdicts = ids.each_ref().map(|id| (trials.outcome(id).unwrap().clone(), *trials.good(id).unwrap()));
    assert_eq!(
        verdicts,
        [
            (TrialOutcome::Proven, 2),
            (TrialOutcome::Refused("why".into()), 1),
            (TrialOutcome::Proven, 2),
            (TrialOutcome::Proven, 2)
        ]
    );
}
