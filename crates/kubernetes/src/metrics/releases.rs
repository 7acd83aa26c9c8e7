//! The gauges that each release has. They are written as they are read, since there may be tens of thousands.

use std::fmt;

use laneway_api::{json::Json, meta::Key};
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};
use serde_json::Value;

#[derive(Debug)]
struct Row {
    key: Key,
    phase: String,
    weight: f64,
    step: f64,
    withdrawn: f64,
}

#[derive(Debug)]
pub struct Releases(Vec<Row>);

impl FromIterator<Value> for Releases {
    fn from_iter<I: IntoIterator<Item = Value>>(releases: I) -> Self {
        let row = |release: Value| {
            let status = &release["status"];
            Row {
                key: release.key(),
                phase: status["phase"].text_or("Progressing").to_owned(),
                weight: status["weight"].as_f64().unwrap_or(0.0),
                step: status["step"].as_f64().unwrap_or(0.0),
                withdrawn: f64::from(status["release"]["withdrawal"].is_object()),
            }
        };
        Self(releases.into_iter().map(row).collect())
    }
}

/// A release's value, and any label besides its name.
type Gauge<'a> = (f64, Option<(&'a str, &'a str)>);

impl Releases {
    fn family(
        &self,
        encoder: &mut DescriptorEncoder<'_>,
        name: &str,
        help: &str,
        gauge: fn(&Row) -> Gauge<'_>,
    ) -> fmt::Result {
        if self.0.is_empty() {
            return Ok(());
        }
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for row in &self.0 {
            let (value, label) = gauge(row);
            let mut labels = vec![("namespace", row.key.namespace.as_str()), ("rollout", &row.key.name)];
            labels.extend(label);
            family.encode_family(&labels)?.encode_gauge(&value)?;
        }
        Ok(())
    }
}

impl Collector for Releases {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let encoder = &mut encoder;
        self.family(encoder, "rollout_phase", "1 for the phase that a Rollout is in.", |row| {
            (1.0, Some(("phase", &row.phase)))
        })?;
        self.family(encoder, "rollout_weight_percent", "The canary's confirmed weight.", |row| (row.weight, None))?;
        self.family(encoder, "rollout_step", "The current step from 1, or 0.", |row| (row.step, None))?;
        self.family(encoder, "rollout_withdrawn", "1 while the judge keeps the canary from its traffic.", |row| {
            (row.withdrawn, None)
        })
    }
}
