//! Following one change at a time gives what compiling everything does.

use laneway_api::{json::Json, kind::Kind};
use proptest::{collection::vec, prelude::*};
use serde_json::{Value, json};

use super::{
    compile::{Memory, Reading},
    configs::Configs,
    *,
};
use crate::{
    names,
    store::{Access, Entry, IndexKey, Part, Scope, Store},
};

const SERVICES: usize = 3;

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": "default"}, "spec": spec})
}

/// The Services share hosts, and the last two a rule.
fn standing() -> Vec<Value> {
    let listeners = json!([{"name": "web", "port": 80, "protocol": "HTTP"}]);
    let route = |(at, (hosts, backends)): (usize, (Value, &[usize]))| {
        let backends = Vec::from_iter(backends.iter().map(|at| json!({"name": format!("s{at}"), "port": 80})));
        let rule = json!({"matches": [{"path": {"value": format!("/{at}")}}], "backendRefs": backends});
        let spec = json!({"parentRefs": [{"name": "edge"}], "hostnames": hosts, "rules": [rule]});
        object(GATEWAYS, "HTTPRoute", &format!("r{at}"), spec)
    };
    let routes: [(Value, &[usize]); 3] =
        [(json!(["*.test"]), &[0]), (json!(["a.test", "b.org"]), &[1]), (json!(["c.org"]), &[1, 2])];
    let service = |at| object("v1", "Service", &format!("s{at}"), json!({"ports": [{"name": "http", "port": 80}]}));
    let gateway = object(GATEWAYS, "Gateway", "edge", json!({"gatewayClassName": "laneway", "listeners": listeners}));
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

/// A store, with a compilation that follows it.
struct Follower {
    store: Store,
    compiled: Compiled,
    configs: Configs,
    memory: Memory,
    generation: u64,
}

impl Follower {
    fn of(objects: impl IntoIterator<Item = Value>) -> Self {
        let store = Store::of(&Vec::from_iter(objects));
        for kind in [Kind::HTTP_ROUTE, Kind::GRANT, Kind::POD, Kind::SERVICE] {
            store.set_access(&Scope::new(kind, None), Access::Ready);
        }
        store.router().take();
        let compiled = preview(&store.read_for_router(), &|_| None);
        let configs = Configs::default().after(&compiled, None);
        Self { store, compiled, configs, memory: Memory::default(), generation: 0 }
    }

    fn apply(&mut self, mut object: Value) {
        self.generation += 1;
        object.put(&["metadata", "generation"], self.generation);
        self.store.saw(&Kind::of(&object), Entry::new(&Kind::of(&object), object));
    }

    fn delete(&self, object: &Value) {
        self.store.learn(&Kind::of(object), &object.key(), None);
    }

    /// Returns whether it could follow without compiling everything.
    fn follow(&mut self) -> bool {
        self.follow_only(&self.store.router().take())
    }

    fn follow_only(&mut self, stale: &BTreeSet<Part>) -> bool {
        let reader = &self.store.read();
        let mut reading =
            Reading { reader, memory: &mut self.memory, number: 1, watched: &[], families: Families::default() };
        let Some(followed) = reading.follow(&mut self.compiled, stale, &self.store.router()) else { return false };
        if !followed.is_empty() {
            self.configs = self.configs.after(&self.compiled, Some(&followed));
        }
        true
    }

    fn assert_is_as_if_compiled_whole(&self) {
        // A store of its own, or this compilation would take the other's subscriptions.
        let reader = self.store.read();
        let kinds = [Kind::GATEWAY, Kind::HTTP_ROUTE, Kind::GRANT, Kind::SERVICE, Kind::ROLLOUT, Kind::AUTHENTICATION];
        let copy = Store::of([]);
        for kind in kinds.into_iter().chain([Kind::ENDPOINT_SLICE, Kind::POD, Kind::SECRET]) {
            copy.listed(&Scope::new(kind.clone(), None), reader.entries(&kind, None, IndexKey::All).to_vec());
        }
        let whole = preview(&copy.read(), &|_| None);
        let models = |compiled: &Compiled| format!("{:#?}", Vec::from_iter(compiled.proxies()));
        assert_eq!(models(&self.compiled), models(&whole));
        assert_eq!(self.compiled.served.pools, whole.served.pools);
        assert_eq!(self.compiled.problems, whole.problems);
        let sent =
            |configs: &Configs| Vec::from_iter(configs.by_name.iter().map(|(name, own)| (name.clone(), own.digest())));
        assert_eq!(sent(&self.configs), sent(&Configs::default().after(&whole, None)));
    }
}

const GATEWAYS: &str = "gateway.networking.k8s.io/v1";
const HOSTS: [&str; 6] = ["a.test", "b.test", "*.test", "x.a.test", "*.a.test", "c.org"];

/// Two listeners share each port.
fn gateway() -> Value {
    let tls = json!({"certificateRefs": [{"name": "tls"}]});
    let all = json!({"namespaces": {"from": "All"}});
    let listeners = json!([
        {"name": "web", "port": 80, "protocol": "HTTP", "allowedRoutes": all},
        {"name": "a", "port": 80, "protocol": "HTTP", "hostname": "*.a.test"},
        {"name": "secure", "port": 443, "protocol": "HTTPS", "hostname": "*.test", "tls": tls},
        {"name": "b", "port": 443, "protocol": "HTTPS", "hostname": "b.test", "tls": tls},
    ]);
    object(GATEWAYS, "Gateway", "edge", json!({"gatewayClassName": "laneway", "listeners": listeners}))
}

fn service(at: usize, port: u16) -> Value {
    let spec = json!({"selector": {"app": format!("s{at}")}, "ports": [{"name": "http", "port": port}]});
    object("v1", "Service", &format!("s{at}"), spec)
}

/// The last of the three is in another namespace, and needs a grant.
fn route(at: usize, hosts: &[&str], parent: &str, backend: usize) -> Value {
    let rule = json!({"backendRefs": [{"name": format!("s{backend}"), "namespace": "default", "port": 80}]});
    let spec = json!({"parentRefs": [{"name": parent, "namespace": "default"}], "hostnames": hosts, "rules": [rule]});
    let mut route = object(GATEWAYS, "HTTPRoute", &format!("r{at}"), spec);
    route.put(&["metadata", "namespace"], if at == 2 { "other" } else { "default" });
    route
}

fn grant() -> Value {
    let from = json!([{"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "namespace": "other"}]);
    object(GATEWAYS, "ReferenceGrant", "others", json!({"from": from, "to": [{"group": "", "kind": "Service"}]}))
}

/// The objects to apply, or else to delete.
fn change() -> impl Strategy<Value = (Vec<Value>, bool)> {
    let hosts = prop::sample::subsequence(&HOSTS[..], 0..3);
    let parent = prop::sample::select(&["edge", "edge", "edge", "anothers"][..]);
    let state = (prop::sample::select(&[0, 10, 60, 100][..]), any::<bool>(), 0..3_usize);
    let objects = prop_oneof![
        4 => (0..3_usize, hosts, parent, 0..SERVICES).prop_map(|(at, hosts, parent, to)| vec![route(at, &hosts, parent, to)]),
        3 => (0..SERVICES, state).prop_map(|(at, state)| moving(at, state).to_vec()),
        1 => (0..SERVICES, 80..82_u16).prop_map(|(at, port)| vec![service(at, port)]),
        1 => Just(vec![grant()]),
    ];
    (objects, prop::bool::weighted(0.8))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn each_edit_step_and_endpoint_is_followed_to_the_same_configuration(changes in vec(change(), 1..14)) {
        let mut follower = Follower::of((0..SERVICES).map(|at| service(at, 80)).chain([gateway()]));
        for (objects, is_applied) in changes {
            for object in objects {
                if is_applied { follower.apply(object) } else { follower.delete(&object) }
            }
            prop_assert!(follower.follow());
            follower.assert_is_as_if_compiled_whole();
        }
    }
}

#[test]
fn a_step_concerns_its_own_service_alone() {
    let mut follower =
        Follower::of(standing().into_iter().chain((0..SERVICES).flat_map(|at| moving(at, (0, false, 1)))));
    moving(1, (10, true, 2)).into_iter().for_each(|object| follower.apply(object));
    assert_eq!(follower.store.router().take(), [Part::Service(Key::new("default", "s1"))].into());
}

#[test]
fn a_gateways_status_compiles_nothing_and_its_spec_everything() {
    let mut follower = Follower::of([gateway(), service(0, 80), route(0, &["a.test"], "edge", 0)]);
    let mut reported = gateway();
    reported.put(&["status", "listeners"], json!([{"name": "web", "attachedRoutes": 1}]));
    follower.store.saw(&Kind::GATEWAY, Entry::new(&Kind::GATEWAY, reported.clone()));
    assert!(follower.follow());
    assert_eq!(follower.compiled.declared[&reported.id()]["status"], reported["status"]);
    follower.apply(reported);
    assert!(!follower.follow());
}

#[test]
fn a_route_that_a_policy_names_is_never_served_without_it() {
    let issuer = json!({"issuer": "https://a.test", "jwks": {"inline": r#"{"keys": [{"kty": "oct", "k": "AA"}]}"#}});
    let spec = json!({"targetRefs": [{"kind": "HTTPRoute", "name": "r0"}], "jwt": [issuer]});
    let mut policy = object(laneway_api::API_VERSION, "AuthenticationPolicy", "tokens", spec);
    let mut follower = Follower::of([gateway(), service(0, 80), policy.clone()]);
    follower.apply(route(1, &["b.test"], "edge", 0));
    assert!(follower.follow());
    follower.apply(route(0, &["a.test"], "edge", 0));
    assert!(!follower.follow());
    let compiled = preview(&follower.store.read(), &|_| None);
    assert_eq!(compiled.problems.get(&policy.id()), None);
    assert_eq!(compiled.carried_policies(), [&policy.id()].into());

    // The policy comes after the changes were taken, and before the route is read.
    let mut follower = Follower::of([gateway(), service(0, 80)]);
    follower.store.listed(&Scope::new(Kind::AUTHENTICATION, None), Vec::new());
    follower.apply(route(0, &["a.test"], "edge", 0));
    follower.store.router().take();
    follower.apply(policy.clone());
    assert!(!follower.follow_only(&[Part::Route(route(0, &[], "edge", 0).id())].into()));

    policy["spec"]["targetRefs"][0].remove(&["kind"]);
    let follower = Follower::of([gateway(), service(0, 80), route(0, &["a.test"], "edge", 0), policy.clone()]);
    assert!(follower.compiled.problems[&policy.id()][0].remedy.contains("`kind: HTTPRoute`"));
}

#[test]
fn pods_with_a_sidecar_come_and_go_without_a_compilation_until_their_workload_does() {
    let pod = |number: usize| {
        let mut pod = object("v1", "Pod", &format!("s0-{number}"), json!({"serviceAccountName": "s0"}));
        pod.put(&["metadata", "labels"], json!({"app": "s0", names::PROXY: names::INJECTED}));
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "s0", "uid": "1", "controller": true});
        pod.put(&["metadata", "ownerReferences"], json!([owner]));
        pod.put(&["status", "phase"], "Running");
        pod
    };
    let [_, mut slice] = moving(0, (0, false, 2));
    for (number, endpoint) in slice["endpoints"].as_array_mut().unwrap().iter_mut().enumerate() {
        endpoint.put(&["targetRef"], json!({"kind": "Pod", "name": pod(number).name()}));
    }
    let mut follower = Follower::of([gateway(), service(0, 80), route(0, &["a.test"], "edge", 0), slice, pod(0)]);
    let before = follower.compiled.served.pools.clone();
    // The pod comes while its Service's endpoints are being read.
    follower.apply(pod(1));
    assert!(follower.follow_only(&[Part::Service(Key::new("default", "s0"))].into()));
    assert_ne!(follower.compiled.served.pools, before, "the new pod is reached by its sidecar");
    follower.assert_is_as_if_compiled_whole();
    follower.delete(&pod(0));
    assert!(follower.follow());
    follower.assert_is_as_if_compiled_whole();
    follower.delete(&pod(1));
    assert!(!follower.follow());
}

#[test]
fn a_faulty_edit_leaves_the_proven_version_and_is_not_reported_before_it_is_read() {
    let mut follower = Follower::of([gateway(), service(0, 80)]);
    let mut edited = route(0, &["a.test"], "edge", 0);
    follower.apply(edited.clone());
    assert!(follower.follow());
    assert_eq!(follower.memory.trials.accepted(1, [&edited.id()]).len(), 1);
    let served = format!("{:?}", follower.compiled.gateways);
    edited["spec"]["rules"][0]["backendRefs"][0].put(&["weight"], 2_000_000);
    follower.apply(edited.clone());
    let writes = |follower: &Follower| {
        format!(
            "{:?}",
            status::Facts::of_routes(&follower.store.read(), &follower.compiled).route_writes(&edited.id(), &[])
        )
    };
    assert_eq!(writes(&follower), "[]");
    assert!(follower.follow());
    assert_eq!(format!("{:?}", follower.compiled.gateways), served);
    assert!(writes(&follower).contains("Generation 1 stays in force"), "{}", writes(&follower));
}

#[test]
fn a_gateway_that_cannot_be_read_keeps_its_routes_and_a_route_that_has_left_loses_its_kept_version() {
    let kept = |object: &Value| {
        let content = json!({"data": {"object": object.to_string()}});
        let owner = crate::model::owners::as_owner(object);
        generated::object(&Kind::CONFIG_MAP, &kept_key(&object.id()), names::KEPT, owner, content)
    };
    let [stays, left] = [route(0, &["a.test"], "edge", 0), route(1, &["b.test"], "anothers", 0)];
    let store = Store::of(&[kept(&gateway()), kept(&stays), kept(&left), stays.clone(), left.clone()]);
    let mut inputs = inputs::Inputs::read(&store.read(), &[]);
    inputs.add_kept(&store.read(), &[Kind::GATEWAY].into());
    assert_eq!(Vec::from_iter(inputs.declared.keys().chain(inputs.routes.keys())), [&gateway().id(), &stays.id()]);
    assert_eq!(versions::kept_routes_besides(&store.read(), inputs.routes.keys()), [left.id()]);
}
