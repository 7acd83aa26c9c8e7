//! What one stream is sent, and in which order.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use envoy_types::pb::envoy::service::discovery::v3::{DiscoveryRequest, DiscoveryResponse};
use laneway_api::{manifest::Source, meta::Key};
use laneway_core::setup::Setup;

use crate::{Config, Pool, Service, resource::Kind, session::Session};

/// The example's gateway, with the canary at that weight.
fn config(stable: &str, weight: u32, earlier: Option<&Config>) -> Config {
    listening("8080", stable, weight, earlier)
}

fn listening(port: &str, stable: &str, weight: u32, earlier: Option<&Config>) -> Config {
    let (objects, _) = include_str!("../../../examples/local.yaml").rsplit_once("    managedRoutes:").unwrap();
    let text = format!("{objects}  steps: [{{setWeight: {weight}}}]\n").replace("8080", port);
    let (setup, _) = Setup::read(&[Source { name: "example".into(), text, attached: false }]);
    let pool = |revision: &str| Pool { revision: revision.into(), ..Pool::default() };
    let services =
        [((Key::new("default", "checkout"), 0), Service { stable: pool(stable), canary: Some(pool("new")) })];
    let proxies = setup.proxies(&setup.overlays_after(1), &mut Vec::new());
    Config::new(&proxies[0], &services.into(), &Default::default(), false, earlier)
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
fn a_proxy_with_a_bootstrap_that_asks_for_no_weights_gets_them_in_its_routes() {
    let first = config("v1", 10, None);
    assert_eq!(deliver(&mut connected(&first, &Kind::ALL[..6]), &config("v1", 20, Some(&first))), [Kind::Routes]);
}

#[test]
fn the_weights_of_old_routes_stay_until_those_are_gone() {
    let first = config("v1", 10, None);
    let (mut session, aborted) = (connected(&first, &Kind::ALL), config("v1", 0, Some(&first)));
    session.retire(&first, &aborted);
    let responses = session.responses(&aborted, Instant::now());
    assert_eq!(Vec::from_iter(responses.iter().map(|one| one.type_url.as_str())), [Kind::Routes.type_url()]);
    session.receive(request(Kind::Routes, &aborted, responses[0].nonce.clone()));
    assert_eq!(deliver(&mut session, &aborted), [Kind::Weights]);
}

#[test]
fn a_cluster_that_is_retired_while_it_warms_still_gets_its_endpoints() {
    let (first, second, mut session) = (config("v1", 0, None), config("v2", 0, None), Session::default());
    session.receive(request(Kind::Cluster, &first, String::new()));
    assert_eq!(session.responses(&first, Instant::now())[0].resources.len(), 2);
    session.retire(&first, &second);
    assert_eq!(session.responses(&second, Instant::now()), []);
    session.receive(request(Kind::Endpoints, &first, String::new()));
    let answers = session.responses(&second, Instant::now());
    assert_eq!((answers[0].type_url.as_str(), answers[0].resources.len()), (Kind::Endpoints.type_url(), 2));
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
    assert_eq!(listeners(&mut session, &corrected).resources.len(), 2);
}
