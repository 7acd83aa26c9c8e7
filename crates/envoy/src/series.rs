//! The meter as Prometheus series. Their names are a stable interface.

use std::sync::atomic::AtomicU64;

use jiff::Timestamp;
use laneway_api::traffic::USUAL_WINDOW;
use prometheus_client::{
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

use crate::{
    meter::{Meter, QUANTILES},
    metrics::Sink,
};

pub const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

pub fn register_traffic(sink: &Sink, registry: &mut Registry) {
    let mut is_full = register_meter(&sink.meters.requests.lock(), registry);
    is_full |= register_meter(&sink.meters.operations.lock(), registry.sub_registry_with_prefix("operation"));
    let help = "1 while there are too many callers and versions to count new ones";
    registry.register("traffic_overflow", help, ConstGauge::new(i64::from(is_full)));
    let tally = sink.quotas().tally();
    registry.register("quota_keys", "The keys that global quotas are counting", ConstGauge::new(tally.keys() as i64));
    let help = "Keys whose count was dropped early, because there were too many";
    registry.register("quota_keys_forgotten", help, ConstCounter::new(tally.forgotten));
}

/// Returns whether it is full.
pub fn register_meter(meter: &Meter, registry: &mut Registry) -> bool {
    let requests = Family::<Labels, Counter>::default();
    let latency = Family::<Labels, Gauge<f64, AtomicU64>>::default();
    for (edge, history) in meter.edges() {
        let labels = |name: &'static str, value: &str| -> Labels {
            let all = [
                ("namespace", edge.service.namespace.as_str()),
                ("service", &edge.service.name),
                ("version", &edge.version),
                ("caller_kind", &edge.caller.kind),
                ("caller_namespace", &edge.caller.key.namespace),
                ("caller", &edge.caller.key.name),
            ];
            let all =
                all.into_iter().chain(edge.operation.as_deref().map(|name| ("operation", name))).chain([(name, value)]);
            // The encoder escapes nothing, and a proxy could report any version.
            all.map(|(name, value)| (name, value.replace(['"', '\\', '\n'], "_"))).collect()
        };
        requests.get_or_create(&labels("outcome", "success")).inc_by(history.successes);
        requests.get_or_create(&labels("outcome", "failure")).inc_by(history.failures);
        let recent = history.within(USUAL_WINDOW, Timestamp::now());
        for (_, quantile) in QUANTILES {
            let Some(millis) = recent.quantile(quantile) else { continue };
            latency.get_or_create(&labels("quantile", &quantile.to_string())).set(millis / 1e3);
        }
    }
    registry.register("requests", "Requests through the built-in router, by outcome", requests);
    registry.register("response_latency_seconds", "Their latency over the last 30 seconds", latency);
    meter.is_full()
}
