use laneway_api::{meta::Key, policy::Scope, problem::Reason};
use laneway_manifest::Manifests;
use serde_json::{Value, json};

use crate::{
    conditions::Conditions,
    explanation::Explanation,
    proxy::{Site, Topology, explain},
    request::Request,
};

fn object(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    let version = match kind {
        "Gateway" | "HTTPRoute" | "ReferenceGrant" => "gateway.networking.k8s.io/v1",
        "Service" => "v1",
        _ => "laneway.dev/v1alpha1",
    };
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

fn tokens(namespace: &str, name: &str, target: Value) -> Value {
    let issuer = json!({"issuer": name, "jwks": {"uri": "https://a.test"}});
    object("AuthenticationPolicy", namespace, name, json!({"targetRefs": [target], "jwt": [issuer]}))
}

/// A Gateway and a route in `edge`, whose rule leads to a Service in `namespace`.
fn topology(namespace: &str, policies: &[Value]) -> (Topology, Vec<Reason>) {
    let grant = json!({"from": [{"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "namespace": "edge"}], "to": [{"group": "", "kind": "Service"}]});
    let rule = json!({"name": "all", "backendRefs": [{"name": "s", "namespace": namespace, "port": 80}]});
    let objects = [
        object(
            "Gateway",
            "edge",
            "g",
            json!({"gatewayClassName": "laneway", "listeners": [{"name": "web", "port": 80, "protocol": "HTTP"}]}),
        ),
        object("HTTPRoute", "edge", "r", json!({"parentRefs": [{"name": "g"}], "rules": [rule]})),
        object("Service", namespace, "s", json!({"ports": [{"name": "http", "port": 80}]})),
        object("ReferenceGrant", namespace, "edge", grant),
    ];
    let (manifests, mut problems) = Manifests::of(objects.into_iter().chain(policies.to_vec()));
    let topology = Topology::read(&manifests, Site::Cluster("local".into()), &mut problems);
    (topology, problems.iter().map(|problem| problem.reason).collect())
}

fn explained(topology: &Topology, path: &str) -> Explanation {
    explain(&topology.proxies(&[], &mut Vec::new()), &Request::new("GET", &format!("http://a{path}"), &[]).unwrap())
        .unwrap()
}

#[test]
fn the_most_specific_target_wins_and_then_the_oldest() {
    let part =
        |kind: &str, name: &str, section: Option<&str>| json!({"kind": kind, "name": name, "sectionName": section});
    let targets = [("HTTPRoute", "r", "all"), ("Service", "s", "http"), ("Gateway", "g", "web")];
    let targets =
        targets.into_iter().flat_map(|(kind, name, section)| [part(kind, name, Some(section)), part(kind, name, None)]);
    let mut policies =
        Vec::from_iter(targets.enumerate().map(|(rank, target)| tokens("edge", &format!("p{rank}"), target)));
    for rank in 0..policies.len() {
        assert_eq!(
            explained(&topology("edge", &policies[rank..]).0, "/").policies,
            [format!("AuthenticationPolicy edge/p{rank}")]
        );
    }
    policies = ["a", "b"].map(|name| tokens("edge", name, json!({"name": "s"}))).to_vec();
    policies[0]["metadata"]["creationTimestamp"] = "2026-02-01T00:00:00Z".into();
    policies[1]["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z".into();
    let (both, reasons) = topology("edge", &policies);
    assert_eq!(
        (explained(&both, "/").policies, reasons),
        (vec!["AuthenticationPolicy edge/b".to_owned()], vec![Reason::Conflicted])
    );
}

#[test]
fn another_tenant_can_neither_lift_a_services_policy_nor_say_what_its_exceptions_mean() {
    let mut theirs = tokens("shop", "theirs", json!({"name": "s"}));
    theirs["spec"]["exceptOperations"] = json!(["health"]);
    let api = |namespace: &str, target: Value, path: &str| {
        object(
            "ApiSpec",
            namespace,
            "a",
            json!({"targetRefs": [target], "rest": [{"name": "health", "path": {"value": path}}]}),
        )
    };
    let route = json!({"kind": "HTTPRoute", "name": "r"});
    let lifting = object("AuthenticationPolicy", "edge", "ours", json!({"targetRefs": [route], "jwt": []}));
    let (topology, reasons) =
        topology("shop", &[theirs, api("shop", json!({"name": "s"}), "/health"), lifting, api("edge", route, "/")]);
    assert_eq!(
        (reasons, explained(&topology, "/orders").status, explained(&topology, "/health").status),
        (vec![], Some(401), None)
    );
}

#[test]
fn a_policy_that_cannot_be_used_closes_only_what_no_earlier_version_holds() {
    let (good, mut edit) = (tokens("edge", "a", json!({"name": "s"})), tokens("edge", "a", json!({"name": "s"})));
    let mut kept = topology("edge", &[good]).0;
    kept.policies.close_targets_of(&edit);
    assert_eq!(explained(&kept, "/").status, Some(401));
    edit["spec"]["targetRefs"] = json!([{"kind": "HTTPRoute", "name": "r"}]);
    kept.policies.close_targets_of(&edit);
    assert_eq!(explained(&kept, "/").status, Some(403));
}

#[test]
fn a_caller_checks_tokens_until_every_pod_has_a_sidecar_and_counts_no_global_quota_twice() {
    let limits = json!([{"requests": 5, "per": "1m", "scope": "Global"}]);
    let quota = object("Quota", "edge", "q", json!({"targetRefs": [{"name": "s"}], "limits": limits}));
    let (mut topology, key) =
        (topology("edge", &[tokens("edge", "a", json!({"name": "s"})), quota]).0, Key::new("edge", "s"));
    let checks = |topology: &Topology| {
        let caller = crate::proxy::Caller::of_workload(&key.sibling("web"));
        let route = topology.route_builder(caller, &Default::default()).calls(&key, 80, &mut Vec::new()).remove(0);
        let route_policy = topology
            .policy_builder()
            .for_call(route, (key.clone(), 80), "edge", &mut Vec::new())
            .remove(0)
            .route_policy;
        (route_policy.tokens.len(), Vec::from_iter(route_policy.limits.iter().map(|limit| limit.scope)))
    };
    assert_eq!(checks(&topology), (1, vec![Scope::Global]));
    topology.mesh.add((key.clone(), 80), [(key.clone(), 80)]);
    assert_eq!(checks(&topology), (0, vec![]));
    topology.note_plain_pods(|_, _| true);
    assert_eq!(checks(&topology), (1, vec![Scope::Proxy]));
}

#[test]
fn an_exception_at_one_service_opens_nothing_at_another_of_the_same_policy() {
    let mut policy = tokens("edge", "a", json!({"name": "s"}));
    policy["spec"]["targetRefs"] = json!([{"name": "s"}, {"name": "t"}]);
    policy["spec"]["exceptOperations"] = json!(["health"]);
    let api = |name: &str, path: &str| {
        let spec = json!({"targetRefs": [{"name": name}], "rest": [{"name": "health", "path": {"value": path}}]});
        object("ApiSpec", "edge", name, spec)
    };
    let second = object("Service", "edge", "t", json!({"ports": [{"name": "http", "port": 80}]}));
    let topology = topology("edge", &[second, policy, api("s", "/s"), api("t", "/t")]).0;
    let scope =
        super::Scope { called: ["s", "t"].map(|name| (Key::new("edge", name), 80)).to_vec(), ..Default::default() };
    let cases = topology.policy_builder().divide(&scope, &Conditions::default(), Default::default(), &mut Vec::new());
    let request = Request::new("GET", "http://a/s", &[]).unwrap();
    let (_, route_policy) = cases.iter().find(|(conditions, _)| conditions.matches(&request)).unwrap();
    assert!(route_policy.tokens.iter().any(|required| !required.is_optional), "{route_policy:?}");
}
