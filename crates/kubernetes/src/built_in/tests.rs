//! Following one Service at a time gives what compiling everything does.

use laneway_api::{json::Json, kind::Kind};
use laneway_routing::proxy::Trials;
use proptest::{collection::vec, prelude::*};
use serde_json::{Value, json};

use super::*;
use crate::store::{Entry, Store};

const SERVICES: usize = 3;

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": "default"}, "spec": spec})
}

/// The Services share hosts, and the last two a rule.
fn standing() -> Vec<Value> {
    let gateways = "gateway.networking.k8s.io/v1";
    let listeners = json!([{"name": "web", "port": 80, "protocol": "HTTP"}]);
    let route = |(at, (hosts, backends)): (usize, (Value, &[usize]))| {
        let backends = Vec::from_iter(backends.iter().map(|at| json!({"name": format!("s{at}"), "port": 80})));
        let rule = json!({"matches": [{"path": {"value": format!("/{at}")}}], "backendRefs": backends});
        let spec = json!({"parentRefs": [{"name": "edge"}], "hostnames": hosts, "rules": [rule]});
        object(gateways, "HTTPRoute", &format!("r{at}"), spec)
    };
    let routes: [(Value, &[usize]); 3] =
        [(json!(["*.test"]), &[0]), (json!(["a.test", "b.org"]), &[1]), (json!(["c.org"]), &[1, 2])];
    let service = |at| object("v1", "Service", &format!("s{at}"), json!({"ports": [{"name": "http", "port": 80}]}));
    let gateway = object(gateways, "Gateway", "edge", json!({"gatewayClassName": "laneway", "listeners": listeners}));
    routes.into_iter().enumerate().map(route).chain((0..SERVICES).map(service)).chain([gateway]).collect()
}

/// The Rollout and the endpoints of a Service.
fn moving(at: usize, (weight, testers, pods): (u32, bool, usize)) -> [Value; 2] {
    let (name, routes) = (format!("s{at}"), json!([{"name": "r0"}, {"name": "r1"}, {"name": "r2"}]));
    let spec = json!({"workloadRef": {"name": name}, "trafficRouting": {"routeRefs": routes}});
    let mut rollout = object(laneway_api::API_VERSION, "Rollout", &name, spec);
    let header = testers.then(|| json!({"name": "testers", "canary": 100, "matches": [{"method": "GET"}]}));
    let entries =
        Vec::from_iter(header.into_iter().chain((weight > 0).then(|| json!({"canary": weight, "weighted": true}))));
    rollout.put(&["status", "traffic", "tables"], json!([{"service": name, "routeRefs": routes, "entries": entries}]));
    let metadata = json!({"name": name, "namespace": "default", "labels": {"kubernetes.io/service-name": name}});
    let endpoints = Vec::from_iter((0..pods).map(|pod| json!({"addresses": [format!("10.0.{at}.{pod}")]})));
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata,
        "addressType": "IPv4", "ports": [{"name": "http", "port": 8080}], "endpoints": endpoints,
    });
    [rollout, slice]
}

#[test]
fn a_split_on_istio_is_refused_if_it_adds_no_route_or_takes_anothers_requests() {
    let route = |name: &str, spec: Value| object("networking.istio.io/v1", "VirtualService", name, spec);
    let rule = |prefix: &str, host: &str| json!([{"match": [{"uri": {"prefix": prefix}}], "route": [{"destination": {"host": host}}]}]);
    let split = |name: &str, matched: Value| {
        let (to, rules) = (json!([{"name": "s1", "weight": 1}]), json!([{"name": name}]));
        let spec = json!({"destinationRef": {"name": "s0"}, "ruleRefs": rules, "backendRefs": to});
        let group = object(laneway_api::API_VERSION, "HTTPRouteGroup", name, json!({"matches": [matched]}));
        [object(laneway_api::API_VERSION, "TrafficSplit", name, spec), group]
    };
    let refusals = |objects: Vec<Value>| {
        let store = Store::of(&[standing(), objects].concat());
        let outcomes = istio::render(&store.read(), &preview(&store.read(), &|_| None), &mut Vec::new());
        Vec::from_iter(outcomes.into_values().map(|outcome| outcome.err().map(|problem| problem.message)))
    };
    let by_header = split("a", json!({"name": "a", "headers": [{"name": "x-a", "value": "1"}]}));
    let by_path = split("b", json!({"name": "b", "path": {"type": "PathPrefix", "value": "/other"}}));
    let narrow = route("s0", json!({"hosts": ["s0"], "http": rule("/api", "s0")}));
    let found = refusals([&by_header[..], &by_path, &[narrow]].concat());
    assert!(matches!(&found[..], [None, Some(why)] if why.contains("no rule of")), "{found:?}");

    let all = json!([{"route": [{"destination": {"host": "s0"}}]}]);
    let wide = route("s0", json!({"hosts": ["s0", "a.test"], "gateways": ["mesh", "edge"], "http": all}));
    let web = route("web", json!({"hosts": ["a.test"], "gateways": ["edge"], "http": rule("/web", "s2")}));
    let mut objects = [&by_header[..], &[wide, web]].concat();
    let found = refusals(objects.clone());
    assert!(matches!(&found[..], [Some(why)] if why.contains("would take requests from")), "{found:?}");
    objects[0].put(&["spec", "sourceRefs"], json!([{"kind": "Namespace", "name": "mobile"}]));
    assert_eq!(refusals(objects), [None]);

    let both = route("s0", json!({"hosts": ["s0", "legacy"], "http": all}));
    let older = route("legacy", json!({"hosts": ["legacy"], "http": all}));
    assert_eq!(refusals([&by_header[..], &[both, older]].concat()), [None]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn each_step_and_each_pod_is_followed_to_the_same_routes_and_endpoints(
        changes in vec((0..SERVICES, (prop::sample::select(&[0, 10, 60, 100][..]), any::<bool>(), 0..3_usize)), 1..8),
    ) {
        let first = (0..SERVICES).flat_map(|at| moving(at, (0, false, 1)));
        let store = Store::of(&Vec::from_iter(standing().into_iter().chain(first)));
        let (mut followed, mut trials) = (preview(&store.read_for_router(), &|_| None), Trials::default());
        for (at, state) in changes {
            moving(at, state).into_iter().for_each(|one| store.saw(&Kind::of(&one), Entry::new(&Kind::of(&one), one)));
            let crate::store::Stale::Services(stale) = store.router().take() else { panic!("all is stale") };
            prop_assert!(stale.is_subset(&[Key::new("default", format!("s{at}"))].into()), "{stale:?}");
            prop_assert!(followed.follow(&store.read(), &stale, &mut trials, 1).is_some());
            let whole = preview(&store.read(), &|_| None);
            prop_assert_eq!(whole.gateways[0].sockets[0].chains[0].hosts.len(), 5);
            prop_assert_eq!(format!("{:?}", followed.gateways), format!("{:?}", whole.gateways));
            prop_assert_eq!(&followed.served.pools, &whole.served.pools);
        }
    }
}
