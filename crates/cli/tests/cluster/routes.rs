//! The Gateway API back end.

use crate::support::*;

#[test]
fn two_releases_share_a_route_and_leave_its_other_rules_alone() {
    let mut shop = Shop::new("shared-route", 50);
    let mut rewritten = rule("/shop", "shop", 80);
    let rewrite = json!({"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": "/healthz"}});
    rewritten.put(&["filters"], json!([{"type": "URLRewrite", "urlRewrite": rewrite}]));
    let rules = vec![rule("/", "shop", 80), rule("/cart", "cart", 80), rule("/cart/admin", "cart", 81), rewritten];
    shop.route = route(&shop.namespace, rules);
    shop.others = vec![
        deployment("cart", "c1", 1),
        service("cart", "cart"),
        rollout("cart", json!([{"setWeight": 20}, {"pause": {}}])),
    ];
    shop.start();
    shop.laneway("status --wait --timeout 2m").ok();
    let load = Load::on(&shop.namespace, &[shop.routed("/"), shop.routed("/cart")]);

    shop.others[0] = deployment("cart", "c2", 1);
    shop.release("v2");
    await_share(&shop.routed("/cart/admin"), "c2 admin", 20);
    await_versions(&shop.as_tester("/"), &["v2"]);
    await_versions(&shop.as_tester("/cart"), &["c1", "c2"]);
    assert_eq!(sample(&shop.as_tester("/shop"), 10).versions(), [""], "the managed rule rewrites as its parent does");

    shop.laneway("abort shop").ok();
    shop.await_phase("Aborted");
    assert_eq!(sample(&shop.as_tester("/"), 30).versions(), ["v1"]);
    await_share(&shop.routed("/cart/admin"), "c2 admin", 20);
    shop.laneway("promote cart").ok();
    shop.laneway("status cart --wait --timeout 2m").ok();
    shop.assert_traffic_is_theirs();
    load.end();
}

#[test]
fn an_overlay_carries_the_weights_and_the_users_route_is_never_written() {
    let mut shop = Shop::new("overlay", 30);
    let managed = json!([{"name": "testers"}, {"name": "weights", "canaryRoute": true}]);
    shop.rollout.put(&["spec", "trafficRouting", "managedRoutes"], managed);
    shop.route = route(&shop.namespace, vec![rule("/", "shop", 80), rule("/admin", "shop", 81)]);
    shop.start();
    let load = shop.load();
    shop.release("v2");
    await_share(&shop.routed("/admin"), "v2 admin", 30);
    assert_eq!(sample(&shop.as_tester("/"), 30).versions(), ["v2"]);
    assert_eq!(shop.list("httproutes").len(), 2);
    shop.promote("v2");
    assert_eq!(shop.get("httproutes/shop")["metadata"]["generation"], 1);
    load.end();
}

#[test]
fn a_route_that_is_kept_leads_to_stable_until_the_rollout_goes() {
    let mut shop = Shop::new("lasting", 30);
    let managed = json!([{"name": "testers", "removeOnRolloutComplete": false}]);
    shop.rollout.put(&["spec", "trafficRouting", "managedRoutes"], managed);
    shop.start();
    let load = Load::on(&shop.namespace, &[shop.as_tester("/")]);
    shop.release("v2");
    shop.laneway("promote shop").ok();
    shop.laneway("status shop --wait --timeout 2m").ok();
    let rules = shop.get("httproutes/shop")["spec"]["rules"].items().to_vec();
    assert_eq!((rules.len(), &rules[0]["backendRefs"]), (2, &rules[1]["backendRefs"]));
    shop.kubectl("delete rollout shop --timeout 2m").ok();
    shop.assert_nothing_is_left();
    load.end();
}

#[test]
fn a_grpc_route_is_split_call_by_call() {
    let mut shop = Shop::new("grpc", 30);
    shop.route.put(&["kind"], "GRPCRoute");
    shop.route["spec"]["rules"][0].put(&["matches"], json!([{"method": {"type": "Exact", "service": "shop.Shop"}}]));
    shop.rollout.put(&["spec", "trafficRouting", "routeRefs"], json!([{"kind": "GRPCRoute", "name": "shop"}]));
    shop.start();
    let call = shop.routed("/shop.Shop/Buy") + "&grpc=true";
    let load = Load::on(&shop.namespace, &[shop.routed("/shop.Shop/List") + "&grpc=true"]);
    shop.release("v2");
    await_versions(&call, &["v1", "v2"]);
    await_versions(&(call + "&header=x-tester:yes"), &["v2"]);
    shop.promote("v2");
    load.end();
}

fn mirror() -> Value {
    json!([{"setMirrorRoute": {"name": "testers", "percentage": 0.01}}, {"setWeight": 0.01}, {"pause": {}}])
}

#[test]
fn a_step_that_traefik_would_get_wrong_blocks_the_whole_release() {
    let mut shop = Shop::new("refused", 30);
    shop.start();
    let load = shop.load();
    let managed = json!([{"name": "testers", "routeTemplate": {"filters": [{"type": "CORS", "cors": {}}]}}]);
    shop.rollout.put(&["spec", "trafficRouting", "managedRoutes"], managed);
    shop.rollout.put(&["spec", "steps"], json!([{"setWeight": 10}, testers()]));
    shop.apply();
    shop.await_blocked("Unsupported", "HTTPRouteCORS");
    shop.set_version("v2");
    shop.apply();
    shop.laneway("status shop --wait --timeout 2m").refused("spec.steps[1]");
    shop.assert_nothing_has_moved();
    assert!(load.end().iter().all(|tally| tally.versions() == ["v1"]));
}

/// No router serves this Gateway, so only the API server judges what is written.
#[test]
fn a_mirror_and_a_tiny_weight_are_written_for_a_class_that_has_them() {
    let mut shop = Shop::new("other-class", 30);
    let object = |kind: &str, name: &str, spec: Value| json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let listeners = json!([{"name": "web", "port": 80, "protocol": "HTTP"}]);
    shop.route["spec"]["parentRefs"] = json!([{"name": "own"}]);
    shop.route["spec"]["rules"] = json!([rule("/", "shop", 81)]);
    shop.rollout.put(&["spec", "steps"], mirror());
    shop.apply();
    shop.await_blocked("NotFound", "Gateway");
    shop.others = vec![
        object("GatewayClass", "other", json!({"controllerName": "example.com/other"})),
        object("Gateway", "own", json!({"gatewayClassName": "other", "listeners": listeners})),
    ];
    shop.start();
    shop.release("v2");
    let rules = shop.get("httproutes/shop")["spec"]["rules"].clone();
    let mirror = &rules[0]["filters"][0]["requestMirror"];
    assert_eq!((&mirror["fraction"]["numerator"], &mirror["backendRef"]["port"]), (&json!(100), &json!(81)));
    assert_eq!(Vec::from_iter(rules[1]["backendRefs"].items().iter().map(|one| one["weight"].clone())), [9999, 1]);
    assert_eq!(shop.status()["traffic"]["confirmation"], "Assumed");
    shop.promote("v2");
}

#[test]
fn a_field_that_the_api_server_would_drop_blocks_before_any_traffic_moves() {
    if std::env::var_os("LANEWAY_TEST_CRDS").is_none() {
        return not_checked("dropped fields, since the stand-in definitions drop none");
    }
    let mut shop = Shop::new("dropped", 30);
    let managed = json!([{"name": "testers", "routeTemplate": {"timeout": "5s"}}]);
    shop.rollout.put(&["spec", "trafficRouting", "managedRoutes"], managed);
    shop.start();
    shop.set_version("v2");
    shop.apply();
    shop.await_blocked("WriteRefused", "timeout");
    shop.assert_nothing_has_moved();
}
