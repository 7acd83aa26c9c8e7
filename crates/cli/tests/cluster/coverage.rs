//! A release covers all that leads to its Service, and the canary has all that is attached to it.

use crate::support::*;

fn istio(kind: &str, spec: Value) -> Value {
    json!({"apiVersion": "networking.istio.io/v1", "kind": kind, "metadata": {"name": "shop"}, "spec": spec})
}

fn subsets(subsets: &[(&str, &str)]) -> Value {
    let subset = |(name, version): &(&str, &str)| json!({"name": name, "labels": {"version": version}});
    istio("DestinationRule", json!({"host": "shop", "subsets": Vec::from_iter(subsets.iter().map(subset))}))
}

fn behind_istio(name: &str, subsets: &[&str]) -> Shop {
    let mut shop = Shop::new(name, 50);
    let to = |subset: &&str| json!({"destination": {"host": "shop", "subset": subset}, "weight": 100 / subsets.len()});
    let rule = json!({"route": Vec::from_iter(subsets.iter().map(to))});
    shop.route = istio("VirtualService", json!({"hosts": ["shop"], "http": [rule]}));
    shop.rollout.put(&["spec", "trafficRouting", "routeRefs"], json!([{"kind": "VirtualService", "name": "shop"}]));
    shop.deployment.put(&["spec", "template", "metadata", "labels", "version"], "v1");
    shop
}

/// The ready pods that Istio would find in a subset.
fn pods_in(shop: &Shop, subset: &str) -> Vec<String> {
    let rule = shop.get("destinationrules/shop");
    let subset = rule["spec"]["subsets"].items().iter().find(|one| one["name"] == subset).unwrap();
    let selector = shop.get("services/shop")["spec"]["selector"].take();
    let is_in =
        |pod: &Value| [&subset["labels"], &selector].iter().all(|one| one.is_within(&pod["metadata"]["labels"]));
    let version = |pod: Value| pod["spec"]["containers"][0]["env"][0]["value"].text().to_owned();
    shop.list("pods").into_iter().filter(|pod| is_ready(pod) && is_in(pod)).map(version).collect()
}

#[test]
fn a_subset_never_loses_its_pods_when_the_version_label_moves() {
    let mut shop = behind_istio("subset", &["current"]);
    shop.others = vec![subsets(&[("current", "v1")])];
    shop.start();
    shop.deployment.put(&["spec", "template", "metadata", "labels", "version"], "v2");
    shop.set_version("v2");
    shop.apply();
    shop.await_blocked("SelectorMismatch", "would be empty once the new version is promoted");

    shop.others = vec![subsets(&[("current", "v2")])];
    shop.apply();
    shop.await_phase("Paused");
    assert_eq!(pods_in(&shop, "current"), ["v1", "v1"]);
    shop.laneway("abort shop").ok();
    shop.await_phase("Aborted");
    shop.apply();
    assert_eq!(pods_in(&shop, "current"), ["v1", "v1"]);
    assert_eq!(shop.send("diff", &shop.manifests()).ok().out, "");

    shop.laneway("retry shop").ok();
    shop.await_phase("Paused");
    shop.promote("v2");
    assert_eq!(pods_in(&shop, "current"), ["v2", "v2"]);
}

#[test]
fn a_subset_is_pinned_in_the_very_write_that_moves_its_label() {
    let mut shop = behind_istio("moved", &["current"]);
    shop.others = vec![subsets(&[("current", "v1"), ("unused", "v1")])];
    shop.start();
    let stable = shop.list("pods")[0].label(HASH).unwrap().to_owned();
    // The second time, the DestinationRule has an edit already.
    for version in ["v2", "v3"] {
        shop.others = vec![subsets(&[("current", version), ("unused", version)])];
        let stored: Value = shop.send("apply -o json", &shop.others).ok().out.parse().unwrap();
        let labels = Vec::from_iter(stored["spec"]["subsets"].items().iter().map(|subset| &subset["labels"]));
        assert_eq!(labels, [&json!({HASH: stable}), &json!({"version": version})]);
        shop.await_blocked("SelectorMismatch", "lack");
        assert_eq!(pods_in(&shop, "current"), ["v1", "v1"]);

        shop.deployment.put(&["spec", "template", "metadata", "labels", "version"], version);
        shop.set_version(version);
        shop.apply();
        until("the canary", || shop.pods(version), |pods| !pods.is_empty());
        shop.await_phase("Paused");
        assert_eq!(pods_in(&shop, "current"), ["v1", "v1"]);
    }
    shop.promote("v3");
    assert_eq!(pods_in(&shop, "current"), ["v3", "v3"]);
}

#[test]
fn on_contour_a_route_leads_to_both_versions_until_the_release_has_ended() {
    let mut shop = Shop::new("contour", 50);
    let class = yaml(
        "{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: contour}, spec: {controllerName: projectcontour.io/gateway-controller}}",
    );
    shop.send("apply", &[class]).ok();
    shop.add_gateway();
    shop.others[0].put(&["spec", "gatewayClassName"], "contour");
    shop.rollout.put(&["spec", "steps"], json!([{"setWeight": 100}, {"pause": {}}]));
    shop.start();
    shop.release("v2");
    let backends = |route: &Value| route["spec"]["rules"][0]["backendRefs"].items().len();
    let routes = Vec::from_iter(shop.list("httproutes").iter().map(|route| (route.name() == "shop", backends(route))));
    assert_eq!(routes, [(false, 2), (true, 1)]);
    shop.promote("v2");
    assert_eq!(shop.list("httproutes").len(), 1);
}

#[test]
fn one_of_several_deployments_behind_a_service_is_released_by_its_subset() {
    let mut shop = behind_istio("bookinfo", &["v1", "other"]);
    let mut other = deployment("other", "other", 1);
    for (deployment, version) in [(&mut shop.deployment, "v1"), (&mut other, "other")] {
        for labels in [&["spec", "selector", "matchLabels"][..], &["spec", "template", "metadata", "labels"]] {
            deployment.put(&[labels, &["version"]].concat(), version);
            deployment.put(&[labels, &["service"]].concat(), "shop");
        }
    }
    shop.service.put(&["spec", "selector"], json!({"service": "shop"}));
    shop.others = vec![subsets(&[("v1", "v1"), ("other", "other")]), other];
    shop.start();
    until("the other pod", || pods_in(&shop, "other"), |pods| *pods == ["other"]);
    shop.release("v2");
    assert_eq!(pods_in(&shop, "v1"), ["v1", "v1"]);
    assert_eq!(pods_in(&shop, "other"), ["other"]);
    for rule in shop.get("virtualservices/shop")["spec"]["http"].items() {
        let others = Vec::from_iter(rule["route"].items().iter().filter(|one| one["destination"]["subset"] == "other"));
        let total: u64 = rule["route"].items().iter().map(|one| one["weight"].as_u64().unwrap()).sum();
        assert!(others.len() == 1 && others[0]["destination"]["host"] == "shop" && others[0]["weight"] == total / 2);
    }
    shop.promote("v2");
    assert_eq!(pods_in(&shop, "v1"), ["v2", "v2"]);

    shop.route.put(&["spec", "http"], json!([{"route": [{"destination": {"host": "shop"}}]}]));
    shop.apply();
    shop.await_blocked("SharedService", "route to a subset for each Deployment");
}

#[test]
fn a_route_of_another_namespace_is_split_too_and_the_rest_is_reported() {
    let (mut shop, mut edge) = (Shop::new("reached", 50), Shop::in_turn(Turn::Nested, "reaching", 0));
    edge.route["spec"]["rules"][0]["backendRefs"][0]["namespace"] = json!(shop.namespace);
    let grant = json!({
        "apiVersion": "gateway.networking.k8s.io/v1beta1", "kind": "ReferenceGrant", "metadata": {"name": "edge"},
        "spec": {
            "from": [{"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "namespace": edge.namespace}],
            "to": [{"group": "", "kind": "Service", "name": "shop"}],
        },
    });
    let mut forgotten = route(&format!("old.{}", shop.namespace), vec![rule("/", "shop", 80)]);
    forgotten.put(&["metadata", "name"], "forgotten");
    shop.others = vec![grant, forgotten, service("shop-admin", "shop")];
    edge.send("apply", std::slice::from_ref(&edge.route)).ok();
    shop.start();
    let warned = shop.status()["warnings"].to_string();
    assert!(warned.contains("forgotten is not split") && warned.contains("shop-admin is not split"), "{warned}");
    assert!(!warned.contains(&edge.namespace) && shop.laneway("validate").ok().err.contains("forgotten is not split"));
    let meant = json!([{"name": "forgotten"}, {"kind": "Service", "name": "shop-admin"}]);
    shop.rollout.put(&["spec", "trafficRouting", "unsplitRefs"], meant);
    shop.apply();
    shop.await_status("no warning", |status| status["warnings"].items().is_empty());

    await_versions(&edge.routed("/"), &["v1"]);
    let load = Load::on(&shop.namespace, &[edge.routed("/")]);
    shop.release("v2");
    await_share(&edge.routed("/"), "v2", 50);
    assert_eq!(sample(&edge.as_tester("/"), 5).versions(), ["v2"]);
    assert_eq!(edge.send("diff", std::slice::from_ref(&edge.route)).ok().out, "");
    shop.promote("v2");
    load.end();
    edge.assert_traffic_is_theirs();
    assert_eq!(shop.list("referencegrants").len(), 1);
}

#[test]
fn a_policy_on_the_service_is_there_for_the_canary_for_as_long_as_that_is() {
    let mut shop = Shop::new("guarded", 50);
    let target = json!({"group": "", "kind": "Service", "name": "shop", "sectionName": "admin"});
    let validation = json!({"hostname": "shop.test", "wellKnownCACertificates": "System"});
    let policy = |api_version: &str, kind: &str, spec: Value| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "shop"}, "spec": spec});
    shop.others = vec![
        policy(
            "gateway.networking.k8s.io/v1",
            "BackendTLSPolicy",
            json!({"targetRefs": [target], "validation": validation}),
        ),
        policy(
            "security.istio.io/v1",
            "AuthorizationPolicy",
            json!({"targetRefs": [{"kind": "Service", "name": "shop"}]}),
        ),
    ];
    let targets = |shop: &Shop, plural: &str| {
        let listed = shop.kubectl(&format!("get {plural} -o jsonpath={{.items[*].spec.targetRefs[*].name}}"));
        listed.ok().out
    };
    shop.start();
    shop.release("v2");
    let both = format!("shop shop-{}", shop.status()["canaryRevision"].text());
    assert_eq!([targets(&shop, "backendtlspolicies"), targets(&shop, "authorizationpolicies")], [both.clone(), both]);
    shop.promote("v2");
    assert_eq!([targets(&shop, "backendtlspolicies"), targets(&shop, "authorizationpolicies")], ["shop", "shop"]);
}

#[test]
fn two_sticky_rollouts_cannot_share_a_rule() {
    let mut shop = Shop::new("sticky-twice", 50);
    shop.add_gateway();
    shop.rollout.put(&["spec", "trafficRouting", "sticky"], json!({"cookie": "user"}));
    let backends = [rule("/", "shop", 80), rule("/", "cart", 80)].map(|mut rule| rule["backendRefs"][0].take());
    shop.route["spec"]["rules"][0]["backendRefs"] = json!(backends);
    let mut first = shop.rollout.clone();
    first.put(&["metadata", "name"], "cart");
    first.put(&["spec", "workloadRef", "name"], "cart");
    shop.others.extend([deployment("cart", "v1", 1), service("cart", "cart"), first]);
    shop.apply();
    shop.await_blocked("Unsupported", "is sticky on the same rule");
}
