//! What `import` prints, unchanged, releases a version through real Traefik.

use crate::support::*;

const PROMETHEUS: &str = "http://prometheus.gateway:9090";

/// Puts the result in the place of the shop's manifests, and starts it.
fn switch(shop: &mut Shop, objects: &[Value]) {
    let printed: Value = run("laneway import -o json -f -", &list_of(objects)).ok().out.parse().unwrap();
    (shop.deployment, shop.service, shop.route, shop.rollout) = Default::default();
    for object in printed["items"].items().iter().cloned() {
        match (object["kind"].text(), object.key().name.as_str()) {
            ("Deployment", "shop") => shop.deployment = object,
            ("Rollout", "shop") => shop.rollout = object,
            // The lab has its Gateway.
            ("Gateway", _) => {}
            _ => shop.others.push(object),
        }
    }
    shop.start();
    await_versions(&shop.routed("/"), &["v1"]);
}

fn assert_promoted(shop: &Shop, load: Load) {
    shop.await_rest("v2");
    await_versions(&shop.routed("/"), &["v2"]);
    assert_eq!(load.end()[0].versions(), ["v1", "v2"]);
    assert!(shop.status()["history"].items().iter().any(|release| release["result"] == "Promoted"));
}

#[test]
fn an_argo_rollout_completes_a_release() {
    let mut shop = Shop::new("from-argo", 0);
    let mut rollout = deployment("shop", "v1", 1);
    rollout.put(&["apiVersion"], "argoproj.io/v1alpha1");
    rollout.put(&["kind"], "Rollout");
    let canary = yaml(
        "stableService: shop
canaryService: shop-next
scaleDownDelaySeconds: 3
trafficRouting:
  managedRoutes: [{name: testers}]
  plugins: {argoproj-labs/gatewayAPI: {httpRoute: shop}}
steps:
  - setHeaderRoute: {name: testers, match: [{headerName: x-tester, headerValue: {prefix: ye}}]}
  - setWeight: 30
  - analysis: {templates: [{templateName: served}], args: [{name: service, value: shop-next}]}
  - pause: {}",
    );
    rollout.put(&["spec", "strategy", "canary"], canary);
    let template = yaml(&format!(
        r#"apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata: {{name: served}}
spec:
  args: [{{name: service}}]
  metrics:
    - name: requests
      interval: 3s
      count: 2
      successCondition: result[0] > 0
      provider:
        prometheus:
          address: {PROMETHEUS}
          query: sum(traefik_service_requests_total{{service=~"{}-{{{{args.service}}}}-.+"}})"#,
        shop.namespace
    ));
    let mut both = rule("/", "shop", 80);
    both.put(&["backendRefs"], json!([{"name": "shop", "port": 80}, {"name": "shop-next", "port": 80, "weight": 0}]));
    let route = route(&shop.namespace, vec![both]);
    switch(&mut shop, &[rollout, template, route, service("shop", "shop"), service("shop-next", "shop")]);
    let load = shop.load();
    shop.release("v2");
    assert_eq!(shop.status()["step"], 4);
    await_versions(&shop.as_tester("/"), &["v2"]);
    await_versions(&shop.direct("shop-next", 80), &["v2"]);
    await_share(&shop.routed("/"), "v2", 30);
    shop.laneway("promote shop").ok();
    assert_promoted(&shop, load);
}

#[test]
fn an_argo_blue_green_rollout_moves_its_service_once_it_is_promoted() {
    let mut shop = Shop::new("from-blue-green", 0);
    let rollout = yaml(
        "apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: shop}
spec:
  replicas: 1
  workloadRef: {apiVersion: apps/v1, kind: Deployment, name: shop}
  strategy: {blueGreen: {activeService: shop, previewService: shop-next, autoPromotionEnabled: false}}",
    );
    let objects =
        [rollout, deployment("shop", "v1", 0), shop.route.clone(), shop.service.clone(), service("shop-next", "shop")];
    switch(&mut shop, &objects);
    let load = shop.load();
    shop.release("v2");
    await_versions(&shop.direct("shop-next", 80), &["v2"]);
    assert_eq!(sample(&shop.direct("shop", 80), 40).versions(), ["v1"]);
    shop.laneway("promote shop").ok();
    assert_promoted(&shop, load);
}

#[test]
fn a_flagger_canary_completes_a_release() {
    let mut shop = Shop::new("from-flagger", 0);
    let namespace = &shop.namespace;
    let canary = yaml(&format!(
        r#"apiVersion: flagger.app/v1beta1
kind: Canary
metadata: {{name: shop}}
spec:
  provider: gatewayapi:v1
  metricsServer: {PROMETHEUS}
  targetRef: {{apiVersion: apps/v1, kind: Deployment, name: shop}}
  service: {{port: 80, targetPort: http, hosts: [{namespace}.test], gatewayRefs: [{{name: public, namespace: gateway}}]}}
  analysis:
    interval: 10s
    threshold: 5
    stepWeights: [40]
    webhooks: [{{name: smoke, type: pre-rollout, url: "http://shop-canary.{namespace}/"}}]
    metrics:
      - name: served
        thresholdRange: {{min: 1}}
        query: sum(traefik_service_requests_total{{service=~"{{{{ namespace }}}}-{{{{ target }}}}-canary-.+"}})"#
    ));
    switch(&mut shop, &[deployment("shop", "v1", 1), canary]);
    let load = shop.load();
    shop.set_version("v2");
    shop.apply();
    shop.await_status("the weight", |status| status["weight"] == 40);
    shop.await_phase("Promoting");
    assert_promoted(&shop, load);
}

#[test]
fn a_kruise_rollout_completes_a_release() {
    let mut shop = Shop::new("from-kruise", 0);
    let rollout = yaml(
        "apiVersion: rollouts.kruise.io/v1beta1
kind: Rollout
metadata: {name: shop}
spec:
  workloadRef: {apiVersion: apps/v1, kind: Deployment, name: shop}
  strategy:
    canary:
      trafficRoutings: [{service: shop, gracePeriodSeconds: 1, gateway: {httpRouteName: shop}}]
      steps:
        - {replicas: 1, matches: [{headers: [{name: x-tester, type: RegularExpression, value: e}]}]}
        - {replicas: 1, traffic: 20%}",
    );
    // On Traefik the expression was looked for anywhere in the value.
    let mut gateway = json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "Gateway"});
    gateway.put(&["metadata"], json!({"name": "public", "namespace": "gateway"}));
    gateway.put(&["spec"], get("gateway", "gateways/public")["spec"].clone());
    let objects = [deployment("shop", "v1", 1), shop.service.clone(), shop.route.clone(), gateway, rollout];
    switch(&mut shop, &objects);
    let load = shop.load();
    shop.release("v2");
    await_versions(&shop.as_tester("/"), &["v2"]);
    await_versions(&shop.routed("/"), &["v1"]);
    shop.laneway("promote shop").ok();
    await_share(&shop.as_tester("/"), "v2", 20);
    shop.await_status("the last pause", |status| status["phase"] == "Paused" && status["step"] == 7);
    shop.laneway("promote shop").ok();
    assert_promoted(&shop, load);
}
