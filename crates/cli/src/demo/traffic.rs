//! The demo's own shop and its customers.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use axum::{
    Router,
    http::{HeaderMap, Request, StatusCode, request, response::Parts},
    response::IntoResponse,
    routing::get,
};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{
    task::JoinSet,
    time::{MissedTickBehavior, interval, sleep, timeout},
};

pub const REQUESTS_PER_SECOND: u32 = 400;
const CUSTOMERS: u32 = 16;
const REVISION: &str = "x-revision";

/// A sidecar, and the Service to call through it.
pub type Next = (SocketAddr, &'static str);

/// Serves one revision of the shop, which fails one request in `fails_one_in`. It answers with the revisions that a
/// request has passed, and hands its baggage on as OpenTelemetry would.
pub fn shop(revision: String, fails_one_in: Option<u64>, next: Option<Next>) -> Router {
    let served = Arc::new(AtomicU64::new(0));
    let client = client();
    let answer = async move |headers: HeaderMap| {
        let Some((sidecar, service)) = next else {
            let number = served.fetch_add(1, Ordering::Relaxed) + 1;
            sleep(Duration::from_millis(2 + number % 7)).await;
            let fails = fails_one_in.is_some_and(|one_in| number.is_multiple_of(one_in));
            let status = if fails { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK };
            return (status, [(REVISION, revision.clone())], revision).into_response();
        };
        let call = Request::get(format!("http://{sidecar}/")).header("host", service);
        let call = headers.get_all("baggage").iter().fold(call, |call, baggage| call.header("baggage", baggage));
        let Some((mut head, rest)) = fetch(&client, call).await else { return StatusCode::BAD_GATEWAY.into_response() };
        head.headers.remove("content-length");
        (head, format!("{revision} {rest}")).into_response()
    };
    Router::new().route("/healthz", get(async || "ok")).fallback(answer)
}

fn client() -> Client<HttpConnector, Empty<Bytes>> {
    Client::builder(TokioExecutor::new()).build_http()
}

async fn fetch(client: &Client<HttpConnector, Empty<Bytes>>, request: request::Builder) -> Option<(Parts, String)> {
    let (head, body) = client.request(request.body(Empty::new()).ok()?).await.ok()?.into_parts();
    Some((head, String::from_utf8_lossy(&body.collect().await.ok()?.to_bytes()).into_owned()))
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    pub sent: u64,
    pub failed: u64,
    /// The failures that a revision of the shop answered itself.
    pub failed_by_revision: BTreeMap<String, u64>,
    /// In a lane, the answers by the revisions that they passed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub chains: BTreeMap<String, u64>,
}

impl Tally {
    pub fn chains(&self) -> String {
        self.chains.iter().map(|(chain, count)| format!("\n   {count:>6} by {}", chain.replace(' ', " → "))).collect()
    }

    /// Whether the two services that change ever differed for one request.
    pub fn is_mixed(&self) -> bool {
        self.chains.keys().any(|chain| chain.split(' ').next() != chain.rsplit(' ').next())
    }

    /// The failures that no revision accounts for.
    pub fn lost(&self) -> u64 {
        self.failed - self.failed_by_revision.values().sum::<u64>()
    }
}

/// A steady load that counts into `tally`, until it is dropped.
pub fn load(gateway: SocketAddr, tally: &Arc<Mutex<Tally>>) -> JoinSet<()> {
    (0..CUSTOMERS).map(|_| customer(gateway, tally.clone())).collect()
}

async fn customer(gateway: SocketAddr, tally: Arc<Mutex<Tally>>) {
    let client = client();
    let mut turns = interval(Duration::from_secs(CUSTOMERS.into()) / REQUESTS_PER_SECOND);
    turns.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        turns.tick().await;
        let request = fetch(&client, Request::get(format!("http://{gateway}/checkout")));
        let (head, body) = timeout(Duration::from_secs(10), request).await.ok().flatten().unzip();
        let mut tally = tally.lock();
        tally.sent += 1;
        if !head.as_ref().is_some_and(|head| head.status.is_success()) {
            tally.failed += 1;
            if let Some(revision) = head.as_ref().and_then(|head| head.headers.get(REVISION)?.to_str().ok()) {
                *tally.failed_by_revision.entry(revision.to_owned()).or_default() += 1;
            }
        } else if let Some(chain) = body.filter(|body| body.contains(' ')) {
            *tally.chains.entry(chain).or_default() += 1;
        }
    }
}
