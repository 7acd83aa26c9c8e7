//! The course of a release, under load.

use crate::support::*;

#[test]
fn adoption_restarts_nothing_and_deletion_at_rest_leaves_no_trace() {
    let mut shop = Shop::new("adoption", 50);
    shop.deployment.put(&["spec", "replicas"], 20);
    let rollout = shop.rollout.take();
    shop.apply();
    let pods = until("twenty pods", || shop.pods("v1"), |pods| pods.len() == 20);
    let (load, before) = (shop.load(), shop.get("deployments/shop"));

    shop.send("apply", &[rollout]).ok();
    shop.laneway("status shop --wait --timeout 2m").ok();
    assert_eq!(shop.get("deployments/shop").label(MANAGED), Some("shop"), "labelled before it is healthy");
    shop.assert_nothing_is_left();
    shop.kubectl("delete lro shop").ok();

    let after = until("the labels to go", || shop.get("deployments/shop"), |after| after.label(MANAGED).is_none());
    assert_eq!((&after["spec"], &after["metadata"]["labels"]), (&before["spec"], &before["metadata"]["labels"]));
    assert_eq!(after["metadata"]["generation"], before["metadata"]["generation"]);
    assert_eq!(shop.pods("v1"), pods);
    load.end();
}

#[test]
fn a_promotion_keeps_the_tested_pods_and_every_other_selector_stays_on_stable() {
    let mut shop = Shop::new("promotion", 50);
    shop.deployment.put(&["spec", "replicas"], 3);
    shop.rollout.put(&["spec", "steps"], json!([testers(), {"pause": {}}, {"setWeight": 10}, {"pause": {}}]));
    shop.route = route(&shop.namespace, vec![rule("/", "shop", 80), rule("/admin", "shop", 81)]);
    let budget = json!({"minAvailable": 2, "selector": {"matchLabels": {"app": "shop"}}});
    let budget =
        json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "shop"}, "spec": budget});
    shop.others = vec![service("second", "shop"), budget];
    shop.start();
    let load = shop.load();
    let direct = Load::on("pinned", &[shop.direct("shop", 80), shop.direct("second", 80)]);

    shop.release("v2");
    await_versions(&shop.as_tester("/"), &["v2"]);
    assert_eq!(sample(&shop.as_tester("/admin"), 20).versions(), ["v2 admin"]);
    assert_eq!(sample(&shop.routed("/admin"), 20).versions(), ["v1 admin"]);
    let healthy = || shop.get("poddisruptionbudgets/shop")["status"]["currentHealthy"].clone();
    until("a budget that counts stable alone", healthy, |healthy| *healthy == 3);

    shop.laneway("promote shop").ok();
    shop.await_status("10%", |status| status["step"] == 4 && status["phase"] == "Paused" && status["weight"] == 10);
    await_share(&shop.routed("/admin"), "v2 admin", 10);
    assert_eq!(sample(&shop.as_tester("/"), 50).versions(), ["v2"], "the weight leaves the header route alone");
    assert!(direct.end().iter().all(|tally| tally.versions() == ["v1"]));
    let columns = shop.kubectl("get lro").ok().out;
    assert!(columns.contains("Paused") && columns.contains("laneway promote"), "{columns}");
    let weight = format!("laneway_rollout_weight_percent{{namespace=\"{}\",rollout=\"shop\"}} 10", shop.namespace);
    assert!(metrics(&leader()).contains(&weight));

    let tested = shop.pods("v2");
    run(&format!("kubectl laneway promote shop -n {}", shop.namespace), "").ok();
    let done: Value = shop.laneway("status shop --wait --timeout 2m -o json").ok().out.parse().unwrap();
    shop.await_rest("v2");
    assert!(tested.len() == 2 && shop.pods("v2").is_superset(&tested));
    assert_eq!(shop.list("replicasets").len(), 2, "no twin of the canary is left");
    let past = &done["status"]["history"][0];
    let me = kubectl("auth whoami -o jsonpath={.status.userInfo.username}").ok().out;
    assert_eq!((past["result"].text(), past["commands"][1]["by"].text()), ("Promoted", me.as_str()));
    let reasons = Vec::from_iter(shop.list("events").iter().map(|event| event["reason"].text().to_owned()));
    assert!(["Paused", "CommandApplied", "Promoting"].iter().all(|reason| reasons.contains(&reason.to_string())));

    // The Deployment's own history is whole, and going back takes no steps.
    shop.kubectl("rollout undo deployment/shop").ok();
    shop.await_rest("v1");
    load.end();
}

#[test]
fn an_aborted_deployment_stays_held_until_git_is_reverted() {
    let mut shop = Shop::new("abort", 50);
    shop.start();
    let (load, stable) = (shop.load(), shop.pods("v1"));
    shop.release("v2");
    await_versions(&shop.routed("/"), &["v1", "v2"]);

    shop.laneway("abort shop").ok();
    shop.laneway("status shop --wait --timeout 2m").refused("aborted by");
    let slices = shop.list("endpointslices");
    let mut serving =
        slices.iter().flat_map(|slice| slice["endpoints"].items()).filter(|one| one["conditions"]["serving"] == true);
    assert!(
        serving.all(|one| stable.contains(one["targetRef"]["name"].text())),
        "the unpinned Service lists a leaving pod"
    );
    shop.assert_traffic_is_theirs();
    assert_eq!(sample(&shop.as_tester("/"), 30).versions(), ["v1"]);
    let resumed = shop.kubectl("rollout resume deployment/shop").ok();
    assert!(resumed.err.contains("stays paused") && resumed.err.contains("laneway status shop"), "{resumed:?}");
    assert_eq!(shop.get("deployments/shop")["spec"]["paused"], true);

    shop.laneway("retry shop").ok();
    shop.await_phase("Paused");
    shop.set_version("v1");
    shop.apply();
    shop.await_rest("v1");
    assert_eq!(shop.pods("v1"), stable);
    assert_eq!(shop.status()["history"].items().len(), 2, "going back to stable is no release");
    assert_eq!(load.end()[1].versions(), ["v1"]);
}

#[test]
fn a_third_revision_returns_the_traffic_first_and_starts_at_the_first_step() {
    let mut shop = Shop::new("third", 75);
    shop.start();
    let load = shop.load();
    shop.release("v2");
    await_versions(&shop.routed("/"), &["v1", "v2"]);
    shop.release("v3");
    await_versions(&shop.routed("/"), &["v1", "v3"]);
    assert_eq!((shop.status()["history"][0]["result"].text(), shop.pods("v2").len()), ("Superseded", 0));

    // However many arrive, there is one managed rule.
    for version in ["v4", "v5", "v6", "v7"] {
        shop.set_version(version);
        shop.apply();
        assert!(shop.get("httproutes/shop")["spec"]["rules"].items().len() <= 2);
    }
    await_versions(&shop.as_tester("/"), &["v7"]);
    shop.await_phase("Paused");
    let tested = shop.pods("v7");
    shop.promote("v7");
    assert_eq!(shop.pods("v7"), tested);
    load.end();
}

#[test]
fn deleting_the_rollout_in_any_way_aborts_and_ships_nothing() {
    let mut shop = Shop::new("deletion", 50);
    shop.start();
    let (load, stable) = (shop.load(), shop.pods("v1"));
    for cascade in ["foreground", "orphan", "background"] {
        shop.release("v2");
        shop.kubectl(&format!("delete rollout shop --cascade={cascade} --timeout 2m")).ok();
        shop.assert_traffic_is_theirs();
        let deployment = shop.get("deployments/shop");
        assert_eq!((deployment.label(MANAGED), &deployment["spec"]["paused"]), (None, &json!(true)));
        assert_eq!(shop.pods(""), stable);
        assert!(shop.get("configmaps/laneway-shop").is_null());
    }
    eventually("an Event that reports the hold", || {
        shop.list("events").iter().any(|one| one["reason"] == "LeftPaused")
    });
    // A sync of the same manifest leaves it held, and says so. The next template rolls out.
    let synced = shop.send("replace", std::slice::from_ref(&shop.deployment)).ok();
    assert!(synced.err.contains("was never released"), "{synced:?}");
    assert_eq!(shop.get("deployments/shop")["spec"]["paused"], true);
    assert_eq!(load.end()[1].versions(), ["v1"]);
    shop.set_version("v3");
    shop.send("apply", std::slice::from_ref(&shop.deployment)).ok();
    until("the next template", || (shop.pods("v3").len(), shop.pods("").len()), |pods| *pods == (2, 2));
    assert!(!shop.get("deployments/shop")["metadata"]["labels"].to_string().contains("laneway"));
}

#[test]
fn deletion_finishes_when_the_workload_and_the_route_are_gone() {
    let mut shop = Shop::new("gone", 50);
    shop.start();
    shop.release("v2");
    shop.kubectl("delete httproute/shop").ok();
    shop.await_status("a weight that no route carries", |status| status["phase"] == "Blocked" && status["weight"] == 0);
    shop.kubectl("delete deployment/shop rollout/shop --timeout 2m").ok();
    assert!(shop.get("configmaps/laneway-shop").is_null());
    eventually("no ReplicaSet", || shop.list("replicasets").is_empty());
    shop.assert_traffic_is_theirs();
}

#[test]
fn a_canary_that_never_gets_ready_is_aborted_at_the_deadline() {
    let mut shop = Shop::new("deadline", 50);
    shop.rollout.put(&["spec", "progressDeadline"], "8s");
    shop.start();
    let load = shop.load();
    shop.set_version("sick");
    shop.apply();
    shop.laneway("status shop --wait --timeout 2m").refused("no progress in 8s");
    assert!(load.end().iter().all(|tally| tally.versions() == ["v1"]));
}

#[test]
fn the_header_route_is_back_once_a_lost_canary_pod_is_replaced() {
    let mut shop = Shop::new("eviction", 50);
    shop.start();
    shop.release("v2");
    let lost = shop.pods("v2").pop_first().unwrap();
    shop.kubectl(&format!("delete pod {lost}")).ok();
    await_versions(&shop.as_tester("/"), &["v2"]);
    await_versions(&shop.routed("/"), &["v1", "v2"]);
}

#[test]
fn without_a_router_pod_counts_give_the_share() {
    let mut shop = Shop::new("unrouted", 50);
    shop.deployment.put(&["spec", "replicas"], 3);
    shop.rollout.remove(&["spec", "trafficRouting"]);
    shop.rollout.put(&["spec", "steps"], json!([{"setWeight": 20}, {"pause": {}}]));
    shop.start();
    let load = shop.load();
    shop.release("v2");
    let status = shop.status();
    assert_eq!((&status["weight"], &status["achievedWeight"]), (&json!(20), &json!(25)));
    await_versions(&shop.direct("shop", 80), &["v1", "v2"]);
    shop.assert_traffic_is_theirs();
    let tested = shop.pods("v2");
    shop.promote("v2");
    assert!(shop.pods("v2").is_superset(&tested));
    load.end();
}

#[test]
fn a_preview_service_leads_to_the_canary_alone() {
    let mut shop = Shop::new("preview", 50);
    shop.rollout.put(&["spec", "steps"], json!([{"pause": {}}]));
    shop.rollout.put(&["spec", "previewServiceRef", "name"], "made");
    shop.start();
    shop.release("v2");
    await_versions(&shop.direct("made", 81), &["v2 admin"]);
    assert_eq!(sample(&shop.routed("/"), 30).versions(), ["v1"]);

    shop.others.push(service("theirs", "shop"));
    shop.rollout.put(&["spec", "previewServiceRef", "name"], "theirs");
    shop.apply();
    await_versions(&shop.direct("theirs", 80), &["v2"]);
    shop.promote("v2");
}
