use std::ops::Range;

use axum::{Json, Router, extract::Request, http::StatusCode, response::IntoResponse};
use jiff::Timestamp;
use tokio::time::Instant;

use super::{follow::WATCH_SECONDS, *};

/// Watches Services at an API server that answers with each code during its seconds.
fn watching(failures: Vec<(Range<u64>, StatusCode)>) -> Watches {
    let began = Instant::now();
    let answer = async move |request: Request| {
        let is_watch = request.uri().query().unwrap().contains("watch=true");
        let failure = failures.iter().find(|(seconds, _)| seconds.contains(&began.elapsed().as_secs()));
        match failure.map(|(_, code)| (*code, json!({"kind": "Status", "code": code.as_u16()}))) {
            Some((StatusCode::GONE, status)) if is_watch => {
                format!("{}\n", json!({"type": "ERROR", "object": status})).into_response()
            }
            Some((code, status)) if code != StatusCode::GONE => (code, Json(status)).into_response(),
            _ if is_watch => {
                sleep(Duration::from_secs(WATCH_SECONDS.into())).await;
                ().into_response()
            }
            _ => Json(json!({"metadata": {"resourceVersion": "1"}, "items": []})).into_response(),
        }
    };
    let mut watches = Watches::new(&Cluster::served_by(Router::new().fallback(answer)));
    watches.add(Scope::new(Kind::SERVICE, None));
    watches
}

/// The seconds at which Services count as unreadable, when the API server refuses during those of `refusals`.
async fn unreadable(code: StatusCode, refusals: &[Range<u64>]) -> Vec<u64> {
    let watches = watching(refusals.iter().map(|seconds| (seconds.clone(), code)).collect());
    let mut seconds = Vec::new();
    for second in 1..200 {
        sleep(Duration::from_secs(1)).await;
        let (access, _) = watches.store.read().glance(&Kind::SERVICE, None, IndexKey::All);
        seconds.extend((access != Access::Ready).then_some(second));
    }
    seconds
}

#[tokio::test(start_paused = true)]
async fn the_refusals_of_a_starting_api_server_stall_nothing() {
    for code in [StatusCode::FORBIDDEN, StatusCode::UNAUTHORIZED] {
        assert_eq!(unreadable(code, &[10..30, 60..80, 110..130]).await, [0; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lasting_refusal_counts_until_it_ends() {
    let seconds = unreadable(StatusCode::FORBIDDEN, &[0..5, 10..100]).await;
    assert!((1..5).chain(55..100).all(|second| seconds.contains(&second)), "{seconds:?}");
    assert!(seconds.last() <= Some(&110), "{seconds:?}");
}

/// The longest time that routers were given to catch up, in seconds. The wall clock hardly moves in these tests.
async fn routers_lag(failures: Vec<(Range<u64>, StatusCode)>) -> Option<i64> {
    let watches = watching(failures);
    sleep(Duration::from_secs(100)).await;
    Some(watches.store.routers_lag_until()?.duration_since(Timestamp::now()).as_secs())
}

#[tokio::test(start_paused = true)]
async fn routers_get_two_minutes_to_catch_up_with_an_api_server_that_has_restarted() {
    let lag = routers_lag(vec![(10..20, StatusCode::BAD_GATEWAY), (20..25, StatusCode::GONE)]).await;
    assert!(lag > Some(100), "{lag:?}");
}

#[tokio::test(start_paused = true)]
async fn a_lost_connection_counts_only_until_the_watch_goes_on() {
    let lag = routers_lag(vec![(10..40, StatusCode::BAD_GATEWAY)]).await;
    assert!(lag.is_some_and(|seconds| seconds <= 12), "{lag:?}");
}

#[tokio::test(start_paused = true)]
async fn a_missing_permission_is_no_outage() {
    assert_eq!(routers_lag(vec![(0..100, StatusCode::FORBIDDEN)]).await, None);
}
