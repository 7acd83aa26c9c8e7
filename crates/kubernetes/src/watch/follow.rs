//! One watch, and what its failures mean.

use std::{fmt::Debug, sync::Arc, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    Api, Resource,
    runtime::watcher::{self, Config, Event},
};
use laneway_api::kind::Kind;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{
    cluster::{Error, typed},
    store::{Access, Entry, Scope, Store},
};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(10);
/// Each kind holds a page in memory while it is listed.
const PAGE: u32 = 100;
/// A connection that dies in silence is noticed only when its watch should have ended, so watches are short.
pub const WATCH_SECONDS: u32 = 15;
/// An API server that has just started refuses everyone until it has read its roles, which can take some seconds.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(20);
/// Every router watches these, and so does kube-proxy. What happens to Laneway's watches of them happens to theirs.
const WATCHED_BY_ROUTERS: [Kind; 2] = [Kind::SERVICE, Kind::ENDPOINT_SLICE];
/// client-go backs off for up to a minute before it finds that its watch has expired, and again before it lists.
const CLIENT_GO_CATCH_UP: Duration = Duration::from_secs(120);
/// The time that a retry is given to succeed or fail.
const ANSWER_TIME: Duration = Duration::from_secs(2);

/// The failures since the watch last worked.
#[derive(Default)]
struct Failures {
    count: u32,
    refused_since: Option<Instant>,
}

impl Failures {
    fn add(&mut self, error: &Error) {
        self.count = self.count.saturating_add(1);
        let is_refused = matches!(error, Error::Unauthorized(_) | Error::Forbidden(_));
        self.refused_since = is_refused.then(|| self.refused_since.unwrap_or_else(Instant::now));
    }

    fn stays_refused(&self) -> bool {
        self.refused_since.is_some_and(|since| since.elapsed() >= REFUSAL_PATIENCE)
    }

    fn backoff(&self) -> Duration {
        FIRST_RETRY.saturating_mul(2_u32.saturating_pow(self.count.saturating_sub(1))).min(LAST_RETRY)
    }

    /// For how long routers may be out of date. A single failure is no outage.
    ///
    /// An API server that has restarted says that the watch has expired. One that only Laneway had lost lets it go on.
    fn routers_lag(&self, has_expired: bool) -> Option<Duration> {
        (self.count > 1).then(|| if has_expired { CLIENT_GO_CATCH_UP } else { self.backoff() + ANSWER_TIME })
    }
}

pub async fn follow<K>(
    api: Api<K>,
    config: Config,
    version: String,
    scope: Scope,
    store: Arc<Store>,
    json: fn(K) -> Value,
) where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let entry = |object: K| Entry::new(&scope.kind, typed(&scope.kind, &version, json(object)));
    let mut failures = Failures::default();
    let mut was_listed = false;
    loop {
        let mut events = watcher::watcher(api.clone(), config.clone().page_size(PAGE).timeout(WATCH_SECONDS)).boxed();
        let mut listed = Vec::new();
        loop {
            let asked = Instant::now();
            let Some(event) = events.next().await else { break };
            let has_expired = matches!(&event, Err(watcher::Error::WatchError(status)) if status.code == 410);
            let error = match event {
                Ok(event) => {
                    was_listed |= matches!(event, Event::InitDone);
                    if matches!(event, Event::Apply(_) | Event::Delete(_)) {
                        failures = Failures::default();
                    }
                    match event {
                        Event::Init => {
                            listed.clear();
                            store.begin_list(&scope);
                        }
                        Event::InitApply(object) => listed.push(entry(object)),
                        Event::InitDone => store.listed(&scope, std::mem::take(&mut listed)),
                        Event::Apply(object) => store.saw(&scope.kind, entry(object)),
                        Event::Delete(object) => store.saw_deleted(&scope.kind, &entry(object)),
                    }
                    continue;
                }
                Err(watcher::Error::InitialListFailed(error))
                | Err(watcher::Error::WatchStartFailed(error) | watcher::Error::WatchFailed(error)) => error.into(),
                Err(watcher::Error::WatchError(status)) => Error::from(kube::Error::Api(status)),
                Err(other) => Error::Unavailable(other.to_string()),
            };
            // Where nothing changes, a watch shows only by its length that it has worked.
            if asked.elapsed() >= Duration::from_secs(WATCH_SECONDS.into()) {
                failures = Failures::default();
            }
            failures.add(&error);
            // While the API server is away or starting, nothing can be written either, so what was listed is good enough.
            let lost = !was_listed || failures.stays_refused() || error == Error::NotFound;
            let access = if error == Error::NotFound { Access::Missing } else { Access::Unreadable(error.clone()) };
            if lost && store.set_access(&scope, access) {
                tracing::warn!(kind = %scope.kind, namespace = scope.namespace, "cannot be watched: {error}");
            } else {
                tracing::debug!(kind = %scope.kind, "the watch was interrupted: {error}");
            }
            if !lost
                && WATCHED_BY_ROUTERS.contains(&scope.kind)
                && let Some(lag) = failures.routers_lag(has_expired)
            {
                store.note_routers_lag(Timestamp::now() + lag);
            }
            sleep(failures.backoff()).await;
            if lost {
                break;
            }
        }
    }
}
