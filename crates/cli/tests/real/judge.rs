//! The judge on real Envoy: what it takes back, and what it forgives.

use std::sync::atomic::Ordering::Relaxed;

use crate::support::{Load, Site, until};

const JUDGED: &str = "stepWeights: [25]\n  analysis: {minDuration: 5s, compare: {rest: 3s}}";

async fn reaches(site: &Site, saying: &str) {
    until(saying, async || site.status().await["message"].as_str().unwrap().starts_with(saying)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_canary_and_one_that_answers_404_are_withdrawn_and_then_aborted() {
    let (site, _v1, v2) = Site::releasing("", JUDGED).await;
    let v3 = site.backend("v3", 9003).await;
    *v2.breaks.lock().unwrap() = Some(("/", 500));
    *v3.breaks.lock().unwrap() = Some(("/", 404));
    let _load = Load::start(&site.http, "GET", "/checkout", &[]);
    for (number, saw) in [(2, "failures 100.0% against 0.0%"), (3, "client errors 100.0% against 0.0%")] {
        site.deploy(number);
        site.run("status checkout --wait").await.expect(1, saw).expect(1, "in the retest after a withdrawal");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cold_canary_rests_without_traffic_across_a_restart_and_is_promoted() {
    let (mut site, _v1, v2) = Site::releasing("", &JUDGED.replace("3s", "1h")).await;
    v2.fails_one_in.store(3, Relaxed);
    let load = Load::start(&site.http, "GET", "/checkout", &[]);
    site.deploy(2);
    reaches(&site, "withdrawn, retest in 3600 s: failures ").await;
    site.kill();
    v2.fails_one_in.store(0, Relaxed);
    let due = site.status().await["release"]["withdrawal"]["retestAt"].take();
    site.start().await;
    until("the weight is confirmed", async || site.status().await["weight"] == 0).await;
    let status = site.status().await;
    assert!(status["phase"] == "Progressing" && status["release"]["withdrawal"]["retestAt"] == due, "{status}");
    site.run("promote checkout").await.expect(1, "the canary is withdrawn");
    let (served, fresh) = (v2.count(), Load::start(&site.http, "GET", "/checkout", &[]));
    fresh.reaches("v1").await;
    assert_eq!(v2.count(), served);

    site.edit("rest: 1h", "rest: 1s");
    reaches(&site, "retesting at ").await;
    site.run("status checkout --wait").await.expect(0, "v2 serves");
    assert_eq!(fresh.failures(), []);
    drop(load);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_burst_is_forgiven_and_a_failure_after_promotion_is_not() {
    let (site, _v1, v2) = Site::releasing("", &format!("{JUDGED}\n  postPromotion: {{duration: 1s}}")).await;
    let v3 = site.backend("v3", 9003).await;
    let _load = Load::start(&site.http, "GET", "/checkout", &[]);
    site.deploy(2);
    until("the gate says how far it is", async || site.status().await["message"].to_string().contains("to go")).await;
    v2.fails_one_in.store(2, Relaxed);
    reaches(&site, "withdrawn").await;
    v2.fails_one_in.store(0, Relaxed);
    site.run("status checkout --wait").await.expect(0, "v2 serves");

    let next = site.text().replace("duration: 1s}", "duration: 1h}").replace("revision: v2", "revision: v3");
    site.write("shop.yaml", &next.replace(":9002", ":9003"));
    reaches(&site, "the new version has all the traffic").await;
    v3.fails_one_in.store(1, Relaxed);
    site.run("status checkout --wait").await.expect(1, "v3 was aborted: failures ");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broken_operation_among_fifty_is_named() {
    let (site, _v1, v2) = Site::releasing("", &JUDGED.replace("[25]", "[50]")).await;
    let operation = |number| serde_json::json!({"name": format!("op{number}"), "path": {"type": "Exact", "value": format!("/checkout/{number}/")}});
    let spec =
        serde_json::json!({"targetRefs": [{"name": "checkout"}], "rest": Vec::from_iter((0..50).map(operation))});
    let api = serde_json::json!({"apiVersion": "laneway.dev/v1alpha1", "kind": "ApiSpec", "metadata": {"name": "shop"}, "spec": spec});
    site.write("api.yaml", &api.to_string());
    *v2.breaks.lock().unwrap() = Some(("/17/", 500));
    let caller = async |http: crate::support::Http| {
        for number in 0..50_000 {
            http.get(&format!("/checkout/{}/", number % 50)).await;
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    };
    let _callers: tokio::task::JoinSet<()> = (0..4).map(|_| caller(site.http.clone())).collect();
    site.deploy(2);
    site.run("status checkout --wait").await.expect(1, "v2 was aborted: failures of `op17` 100.0% against 0.0%");
}

#[tokio::test]
async fn validate_warns_of_a_gate_that_cannot_finish() {
    let site = Site::new();
    for (spec, saying) in [
        ("stepWeights: [0.01]", "at 0.01% the judge needs about 6111 requests a second"),
        ("stepWeights: [50]\n  analysis: {maxDuration: 3s}", "the judge takes 7s at any traffic"),
    ] {
        site.write_release("", spec);
        site.run("validate -f manifests").await.expect(0, saying);
    }
}
