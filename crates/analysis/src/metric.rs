//! A check on a metric, whichever provider has it: its bounds, its comparison, and whether its data is fresh.

use jiff::Timestamp;
use laneway_api::{
    check::Query,
    evidence::Finding,
    variables::{Landing, Variables},
};
use laneway_planner::checks::Measurement;

use crate::requester::message;

/// A server that answers queries with numbers. An error is a reason in words, with no credential or reply in it.
pub trait MetricProvider {
    /// How a variable is escaped in its queries.
    const LANDING: Landing;

    /// Whether it takes the query, whatever the result.
    async fn try_query(&self, query: &str) -> Result<(), String>;

    /// One number for each series, now or as of `at`. A partial answer is an error.
    async fn values(&self, query: &str, at: Option<Timestamp>) -> Result<Vec<f64>, String>;

    /// When the query can first be free of data from before `since`. Nothing, if it is now.
    async fn fresh_at(&self, query: &str, since: Timestamp) -> Result<Option<Timestamp>, String>;
}

pub async fn try_check<P: MetricProvider>(provider: &P, variables: &Variables, check: &Query) -> Result<(), String> {
    provider.try_query(&variables.of_version("canary").fill(&check.query, P::LANDING).map_err(message)?).await
}

/// A result counts only if its data is from after `since`. A breach that was not there yet at `since` is such a result,
/// so a bad canary is not left to run for the whole of a long range.
pub async fn check<P: MetricProvider>(
    provider: &P,
    variables: &Variables,
    check: &Query,
    since: Timestamp,
    has_breached: bool,
) -> Result<Measurement, String> {
    if check.compare.is_some() {
        return compare(provider, variables, &check.query, since).await;
    }
    let query = variables.fill(&check.query, P::LANDING).map_err(message)?;
    // The data is looked at first, so that a scrape which comes in between cannot vouch for an older result.
    let fresh_at = provider.fresh_at(&query, since).await?;
    let values = provider.values(&query, None).await?;
    let Some(fresh_at) = fresh_at else { return breach(check, &values).map_or_else(|| pass(&values), Ok) };
    let Some(found) = breach(check, &values) else { return Ok(early(fresh_at)) };
    let counts = has_breached || breach(check, &provider.values(&query, Some(since)).await?).is_none();
    Ok(if counts { found } else { early(fresh_at) })
}

/// One value for each version. The planner judges their difference.
async fn compare<P: MetricProvider>(
    provider: &P,
    variables: &Variables,
    query: &str,
    since: Timestamp,
) -> Result<Measurement, String> {
    let mut values = [0.0; 2];
    for (value, version) in values.iter_mut().zip(["canary", "stable"]) {
        let query = variables.of_version(version).fill(query, P::LANDING).map_err(message)?;
        if let Some(fresh_at) = provider.fresh_at(&query, since).await? {
            return Ok(early(fresh_at));
        }
        *value = match provider.values(&query, None).await?[..] {
            [only] if only.is_finite() => only,
            [] | [_] => return Err(format!("the result for {version} is empty, NaN or infinite")),
            _ => return Err(format!("the result for {version} has several series; put `avg` or `sum` around it")),
        };
    }
    Ok(Measurement { values: Some(values), ..Measurement::new(Finding::Counted, "") })
}

fn early(fresh_at: Timestamp) -> Measurement {
    let message = format!("it still reads data from before this step, until {fresh_at:.0}");
    Measurement { again_at: Some(fresh_at), ..Measurement::new(Finding::Early, message) }
}

fn among(values: &[f64]) -> String {
    if values.len() > 1 { format!(", in one of {} series", values.len()) } else { String::new() }
}

/// Every series must be within the bounds.
fn breach(check: &Query, values: &[f64]) -> Option<Measurement> {
    values.iter().filter(|value| value.is_finite()).find_map(|value| {
        let how = out_of_bounds(*value, check.min, check.max)?;
        Some(Measurement::new(Finding::Breach, format!("{value} is {how}{}", among(values))))
    })
}

fn pass(values: &[f64]) -> Result<Measurement, String> {
    let first = values.first().ok_or("the result is empty")?;
    if values.iter().any(|value| !value.is_finite()) {
        return Err(format!("the result is NaN or infinite{}", among(values)));
    }
    Ok(Measurement::new(Finding::Pass, format!("{first}{}", among(values))))
}

/// Why `value` is out of bounds, if it is.
pub fn out_of_bounds(value: f64, min: Option<f64>, max: Option<f64>) -> Option<String> {
    let below = min.filter(|min| value < *min).map(|min| format!("below {min}"));
    below.or(max.filter(|max| value > *max).map(|max| format!("above {max}")))
}
