//! Measurements, notifications and issuers' keys. They run beside the planner, so a slow one delays nothing. This crate is internal.

mod client;
mod credentials;
mod guard;
mod keyring;
mod metric;
mod notify;
mod prometheus;
mod proxy;
mod requester;
#[cfg(test)]
mod tests;
mod tls;
mod webhook;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use client::Client;
use credentials::Credentials;
use laneway_api::{check::Query, evidence::Finding, meta::Key, status::ReleaseStatus, variables::Variables};
use laneway_engine::Waker;
use laneway_planner::{
    checks::{Measurement, Measurements, Probe, Probed},
    intent::Intent,
};
use parking_lot::Mutex;
use prometheus::{Prometheus, counters::Window};
use requester::Requester;
use tokio::task::AbortHandle;

pub use requester::Secrets;

pub use client::shown;
pub use guard::Guard;
pub use ipnet::IpNet;
pub use keyring::Keyring;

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

impl Requester {
    async fn measure(mut self, subject: &Probed) -> Result<Measurement, String> {
        if let Probed::TryCheck(planned) | Probed::Check { planned, .. } = subject {
            self.variables = self.variables.with_arguments(&planned.arguments);
        }
        let requester = &self;
        let variables = &requester.variables;
        let prometheus = async |query: &Query| {
            Prometheus::at(requester, &query.address, &query.headers, query.secret_ref.as_ref()).await
        };
        let passes = |message: &'static str| move |()| Measurement::new(Finding::Pass, message);
        match subject {
            Probed::Traffic { member, source, since, not_before, alone } => {
                let window = Window { since: *since, not_before: *not_before };
                prometheus::traffic(requester, source, member.clone(), window, *alone).await
            }
            Probed::Notice { to, notice, deadline } => {
                notify::deliver(requester, to, notice, *deadline).await.map(passes("delivered"))
            }
            Probed::TrySource(source) => prometheus::try_source(requester, source).await.map(passes("it answers")),
            Probed::TryCheck(planned) => match (&planned.check.prometheus, &planned.check.webhook) {
                (Some(query), _) => metric::try_check(&prometheus(query).await?, variables, query).await,
                (_, Some(hook)) => webhook::try_check(requester, hook).await,
                _ => Ok(()),
            }
            .map(passes("it answers")),
            Probed::Check { planned, since, has_breached } => match (&planned.check.prometheus, &planned.check.webhook)
            {
                (Some(query), _) => {
                    metric::check(&prometheus(query).await?, variables, query, *since, *has_breached).await
                }
                (_, Some(hook)) => webhook::check(requester, hook).await,
                _ => Err("a Job needs a cluster".to_owned()),
            },
        }
    }
}
