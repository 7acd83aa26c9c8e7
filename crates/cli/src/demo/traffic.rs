//! The demo's own shop and its customers.

use std::{
    collections::BTreeMap,
    io,
    net::SocketAddr,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use axum::{Router, http::StatusCode, routing::get};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use serde::Serialize;
use tokio::{
    net::TcpListener,
    task::JoinSet,
    time::{MissedTickBehavior, interval, sleep, timeout},
};

pub const REQUESTS_PER_SECOND: u32 = 400;
const CUSTOMERS: u32 = 16;
const REVISION: &str = "x-revision";

/// Serves one revision of the shop, which fails one request in `fails_one_in`.
pub async fn shop(listener: TcpListener, revision: String, fails_one_in: Option<u64>) -> io::Result<()> {
    let served = Arc::new(AtomicU64::new(0));
    let answer = async move || {
        let number = served.fetch_add(1, Ordering::Relaxed) + 1;
        sleep(Duration::from_millis(2 + number % 7)).await;
        let fails = fails_one_in.is_some_and(|one_in| number.is_multiple_of(one_in));
        let status = if fails { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK };
        (status, [(REVISION, revision.clone())], revision)
    };
    axum::serve(listener, Router::new().route("/healthz", get(async || "ok")).fallback(answer)).await
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    pub sent: u64,
    pub failed: u64,
    /// The failures that a revision of the shop answered itself.
    pub failed_by_revision: BTreeMap<String, u64>,
}

impl Tally {
    /// The failures that no revision accounts for.
    pub fn lost(&self) -> u64 {
        self.failed - self.failed_by_revision.values().sum::<u64>()
    }
}

/// A steady load, until it is dropped.
pub struct Load {
    tally: Arc<Mutex<Tally>>,
    _customers: JoinSet<()>,
}

impl Load {
    pub fn start(gateway: SocketAddr) -> Self {
        let tally: Arc<Mutex<Tally>> = Arc::default();
        Self { _customers: (0..CUSTOMERS).map(|_| customer(gateway, tally.clone())).collect(), tally }
    }

    pub fn tally(&self) -> Tally {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

async fn customer(gateway: SocketAddr, tally: Arc<Mutex<Tally>>) {
    let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
    let mut turns = interval(Duration::from_secs(CUSTOMERS.into()) / REQUESTS_PER_SECOND);
    turns.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        turns.tick().await;
        let request = async {
            let (head, body) = client.get(format!("http://{gateway}/checkout").parse().ok()?).await.ok()?.into_parts();
            body.collect().await.ok().map(|_| head)
        };
        let head = timeout(Duration::from_secs(10), request).await.ok().flatten();
        let mut tally = tally.lock().unwrap_or_else(PoisonError::into_inner);
        tally.sent += 1;
        if !head.as_ref().is_some_and(|head| head.status.is_success()) {
            tally.failed += 1;
            if let Some(revision) = head.as_ref().and_then(|head| head.headers.get(REVISION)?.to_str().ok()) {
                *tally.failed_by_revision.entry(revision.to_owned()).or_default() += 1;
            }
        }
    }
}
