use std::sync::Mutex;

use jiff::Timestamp;
use laneway_api::status::ReleaseStatus;
use laneway_planner::{intent::Intent, observed::Action};
use serde_json::json;
use tokio::time::sleep;

use super::*;
use crate::{Recorded, Situation};

/// Each release's first pass takes a second to write its status. Later passes find it gone.
#[derive(Default)]
struct Slow {
    passes: Mutex<Vec<(String, Instant)>>,
}

impl Slow {
    fn passes_of(&self, name: &str, began: Instant) -> Vec<u128> {
        let passes = self.passes.lock().unwrap();
        passes.iter().filter(|(known, _)| known == name).map(|(_, at)| (*at - began).as_millis()).collect()
    }
}

impl Platform for Slow {
    type Context = ();

    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH
    }

    fn observe(&self, key: &Key) -> Option<Situation<()>> {
        let mut passes = self.passes.lock().unwrap();
        let is_first = passes.iter().all(|(name, _)| *name != key.name);
        passes.push((key.name.clone(), Instant::now()));
        let rollout = json!({"apiVersion": "a", "kind": "Rollout", "metadata": {"name": "a"}, "spec": {"workloadRef": {"name": "a"}}});
        let intent = Intent::of(&serde_json::from_value(rollout).unwrap());
        is_first.then(|| Situation { intent, status: Default::default(), observed: Default::default(), context: () })
    }

    async fn record(&self, _: &Situation<()>, _: &ReleaseStatus) -> Result<Recorded, Blocker> {
        sleep(Duration::from_secs(1)).await;
        Ok(Recorded::Conflict)
    }

    async fn act(&self, _: &Situation<()>, _: &ReleaseStatus, _: &Action) -> Result<(), Blocker> {
        panic!("nothing is done on a status that was not recorded")
    }
}

fn start() -> (Arc<Slow>, Waker, Instant) {
    let (platform, (waker, wakeups)) = (Arc::<Slow>::default(), waker());
    tokio::spawn(run(platform.clone(), wakeups));
    (platform, waker, Instant::now())
}

fn key(name: impl ToString) -> Key {
    Key::new("default", name.to_string())
}

#[tokio::test(start_paused = true)]
async fn wake_ups_during_a_pass_make_one_more_pass_after_it() {
    let (platform, waker, began) = start();
    for _ in 0..5 {
        waker.wake(&key("a"));
        sleep(Duration::from_millis(100)).await;
    }
    sleep(Duration::from_secs(60)).await;
    assert_eq!(platform.passes_of("a", began), [0, 1000]);
}

#[tokio::test(start_paused = true)]
async fn a_conflict_is_tried_again_without_a_wake_up() {
    let (platform, waker, began) = start();
    waker.wake(&key("a"));
    sleep(Duration::from_secs(60)).await;
    assert_eq!(platform.passes_of("a", began), [0, 1000 + FIRST_RETRY.as_millis()]);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_delays_nothing_that_is_due() {
    let (platform, waker, began) = start();
    (0..500).for_each(|number| waker.wake_at_leisure(&key(number)));
    sleep(Duration::from_millis(500)).await;
    waker.wake(&key("abort"));
    sleep(Duration::from_secs(60)).await;
    assert_eq!(platform.passes_of("abort", began)[0], 500);
    assert!((0..500).all(|number| !platform.passes_of(&number.to_string(), began).is_empty()));
}

#[tokio::test(start_paused = true)]
async fn with_every_place_taken_a_persons_command_is_next() {
    let (platform, waker, _) = start();
    sleep(Duration::from_millis(1)).await;
    let began = Instant::now();
    (0..500).for_each(|number| waker.wake(&key(number)));
    sleep(Duration::from_millis(500)).await;
    waker.wake_first(&key("abort"));
    sleep(Duration::from_secs(60)).await;
    assert_eq!(platform.passes_of("abort", began)[0], 1000);
}
