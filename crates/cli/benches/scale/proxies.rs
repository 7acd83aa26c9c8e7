//! From a command to its acknowledgement by many xDS clients, which take all that an Envoy would.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use bytes::{Buf, Bytes, BytesMut};
use envoy_types::pb::envoy::{
    config::{cluster::v3::Cluster, core::v3::Node},
    service::discovery::v3::{DiscoveryRequest, DiscoveryResponse},
};
use futures::{StreamExt, channel::mpsc};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper_util::rt::{TokioExecutor, TokioIo};
use laneway_api::json::Json;
use prost::Message;
use rustls::pki_types::{CertificateDer, ServerName, pem::PemObject};
use serde_json::Value;
use tokio::{net::TcpStream, task::JoinSet};

use crate::{
    Targets, eventually,
    plane::{PORT, Plane},
    process::in_lab,
    quantile,
    shops::{Shop, fresh},
    until,
    weights::see_saw,
};

const PROXIES: usize = 500;
const ROUNDS: usize = 5;
const PREFIX: &str = "type.googleapis.com/envoy.";
const CLUSTERS: &str = "config.cluster.v3.Cluster";
const ENDPOINTS: &str = "config.endpoint.v3.ClusterLoadAssignment";
const WEIGHTS: &str = "service.runtime.v3.Runtime";
const FILTERS: [&str; 4] =
    ["envoy.filters.http.jwt_authn", "laneway.screen", "envoy.filters.http.local_ratelimit", "laneway.fallback_quota"];

/// By client, the weights that it was last sent. They are a map, so two encodings of them would differ.
type Received = Arc<Mutex<BTreeMap<usize, Vec<u8>>>>;

async fn client(number: usize, bootstrap: Arc<Value>, received: Received) {
    let context = &bootstrap["static_resources"]["clusters"][0]["transport_socket"]["typed_config"];
    let anchor = context["common_tls_context"]["validation_context"]["trusted_ca"]["inline_string"].text();
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(anchor.as_bytes()).flatten());
    let builder = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config =
        builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    let (name, tcp) = (context["sni"].text().to_owned(), TcpStream::connect("127.0.0.1:18000").await.unwrap());
    tcp.set_nodelay(true).unwrap();
    let tls = tokio_rustls::TlsConnector::from(Arc::new(config)).connect(ServerName::try_from(name).unwrap(), tcp);
    let shaking = hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(tls.await.unwrap()));
    let (mut sender, connection) = shaking.await.unwrap();
    tokio::spawn(connection);

    let (requests, body) = mpsc::unbounded::<Bytes>();
    let node = Node { id: bootstrap["node"]["id"].text().to_owned(), ..Node::default() };
    let ask = |kind: &str, names: &[String], nonce: &str| {
        let (node, type_url) = (Some(node.clone()), format!("{PREFIX}{kind}"));
        let (resource_names, response_nonce) = (names.to_vec(), nonce.to_owned());
        let message =
            DiscoveryRequest { node, type_url, resource_names, response_nonce, ..Default::default() }.encode_to_vec();
        requests.unbounded_send([&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat().into()).unwrap();
    };
    let mut names: BTreeMap<&str, Vec<String>> = BTreeMap::from([
        (CLUSTERS, Vec::new()),
        (ENDPOINTS, Vec::new()),
        (WEIGHTS, vec!["weights".to_owned()]),
        ("config.listener.v3.Listener", Vec::new()),
        ("config.core.v3.TypedExtensionConfig", FILTERS.map(str::to_owned).into()),
        ("config.route.v3.RouteConfiguration", vec![format!("http://*:{PORT}")]),
    ]);
    names.iter().for_each(|(kind, names)| ask(kind, names, ""));
    let request = http::Request::post(
        "https://laneway/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources",
    )
    .header("content-type", "application/grpc")
    .header("authorization", std::fs::read_to_string(in_lab("token")).unwrap());
    let body = StreamBody::new(body.map(|message| Ok::<_, Infallible>(Frame::data(message))));
    let (mut responses, mut unread) =
        (sender.send_request(request.body(body).unwrap()).await.unwrap(), BytesMut::new());
    loop {
        let length = unread.get(1..5).map(|mut length| 5 + length.get_u32() as usize);
        let Some(length) = length.filter(|length| *length <= unread.len()) else {
            unread.extend_from_slice(&responses.frame().await.unwrap().unwrap().into_data().unwrap());
            continue;
        };
        let response = DiscoveryResponse::decode(&unread.split_to(length)[5..]).unwrap();
        let kind = &response.type_url[PREFIX.len()..];
        if kind == CLUSTERS {
            let clusters = response.resources.iter().map(|one| Cluster::decode(&one.value[..]).unwrap().name);
            names.insert(ENDPOINTS, clusters.collect());
            ask(ENDPOINTS, &names[ENDPOINTS], "");
        } else if kind == WEIGHTS {
            received.lock().unwrap().insert(number, response.resources[0].value.clone());
        }
        ask(kind, &names[kind], &response.nonce);
    }
}

/// Until the status says that every proxy has acknowledged the change.
async fn acknowledged(plane: &Plane, shop: &Shop, action: &str) -> Duration {
    plane.rest().await;
    let before = shop.status(&plane.api).await["traffic"]["serial"].take();
    let (command, began) = (shop.command(&plane.api, action).await, Instant::now());
    plane.api.create(&command).await;
    eventually("it is acknowledged", Duration::from_millis(5), async || {
        let traffic = shop.status(&plane.api).await["traffic"].take();
        (traffic["serial"] != before && traffic["confirmation"] == "Acked").then(|| began.elapsed())
    })
    .await
}

pub async fn measure(plane: &Plane, targets: &mut Targets) {
    let (own, bootstrap, received) = (fresh("proxies"), Arc::new(Plane::bootstrap()), Received::default());
    let (shops, mut clients) = (["one", "many"].map(|name| Shop::new(&own, name)), JoinSet::new());
    for shop in &shops {
        shop.start_release(&plane.api, &see_saw(ROUNDS + 1)).await;
    }
    for (shop, more) in shops.iter().zip([0, PROXIES - 1]) {
        (0..more).for_each(|number| _ = clients.spawn(client(number, bootstrap.clone(), received.clone())));
        until("all are connected", async || plane.metric(&["laneway_proxies"]).await == more + 1).await;
        let mut steps = Vec::new();
        for _ in 0..ROUNDS {
            steps.push(acknowledged(plane, shop, "Promote").await);
        }
        let encodings = BTreeSet::from_iter(received.lock().unwrap().values().cloned()).len();
        let (step, abort) = (quantile(&steps, 0.5), acknowledged(plane, shop, "Abort").await);
        let what = format!("{} acknowledge a weight in {step:.0?}, and an abort's routes in {abort:.0?}", more + 1);
        match more {
            0 => println!("{what}"),
            _ => {
                targets.check(format!("{what}; {encodings} encoding"), step.max(abort).as_secs() < 1 && encodings == 1)
            }
        }
    }
    assert!(clients.try_join_next().is_none(), "a client has failed");
    drop(clients);
    for shop in &shops {
        shop.remove(&plane.api).await;
    }
}
