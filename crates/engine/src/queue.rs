//! Runs the passes: one at a time for each release, and many releases at once.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use laneway_api::meta::Key;
use laneway_planner::observed::Blocker;
use tokio::{
    sync::mpsc,
    task::{self, JoinSet},
    time::{Instant, sleep_until},
};

use crate::{Next, Platform, Urgency, reconcile};

const MOST_AT_ONCE: usize = 64;
/// Passes from the backlog leave room for urgent ones.
const MOST_AT_LEISURE: usize = 16;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(5);
/// Wake-ups are times of day, and that clock can jump.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// Tells the engine that a release should be looked at.
#[derive(Clone)]
pub struct Waker(mpsc::UnboundedSender<Wakeup>);

pub struct Wakeups(mpsc::UnboundedReceiver<Wakeup>);

enum Wakeup {
    First(Key),
    Now(Key),
    AtLeisure(Key),
}

pub fn waker() -> (Waker, Wakeups) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Waker(sender), Wakeups(receiver))
}

impl Waker {
    pub fn wake(&self, key: &Key) {
        // Once the engine has stopped, nobody needs to know.
        let _ = self.0.send(Wakeup::Now(key.clone()));
    }

    /// Ahead of all that are due, because a person waits for it.
    pub fn wake_first(&self, key: &Key) {
        let _ = self.0.send(Wakeup::First(key.clone()));
    }

    /// Once no other is due, so that an abort does not wait behind thousands with nothing to do.
    pub fn wake_at_leisure(&self, key: &Key) {
        let _ = self.0.send(Wakeup::AtLeisure(key.clone()));
    }
}

#[derive(Default)]
struct Slot {
    running: bool,
    /// When it was due again, if it was woken during its pass.
    woken_meanwhile: Option<Instant>,
    due: Option<Instant>,
    retries: u32,
    failure: Option<Blocker>,
}

#[derive(Default)]
struct Queue {
    slots: HashMap<Key, Slot>,
    schedule: BTreeSet<(Instant, Key)>,
    backlog: BTreeSet<Key>,
    /// Those that have left the backlog, until their pass ends.
    at_leisure: BTreeSet<Key>,
}

impl Queue {
    fn schedule(&mut self, key: Key, at: Instant) {
        let slot = self.slots.entry(key.clone()).or_default();
        if slot.running {
            slot.woken_meanwhile = Some(slot.woken_meanwhile.map_or(at, |earlier| earlier.min(at)));
        } else if slot.due.is_none_or(|due| at < due) {
            if let Some(later) = slot.due.replace(at) {
                self.schedule.remove(&(later, key.clone()));
            }
            self.schedule.insert((at, key));
        }
    }

    fn start(&mut self) -> Option<(Key, Option<Blocker>)> {
        let (_, key) = self.schedule.pop_first()?;
        self.backlog.remove(&key);
        let slot = self.slots.get_mut(&key)?;
        slot.running = true;
        slot.due = None;
        Some((key, slot.failure.take()))
    }

    fn finish(&mut self, key: Key, next: Next, until_wake: Option<Duration>) {
        self.at_leisure.remove(&key);
        let Some(done) = self.slots.remove(&key) else { return };
        let retry = FIRST_RETRY.saturating_mul(1 << done.retries.min(16)).min(LAST_RETRY);
        let (delay, retries) = match next.urgency {
            Urgency::Now => (Some(Duration::ZERO), 0),
            Urgency::Soon => (Some(retry), done.retries + 1),
            Urgency::Idle => (None, 0),
        };
        let delays = [delay, until_wake.map(|wait| wait.min(LONGEST_SLEEP))].into_iter().flatten();
        let now = Instant::now();
        if let Some(due) = delays.map(|delay| now + delay).chain(done.woken_meanwhile).min() {
            self.slots.insert(key.clone(), Slot { retries, failure: next.failure, ..Slot::default() });
            self.schedule(key, due);
        }
    }
}

/// Runs until every [`Waker`] is gone. Dropping it stops all passes at once.
pub async fn run<P: Platform>(platform: Arc<P>, Wakeups(mut wakeups): Wakeups) {
    let mut queue = Queue::default();
    let mut passes: JoinSet<Next> = JoinSet::new();
    let mut running: HashMap<task::Id, Key> = HashMap::new();
    let began = Instant::now();
    let mut looked_at = Some(0_u64);
    loop {
        let has_room = passes.len() < MOST_AT_ONCE;
        let due = if has_room { queue.schedule.first().map(|(at, _)| *at) } else { None };
        // The timer is only good to a millisecond, which an abort should not wait for.
        // All wake-ups that have come are taken in first, since the last may be the most urgent.
        if due.is_some_and(|at| at <= Instant::now()) && wakeups.is_empty() {
            let Some((key, failure)) = queue.start() else { continue };
            let platform = platform.clone();
            let owned = key.clone();
            running.insert(passes.spawn(async move { reconcile(&*platform, &owned, failure).await }).id(), key);
            continue;
        }
        if has_room
            && queue.at_leisure.len() < MOST_AT_LEISURE
            && wakeups.is_empty()
            && let Some(key) = queue.backlog.pop_first()
        {
            queue.at_leisure.insert(key.clone());
            queue.schedule(key, Instant::now());
            continue;
        }
        if let Some(passes) = looked_at.take_if(|count| *count > 0 && passes.is_empty() && wakeups.is_empty()) {
            tracing::debug!(passes, "every release has been looked at, in {:.1?}", began.elapsed());
        }
        tokio::select! {
            woken = wakeups.recv() => match woken {
                Some(Wakeup::First(key)) => queue.schedule(key, began),
                Some(Wakeup::Now(key)) => queue.schedule(key, Instant::now()),
                Some(Wakeup::AtLeisure(key)) => _ = queue.backlog.insert(key),
                None => return,
            },
            Some(joined) = passes.join_next_with_id() => {
                let (id, next) = joined.unwrap_or_else(|error| {
                    tracing::error!("a pass ended abnormally: {error}");
                    (error.id(), Next { urgency: Urgency::Soon, ..Next::default() })
                });
                let until_wake = next.wake.map(|wake| wake.duration_since(platform.now()).try_into().unwrap_or_default());
                looked_at = looked_at.map(|count| count + 1);
                if let Some(key) = running.remove(&id) {
                    queue.finish(key, next, until_wake);
                }
            }
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
        }
    }
}
