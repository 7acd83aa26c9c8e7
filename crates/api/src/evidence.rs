//! What the judge has seen of one workload, as it is kept in status.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Evidence {
    /// The canary's requests in this step.
    pub canary_requests: u64,
    /// Stable's weighted requests in this step.
    pub stable_requests: u64,
    /// Requests that failed.
    pub failures: Signal,
    /// Requests slower than stable's median, with some tolerance.
    pub slow_p50: Signal,
    /// Requests slower than stable's 99th percentile, with some tolerance.
    pub slow_p99: Signal,
    /// Stable's latency in this step.
    #[serde(skip_serializing_if = "is_default")]
    pub stable_latency: Vec<Bucket>,
}

/// The bets on one kind of bad event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Signal {
    /// What the canary showed in this step.
    pub canary: Tally,
    /// What stable showed in the same seconds.
    pub stable: Tally,
    /// The bets that the canary is worse.
    pub worse: Wealth,
    /// The bets that it is much worse.
    pub gross: Wealth,
    /// The bets that it is not worse.
    pub fine: Wealth,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    /// Requests compared.
    pub requests: f64,
    /// The bad ones among them; a fraction comes from interpolating a histogram.
    pub bad: f64,
}

/// What six bets of different sizes have grown to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Wealth(pub [f64; 6]);

impl Default for Wealth {
    fn default() -> Self {
        Self([1.0; 6])
    }
}

impl Wealth {
    pub fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.0.len() as f64
    }
}

/// The requests that took from `from` to `to` milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bucket {
    /// The lower edge.
    pub from: f64,
    /// The upper edge; the last bucket has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub to: Option<f64>,
    /// Requests.
    pub count: u64,
}

/// What one check has found in this release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CheckState {
    /// Changes with anything that it measures, so that an edited check starts again.
    pub id: String,
    /// The template and the check.
    pub name: String,
    /// It never fails the release.
    #[serde(skip_serializing_if = "is_default")]
    pub dry_run: bool,
    /// Measurements, those without data included.
    pub taken: u32,
    /// Those that passed.
    pub passes: u32,
    /// Those that were breaches.
    pub breaches: u32,
    /// What the latest found.
    #[serde(skip_serializing_if = "is_default")]
    pub latest: Option<Finding>,
    /// The same in words.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// When it was recorded.
    #[serde(skip_serializing_if = "is_default")]
    pub at: Option<Timestamp>,
    /// For the judge's source, the last scrape that has been counted.
    #[serde(skip_serializing_if = "is_default")]
    pub counted_until: Option<Timestamp>,
    /// When a check that was early can first have nothing but this step's data.
    #[serde(skip_serializing_if = "is_default")]
    pub fresh_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Finding {
    Pass,
    Breach,
    NoData,
    // Its data is from before the step.
    Early,
    // The judge's source has answered.
    Counted,
}
