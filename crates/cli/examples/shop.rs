//! The pods of the cluster tests and of the cluster demo.
//!
//! `shop VERSION` serves on two ports, and says which version answered where. `VERSION` in the environment wins.
//! `/seen` counts the requests that carried each `x-tag`, and `/echo` at the end of a path adds `x-inherited` to the answer.
//! A version named `failing` fails one request in twenty, as does any that is sent `x-outage`; one named `…-80` takes 80 ms.
//! `shop VERSION job` succeeds unless the version begins with `sick`.
//! `shop VERSION customers` sends requests when it is asked to, from inside the cluster.

use std::{
    collections::BTreeMap,
    io,
    net::IpAddr,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::{HeaderMap, Request, StatusCode, Uri},
    routing::get,
};
use bytes::Bytes;
use futures::{StreamExt, future::try_join_all, stream};
use http_body_util::{BodyExt, Empty};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use serde::{Deserialize, Serialize};
use tokio::{
    net::{TcpListener, lookup_host},
    signal::unix::{SignalKind, signal},
    task::AbortHandle,
    time::{sleep, timeout},
};

const PAUSE: Duration = Duration::from_millis(40);
/// No load lasts longer than ten minutes, even if nobody stops it.
const MOST_REQUESTS: usize = 15_000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let version = arguments.next().unwrap_or_default();
    let version = std::env::var("VERSION").unwrap_or(version);
    let mode = arguments.next().unwrap_or_default();
    if mode == "job" {
        return if version.starts_with("sick") { Err(io::Error::other(version)) } else { Ok(()) };
    }
    let customers = mode == "customers";
    let health = if version.starts_with("sick") { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
    let serve = async |port: u16, answer: String| {
        let routes = if customers { customer_routes() } else { shop_routes(answer) };
        let mut termination = signal(SignalKind::terminate())?;
        let server = axum::serve(TcpListener::bind(("0.0.0.0", port)).await?, routes.route("/healthz", get(health)));
        server.with_graceful_shutdown(async move { _ = termination.recv().await }).await
    };
    try_join_all([serve(8080, version.clone()), serve(9090, format!("{version} admin"))]).await.map(drop)
}

fn shop_routes(answer: String) -> Router {
    type Seen = Arc<Mutex<BTreeMap<String, u64>>>;
    let serve = async move |State(seen): State<Seen>, uri: Uri, headers: HeaderMap| {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        if let Some(tag) = header("x-tag") {
            *seen.lock().unwrap_or_else(PoisonError::into_inner).entry(tag.to_owned()).or_default() += 1;
        }
        let inherited = header("x-inherited").filter(|_| uri.path().ends_with("/echo"));
        if let Some(delay) = answer.rsplit_once('-').and_then(|(_, millis)| millis.parse().ok()) {
            sleep(Duration::from_millis(delay)).await;
        }
        let fails = (answer == "failing" || header("x-outage").is_some()) && rand::random_ratio(1, 20);
        let status = if fails { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK };
        (status, inherited.map_or(answer.clone(), |inherited| format!("{answer} {inherited}")))
    };
    let report = async |State(seen): State<Seen>| Json(seen.lock().unwrap_or_else(PoisonError::into_inner).clone());
    Router::new().route("/seen", get(report)).fallback(serve).with_state(Seen::default())
}

#[derive(Clone, Deserialize)]
struct Order {
    url: String,
    host: Option<String>,
    /// As `name:value`, one on each line.
    header: Option<String>,
    #[serde(default)]
    grpc: bool,
    /// One user sends the requests, and keeps the cookie of the first answer.
    #[serde(default)]
    loyal: bool,
    #[serde(default)]
    count: usize,
}

#[derive(Clone, Default, Serialize)]
struct Tally {
    answers: BTreeMap<String, u64>,
    failures: BTreeMap<String, u64>,
}

impl Tally {
    fn add(&mut self, outcome: Result<String, String>) {
        match outcome {
            Ok(answer) => *self.answers.entry(answer).or_default() += 1,
            Err(failure) => *self.failures.entry(failure).or_default() += 1,
        }
    }
}

type Loads = Arc<Mutex<BTreeMap<String, (AbortHandle, Tally)>>>;

fn customer_routes() -> Router {
    let sample = async |Query(mut order): Query<Order>| {
        if order.loyal {
            order.header =
                exchange(order.clone()).await.ok().and_then(|(_, cookie)| Some(format!("cookie:{}", cookie?)));
        }
        let outcomes = stream::iter(0..order.count.min(MOST_REQUESTS)).map(|_| send(order.clone())).buffer_unordered(4);
        let mut tally = Tally::default();
        outcomes.collect::<Vec<_>>().await.into_iter().for_each(|outcome| tally.add(outcome));
        Json(tally)
    };
    let start = async |State(loads): State<Loads>, Path(name): Path<String>, Query(order): Query<Order>| {
        let task = tokio::spawn(load(loads.clone(), name.clone(), order)).abort_handle();
        let replaced = loads.lock().unwrap_or_else(PoisonError::into_inner).insert(name, (task, Tally::default()));
        replaced.inspect(|(task, _)| task.abort());
        Json(())
    };
    let stop = async |State(loads): State<Loads>, Path(name): Path<String>| {
        let stopped = loads.lock().unwrap_or_else(PoisonError::into_inner).remove(&name);
        Json(stopped.inspect(|(task, _)| task.abort()).map(|(_, tally)| tally))
    };
    let routes = Router::new().route("/start/{name}", get(start)).route("/stop/{name}", get(stop));
    routes.route("/sample", get(sample)).with_state(Loads::default())
}

async fn load(loads: Loads, name: String, order: Order) {
    for _ in 0..MOST_REQUESTS {
        let (outcome, ()) = tokio::join!(send(order.clone()), sleep(PAUSE));
        let mut loads = loads.lock().unwrap_or_else(PoisonError::into_inner);
        loads.get_mut(&name).into_iter().for_each(|(_, tally)| tally.add(outcome.clone()));
    }
}

async fn send(order: Order) -> Result<String, String> {
    exchange(order).await.map(|(answer, _)| answer)
}

/// The answer and its cookie. It has a connection of its own, so that a Service chooses a pod anew and nothing is retried.
async fn exchange(order: Order) -> Result<(String, Option<String>), String> {
    // HTTP/2 takes the host from the URL.
    let url = if order.grpc { None } else { by_address(&order.url).await };
    let mut request = Request::builder().uri(url.as_ref().unwrap_or(&order.url));
    let host = order.host.as_deref().map(|host| ("host", host));
    for (name, value) in host
        .into_iter()
        .chain(order.header.iter().flat_map(|lines| lines.lines()).filter_map(|header| header.split_once(':')))
    {
        request = request.header(name, value);
    }
    if order.grpc {
        request = request.method("POST").header("content-type", "application/grpc");
    }
    let client = Client::builder(TokioExecutor::new()).http2_only(order.grpc).build_http::<Empty<Bytes>>();
    let exchange = async {
        let request = request.body(Empty::new()).map_err(|error| error.to_string())?;
        let (head, body) = client.request(request).await.map_err(|error| format!("{error:?}"))?.into_parts();
        let body = body.collect().await.map_err(|error| format!("{error:?}"))?.to_bytes();
        let text = String::from_utf8_lossy(&body).trim().to_owned();
        let cookie =
            head.headers.get("set-cookie").and_then(|line| Some(line.to_str().ok()?.split(';').next()?.to_owned()));
        if head.status.is_success() { Ok((text, cookie)) } else { Err(format!("{} {text}", head.status)) }
    };
    timeout(Duration::from_secs(10), exchange).await.unwrap_or_else(|_| Err("no answer".to_owned()))
}

/// Looking a name up for every request would cost more than the request.
async fn by_address(url: &str) -> Option<String> {
    static KNOWN: tokio::sync::Mutex<BTreeMap<String, IpAddr>> = tokio::sync::Mutex::const_new(BTreeMap::new());
    let (host, mut known) = (url.parse::<Uri>().ok()?.host()?.to_owned(), KNOWN.lock().await);
    if !known.contains_key(&host) {
        known
            .insert(host.clone(), lookup_host((host.as_str(), 80)).await.ok()?.find(|address| address.is_ipv4())?.ip());
    }
    Some(url.replacen(&host, &known.get(&host)?.to_string(), 1))
}
