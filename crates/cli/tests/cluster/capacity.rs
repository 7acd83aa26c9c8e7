//! Releases within a quota, and under Kubernetes' own autoscaler.

use std::collections::BTreeSet;

use crate::support::*;

#[test]
fn twenty_pods_are_released_within_a_quota_of_twenty_five() {
    let mut shop = Shop::new("quota", 50);
    shop.deployment.put(&["spec", "replicas"], 20);
    shop.deployment["spec"]["template"]["spec"]["containers"][0]["readinessProbe"]["periodSeconds"] = 3.into();
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}, "spec": {"hard": {"pods": "25"}}});
    shop.others.push(quota);
    shop.start();
    until("the quota's count", || shop.get("resourcequotas/team"), |quota| quota["status"]["used"]["pods"] == "20");
    let load = shop.load();
    shop.set_version("v2");
    shop.apply();
    shop.await_blocked("OverQuota", "set `stableScale: Shrink`");
    shop.assert_nothing_has_moved();

    shop.rollout.put(&["spec", "stableScale"], "Shrink");
    shop.apply();
    let await_phase = |phase: &str| {
        let look = || (shop.status()["phase"].take(), shop.pods("").len());
        until(phase, look, |(now, pods)| {
            assert!(*pods >= 20, "only {pods} pods are ready");
            now == phase
        });
    };
    await_phase("Paused");
    assert_eq!((shop.pods("v1").len(), shop.pods("v2").len()), (15, 10));
    await_share(&shop.routed("/"), "v2", 50);
    shop.give("Abort");
    await_phase("Aborted");
    assert_eq!(shop.pods("v1").len(), 20);
    shop.laneway("retry shop").ok();
    await_phase("Paused");
    shop.laneway("promote shop").ok();
    await_phase("Healthy");
    shop.await_rest("v2");
    load.end();
}

/// The lab has no cgroups to measure. With this definition, the API server serves the metrics that a test writes.
const POD_METRICS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pods.metrics.k8s.io
  annotations: {api-approved.kubernetes.io: 'unapproved, a stand-in for tests'}
spec:
  group: metrics.k8s.io
  scope: Namespaced
  names: {kind: PodMetrics, plural: pods, singular: podmetrics}
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";

/// Two pods, each of which asks for 100 units, under an autoscaler that aims at half of that.
fn autoscaled(name: &str, resource: &str) -> Shop {
    let mut shop = Shop::new(name, 100);
    run("kubectl apply --server-side -f -", POD_METRICS).ok();
    run("await-definitions pods.metrics.k8s.io", "").ok();
    let requests = json!({"requests": {"cpu": "100m", "memory": "100Mi"}});
    shop.deployment["spec"]["template"]["spec"]["containers"][0]["resources"] = requests;
    shop.start();
    // The autoscaler has the size from now on.
    shop.deployment.remove(&["spec", "replicas"]);
    shop.send("apply set-last-applied", std::slice::from_ref(&shop.deployment)).ok();
    let metric = json!({"type": "Resource", "resource": {"name": resource, "target": {"type": "Utilization", "averageUtilization": 50}}});
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "shop"});
    let spec = json!({"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 10, "metrics": [metric]});
    let scaler = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "shop"}, "spec": spec});
    shop.others.push(scaler);
    shop.apply();
    shop
}

/// Keeps reporting that each ready pod uses `usage(pods)`, until the autoscaler has seen that and `holds`. Returns its size then.
fn report_until(shop: &Shop, usage: impl Fn(u64) -> u64, holds: impl Fn(&Value) -> bool) -> Value {
    let mut reported = BTreeSet::new();
    let look = || {
        let pods = shop.pods("");
        let used = usage(pods.len() as u64);
        if pods != reported {
            let container =
                json!({"name": "shop", "usage": {"cpu": format!("{used}m"), "memory": format!("{used}Mi")}});
            let metrics = |pod: &String| {
                let metadata = json!({"name": pod, "labels": {"app": "shop"}});
                json!({"apiVersion": "metrics.k8s.io/v1beta1", "kind": "PodMetrics", "metadata": metadata, "timestamp": "2100-01-01T00:00:00Z", "window": "1s", "containers": [container]})
            };
            shop.send("apply", &Vec::from_iter(pods.iter().map(metrics))).ok();
            reported = pods;
        }
        (shop.get("horizontalpodautoscalers/shop")["status"].take(), used)
    };
    let has_seen = |(status, used): &(Value, u64)| {
        status["currentMetrics"][0]["resource"]["current"]["averageUtilization"] == *used && holds(status)
    };
    until("the autoscaler", look, has_seen).0["desiredReplicas"].take()
}

#[test]
fn an_autoscaler_on_memory_stays_put() {
    let mut shop = autoscaled("hpa-memory", "memory");
    assert_eq!(report_until(&shop, |_| 45, |_| true), 2);
    let load = shop.load();
    shop.release("v2");
    assert_eq!(shop.pods("").len(), 4);
    // On four pods, that would ask for four.
    assert_eq!(report_until(&shop, |_| 42, |_| true), 2);
    assert_eq!(shop.send("diff", &shop.manifests()).ok().out, "");
    shop.promote("v2");
    let scaler = until(
        "the edit to go",
        || shop.get("horizontalpodautoscalers/shop"),
        |found| found.label("laneway.dev/edited").is_none(),
    );
    assert!(
        shop.others[0]["spec"].is_within(&scaler["spec"]) && scaler["status"]["lastScaleTime"].is_null(),
        "{scaler}"
    );
    load.end();
}

#[test]
fn an_autoscaler_on_cpu_follows_a_surge_beside_a_canary_that_is_pending() {
    let mut shop = autoscaled("hpa-cpu", "cpu");
    assert_eq!(report_until(&shop, |pods| 100 / pods, |_| true), 2);
    let load = shop.load();
    shop.deployment.put(&["spec", "template", "spec", "nodeSelector", "no-such-label"], "true");
    shop.rollout.put(&["spec", "steps"], json!([{"setWeight": 100}, {"pause": {}}]));
    shop.apply();
    until("two Pending pods", || shop.list("pods").len(), |pods| *pods == 4);
    assert_eq!(
        report_until(&shop, |pods| 180 / pods, |status| status["currentReplicas"] == 4 && shop.pods("").len() == 4),
        4
    );

    shop.deployment.remove(&["spec", "template", "spec", "nodeSelector"]);
    shop.rollout.put(&["spec", "steps"], steps(50));
    shop.release("v2");
    assert_eq!(report_until(&shop, |pods| 360 / pods, |status| status["currentReplicas"] == 8), 8);
    until("both versions to follow", || (shop.pods("v1").len(), shop.pods("v2").len()), |pods| *pods == (8, 4));
    load.end();
}
