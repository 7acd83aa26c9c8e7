//! Measurements, notifications and issuers' keys. They run beside the planner, so a slow one delays nothing. This crate is internal.

mod client;
mod counters;
mod guard;
mod keyring;
mod notify;
mod presets;
mod prometheus;
#[cfg(test)]
mod tests;
mod webhook;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use client::{Client, Credentials};
use futures::future::BoxFuture;
pub use guard::Guard;
pub use ipnet::IpNet;
pub use keyring::Keyring;
use laneway_api::{
    evidence::Finding,
    meta::{Key, Ref},
    status::ReleaseStatus,
    variables::Variables,
};
use laneway_core::{
    checks::{Measurement, Measurements, Probe, Probed},
    intent::Intent,
    notices,
};
use laneway_engine::Waker;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::AbortHandle;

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
        let (client, waker, slots) = (self.client.clone(), self.waker.clone(), Arc::downgrade(&self.slots));
        let (key, owned) = (intent.key.clone(), probe.clone());
        // The lock is held until the slot is there, so that no result can come before it.
        let mut all = self.slots.lock();
        let task = tokio::spawn(async move {
            let asker = Asker { client, variables, secrets, release: key.clone() };
            let result =
                asker.measure(&owned.subject).await.unwrap_or_else(|why| Measurement::new(Finding::NoData, why));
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

    /// Ends the measurements that a new status has no use for, and sends its notifications. `failed` hears of a lost one.
    pub fn recorded(
        &self,
        intent: &Intent,
        (before, after): (&ReleaseStatus, &ReleaseStatus),
        secrets: &Secrets,
        failed: impl Fn(String) + Clone + Send + 'static,
    ) {
        let mut slots = self.slots.lock();
        let is_wanted =
            |id: &String| after.release.iter().flat_map(|release| &release.checks).any(|state| state.id == *id);
        if let Some(own) = slots.get_mut(&intent.key) {
            own.retain(|id, _| is_wanted(id));
            own.is_empty().then(|| slots.remove(&intent.key));
        }
        for notice in notices::between(intent, before, after) {
            for (index, to) in intent.notifications.iter().cloned().enumerate() {
                if !to.events.is_empty() && !to.events.contains(&notice.event) {
                    continue;
                }
                let asker = Asker {
                    client: self.client.clone(),
                    variables: Variables::default(),
                    secrets: secrets.clone(),
                    release: intent.key.clone(),
                };
                let (notice, failed) = (notice.clone(), failed.clone());
                tokio::spawn(async move {
                    if let Err(why) = notify::deliver(&asker, &to, &notice).await {
                        let message = format!("spec.notifications[{index}] was not told {:?}: {why}", notice.event);
                        tracing::warn!(rollout = %asker.release, "{message}");
                        failed(message);
                    }
                });
            }
        }
    }
}

/// What one release's requests are made with. An error is a reason in words, with no URL, credential or reply in it.
struct Asker {
    client: Client,
    variables: Variables,
    secrets: Secrets,
    release: Key,
}

impl Asker {
    async fn credentials(&self, secret: Option<&Ref>) -> Result<Credentials, String> {
        let Some(secret) = secret else { return Ok(Credentials::default()) };
        Ok(Credentials::of(&(self.secrets)(self.release.sibling(&secret.name)).await?))
    }

    async fn measure(mut self, subject: &Probed) -> Result<Measurement, String> {
        match subject {
            Probed::Traffic { member, source, since, not_before } => {
                prometheus::traffic(&self, source, member.clone(), *since, *not_before).await
            }
            Probed::Check(planned) => {
                self.variables = self.variables.with_arguments(&planned.arguments);
                match (&planned.check.prometheus, &planned.check.webhook) {
                    (Some(query), _) => prometheus::check(&self, query).await,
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
