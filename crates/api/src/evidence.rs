//! What the judge has seen of one workload, as it is kept in status.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

#[serde_with::apply(
    Vec => #[serde(skip_serializing_if = "is_default")],
    Option => #[serde(skip_serializing_if = "is_default")],
    bool => #[serde(skip_serializing_if = "is_default")],
)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Evidence {
    /// The canary's requests in this step.
    pub canary_requests: u64,
    /// Stable's weighted requests in this step.
    pub stable_requests: u64,
    /// Requests that failed.
    pub failures: Signal,
    /// Requests that were refused as the client's fault.
    #[serde(skip_serializing_if = "is_default")]
    pub client_errors: Signal,
    /// Requests slower than stable's median, with some tolerance.
    pub slow_p50: Signal,
    /// Requests slower than stable's 99th percentile, with some tolerance.
    pub slow_p99: Signal,
    /// Stable's latency in this step.
    pub stable_latency: Vec<Bucket>,
    /// The operations that look worst on the canary.
    pub operations: Vec<OperationEvidence>,
    /// The requests of both versions in a second, lately.
    #[serde(skip_serializing_if = "is_default")]
    pub rate: f64,
    /// When the last sample ended.
    pub sampled_at: Option<Timestamp>,
    /// Whether the canary has been withdrawn in this release.
    pub was_withdrawn: bool,
    /// Whether it has yet to pass the retest.
    pub in_retest: bool,
    /// How stable did when it last had traffic.
    pub baseline: Option<Baseline>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Baseline {
    /// The part of its requests that failed.
    pub failures: f64,
    /// The part that were client errors.
    pub client_errors: f64,
    /// Its latency.
    pub latency: Vec<Bucket>,
}

/// One bet that an operation is far worse on the canary.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct OperationEvidence {
    /// The operation.
    pub name: String,
    /// Whether the bet is on client errors, rather than on failures.
    #[serde(skip_serializing_if = "is_default")]
    pub client_errors: bool,
    /// What the bet has grown to.
    pub wealth: f64,
    /// What it has seen.
    pub excess: Excess,
}

/// The requests since the canary last looked no worse than stable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Excess {
    /// When that was.
    pub since: Timestamp,
    /// The canary's.
    pub canary: Tally,
    /// Stable's.
    pub stable: Tally,
}

/// How often a version's pods have restarted or lost their readiness in this release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PodEvidence {
    /// When the count began.
    pub since: Timestamp,
    /// The canary's pods.
    pub canary: PodFaults,
    /// Stable's pods.
    pub stable: PodFaults,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PodFaults {
    /// Faults within seconds of each other count as one.
    pub count: u32,
    /// The latest.
    #[serde(skip_serializing_if = "is_default")]
    pub last: Option<PodFault>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct PodFault {
    /// When it happened.
    pub at: Timestamp,
    /// What happened, and to which pod.
    pub what: String,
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
    /// The bets that it is not much worse.
    pub fair: Wealth,
    /// What was seen since the canary began to look worse.
    #[serde(skip_serializing_if = "is_default")]
    pub excess: Option<Excess>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    /// Requests compared.
    pub requests: f64,
    /// The bad ones among them; a fraction comes from interpolating a histogram.
    pub bad: f64,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.requests += other.requests;
        self.bad += other.bad;
    }

    /// The part that is bad.
    pub fn part(self) -> f64 {
        if self.requests > 0.0 { self.bad / self.requests } else { 0.0 }
    }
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
#[serde_with::apply(Option => #[serde(skip_serializing_if = "is_default")])]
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
    pub latest: Option<Finding>,
    /// The same in words.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// When it was recorded.
    pub at: Option<Timestamp>,
    /// For the judge's source, the last scrape that has been counted.
    pub counted_until: Option<Timestamp>,
    /// When a check that was early can first have nothing but this step's data.
    pub fresh_at: Option<Timestamp>,
    /// For a check that compares, by what part of stable's value the canary's was worse in the last measurements.
    #[serde(skip_serializing_if = "is_default")]
    pub differences: Vec<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Finding {
    Pass,
    Breach,
    NoData,
    // Its data is from before the step.
    Early,
    // The judge's source has answered, or a check that compares has no verdict yet.
    Counted,
}
