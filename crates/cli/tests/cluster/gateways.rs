//! Gateways of Laneway's own class, with real Envoy pods.

use std::process::{Child, Command};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use crate::support::*;

const PARENT: &str = "/parents/0";

#[test]
fn a_release_is_judged_promoted_and_aborted_and_its_route_is_never_written() {
    let mut shop = Shop::new("edge", 50);
    shop.add_gateway();
    shop.deployment.put(&["spec", "replicas"], 1);
    let steps = json!([testers(), {"pause": {}}, {"setWeight": 50}, {"analysis": {"minDuration": "1s", "compare": {"rest": "1s"}}}]);
    shop.rollout.put(&["spec", "steps"], steps);
    shop.start();
    let (order, load) = (shop.at_gateway("/"), Load::on(&shop.namespace, &[shop.at_gateway("/")]));

    shop.release("v2");
    assert_eq!(sample(&format!("{order}&header=x-tester:yes"), 20).versions(), ["v2"]);
    assert_eq!(sample(&order, 20).versions(), ["v1"]);
    shop.laneway("promote shop").ok();
    let verdict = |status: &Value| status["step"].is_null();
    let passed = under_load(&shop, &order, "a verdict", verdict);
    assert!(passed["aborted"].is_null(), "{passed}");
    shop.await_rest("v2");
    assert_eq!(shop.status()["history"][0]["reason"], "passed every step");

    shop.release("v3-150");
    shop.laneway("promote shop").ok();
    let aborted = under_load(&shop, &order, "a verdict", verdict);
    assert!(aborted["aborted"]["reason"].text().contains("latency: "), "{aborted}");
    shop.await_phase("Aborted");
    assert_eq!(sample(&order, 20).versions(), ["v2"]);
    assert_eq!(load.end()[0].versions(), ["v1", "v2", "v3-150"]);
    assert_eq!(shop.get("httproutes/shop")["metadata"]["generation"], 1);
    shop.assert_no_listener_was_drained();
}

#[test]
fn status_follows_the_specification_and_what_is_refused_is_set_aside_alone() {
    let (mut shop, mut tenant) = (Shop::new("status", 50), Shop::in_turn(Turn::Nested, "tenant", 50));
    shop.add_gateway();
    shop.rollout = Value::Null;
    shop.deployment.put(&["spec", "replicas"], 1);
    let tls = json!({"mode": "Terminate", "certificateRefs": [{"name": "shop"}]});
    shop.others[0]["spec"]["listeners"] = json!([
        {"name": "web", "port": 80, "protocol": "HTTP", "allowedRoutes": {"namespaces": {"from": "Selector", "selector": {"matchLabels": {"tenant": shop.namespace}}}}},
        {"name": "secure", "port": 443, "protocol": "HTTPS", "tls": tls},
    ]);
    let admit = |one: &Shop| kubectl(&format!("label namespace {} tenant={}", one.namespace, shop.namespace)).ok();
    admit(&shop);
    shop.apply();
    shop.await_condition("gateways/edge", "", "Programmed", &["True"]);
    shop.await_condition("gateways/edge", "/listeners/1", "ResolvedRefs", &["False InvalidCertificateRef"]);
    shop.await_condition("httproutes/shop", PARENT, "Accepted", &["True Accepted"]);
    let address = shop.get("services/edge-laneway")["spec"]["clusterIP"].clone();
    assert_eq!(shop.get("gateways/edge")["status"]["addresses"][0]["value"], address);
    let class = fetch("/apis/gateway.networking.k8s.io/v1/gatewayclasses/laneway");
    assert!(condition(&class, "", "Accepted").starts_with("True"), "{class}");
    let features = Vec::from_iter(class["status"]["supportedFeatures"].items().iter().map(|each| each["name"].text()));
    assert!(features.is_sorted() && features.contains(&"HTTPRouteRequestMirror"), "{class}");
    let mut second = yaml("{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: second}}");
    second.put(&["spec"], class["spec"].clone());
    run("kubectl apply -f -", &second.to_string()).ok();
    let second = || condition(&fetch("/apis/gateway.networking.k8s.io/v1/gatewayclasses/second"), "", "Accepted");
    until("the second class's refusal", second, |said| said.starts_with("False Unsupported"));
    kubectl("delete gatewayclass second").ok();
    let load = Load::on(&shop.namespace, &[shop.at_gateway("/")]);

    // A key that is not the certificate's: only Envoy can tell.
    let [one, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["shop.test".to_owned()]).unwrap());
    let secret = |key: &rcgen::KeyPair| {
        let data = json!({"tls.crt": one.cert.pem(), "tls.key": key.serialize_pem()});
        json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "metadata": {"name": "shop"}, "stringData": data})
    };
    shop.send("apply", &[secret(&other.signing_key)]).ok();
    shop.await_condition("gateways/edge", "/listeners/1", "ResolvedRefs", &["False", "Envoy refuses"]);

    let mut broken = shop.route.clone();
    broken["spec"]["rules"][0]["matches"][0]["path"] = json!({"type": "RegularExpression", "value": "/(?!admin)"});
    shop.send("apply", &[broken]).ok();
    let stays = ["False UnsupportedValue", "spec.rules[0].matches[0].path", "Generation 1 stays in force"];
    shop.await_condition("httproutes/shop", PARENT, "Accepted", &stays);

    // Neither holds another tenant up.
    tenant.route["spec"]["parentRefs"] = shop.route["spec"]["parentRefs"].clone();
    tenant.route["spec"]["rules"][0]["backendRefs"][0].put(&["namespace"], shop.namespace.as_str());
    tenant.send("apply", std::slice::from_ref(&tenant.route)).ok();
    tenant.await_condition("httproutes/shop", PARENT, "Accepted", &["False NotAllowedByListeners"]);
    admit(&tenant);
    tenant.await_condition("httproutes/shop", PARENT, "Accepted", &["True"]);
    tenant.await_condition("httproutes/shop", PARENT, "ResolvedRefs", &["False RefNotPermitted"]);
    let theirs = format!("url=http://edge-laneway.{}/&host={}.test", shop.namespace, tenant.namespace);
    until("500", || sample(&theirs, 1), |tally| tally.failures.keys().any(|failure| failure.starts_with("500")));
    let from = json!([{"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "namespace": tenant.namespace}]);
    let spec = json!({"from": from, "to": [{"group": "", "kind": "Service"}]});
    let grant = json!({"apiVersion": "gateway.networking.k8s.io/v1beta1", "kind": "ReferenceGrant", "metadata": {"name": "tenant"}, "spec": spec});
    shop.send("apply", &[grant, secret(&one.signing_key)]).ok();
    await_versions(&theirs, &["v1"]);
    shop.await_condition("gateways/edge", "/listeners/1", "Programmed", &["True"]);
    assert_eq!(shop.get("gateways/edge")["status"]["listeners"][0]["attachedRoutes"], 2);
    load.end();

    // A filter that might authenticate closes its rule.
    let filter = json!({"type": "ExtensionRef", "extensionRef": {"group": "a.b", "kind": "Login", "name": "a"}});
    tenant.route["spec"]["rules"][0].put(&["filters"], json!([filter]));
    tenant.send("apply", std::slice::from_ref(&tenant.route)).ok();
    until("500", || sample(&theirs, 1), |tally| tally.failures.keys().any(|failure| failure.starts_with("500")));
    assert!(shop.list("configmaps").iter().any(|map| map["data"]["object"].text().contains("HTTPRoute")));

    shop.kubectl(r#"patch gateway edge --type merge -p {"spec":{"gatewayClassName":"another"}}"#).ok();
    eventually("its Envoys to go", || shop.get("deployments/edge-laneway").is_null());
    eventually("the route to lose its status", || tenant.get("httproutes/shop")["status"]["parents"] == json!([]));
}

struct Envoy(Child);

impl Drop for Envoy {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn an_envoy_that_runs_elsewhere_gets_nothing_without_its_own_live_token() {
    let Ok(lab) = std::env::var("LAB_DIR") else {
        return not_checked("an Envoy outside the cluster, since only the lab's network can be joined");
    };
    let (shop, folder) = (Shop::new("elsewhere", 50), tempfile::tempdir().unwrap());
    shop.laneway("bootstrap edge").refused("has accepted no Gateway");
    shop.send("apply", &[gateway("External", json!([{"name": "web", "port": 18080, "protocol": "HTTP"}]))]).ok();
    let (path, xds) = (|name: &str| folder.path().join(name), get(SYSTEM, "services/laneway")["spec"].take());
    let files = format!("--token-file {} --token-source {}", path("token").display(), path("token.json").display());
    let line = format!("bootstrap edge --address {}:18000 {files}", xds["clusterIP"].text());
    let printed = until("a bootstrap", || shop.laneway(&line), |ran| ran.code == 0);
    assert!(printed.err.contains("kubectl create token edge-laneway") && shop.list("deployments").is_empty());
    std::fs::write(path("envoy.json"), printed.out).unwrap();

    let token = |account: &str, more: &str| shop.kubectl(&format!("create token {account} {more}")).ok().out;
    let own = token("edge-laneway", "--audience laneway.dev");
    let expired = {
        let parts = Vec::from_iter(own.split('.'));
        let mut claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(parts[1]).unwrap()).unwrap();
        claims["exp"] = claims["iat"].clone();
        let signed = format!("{}.{}", parts[0], URL_SAFE_NO_PAD.encode(claims.to_string()));
        run(&format!("openssl dgst -sha256 -sign {lab}/pki/accounts.key -out {}", path("seal").display()), &signed)
            .ok();
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(std::fs::read(path("seal")).unwrap()))
    };
    let give = |text: &str| {
        std::fs::write(path("draft"), text).unwrap();
        std::fs::rename(path("draft"), path("token")).unwrap();
    };
    give("Bearer ");
    let mut envoy = Command::new("envoy");
    envoy.args(["--disable-hot-restart", "-l", "warn", "--component-log-level", "config:debug", "-c"]);
    let _envoy =
        Envoy(envoy.arg(path("envoy.json")).stderr(std::fs::File::create(path("log")).unwrap()).spawn().unwrap());
    let is_open = || std::net::TcpStream::connect("127.0.0.1:18080").is_ok();
    for (text, refusal) in [
        ("Bearer ".to_owned(), "no token was sent"),
        (expired, "the token has expired"),
        (token("edge-laneway", ""), "not valid for the audience"),
        (token("default", "--audience laneway.dev"), "sa/default is not the proxy"),
    ] {
        give(&text);
        eventually(refusal, || std::fs::read_to_string(path("log")).unwrap().replace("%20", " ").contains(refusal));
        assert!(!is_open());
    }
    give(&own);
    eventually("its listener", is_open);
    shop.await_condition("gateways/edge", "", "Programmed", &["True"]);
}

#[test]
fn gateways_and_sidecars_serve_on_ipv6() {
    let mut shop = Shop::new("ipv6", 50);
    if !fetch("/api/v1/nodes")["items"][0]["status"]["addresses"].to_string().contains("::") {
        return not_checked("IPv6, which this cluster lacks");
    }
    shop.add_gateway();
    shop.add_caller("web");
    shop.deployment.put(&["spec", "replicas"], 1);
    shop.deployment.put(&["spec", "template", "metadata", "labels", SIDECAR], "true");
    shop.service.put(&["spec", "ipFamilies"], json!(["IPv6"]));
    shop.start();
    shop.await_available();
    let address = shop.get("services/edge-laneway")["spec"]["clusterIPs"][1].clone();
    let at_gateway = format!("url=http://%5B{}%5D:80/&host={}.test", address.text(), shop.namespace);
    let orders = [at_gateway, shop.called_by("web", "/", "")];
    let load = Load::on(&shop.namespace, &orders);
    shop.release("v2");
    orders.iter().for_each(|order| await_versions(order, &["v1", "v2"]));
    shop.promote("v2");
    load.end();
}

#[test]
fn alone_a_new_leader_has_the_last_good_certificate_and_the_counts_of_quotas() {
    let mut shop = Shop::in_turn(Turn::alone(), "inherited", 50);
    shop.add_gateway();
    shop.rollout = Value::Null;
    shop.deployment.put(&["spec", "replicas"], 1);
    let tls = json!({"mode": "Terminate", "certificateRefs": [{"name": "shop"}]});
    let listeners = shop.others[0]["spec"]["listeners"].as_array_mut().unwrap();
    listeners.push(json!({"name": "secure", "port": 443, "protocol": "HTTPS", "tls": tls}));
    let [good, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["shop.test".to_owned()]).unwrap());
    let secret = |key: &rcgen::KeyPair| {
        let data = json!({"tls.crt": good.cert.pem(), "tls.key": key.serialize_pem()});
        json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "metadata": {"name": "shop"}, "stringData": data})
    };
    let limit = json!({"requests": 5, "per": "1h", "by": {"header": "x-user"}, "scope": "Global"});
    let quota = laneway_object("Quota", "few", json!({"targetRefs": [{"name": "shop"}], "limits": [limit]}));
    shop.others.extend([secret(&good.signing_key), quota]);
    shop.apply();
    shop.await_available();
    shop.await_condition("quotas/few", "", "Programmed", &["True"]);
    let order = |user: &str| format!("{}&header=x-user:{user}", shop.at_gateway("/"));
    until("an answer", || sample(&order("early"), 1), |tally| tally.failures.is_empty());
    until("a refusal", || sample(&order("ann"), 6), |tally| tally.answers.is_empty());
    eventually("a sealed copy", || shop.list("configmaps").iter().any(|map| map["data"]["sealed"].is_string()));
    assert!(!shop.get("configmaps").to_string().contains("tls.key"));
    shop.send("apply", &[secret(&other.signing_key)]).ok();
    shop.await_condition("gateways/edge", "/listeners/1", "ResolvedRefs", &["False", "Envoy refuses"]);

    restart_controller();
    // New proxies know only what the new leader tells them.
    shop.kubectl("delete pods -l laneway.dev/proxy --grace-period 1").ok();
    until("new proxies", || shop.proxies(), |pods| pods.len() == 2);
    for pod in shop.proxies() {
        until("the certificate", || shop.proxy_page(&pod, "certs"), |page| page.contains("shop.test"));
    }
    until("an answer", || sample(&order("late"), 1), |tally| tally.failures.is_empty());
    assert_eq!(sample(&order("ann"), 4).answers.len(), 0);
}
