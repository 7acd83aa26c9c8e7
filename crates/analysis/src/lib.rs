//! Measurements, notifications and issuers' keys. They run beside the planner, so a slow one delays nothing. This crate is internal.

mod client;
mod counters;
mod guard;
mod keyring;
mod notify;
mod presets;
mod prometheus;
mod promql;
mod proxy;
#[cfg(test)]
mod tests;
mod tls;
mod webhook;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use client::{Client, Credentials};
use futures::future::BoxFuture;
use laneway_api::{
    evidence::Finding,
    meta::{Key, Ref},
    status::ReleaseStatus,
    variables::Variables,
};
use laneway_engine::Waker;
use laneway_planner::{
    checks::{Measurement, Measurements, Probe, Probed},
    intent::Intent,
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::AbortHandle;

pub use client::shown;
pub use guard::Guard;
pub use ipnet::IpNet;
pub use keyring::Keyring;

/// Fetches a Secret, or says why it cannot.
pub type Secrets = Arc<dyn Fn(Key) -> BoxFuture<'static, Result<Value, String>> + Send + Sync>;

/// Its measurements end when it is dropped.
pub struct Analyst {
    client: Client,
    waker: Waker,
    slots: Arc<Mutex<Slots>>,
}

type Slots = HashMap<Key, BTreeMap<String, Slot>>;

struct Slot {
    serial: u32,
    result: Option<Measurement>,
    task: AbortHandle,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Analyst {
    pub fn new(guard: Guard, waker: Waker) -> Self {
        Self { client: Client::new(guard), waker, slots: Arc::default() }
    }

    pub fn measurements(&self, release: &Key) -> Measurements {
        let slots = self.slots.lock();
        slots
            .get(release)
            .into_iter()
            .flatten()
            .map(|(id, slot)| (id.clone(), (slot.serial, slot.result.clone())))
            .collect()
    }

    /// The release is woken when there is a result.
    pub fn measure(&self, intent: &Intent, probe: &Probe, variables: Variables, secrets: Secrets) {
        let client = self.client.clone();
        let waker = self.waker.clone();
        let slots = Arc::downgrade(&self.slots);
        let key = intent.key.clone();
        let owned = probe.clone();
        // The lock is held until the slot is there, so that no result can come before it.
        let mut all = self.slots.lock();
        let task = tokio::spawn(async move {
            let requester = Requester { client, variables, secrets, release: key.clone() };
            let result =
                requester.measure(&owned.subject).await.unwrap_or_else(|why| Measurement::new(Finding::NoData, why));
            let Some(slots) = slots.upgrade() else { return };
            if let Some(slot) = slots
                .lock()
                .get_mut(&key)
                .and_then(|own| own.get_mut(&owned.id))
                .filter(|slot| slot.serial == owned.serial)
            {
                slot.result = Some(result);
            }
            waker.wake(&key);
        });
        let slot = Slot { serial: probe.serial, result: None, task: task.abort_handle() };
        all.entry(intent.key.clone()).or_default().insert(probe.id.clone(), slot);
    }

    /// Ends the work that a new status has no use for. Returns a message for each notification that was given up.
    pub fn recorded(&self, release: &Key, before: &ReleaseStatus, after: &ReleaseStatus) -> Vec<String> {
        let mut slots = self.slots.lock();
        let mut lost = Vec::new();
        for unsent in before.unsent.iter().filter(|unsent| !after.unsent.contains(unsent)) {
            let result = slots.get(release).and_then(|own| own.get(&unsent.id)?.result.as_ref());
            if result.is_none_or(|result| result.finding != Finding::Pass) {
                let why = result.map_or("it was not reached in time", |result| &result.message);
                lost.push(format!("spec.notifications[{}] was not told {:?}: {why}", unsent.to, unsent.notice.event));
            }
        }
        lost.iter().for_each(|message| tracing::warn!(rollout = %release, "{message}"));
        let checks = after.release.iter().flat_map(|release| &release.checks).map(|state| &state.id);
        let wanted = Vec::from_iter(checks.chain(after.unsent.iter().map(|unsent| &unsent.id)));
        if let Some(own) = slots.get_mut(release) {
            own.retain(|id, _| wanted.contains(&id));
            own.is_empty().then(|| slots.remove(release));
        }
        lost
    }
}

/// Whether this machine can connect to a URL's server. It sends no request.
pub async fn reach(url: &str) -> Result<(), String> {
    let client = Client::new(Guard { allows_loopback: true, networks: Vec::new() });
    client.reach(url, &Credentials::default(), Duration::from_secs(5)).await
}

/// What one release's requests are made with. An error is a reason in words, with no path, credential or reply in it.
struct Requester {
    client: Client,
    variables: Variables,
    secrets: Secrets,
    release: Key,
}

impl Requester {
    async fn credentials(&self, secret: Option<&Ref>) -> Result<Credentials, String> {
        let Some(secret) = secret else { return Ok(Credentials::default()) };
        Ok(Credentials::of(&(self.secrets)(self.release.sibling(&secret.name)).await?))
    }

    async fn measure(mut self, subject: &Probed) -> Result<Measurement, String> {
        let answers = |()| Measurement::new(Finding::Pass, "it answers");
        match subject {
            Probed::Traffic { member, source, since, not_before, alone } => {
                prometheus::traffic(
                    &self,
                    source,
                    member.clone(),
                    counters::Window { since: *since, not_before: *not_before },
                    *alone,
                )
                .await
            }
            Probed::Notice { to, notice, deadline } => notify::deliver(&self, to, notice, *deadline)
                .await
                .map(|()| Measurement::new(Finding::Pass, "delivered")),
            Probed::TrySource(source) => prometheus::try_source(&self, source).await.map(answers),
            Probed::TryCheck(planned) => {
                self.variables = self.variables.with_arguments(&planned.arguments);
                match (&planned.check.prometheus, &planned.check.webhook) {
                    (Some(query), _) => prometheus::try_check(&self, query).await.map(answers),
                    (_, Some(hook)) => webhook::try_check(&self, hook).await.map(answers),
                    _ => Ok(answers(())),
                }
            }
            Probed::Check { planned, since, has_breached } => {
                self.variables = self.variables.with_arguments(&planned.arguments);
                match (&planned.check.prometheus, &planned.check.webhook) {
                    (Some(query), _) => prometheus::check(&self, query, *since, *has_breached).await,
                    (_, Some(hook)) => webhook::check(&self, hook).await,
                    _ => Err("a Job needs a cluster".to_owned()),
                }
            }
        }
    }
}

/// Why `value` is out of bounds, if it is.
fn out_of_bounds(value: f64, min: Option<f64>, max: Option<f64>) -> Option<String> {
    let below = min.filter(|min| value < *min).map(|min| format!("below {min}"));
    below.or(max.filter(|max| value > *max).map(|max| format!("above {max}")))
}
