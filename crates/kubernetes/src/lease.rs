//! Leader election. The holder stops writing well before another replica may begin.

use std::time::Duration;

use jiff::Timestamp;
use laneway_api::{json::Json, kind::Kind, meta::Key};
use laneway_routers::Objects;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout_at},
};

use crate::{
    cluster::{Cluster, Error},
    names,
    store::Scope,
    watch::Watches,
};

/// How long the others wait after they last saw the Lease change. No clocks are compared.
const DURATION: Duration = Duration::from_secs(15);
/// How long the holder goes on after it last began a renewal that succeeded.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(500);

/// Until when this replica may write.
#[derive(Clone)]
pub struct LeaseDeadline(watch::Receiver<Instant>);

impl LeaseDeadline {
    /// For a process that needs no lease, since there is no controller.
    pub fn lasting(time: Duration) -> Self {
        Self(watch::channel(Instant::now() + time).1)
    }

    pub fn left(&self) -> Option<Duration> {
        self.0.borrow().checked_duration_since(Instant::now())
    }
}

pub struct Lease {
    cluster: Cluster,
    key: Key,
    identity: String,
    end: watch::Sender<Instant>,
    watches: Watches,
}

impl Lease {
    pub fn new(cluster: &Cluster, namespace: &str, identity: String) -> Self {
        let mut watches = Watches::new(cluster);
        watches.add_named(Scope::new(Kind::LEASE, Some(namespace)), names::INSTALLATION);
        Self {
            cluster: cluster.within(Duration::from_secs(4)),
            key: Key::new(namespace, names::INSTALLATION),
            identity,
            end: watch::Sender::new(Instant::now()),
            watches,
        }
    }

    pub async fn acquire(&self) -> LeaseDeadline {
        let store = self.watches.store();
        store.loaded().await;
        let mut changes = store.changes();
        let mut seen = None;
        let mut since = Instant::now();
        loop {
            let lease = store.read().get(&Kind::LEASE, &self.key);
            if lease != seen {
                seen.clone_from(&lease);
                since = Instant::now();
            }
            let holder = lease.as_ref().map_or("", |lease| lease["spec"]["holderIdentity"].text());
            if !holder.is_empty() && holder != self.identity && since.elapsed() < DURATION {
                let _ = timeout_at(since + DURATION, changes.changed()).await;
                continue;
            }
            match self.claim(lease).await {
                Ok(()) => return LeaseDeadline(self.end.subscribe()),
                Err(Error::Conflict) => {}
                Err(error) => tracing::warn!("the lease cannot be taken: {error}"),
            }
            sleep(RETRY).await;
        }
    }

    /// Returns when the lease is lost.
    pub async fn keep(&self) {
        let mut pause = RENEWAL;
        loop {
            let end = *self.end.borrow();
            let renewal = async {
                sleep(pause).await;
                // The watch has the last renewal by now, unless it lags.
                let watched = self.watches.store().read().get(&Kind::LEASE, &self.key);
                if let Some(lease) = watched.filter(|lease| self.holds(lease)) {
                    match self.claim(Some(lease)).await {
                        Err(Error::Conflict) => {}
                        renewed => return renewed,
                    }
                }
                let lease = self.cluster.get(&Kind::LEASE, &self.key).await?.filter(|lease| self.holds(lease));
                self.claim(Some(lease.ok_or(Error::NotFound)?)).await
            };
            pause = tokio::select! {
                () = sleep_until(end) => return,
                renewed = renewal => match renewed {
                    Ok(()) => RENEWAL,
                    Err(Error::NotFound) => {
                        self.end.send_replace(Instant::now());
                        return;
                    }
                    Err(error) => {
                        tracing::warn!("the lease cannot be renewed: {error}");
                        RETRY
                    }
                },
            };
        }
    }

    /// Lets the next replica begin at once.
    pub async fn release(&self) {
        self.end.send_replace(Instant::now());
        if let Ok(Some(mut lease)) = self.cluster.get(&Kind::LEASE, &self.key).await
            && self.holds(&lease)
        {
            lease.remove(&["spec", "holderIdentity"]);
            let _ = self.cluster.replace(&Kind::LEASE, &self.key, &lease).await;
        }
    }

    fn holds(&self, lease: &Value) -> bool {
        lease["spec"]["holderIdentity"] == self.identity
    }

    /// It fails unless the Lease is still as `seen`.
    async fn claim(&self, seen: Option<Value>) -> Result<(), Error> {
        let began = Instant::now();
        let now = format!("{:.6}", Timestamp::now());
        let metadata =
            json!({"name": self.key.name, "namespace": self.key.namespace, "labels": {names::INSTALLED: "true"}});
        let new = json!({"apiVersion": "coordination.k8s.io/v1", "kind": Kind::LEASE.name, "metadata": metadata});
        let mut lease = seen.clone().unwrap_or(new);
        if !self.holds(&lease) {
            let transitions = lease["spec"]["leaseTransitions"].as_i64().map_or(0, |count| count + 1);
            let spec = json!({"holderIdentity": self.identity, "acquireTime": now, "leaseTransitions": transitions});
            lease.put(&["spec"], spec);
        }
        lease.put(&["spec", "renewTime"], now);
        lease.put(&["spec", "leaseDurationSeconds"], DURATION.as_secs());
        match seen {
            Some(_) => self.cluster.replace(&Kind::LEASE, &self.key, &lease).await?,
            None => self.cluster.create(&lease).await?,
        };
        self.end.send_replace(began + RENEW_DEADLINE);
        Ok(())
    }
}
