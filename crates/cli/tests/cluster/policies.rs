//! Policies on a cluster: with real Envoy pods, and written for Istio.

#[path = "../real/support/held.rs"]
mod held;
#[path = "../real/support/issuer.rs"]
mod issuer;

use std::net::{IpAddr, SocketAddr};

use held::Held;
use issuer::{ISSUER, KeyServer, Signer};
use tokio::runtime::Runtime;

use crate::support::*;

/// The example's three policies for `shop`, with keys from a server that the controller can reach.
fn example(runtime: &Runtime, signer: &Signer) -> Option<(KeyServer, [Value; 3])> {
    if std::env::var_os("LAB_DIR").is_none() {
        not_checked("policies, since only on the lab can the controller reach this test's key server");
        return None;
    }
    let node: IpAddr = controller_pods()[0]["status"]["hostIP"].text().parse().unwrap();
    let keys = runtime.block_on(KeyServer::start(node, &[signer]));
    let text = keys.example().replace("kind: Service, name: checkout", "kind: Service, name: shop");
    let objects: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
    Some((keys, objects.try_into().unwrap()))
}

#[test]
fn policies_hold_on_two_proxies_through_a_release_and_a_hundred_changes_drain_nothing() {
    let (mut shop, runtime, signer) = (Shop::new("policies", 50), Runtime::new().unwrap(), Signer::new());
    let Some((keys, [mut api, mut tokens, mut quota])) = example(&runtime, &signer) else { return };
    shop.add_gateway();
    shop.deployment.put(&["spec", "replicas"], 1);
    let weights = (1..=26).flat_map(|step| [json!({"setWeight": step * 3}), json!({"pause": {}})]);
    let by_name = json!({"setHeaderRoute": {"name": "testers", "match": [{"operations": ["myPrices"], "headers": [{"name": "x-tester", "value": "yes"}]}]}});
    shop.rollout.put(&["spec", "steps"], Vec::from_iter([by_name].into_iter().chain(weights)));
    let text = api["spec"]["openApi"]["inline"].take();
    api["spec"] = json!({"targetRefs": api["spec"]["targetRefs"], "openApi": {"configMapRef": {"name": "api"}}});
    quota["spec"]["limits"] = json!([
        {"operations": ["listPrices"], "requests": 200, "per": "24h", "scope": "Global"},
        {"operations": ["getPrice"], "requests": 5, "per": "24h"},
    ]);
    let mut stream = shop.route.clone();
    stream["kind"] = "GRPCRoute".into();
    stream["spec"]["rules"][0]["matches"] = json!([{"method": {"type": "Exact", "service": "shop.Cart"}}]);
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "api"}, "data": {"a.yaml": text}});
    shop.others.extend([stream, map, api, tokens.clone(), quota]);
    shop.apply();
    shop.await_phase("Healthy");
    shop.await_available();
    shop.release("v2");
    shop.await_condition("authenticationpolicies/customers", "", "Programmed", &["True"]);
    shop.await_condition("quotas/orders", "", "Enforced", &["False NoSidecar"]);
    let pods = shop.list("pods?labelSelector=laneway.dev%2Fproxy");
    let pods =
        Vec::from_iter(pods.iter().map(|pod| SocketAddr::new(pod["status"]["podIP"].text().parse().unwrap(), 80)));
    let (good, host) = (signer.bearer(json!({})), format!("{}.test", shop.namespace));
    let mut held = Vec::from_iter(pods.iter().map(|pod| runtime.block_on(Held::open(*pod, &host, &good))));
    let mut statuses =
        |path: &str, token: &str| Vec::from_iter(held.iter_mut().map(|one| runtime.block_on(one.get(path, token))));

    for path in
        ["/checkout/prices/mine", "//checkout//prices/mine", "/checkout/prices/x/../mine", "/checkout/prices/%6dine"]
    {
        for (bad, tester) in signer.bad_bearers().iter().flat_map(|bad| [(bad, "yes"), (bad, "no")]) {
            let order = format!(
                "{}&header=x-tester:{tester}%0Aauthorization:{}",
                shop.at_gateway(&path.replace('%', "%25")),
                bad.replace(' ', "%20")
            );
            let tally = sample(&order, 1);
            assert!(
                tally.answers.is_empty()
                    && tally.failures.keys().all(|why| why.starts_with("401") || why.starts_with("403")),
                "{tally:?}"
            );
        }
    }
    let tester = format!(
        "{}&header=x-tester:yes%0Aauthorization:{}",
        shop.at_gateway("/checkout/prices/mine"),
        good.replace(' ', "%20")
    );
    assert_eq!(sample(&tester, 10).versions(), ["v2"]);
    let mut admitted = |path: &str, rounds: usize| {
        (0..rounds).flat_map(|_| statuses(path, "")).filter(|status| *status == 200).count()
    };
    let (global, proxy) = (admitted("/checkout/prices", 130), admitted("/checkout/prices/tea", 8));
    assert!((198..=202).contains(&global) && proxy == 10, "{global} and {proxy}");

    let (mut passing, mut route, mut leaked) = (Signer::new(), shop.route.clone(), 0);
    keys.serve(Signer::keys(&[&signer, &passing]));
    for round in 1..=25 {
        let mut awaited = |what: &str, path: &str, token: &str, status: u16| {
            _ = until(what, || statuses(path, token), |all| *all == [status; 2])
        };
        awaited("the new key", "/checkout/prices/mine", &passing.bearer(json!({})), 200);
        passing = Signer::new();
        keys.serve(Signer::keys(&[&signer, &passing]));
        tokens["spec"]["jwt"][0]["audiences"] = json!(["shop", format!("a{round}")]);
        route["metadata"]["name"] = "more".into();
        route["spec"]["rules"] = json!([rule(&format!("/s{round}"), &format!("s{round}"), 80)]);
        let mut more = service(&format!("s{round}"), "shop");
        more.put(&["metadata", "annotations", "laneway.dev/pin"], "false");
        shop.send("apply", &[tokens.clone(), more, route.clone()]).ok();
        shop.laneway("promote shop").ok();
        awaited("the new policy", "/checkout/prices/mine", &signer.bearer(json!({"aud": format!("a{round}")})), 200);
        // Only the new Service takes a request without a token.
        awaited("the new Service", &format!("/s{round}"), "", 200);
        shop.await_status("the next weight", |status| status["phase"] == "Paused" && status["step"] == 2 * round + 3);
        assert_eq!(statuses("/checkout/prices/tea", ""), [429; 2]);
        // On a busy machine Laneway may answer too late, and a proxy then goes by its own bucket.
        let admitted = statuses("/checkout/prices", "").into_iter().filter(|status| *status != 429).count();
        let unanswered = |pod: String| -> usize {
            let lines = shop.proxy_page(&pod, "stats?filter=ratelimit.error$");
            lines.lines().filter_map(|line| line.rsplit_once(": ")?.1.parse::<usize>().ok()).sum()
        };
        let excused = if admitted == 0 { 0 } else { shop.proxies().into_iter().map(unanswered).sum() };
        leaked += admitted;
        assert!(admitted == 0 || leaked <= excused, "{leaked} passed a spent quota, and {excused} had no answer");
    }
    shop.assert_no_listener_was_drained();

    // What cannot be used leaves the last good version, or closes its target.
    shop.kubectl(r#"patch configmap api -p {"data":{"a.yaml":"{"}}"#).ok();
    shop.await_condition("apispecs/checkout", "", "Accepted", &["False", "cannot be read", "stays in force"]);
    let mut astray = tokens.clone();
    astray["spec"]["targetRefs"] = json!([{"group": "", "kind": "Service", "name": "shpo"}]);
    shop.send("apply", &[astray]).ok();
    shop.await_condition(
        "authenticationpolicies/customers",
        "",
        "Accepted",
        &["False TargetNotFound", "stays in force"],
    );
    assert_eq!(statuses("/checkout/prices/mine", ""), [401; 2]);
    tokens["spec"]["exceptOperations"] = json!(["myPrices", "nothing"]);
    let mut fresh = laneway_object("AuthenticationPolicy", "fresh", tokens["spec"].clone());
    fresh.remove(&["spec", "peers"]);
    fresh["spec"]["targetRefs"] = json!([{"kind": "HTTPRoute", "name": "more"}]);
    shop.send("apply", &[tokens, fresh]).ok();
    shop.await_condition(
        "authenticationpolicies/customers",
        "",
        "Accepted",
        &["False OperationNotFound", "stays in force"],
    );
    shop.await_condition("authenticationpolicies/fresh", "", "Accepted", &["False", "its targets refuse"]);
    until("the route to refuse", || statuses("/s25", &good), |all| *all == [403; 2]);
    assert_eq!([statuses("/checkout/prices/mine", ""), statuses("/checkout/prices/mine", &good)], [[401; 2], [200; 2]]);
    let explained = shop.laneway(&format!("explain -o json GET http://{host}/s25")).ok().out;
    assert!(explained.contains("AuthenticationPolicy"), "{explained}");
}

#[test]
fn alone_a_sidecar_keeps_its_policy_and_keys_when_the_leader_and_the_issuer_go() {
    let (mut shop, runtime, signer) =
        (Shop::in_turn(Turn::alone(), "keys", 50), Runtime::new().unwrap(), Signer::new());
    let Some((keys, [api, mut tokens, quota])) = example(&runtime, &signer) else { return };
    (shop.rollout, shop.route) = (Value::Null, Value::Null);
    shop.deployment.put(&["spec", "replicas"], 1);
    shop.deployment.put(&["spec", "template", "metadata", "labels", SIDECAR], "true");
    shop.add_caller("web");
    let other = Signer::new();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": {"a": Signer::keys(&[&other]).to_string()}});
    tokens["spec"]["jwt"] =
        json!([tokens["spec"]["jwt"][0], {"issuer": "other", "jwks": {"secretRef": {"name": "keys"}}}]);
    tokens["spec"]["peers"]["mtls"] = "Strict".into();
    shop.others.extend([secret, api, tokens.clone(), quota]);
    shop.apply();
    shop.await_available();
    shop.await_condition("authenticationpolicies/customers", "", "Enforced", &["False Bypassable"]);
    let order = |token: String| {
        shop.called_by("web", "/checkout/prices/mine", &format!("&header=authorization:{}", token.replace(' ', "%20")))
    };
    let orders = [order(signer.bearer(json!({}))), order(other.bearer(json!({"iss": "other"})))];
    let load = Load::on(&shop.namespace, &orders);
    let spec = json!({"podSelector": {}, "policyTypes": ["Ingress"], "ingress": [{"ports": [{"port": 15006}]}]});
    shop.send("apply", &[json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "closed"}, "spec": spec})]).ok();
    shop.await_condition("authenticationpolicies/customers", "", "Enforced", &["True"]);

    keys.serve(Value::Null);
    shop.await_condition("authenticationpolicies/customers", "", "Accepted", &["True", "the last good keys stay"]);
    kill_leader();
    tokens["spec"]["jwt"][0]["audiences"] = json!(["shop", "more"]);
    shop.send("apply", &[tokens]).ok();
    await_versions(&order(signer.bearer(json!({"aud": "more"}))), &["v1"]);
    let refused = sample(&order(Signer::new().bearer(json!({}))), 3);
    assert!(refused.answers.is_empty() && refused.failures.keys().all(|why| why.starts_with("401")), "{refused:?}");
    load.end();
    await_controller();
    shop.kubectl("delete deployments --all").ok();
    shop.kubectl("delete pods --all --grace-period 1").ok();
}

#[test]
fn authentication_is_written_for_istio_and_a_quota_says_that_nothing_carries_it() {
    let (mut shop, runtime, signer) = (Shop::new("security", 50), Runtime::new().unwrap(), Signer::new());
    let Some((keys, [api, mut tokens, mut quota])) = example(&runtime, &signer) else { return };
    (shop.rollout, shop.deployment) = (Value::Null, Value::Null);
    shop.service["spec"]["ports"][0]["targetPort"] = 8080.into();
    tokens["spec"]["jwt"][0]["requiredClaims"] = json!([{"claim": "realm.roles", "values": ["clerk"]}]);
    quota["spec"]["targetRefs"] = json!([{"kind": "HTTPRoute", "name": "shop"}]);
    shop.others = vec![api, tokens.clone(), quota];
    shop.apply();
    shop.await_condition("quotas/orders", "", "Accepted", &["False NoRouter"]);
    shop.await_condition("authenticationpolicies/customers", "", "Accepted", &["False NoRouter"]);
    let mut unreadable = shop.others[0].clone();
    unreadable["spec"]["openApi"]["inline"] = "swagger: '1.2'".into();
    shop.send("apply", &[unreadable]).refused("spec.openApi.inline: it is not OpenAPI");

    kubectl(&format!("label namespace {} istio-injection=enabled", shop.namespace)).ok();
    shop.await_condition("authenticationpolicies/customers", "", "Programmed", &["True"]);
    let spec = |plural: &str| shop.list(plural).pop().unwrap_or_default()["spec"].take();
    let selector = json!({"matchLabels": {"app": "shop"}});
    assert_eq!(spec("peerauthentications"), json!({"selector": selector, "mtls": {"mode": "PERMISSIVE"}}));
    let (rules, ports) = (spec("authorizationpolicies")["rules"].take(), json!(["8080", "9090"]));
    let open = ["/checkout/prices", "/checkout/prices/", "/checkout/prices/{*}", "/checkout/prices/{*}/"];
    let to = json!([
        {"operation": {"ports": ports, "methods": ["GET"], "notPaths": open}},
        {"operation": {"ports": ports, "methods": ["GET"], "paths": ["/checkout/prices/mine", "/checkout/prices/mine/"]}},
        {"operation": {"ports": ports, "notMethods": ["GET"]}},
    ]);
    let sorted = |mut to: Value| {
        to[0]["operation"]["notPaths"].as_array_mut().unwrap().sort_by_key(|path| path.text().to_owned());
        to
    };
    assert_eq!(
        (sorted(rules[0]["to"].clone()), &rules[0]["when"]),
        (to, &json!([{"key": "request.auth.claims[iss]", "notValues": [ISSUER]}]))
    );
    assert_eq!(rules[1]["when"][1], json!({"key": "request.auth.claims[realm][roles]", "notValues": ["clerk"]}));
    assert_eq!(rules[2]["when"][1], json!({"key": "request.auth.claims[aud]", "notValues": ["shop"]}));

    let next = Signer::new();
    keys.serve(Signer::keys(&[&next]));
    let part = Signer::keys(&[&next])["keys"][0]["x"].take();
    eventually("the new key", || spec("requestauthentications")["jwtRules"][0]["jwks"].text().contains(part.text()));
    tokens["spec"]["jwt"][0]["requiredClaims"][0]["values"] = json!(["*"]);
    shop.send("apply", &[tokens]).ok();
    shop.await_condition("authenticationpolicies/customers", "", "Accepted", &["False", "wildcard"]);
    assert_eq!(spec("authorizationpolicies")["rules"], rules);
    shop.kubectl("delete authenticationpolicies customers").ok();
    eventually("Istio's objects to go", || {
        ["peerauthentications", "requestauthentications", "authorizationpolicies"].map(spec).iter().all(Value::is_null)
    });
}
