//! The built-in router's writes to the cluster. They run beside the publisher, so a slow API server delays no abort.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use laneway_api::meta::ObjectId;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    store::Part,
    write::Write,
    writer::{Writer, Written},
};

const RETRY: Duration = Duration::from_secs(5);
/// The publisher works out the writes of so many parts before it looks for changes again.
const PARTS_AT_ONCE: usize = 25;

/// Why each object could not be written.
pub type Failures = BTreeMap<ObjectId, String>;

/// What came of the writes of one part.
struct Outcome {
    part: Part,
    failures: Failures,
    has_written: bool,
}

pub struct BackgroundWrites {
    writer: Writer,
    /// The parts whose writes have yet to be worked out: [`Part::Writes`], and routes.
    due: BTreeSet<Part>,
    /// The routes take turns from here on, so that the last are reached however often all become due.
    next: Part,
    failures: BTreeMap<Part, Failures>,
    retry_at: Option<Instant>,
    /// One task at most.
    running: JoinSet<Vec<Outcome>>,
}

impl BackgroundWrites {
    pub fn new(writer: Writer) -> Self {
        Self {
            writer,
            due: BTreeSet::new(),
            next: Part::Writes,
            failures: BTreeMap::new(),
            retry_at: None,
            running: JoinSet::new(),
        }
    }

    pub fn add(&mut self, parts: impl IntoIterator<Item = Part>) {
        self.due.extend(parts);
    }

    /// Those of [`Part::Writes`], which statuses tell of.
    pub fn failures(&self) -> Failures {
        self.failures.get(&Part::Writes).cloned().unwrap_or_default()
    }

    /// The parts to work out next. There are none while writes are under way, since those would be made twice.
    pub fn take_due(&mut self) -> Vec<Part> {
        if !self.running.is_empty() {
            return Vec::new();
        }
        let others = self.due.take(&Part::Writes);
        let mut in_turn = self.due.range(&self.next..).chain(self.due.range(..&self.next)).cloned();
        let routes = Vec::from_iter(in_turn.by_ref().take(PARTS_AT_ONCE));
        self.next = in_turn.next().unwrap_or(Part::Writes);
        routes.iter().for_each(|route| _ = self.due.remove(route));
        others.into_iter().chain(routes).collect()
    }

    pub fn start(&mut self, parts: Vec<(Part, Vec<Write>)>) {
        if !parts.is_empty() {
            self.running.spawn(write_all(self.writer.clone(), parts));
        }
    }

    /// Returns once the writes under way are done, or failed ones are to be tried again. What they were worked out from
    /// is then stale.
    pub async fn progress(&mut self) {
        tokio::select! {
            Some(outcomes) = self.running.join_next() => match outcomes {
                Ok(outcomes) => outcomes.into_iter().for_each(|outcome| self.note(outcome)),
                Err(error) => tracing::error!("the built-in router's writes ended abnormally: {error}"),
            },
            () = sleep_until(self.retry_at.unwrap_or_else(Instant::now)), if self.retry_at.is_some() => {
                self.retry_at = None;
                self.failures.keys().for_each(|part| self.mark_stale(part));
            }
            else => std::future::pending().await,
        }
    }

    fn note(&mut self, Outcome { part, failures, has_written }: Outcome) {
        let before = self.failures.remove(&part).unwrap_or_default();
        for why in failures.values().filter(|why| !before.values().any(|old| old == *why)) {
            tracing::warn!("{why}");
        }
        if has_written || before != failures {
            // Whatever made it due meanwhile may have seen the objects as they were before.
            self.due.remove(&part);
            self.mark_stale(&part);
        }
        if !failures.is_empty() {
            self.retry_at.get_or_insert(Instant::now() + RETRY);
            self.failures.insert(part, failures);
        }
    }

    fn mark_stale(&self, part: &Part) {
        // The statuses that are written are those of the declared objects.
        self.writer.store.router().mark(if *part == Part::Writes { Part::Declared } else { part.clone() });
    }
}

async fn write_all(writer: Writer, parts: Vec<(Part, Vec<Write>)>) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    let mut pause = Duration::ZERO;
    for (part, writes) in parts {
        let mut failures = Failures::new();
        for write in &writes {
            let written = writer.write(write).await;
            pause = pause.max(Duration::from_millis(if matches!(written, Ok(Written::Done)) { 20 } else { 200 }));
            if let Some((why, (kind, key))) = written.err().zip(write.target()) {
                failures.insert(ObjectId::new(&kind.name, &key), why.message);
            }
        }
        outcomes.push(Outcome { part, has_written: failures.len() < writes.len(), failures });
    }
    // Another writer that undoes these must not get a fight at full speed.
    if !pause.is_zero() {
        sleep(pause).await;
    }
    outcomes
}

#[tokio::test]
async fn every_route_gets_its_turn_though_all_are_due_again_and_again() {
    let cluster = crate::Cluster::served_by(axum::Router::new());
    let mut writes = BackgroundWrites::new(Writer::without_lease(cluster, Default::default(), RETRY));
    let route = |at: usize| Part::Route(ObjectId::new("HTTPRoute", &laneway_api::meta::Key::new("a", at.to_string())));
    let all = BTreeSet::from_iter((0..3 * PARTS_AT_ONCE).map(route).chain([Part::Writes]));
    let mut taken = BTreeSet::new();
    for _ in 0..3 {
        writes.add(all.clone());
        taken.extend(writes.take_due());
    }
    assert_eq!(taken, all);
}
