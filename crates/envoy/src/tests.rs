//! What one stream is sent, and in which order.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use envoy_types::pb::{
    envoy::service::{
        discovery::v3::{DiscoveryRequest, DiscoveryResponse},
        runtime::v3::Runtime,
    },
    google::protobuf::value,
};
use laneway_api::meta::Key;
use laneway_manifest::Source;
use laneway_routing::proxy::Proxy;
use laneway_validate::Setup;
use prost::Message;
use serde_json::json;

use crate::pb::{core::TypedExtensionConfig, http::jwt_authn::v3::JwtAuthentication};
use crate::{Config, Pool, Service, Services, filters, resource::Kind, session::Session};

/// The example's gateway, with the canary at that weight.
fn config(stable: &str, weight: u32, earlier: Option<&Config>) -> Config {
    listening("8080", stable, weight, earlier)
}

fn listening(port: &str, stable: &str, weight: u32, earlier: Option<&Config>) -> Config {
    let (proxy, services) = model(port, stable, weight);
    Config::new(&proxy, &services, &Default::default(), false, earlier)
}

fn model(port: &str, stable: &str, weight: u32) -> (Proxy, Services) {
    model_after(port, stable, &[format!("{{setWeight: {weight}}}")])
}

fn model_after(port: &str, stable: &str, steps: &[String]) -> (Proxy, Services) {
    let (objects, _) = include_str!("../../../examples/local.yaml").rsplit_once("    managedRoutes:").unwrap();
    let text = format!("{objects}  steps: [{}]\n", steps.join(", ")).replace("8080", port);
    let (setup, _) = Setup::read(&[Source { name: "example".into(), text, ..Source::default() }]);
    let pool = |revision: &str| Pool { revision: revision.into(), ..Pool::default() };
    let services = [((Key::new("default", "checkout"), 0), Service::new(pool(stable), Some(pool("new")), None))];
    (setup.proxies(&setup.overlays_after(steps.len()), &mut Vec::new()).remove(0), services.into())
}

fn request(kind: Kind, config: &Config, response_nonce: String) -> DiscoveryRequest {
    let resource_names = config.of(kind).keys().cloned().collect();
    DiscoveryRequest { type_url: kind.type_url().into(), resource_names, response_nonce, ..Default::default() }
}

/// Acknowledges whatever is sent until the proxy has `config`, and returns the kinds in their order.
fn deliver(session: &mut Session, config: &Config) -> Vec<Kind> {
    let mut sent = Vec::new();
    loop {
        let adapted = session.adapted(config.clone());
        let responses = session.responses(&adapted, Instant::now());
        if responses.is_empty() {
            assert_eq!(session.progress(&adapted), Ok(true));
            return sent;
        }
        for DiscoveryResponse { type_url, nonce, .. } in responses {
            let kind = Kind::ALL.into_iter().find(|kind| kind.type_url() == type_url).unwrap();
            session.receive(request(kind, config, nonce));
            if kind == Kind::Cluster {
                session.receive(request(Kind::Endpoints, config, String::new()));
            }
            sent.push(kind);
        }
    }
}

fn connected(config: &Config, kinds: &[Kind]) -> Session {
    let mut session = Session::default();
    kinds.iter().for_each(|kind| session.receive(request(*kind, config, String::new())));
    deliver(&mut session, config);
    session
}

#[test]
fn a_step_sends_the_weights_alone_and_encodes_no_cluster_again() {
    let first = config("v1", 10, None);
    let second = config("v1", 20, Some(&first));
    assert_eq!(deliver(&mut connected(&first, &Kind::ALL), &second), [Kind::Weights]);
    assert!([Kind::Cluster, Kind::Endpoints].iter().all(|kind| Arc::ptr_eq(first.of(*kind), second.of(*kind))));
}

#[test]
fn a_rerouted_configuration_is_what_a_new_one_would_be() {
    let digests = |config: &Config| {
        Kind::ALL.map(|kind| Vec::from_iter(config.of(kind).iter().map(|(name, one)| (name.clone(), one.digest))))
    };
    let mut earlier = config("v1", 0, None);
    for weight in [10, 20, 100, 20, 0] {
        let (proxy, services) = model("8080", "v1", weight);
        earlier = earlier.updated(&proxy, &services, &Default::default(), false, &Default::default());
        assert_eq!(digests(&earlier), digests(&config("v1", weight, None)), "at {weight}%");
    }
}

#[test]
fn a_host_that_is_reused_keeps_no_earlier_model_alive() {
    let (earlier, (proxy, services)) = (config("v1", 10, None), model("8080", "v1", 10));
    let config = Config::new(&proxy, &services, &Default::default(), false, Some(&earlier));
    let host = |config: &Config| config.of(Kind::Routes).values().next().unwrap().hosts[0].clone();
    assert!(Arc::ptr_eq(&host(&earlier).clusters[0].settings, &host(&config).clusters[0].settings));
    assert!(Arc::ptr_eq(&host(&config).model, &proxy.sockets[0].chains[0].hosts[0]));
}

/// The percentage that a response of weights gives the canary.
fn canary_share(response: &DiscoveryResponse) -> f64 {
    assert_eq!(response.type_url, Kind::Weights.type_url());
    let fields = Runtime::decode(&response.resources[0].value[..]).unwrap().layer.unwrap().fields;
    let sum = |revision: &str| -> f64 {
        let own = fields.iter().filter(|(key, _)| key.contains(revision));
        own.map(|(_, one)| if let Some(value::Kind::NumberValue(weight)) = one.kind { weight } else { panic!() }).sum()
    };
    assert_eq!(fields.len(), 2);
    100.0 * sum("new") / sum("")
}

#[test]
fn an_abort_empties_the_canary_of_the_old_routes_first_and_keeps_their_keys_until_they_are_gone() {
    let first = config("v1", 10, None);
    let (mut session, aborted) = (connected(&first, &Kind::ALL), config("v1", 0, Some(&first)));
    session.retire(&first, &aborted);
    let [weights, routes] = session.responses(&aborted, Instant::now()).try_into().unwrap();
    assert_eq!((canary_share(&weights), routes.type_url.as_str()), (0.0, Kind::Routes.type_url()));
    session.receive(request(Kind::Weights, &aborted, weights.nonce));
    assert_eq!((session.responses(&aborted, Instant::now()), session.progress(&aborted)), (vec![], Ok(false)));
    session.receive(request(Kind::Routes, &aborted, routes.nonce));
    assert_eq!(deliver(&mut session, &aborted), [Kind::Weights]);
}

#[test]
fn an_abort_overtakes_routes_that_are_still_unanswered_and_a_retry_restores_their_weights() {
    let (idle, released) = (config("v1", 0, None), config("v1", 10, None));
    let mut session = connected(&released, &Kind::ALL);
    session.retire(&released, &idle);
    deliver(&mut session, &idle);
    let [routes] = session.responses(&released, Instant::now()).try_into().unwrap();
    session.retire(&released, &idle);
    let [weights] = session.responses(&idle, Instant::now()).try_into().unwrap();
    assert_eq!(canary_share(&weights), 0.0);
    session.receive(request(Kind::Routes, &released, routes.nonce));
    session.receive(request(Kind::Weights, &released, weights.nonce));
    let [weights] = session.responses(&released, Instant::now()).try_into().unwrap();
    assert_eq!(canary_share(&weights), 10.0);
}

#[test]
fn a_baseline_is_judged_in_stables_place_and_an_abort_still_empties_the_canary_first() {
    let (proxy, mut services) = model_after("8080", "v1", &["{setBaseline: true}".into(), "{setWeight: 10}".into()]);
    for service in services.values_mut() {
        service.baseline = Some(Pool { revision: "v1-baseline".into(), ..Pool::default() });
    }
    let first = Config::new(&proxy, &services, &Default::default(), false, None);
    let (mut session, aborted) = (connected(&first, &Kind::ALL), config("v1", 0, Some(&first)));
    session.retire(&first, &aborted);
    let [weights, _routes] = session.responses(&aborted, Instant::now()).try_into().unwrap();
    let fields = Runtime::decode(&weights.resources[0].value[..]).unwrap().layer.unwrap().fields;
    let share = |(key, weight): (&String, &envoy_types::pb::google::protobuf::Value)| {
        let cluster = crate::cluster_name::ClusterName::parse(key.split_once('.').unwrap().1).unwrap();
        let Some(value::Kind::NumberValue(weight)) = weight.kind else { panic!() };
        (cluster.revision, json!([format!("{:?}", cluster.purpose), weight / 1e4]))
    };
    let expected = json!({"new": ["Judged", 0.0], "v1-baseline": ["Judged", 10.0], "v1": ["Direct", 90.0]});
    assert_eq!(serde_json::Value::from_iter(fields.iter().map(share)), expected);
}

#[test]
fn a_promotion_sends_nothing_back_to_stable() {
    let (first, promoted) = (config("v1", 50, None), config("v1", 100, None));
    let sent = deliver(&mut connected(&first, &Kind::ALL), &promoted);
    assert_eq!(sent, [Kind::Cluster, Kind::Endpoints, Kind::Routes, Kind::Weights]);
}

#[test]
fn a_cluster_that_is_retired_while_it_warms_still_gets_its_endpoints() {
    let (first, second, mut session) = (config("v1", 0, None), config("v2", 0, None), Session::default());
    session.receive(request(Kind::Cluster, &first, String::new()));
    assert_eq!(session.responses(&first, Instant::now())[0].resources.len(), first.of(Kind::Cluster).len());
    session.retire(&first, &second);
    assert_eq!(session.responses(&second, Instant::now()), []);
    session.receive(request(Kind::Endpoints, &first, String::new()));
    let answers = session.responses(&second, Instant::now());
    assert_eq!(
        (answers[0].type_url.as_str(), answers[0].resources.len()),
        (Kind::Endpoints.type_url(), first.of(Kind::Endpoints).len())
    );
}

#[test]
fn a_retired_cluster_goes_although_other_changes_keep_coming() {
    let (first, second) = (config("v1", 10, None), config("v2", 10, None));
    let mut session = connected(&first, &Kind::ALL);
    session.retire(&first, &second);
    session.receive(request(Kind::Endpoints, &second, String::new()));
    deliver(&mut session, &second);
    let later = Instant::now() + Duration::from_secs(31);
    let responses = session.responses(&config("v2", 20, Some(&second)), later);
    let clusters = responses.iter().find(|one| one.type_url == Kind::Cluster.type_url()).unwrap();
    assert_eq!(clusters.resources.len(), second.of(Kind::Cluster).len());
}

#[test]
fn a_refused_listener_is_not_kept_beside_its_correction() {
    let [first, refused, corrected] = ["8080", "8081", "8082"].map(|port| listening(port, "v1", 0, None));
    let mut session = connected(&first, &Kind::ALL);
    let listeners = |session: &mut Session, config: &Config| {
        let responses = session.responses(config, Instant::now());
        responses.into_iter().find(|one| one.type_url == Kind::Listener.type_url()).unwrap()
    };
    let answer = request(Kind::Listener, &refused, listeners(&mut session, &refused).nonce);
    session.receive(DiscoveryRequest { error_detail: Some(Default::default()), ..answer });
    assert_eq!(listeners(&mut session, &corrected).resources.len(), 1 + corrected.of(Kind::Listener).len());
}

/// The example's gateway, with a policy that accepts tokens for `audience`.
fn authenticating(audience: &str) -> Config {
    let keys = json!({"keys": [{"kty": "oct", "k": SYMMETRIC_KEY}]}).to_string();
    let jwt = json!([{"issuer": "shop", "audiences": [audience], "jwks": {"inline": keys}}]);
    let spec = json!({"targetRefs": [{"kind": "Gateway", "name": "edge"}], "jwt": jwt});
    let policy = json!({
        "apiVersion": "laneway.dev/v1alpha1", "kind": "AuthenticationPolicy", "metadata": {"name": "a"}, "spec": spec,
    });
    let text = format!("{}---\n{policy}\n", include_str!("../../../examples/local.yaml"));
    let (setup, problems) = Setup::read(&[Source { name: "example".into(), text, ..Source::default() }]);
    assert!(problems.is_empty(), "{problems:?}");
    let proxy = setup.proxies(&setup.overlays_after(0), &mut Vec::new()).remove(0);
    Config::new(&proxy, &Default::default(), &Default::default(), false, None)
}

const SYMMETRIC_KEY: &str = "bm90IGEgcmVhbCBzZWNyZXQsIGJ1dCBsb25nIGVub3VnaA";

/// The first JWT filter that a new stream is sent, and its version.
fn first_jwt_filter(config: &Config, version_info: String) -> (JwtAuthentication, String) {
    let mut session = Session::default();
    let resource_names = vec![filters::TOKENS.to_owned()];
    session.receive(DiscoveryRequest { version_info, resource_names, ..request(Kind::Filter, config, String::new()) });
    let [response] = session.responses(&session.adapted(config.clone()), Instant::now()).try_into().unwrap();
    let extension = TypedExtensionConfig::decode(&response.resources[0].value[..]).unwrap();
    (JwtAuthentication::decode(&extension.typed_config.unwrap().value[..]).unwrap(), response.version_info)
}

#[test]
fn a_proxy_that_missed_a_policys_edit_keeps_the_requirement_that_its_routes_name() {
    let (old, version) = first_jwt_filter(&authenticating("before"), String::new());
    assert!(!version.contains(SYMMETRIC_KEY));
    let (both, _) = first_jwt_filter(&authenticating("after"), version);
    assert_eq!((old.requirement_map.len(), both.requirement_map.len()), (1, 2));
    assert!(old.requirement_map.iter().all(|(name, rule)| both.requirement_map.get(name) == Some(rule)));
    assert!(old.providers.iter().all(|(name, provider)| both.providers.get(name) == Some(provider)));
}
