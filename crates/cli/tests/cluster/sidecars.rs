//! Sidecars, identity, splits by caller and access rules, with real Envoy pods.

use std::collections::BTreeSet;

use crate::support::*;

fn meshed(mut shop: Shop) -> Shop {
    shop.deployment.put(&["spec", "replicas"], 1);
    shop.deployment.put(&["spec", "template", "metadata", "labels", SIDECAR], "true");
    shop.deployment.put(&["spec", "template", "metadata", "annotations", "laneway.dev/calls"], "shop");
    shop.add_caller("mobile");
    shop
}

fn split(name: &str, caller: &str, backends: Value) -> Value {
    let spec = json!({"sourceRefs": [{"name": caller}], "destinationRef": {"name": "shop"}, "backendRefs": backends});
    laneway_object("TrafficSplit", name, spec)
}

fn is_refused(order: &str, saying: &str) -> bool {
    let tally = sample(order, 5);
    tally.answers.is_empty() && tally.failures.keys().all(|failure| failure.starts_with(saying))
}

#[test]
fn callers_get_their_own_splits_and_only_what_a_target_allows() {
    let mut shop = meshed(Shop::new("callers", 50));
    shop.rollout = Value::Null;
    shop.add_caller("web");
    for name in ["old", "new"] {
        let mut service = service(name, name);
        service["spec"]["ports"][0].put(&["appProtocol"], "kubernetes.io/h2c");
        shop.others.extend([deployment(name, name, 1), service]);
    }
    shop.others.push(split("mobile", "mobile", json!([{"name": "old"}, {"name": "new"}])));
    shop.apply();
    shop.await_available();
    shop.await_condition("trafficsplits/mobile", "", "Programmed", &["True"]);
    let claims = format!("&header=x-laneway-peer:spiffe://laneway.local/ns/{}/sa/mobile", shop.namespace);
    for more in ["", "&grpc=true", &claims] {
        await_versions(&shop.called_by("mobile", "/shop.Shop/Buy", more), &["new", "old"]);
        await_versions(&shop.called_by("web", "/shop.Shop/Buy", more), &["v1"]);
    }
    let unknown = format!("url=http://customers.gateway/healthz&from={}/web", shop.namespace);
    assert_eq!(sample(&unknown, 5).versions(), [""]);
    let nothing = json!([{"name": "old", "weight": 0}]);
    shop.send("apply", &[split("zero", "web", nothing)]).refused("the weights sum to zero");

    // Only `mobile` is given a split to the new Service, so only it may hear of it. Old clusters may expire meanwhile.
    let sent = || {
        let each = shop
            .proxies()
            .into_iter()
            .map(|pod| (shop.statistics(&pod, "(lds|rds).*update_attempt|cluster_added"), pod));
        BTreeSet::from_iter(each)
    };
    let before = sent();
    let to_newer = split("mobile", "mobile", json!([{"name": "newer"}]));
    shop.send("apply", &[service("unneeded", "old"), service("newer", "new"), to_newer]).ok();
    await_versions(&shop.called_by("mobile", "/", ""), &["new"]);
    let told = Vec::from_iter(sent().difference(&before).map(|(_, pod)| pod.split('-').next().unwrap().to_owned()));
    assert_eq!(told, ["mobile"]);

    shop.kubectl("delete trafficsplits.laneway.dev mobile").ok();
    let spec = json!({"sourceRefs": [{"name": "mobile"}], "destinationRef": {"name": "shop"}});
    shop.send("apply", &[laneway_object("TrafficTarget", "shop", spec)]).ok();
    eventually("403", || is_refused(&shop.called_by("web", "/", ""), "403"));
    assert!(is_refused(&shop.called_by("web", "/", &claims), "403"));
    assert!(is_refused(&shop.called_by("web", "/shop.Shop/Buy", "&grpc=true"), "grpc-status 7"));
    await_versions(&shop.called_by("mobile", "/", ""), &["v1"]);
    shop.await_condition("traffictargets/shop", "", "Enforced", &["False Bypassable", "NetworkPolicy"]);
    shop.assert_no_listener_was_drained();

    let callers = || {
        let report: Value = shop.laneway("metrics shop -o json").ok().out.parse().unwrap();
        BTreeSet::from_iter(report["items"].items().iter().map(|one| one["edge"]["resource"]["name"].text().to_owned()))
    };
    until("both callers to be counted", callers, |names| names.iter().eq(["mobile", "web"]));
    let series = format!(r#"laneway_requests_total{{namespace="{}",service="new","#, shop.namespace);
    assert!(metrics(&leader()).contains(&series));
}

#[test]
fn alone_a_release_through_proxies_outlives_its_leader_and_every_certificate() {
    let mut shop = meshed(Shop::in_turn(Turn::alone(), "outlives", 50));
    shop.add_gateway();
    let early = json!({"setHeaderRoute": {"name": "testers", "match": [{"sourceRefs": [{"name": "mobile"}]}]}});
    shop.rollout.put(&["spec", "steps"], json!([early, {"pause": {}}]));
    shop.start();
    shop.await_available();
    let orders = [shop.at_gateway("/"), shop.called_by("mobile", "/", ""), shop.called_by("mobile", "/", "&grpc=true")];
    let load = Load::on(&shop.namespace, &orders);
    shop.release("v2");
    let is_split = || (sample(&orders[0], 20).versions() == ["v1"]) && sample(&orders[1], 20).versions() == ["v2"];
    assert!(is_split());
    run("laneway uninstall", "").refused("edge");

    kill_leader();
    let serials = || {
        let pages = shop.proxies().into_iter().map(|pod| shop.proxy_page(&pod, "certs").parse::<Value>().unwrap());
        let all = pages.flat_map(|page| page["certificates"].items().to_vec());
        BTreeSet::from_iter(all.filter_map(|one| Some(one["cert_chain"][0]["serial_number"].as_str()?.to_owned())))
    };
    let is_connected = |pod: &String| shop.statistics(pod, "connected_state").contains(": 1");
    eventually("the proxies to find it", || shop.proxies().iter().all(is_connected));
    let (before, authority) = (serials(), || get(SYSTEM, "secrets/laneway")["data"]["authority.json"].take());
    let old = authority();
    assert!(before.len() >= 5, "{before:?}");
    kubectl(&format!("-n {SYSTEM} annotate --overwrite secret laneway laneway.dev/rotate={}", shop.namespace)).ok();
    until("another authority", authority, |new| *new != old);
    until("new certificates", serials, |now| now.is_disjoint(&before));
    assert!(is_split());

    shop.promote("v2");
    assert!(load.end().iter().all(|tally| tally.versions() == ["v1", "v2"]));
    shop.assert_no_listener_was_drained();
    await_controller();
    // They would stand in the way of `uninstall`.
    shop.kubectl("delete gateways,deployments --all").ok();
    shop.kubectl("delete pods --all --grace-period 1").ok();
}

#[test]
fn a_split_is_written_for_istio_and_says_so_where_nothing_can_carry_it() {
    let mut shop = Shop::new("standing", 50);
    (shop.rollout, shop.route, shop.deployment) = (Value::Null, Value::Null, Value::Null);
    let mut split = split("mobile", "mobile", json!([{"name": "old", "weight": 9}, {"name": "new"}]));
    shop.others = ["mobile", "old", "new"].map(|name| service(name, name)).to_vec();
    shop.others.push(split.clone());
    shop.apply();
    shop.await_condition("trafficsplits/mobile", "", "Accepted", &["False NoRouter"]);

    split.put(&["spec", "router"], "Istio");
    shop.send("apply", &[split]).ok();
    let routes = || shop.list("virtualservices").pop().unwrap_or_default()["spec"]["http"].take();
    let routes = until("a route above the plain one", routes, |routes| routes.items().len() == 2);
    assert_eq!(routes[0]["match"][0]["sourceLabels"], json!({"app": "mobile"}));
    let weights = Vec::from_iter(routes[0]["route"].items().iter().map(|part| part["weight"].as_u64().unwrap()));
    assert_eq!(weights, [9, 1]);
    shop.await_condition("trafficsplits/mobile", "", "Accepted", &["True", "VirtualService"]);
    shop.kubectl("delete trafficsplits.laneway.dev mobile").ok();
    eventually("it to go", || shop.list("virtualservices").is_empty());
}
