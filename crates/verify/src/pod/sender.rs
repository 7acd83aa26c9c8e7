//! Sending batches of requests, and a steady load, when `verify` asks for them.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use axum::{Json, Router, extract::State, routing::post};
use http::{
    HeaderMap, HeaderValue,
    header::{COOKIE, SET_COOKIE},
};
use parking_lot::Mutex;
use tokio::time::{MissedTickBehavior, interval};

use super::{
    connection::Connection,
    protocol::{Batch, Load, Tally, Target},
};

/// Each has a connection of its own, so that a batch meets every replica of the router.
const BATCH_USERS: u32 = 20;
/// A batch gives up after this many failures, since each may take a whole time-out.
const MOST_FAILURES: u32 = 20;
const LOAD_USERS: u32 = 5;
const LOAD_INTERVAL: Duration = Duration::from_millis(100);
/// The load ends by itself, in case `verify` is killed.
const LONGEST_LOAD: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct Record {
    tally: Tally,
    /// When each version first answered, and last answered.
    seen: BTreeMap<String, (Instant, Instant)>,
}

type SharedRecord = Arc<Mutex<Record>>;

pub fn routes(counted: Arc<AtomicU32>) -> Router {
    Router::new()
        .route("/batch", post(send_batch))
        .route("/start", post(start_load))
        .route("/load", post(read_load))
        .route("/counted", post(async move || Json(counted.load(Ordering::Relaxed))))
        .with_state(SharedRecord::default())
}

async fn send_batch(Json(batch): Json<Batch>) -> Result<Json<Tally>, String> {
    let tally = Mutex::default();
    futures::future::try_join_all((0..BATCH_USERS).map(|_| send_as_one_user(&batch, &tally))).await?;
    Ok(Json(tally.into_inner()))
}

async fn send_as_one_user(batch: &Batch, tally: &Mutex<Tally>) -> Result<(), String> {
    let connection = Connection::new(batch.target.clone())?;
    let parsed = batch.headers.iter().filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)));
    let mut headers: HeaderMap = parsed.collect();
    let mut previous = None;
    for _ in 0..batch.count.div_ceil(BATCH_USERS) {
        let result = connection.send(headers.clone()).await;
        let mut tally = tally.lock();
        if let Ok((answer, received)) = &result {
            if previous.replace(answer.version.clone()).is_some_and(|version| version != answer.version) {
                tally.switches += 1;
            }
            if batch.keeps_cookies
                && let Some(cookie) = cookie_in(received)
            {
                headers.insert(COOKIE, cookie);
            }
        }
        tally.add(result.map(|(answer, _)| answer), 1);
        if tally.failed() >= MOST_FAILURES {
            break;
        }
    }
    Ok(())
}

fn cookie_in(received: &HeaderMap) -> Option<HeaderValue> {
    let pairs = received.get_all(SET_COOKIE).iter().filter_map(|set| set.to_str().ok()?.split(';').next());
    let pairs: Vec<&str> = pairs.collect();
    if pairs.is_empty() { None } else { pairs.join("; ").parse().ok() }
}

async fn start_load(State(record): State<SharedRecord>, Json(target): Json<Target>) -> Result<Json<()>, String> {
    for _ in 0..LOAD_USERS {
        let connection = Connection::new(target.clone())?;
        tokio::spawn(tokio::time::timeout(LONGEST_LOAD, send_steadily(connection, record.clone())));
    }
    Ok(Json(()))
}

async fn send_steadily(connection: Connection, record: SharedRecord) {
    let mut turns = interval(LOAD_INTERVAL);
    turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        turns.tick().await;
        let result = connection.send(HeaderMap::new()).await.map(|(answer, _)| answer);
        let now = Instant::now();
        let mut record = record.lock();
        if let Ok(answer) = &result {
            record.seen.entry(answer.version.clone()).or_insert((now, now)).1 = now;
        }
        record.tally.add(result, 1);
    }
}

async fn read_load(State(record): State<SharedRecord>) -> Json<Load> {
    let record = record.lock();
    let mut load = Load { tally: record.tally.clone(), ..Load::default() };
    for (version, (first, last)) in &record.seen {
        load.first_seen.insert(version.clone(), first.elapsed());
        load.last_seen.insert(version.clone(), last.elapsed());
    }
    Json(load)
}
