//! The controller's Prometheus metrics. Their names are a stable interface.

mod releases;
#[cfg(test)]
mod tests;

use std::time::Duration;

use laneway_api::{kind::Kind, status::ReleaseStatus};
use laneway_envoy::Sink;
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::ConstGauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use releases::Releases;
use tokio::sync::watch;

use crate::{cluster::Error, store::Store};

/// Every value is a name that Kubernetes has checked, or one of Laneway's own words, so none needs escaping.
type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    sink: watch::Sender<Option<Sink>>,
    writes: Family<Labels, Counter>,
    releases: Family<Labels, Counter>,
    withdrawals: Counter,
    admissions: Family<Labels, Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            sink: watch::Sender::default(),
            writes: Family::default(),
            releases: Family::default(),
            withdrawals: Counter::default(),
            admissions: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 7))),
        }
    }
}

impl Metrics {
    /// The leader alone hears from the proxies.
    pub fn leads(&self, sink: Option<Sink>) {
        self.sink.send_replace(sink);
    }

    pub fn sink(&self) -> Option<Sink> {
        self.sink.borrow().clone()
    }

    pub fn wrote(&self, kind: &Kind, error: Option<&Error>) {
        let outcome = match error {
            None => "ok",
            Some(Error::Conflict | Error::NotFound) => "outdated",
            Some(_) => "failed",
        };
        self.writes.get_or_create(&vec![("kind", kind.to_string()), ("outcome", outcome.to_owned())]).inc();
    }

    pub fn recorded(&self, before: &ReleaseStatus, after: &ReleaseStatus) {
        if before.withdrawal().is_none() && after.withdrawal().is_some() {
            self.withdrawals.inc();
        }
        if let Some(ended) = after.history.last().filter(|last| before.history.last() != Some(last)) {
            self.releases.get_or_create(&vec![("result", format!("{:?}", ended.ending.result))]).inc();
        }
    }

    pub fn admitted(&self, hook: &str, took: Duration) {
        self.admissions.get_or_create(&vec![("hook", hook.to_owned())]).observe(took.as_secs_f64());
    }

    pub fn render(&self, store: &Store) -> String {
        let sink = self.sink();
        // Only the leader reports releases, so that a sum over replicas counts each once.
        let releases = Releases::from_iter(store.read().each_release().take_while(|_| sink.is_some()));
        let mut registry = Registry::with_prefix("laneway");
        registry.register("leader", "Whether this replica holds the lease", ConstGauge::new(i64::from(sink.is_some())));
        registry.register_collector(Box::new(releases));
        registry.register("withdrawals", "Canaries that the judge has withdrawn", self.withdrawals.clone());
        registry.register("releases", "Releases that ended, by result", self.releases.clone());
        let writes = self.writes.clone();
        registry.register("api_writes", "Writes to the API server, but for the lease and certificates", writes);
        registry.register("admission_seconds", "The time that the webhook took to answer", self.admissions.clone());
        if let Some(sink) = sink {
            laneway_envoy::register_traffic(&sink, &mut registry);
            let proxies = ConstGauge::new(sink.snapshots().states().borrow().len() as i64);
            registry.register("proxies", "The proxies that are connected", proxies);
        }
        let mut text = String::new();
        let _ = encode(&mut text, &registry);
        text
    }
}
