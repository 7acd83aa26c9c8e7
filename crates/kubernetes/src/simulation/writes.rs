//! Guarded writes, and the lease that they depend on.

use std::{sync::Arc, time::Duration};

use laneway_api::{json::Json, kind::Kind, meta::Key};
use laneway_planner::stall::StallReason;
use laneway_routers::Objects;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::{
    api_server::{ApiServer, Author, connect},
    start_controller,
};
use crate::{
    lease::Lease,
    names,
    write::Write,
    writer::{Writer, Written},
};

fn config_map(text: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": "default"}, "data": {"text": text}})
}

#[tokio::test]
async fn a_write_to_an_object_that_has_changed_is_dropped_and_the_store_catches_up() {
    let server = Arc::<Mutex<ApiServer>>::default();
    let seen = server.lock().put(Author::User, config_map("first"));
    let writer = start_controller(&server).writer;
    server.lock().put(Author::User, config_map("second"));
    for write in [Write::patch(&seen, json!({"data": {"text": "late"}})), Write::delete(&seen)] {
        assert!(matches!(writer.write(&write).await, Ok(Written::Outdated)));
    }
    let stored = writer.store.read().get(&Kind::CONFIG_MAP, &Key::new("default", "a")).unwrap();
    assert_eq!([&stored["data"]["text"], &server.lock().get(&Kind::CONFIG_MAP, "a")["data"]["text"]], ["second"; 2]);
}

#[tokio::test]
async fn a_users_object_is_never_taken_for_a_generated_one_of_its_name() {
    let server = Arc::<Mutex<ApiServer>>::default();
    server.lock().put(Author::User, config_map("theirs"));
    let mut ours = config_map("ours");
    ours.put(&["metadata", "labels", names::GENERATED], names::LASTING);
    let refusal = start_controller(&server).writer.write(&Write::Create(ours)).await.err().unwrap();
    assert_eq!(refusal.reason, StallReason::NameTaken);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_stops_writing_before_another_may_begin() {
    let server = Arc::<Mutex<ApiServer>>::default();
    let lease = |identity: &str| Lease::new(&connect(&server), "default", identity.to_owned());
    let first = lease("first");
    let writer = Writer { lease_deadline: first.acquire().await, ..start_controller(&server).writer };
    assert!(timeout(Duration::from_secs(60), first.keep()).await.is_err(), "it keeps the lease while it can renew");

    let (second, cut_off) = (lease("second"), Instant::now());
    sleep(Duration::from_millis(1)).await;
    server.lock().writes_until_crash = Some(0);
    first.keep().await;
    let stopped = cut_off.elapsed();
    server.lock().writes_until_crash = None;
    sleep(Duration::from_millis(1)).await;
    assert!(writer.write(&Write::Create(config_map("late"))).await.is_err());
    assert!(server.lock().list(&Kind::CONFIG_MAP).is_empty());

    second.acquire().await;
    assert!(stopped <= Duration::from_secs(10) && cut_off.elapsed() >= Duration::from_secs(15));
    assert_eq!(server.lock().list(&Kind::LEASE)[0]["spec"]["holderIdentity"], "second");
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_was_released_is_taken_at_once() {
    let server = Arc::<Mutex<ApiServer>>::default();
    let first = Lease::new(&connect(&server), "default", "first".to_owned());
    first.acquire().await;
    first.release().await;
    let began = Instant::now();
    Lease::new(&connect(&server), "default", "second".to_owned()).acquire().await;
    assert!(began.elapsed() < Duration::from_secs(1));
}
