//! `laneway verify` on each real router of the lab, and `laneway doctor`.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

const AT_TRAEFIK: &str = "--address traefik.gateway:80 --settle 3s";
const TRAEFIK_METRICS: &str = "--prometheus http://prometheus.gateway:9090 --preset Traefik";

/// The checks that did not pass, with their results. On a busy machine a router may take longer than `settle`.
fn not_passed(report: &Value) -> BTreeMap<&str, &str> {
    let results = report["checks"].items().iter().map(|check| (check["name"].text(), check["result"].text()));
    results
        .filter(|(name, result)| !["Passed", "Found"].contains(result) && (*name, *result) != ("settle", "Warning"))
        .collect()
}

fn message<'a>(report: &'a Value, name: &str) -> &'a str {
    report["checks"].items().iter().find(|check| check["name"] == name).unwrap()["message"].text()
}

#[track_caller]
fn verifies(options: &str, exceptions: &[(&str, &str)]) -> Ran {
    let ran = run(&format!("laneway verify -o json {options}"), "").ok();
    let report: Value = ran.out.parse().unwrap();
    assert_eq!(not_passed(&report), BTreeMap::from_iter(exceptions.iter().copied()), "{}", ran.err);
    assert_eq!(report["checks"].items().len(), 16, "{}", ran.err);
    assert!(report["passed"] == true && report["followSeconds"].is_number());
    ran
}

/// The namespace that a run said it uses.
fn namespace_of(remarks: &str) -> &str {
    remarks.split_once("in the namespace ").unwrap().1.split(';').next().unwrap()
}

fn await_removal(namespace: &str) {
    eventually("the namespace to go", || fetch(&format!("/api/v1/namespaces/{namespace}")).is_null());
}

#[test]
fn a_traefik_gateway_is_verified_with_its_metrics_and_nothing_is_left() {
    let _turn = Turn::shared();
    run("laneway verify --gateway gateway/public", "").refused("give `--address HOST:PORT`");
    run("laneway verify --gateway gateway/public --listener secure", "").refused("its listeners are web");
    assert_eq!(run("laneway verify --gateway gateway/public --annotation-prefix a", "").code, 2);
    let options = format!("--gateway gateway/public {AT_TRAEFIK} {TRAEFIK_METRICS}");
    let ran = verifies(&options, &[("caller-route", "Skipped"), ("sticky", "Unsupported")]);
    assert!(message(&ran.out.parse().unwrap(), "sticky").ends_with("Traefik cannot keep a user on one version"));
    await_removal(namespace_of(&ran.err));
}

#[test]
fn a_traefik_ingress_route_is_verified_with_its_metrics() {
    let _turn = Turn::shared();
    verifies(&format!("--traefik-entry-point web {AT_TRAEFIK} {TRAEFIK_METRICS}"), &[("caller-route", "Skipped")]);
}

#[test]
fn a_traefik_nginx_ingress_is_verified() {
    let _turn = Turn::shared();
    let class = "{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: nginx}, spec: {controller: k8s.io/ingress-nginx}}";
    run("kubectl apply -f -", &yaml(class).to_string()).ok();
    let refused = ["mirror-route", "route-order", "sticky", "lane"].map(|name| (name, "Unsupported"));
    let skipped = ["caller-route", "metrics"].map(|name| (name, "Skipped"));
    verifies(&format!("--ingress-class nginx --router Traefik {AT_TRAEFIK}"), &[&refused[..], &skipped].concat());
}

#[test]
fn the_built_in_router_is_verified_by_tls_in_a_namespace_that_stays() {
    let shop = Shop::new("verified", 0);
    let pair = rcgen::generate_simple_self_signed(["shop.test".to_owned()]).unwrap();
    let data = json!({"tls.crt": pair.cert.pem(), "tls.key": pair.signing_key.serialize_pem()});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "edge"}, "type": "kubernetes.io/tls", "stringData": data});
    let tls = json!({"certificateRefs": [{"name": "edge"}]});
    let listener = json!({"name": "secure", "port": 443, "protocol": "HTTPS", "hostname": "*.shop.test", "tls": tls});
    shop.send("apply", &[secret, gateway("ClusterIP", json!([listener]))]).ok();

    run(&format!("laneway verify --gateway {}/edge", shop.namespace), "").refused("give `-n`");
    verifies(&format!("--gateway edge -n {}", shop.namespace), &[("caller-route", "Skipped")]);
    for kind in ["rollouts", "rolloutlanes", "rolloutcommands", "httproutes", "services", "deployments"] {
        assert_eq!(shop.list(&format!("{kind}?labelSelector=laneway.dev%2Fverify")), [] as [Value; 0]);
    }
    assert!(shop.get("gateways/edge").is_object());
}

#[test]
fn laneways_sidecars_are_verified() {
    let _turn = Turn::shared();
    verifies("--mesh laneway", &[("inherited-settings", "Skipped"), ("lane", "Unsupported")]);
}

#[test]
fn a_router_that_ignores_the_weight_fails_that_check() {
    let shop = Shop::new("ignored", 0);
    let domain = format!("{}.test", shop.namespace);
    let line = format!(
        "laneway verify -o json -n {} --traefik-entry-point web --domain {domain} {AT_TRAEFIK}",
        shop.namespace
    );
    let running = std::thread::spawn(move || run(&line, ""));
    // A route that Laneway does not look at outranks the run's own, and leads to stable alone.
    let is_front = |service: &Value| service.name().ends_with("-front");
    let services = until("the run's Service", || shop.list("services"), |all| all.iter().any(is_front));
    let front = services.into_iter().find(is_front).unwrap();
    let host = front.name().replace("-front", &format!(".{domain}"));
    let backend = json!({"name": front.name(), "port": 80});
    let spec = json!({"parentRefs": [{"name": "public", "namespace": "gateway"}], "hostnames": [host], "rules": [
        {"matches": [{"path": {"value": "/"}, "method": "GET"}], "backendRefs": [backend]},
    ]});
    let route = json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute", "metadata": {"name": "rival"}, "spec": spec});
    shop.send("apply", &[route]).ok();

    let ran = running.join().unwrap();
    let report: Value = ran.out.parse().unwrap();
    assert_eq!(not_passed(&report), BTreeMap::from([("weight", "Failed")]), "{}", ran.err);
    assert_eq!(message(&report, "weight"), "the canary answered 0 of 400 requests, not 30%");
    ran.refused("these checks failed: weight");
}

#[test]
fn an_interrupted_run_removes_its_namespace() {
    let _turn = Turn::shared();
    let mut command = Command::new("laneway");
    command.args(["verify", "-o", "json", "--gateway", "gateway/public"]).args(AT_TRAEFIK.split(' '));
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut remarks = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let first = remarks.next().unwrap();
    assert!(remarks.any(|line| line.starts_with("weight")));
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(3));
    await_removal(namespace_of(&first));
}

fn diagnosis() -> Value {
    run("laneway doctor -o json", "").out.parse().unwrap()
}

#[test]
fn alone_the_doctor_names_each_fault_of_an_installation() {
    let _turn = Turn::alone();
    let _reinstall = Reinstall;
    let healthy = until("a healthy installation", diagnosis, |report| not_passed(report).is_empty());
    assert!(
        healthy.to_string().contains("`laneway verify --gateway gateway/public --address HOST:PORT`"),
        "{healthy:#}"
    );

    let harm =
        |object: &str, operation: Value| run(&format!("kubectl patch {object} --type json -p [{operation}]"), "").ok();
    let rules = fetch("/apis/rbac.authorization.k8s.io/v1/clusterroles/laneway-releases")["rules"].take();
    let jobs = rules.items().iter().position(|rule| rule["resources"] == json!(["jobs"])).unwrap();
    harm("clusterrole/laneway-releases", json!({"op": "remove", "path": format!("/rules/{jobs}")}));
    until("a warning", diagnosis, |report| not_passed(report) == BTreeMap::from([("permissions", "Warning")]));

    harm("clusterrole/laneway-releases", json!({"op": "remove", "path": "/rules/2"}));
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/targetRefs";
    harm("crd/quotas.laneway.dev", json!({"op": "remove", "path": format!("{field}/description")}));
    let hooks = fetch("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/laneway")["webhooks"].take();
    let hook = hooks.items().iter().position(|hook| hook["name"] == "rollouts.laneway.dev").unwrap();
    let elsewhere =
        json!({"op": "replace", "path": format!("/webhooks/{hook}/clientConfig/service/name"), "value": "gone"});
    harm("mutatingwebhookconfiguration/laneway", elsewhere);
    let faults = BTreeMap::from(["definitions", "permissions", "webhook"].map(|name| (name, "Failed")));
    let harmed = until("three faults", diagnosis, |report| not_passed(report) == faults);
    run("laneway doctor", "").refused("these checks failed: definitions, webhook, permissions");
    assert!(message(&harmed, "definitions").starts_with("quotas.laneway.dev is of another version"), "{harmed:#}");
    assert!(message(&harmed, "permissions").contains("patch rollouts/status"), "{harmed:#}");
    assert!(message(&harmed, "webhook").contains("failed calling webhook"), "{harmed:#}");
}
