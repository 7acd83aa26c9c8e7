//! Asking Prometheus: for a check, and for the judge's counts.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use laneway_api::{
    check::Query,
    evidence::Finding,
    json::Json,
    meta::Ref,
    prometheus::Source,
    text::Token,
    variables::{Landing, in_url},
};
use laneway_planner::{checks::Measurement, judge::Sample};
use serde_json::Value;

use crate::{
    Requester,
    client::{Credentials, Post, filled, shown},
    counters::{self, LONGEST_GAP, Window},
    out_of_bounds, presets,
    promql::{self, NoFailures, Reach},
};

/// A scrape is stored a moment after its time.
const INGESTION: SignedDuration = SignedDuration::from_secs(2);
/// After a longer silence, the traffic before is not counted.
const LONGEST_WINDOW: SignedDuration = SignedDuration::from_mins(3);

/// A series of failures that has been seen anywhere within this time shows that the query can match.
const FAILURES_SEEN_WITHIN: &str = "1d";
/// How soon a series whose latest sample is too old is looked at again.
const NEXT_SCRAPE: SignedDuration = SignedDuration::from_secs(2);

struct Server<'a> {
    requester: &'a Requester,
    url: String,
    headers: Vec<(String, String)>,
    credentials: Credentials,
}

impl<'a> Server<'a> {
    async fn at(
        requester: &'a Requester,
        address: &str,
        headers: &BTreeMap<Token, String>,
        secret: Option<&Ref>,
    ) -> Result<Self, String> {
        let address = requester.variables.fill(address, Landing::Url).map_err(|why| why.message)?;
        let (base, query) = address.split_at(address.find('?').unwrap_or(address.len()));
        let url = format!("{}/api/v1/query{query}", base.trim_end_matches('/'));
        Ok(Self {
            requester,
            url,
            headers: filled(headers, &requester.variables)?,
            credentials: requester.credentials(secret).await?,
        })
    }

    async fn query(&self, query: &str, at: Option<Timestamp>) -> Result<Value, String> {
        let post = Post {
            url: self.url.clone(),
            headers: self.headers.clone(),
            credentials: &self.credentials,
            content_type: "application/x-www-form-urlencoded",
            body: format!("query={}{}", in_url(query), at.map(|at| format!("&time={at:.3}")).unwrap_or_default()),
            timeout: Duration::from_secs(10),
        };
        let reply = self.requester.client.post(post).await.map_err(|why| format!("{}: {why}", shown(&self.url)))?;
        if !reply.status.is_success() {
            let hint = if [400, 422].contains(&reply.status.as_u16()) { "; check the query" } else { "" };
            return Err(format!("{} answered {}{hint}", shown(&self.url), reply.status.as_u16()));
        }
        let mut json: Value = serde_json::from_slice(&reply.body?).unwrap_or_default();
        // Thanos and a remote read warn of a store that is missing. Prometheus 2 puts its hints among the warnings.
        let is_warned = json["warnings"].items().iter().any(|warning| !warning.text().starts_with("PromQL info"));
        if is_warned || json["isPartial"] == true {
            return Err("the reply is partial, or has warnings".to_owned());
        }
        (json["status"] == "success")
            .then(|| json["data"].take())
            .ok_or_else(|| format!("{} gave no result of a query", shown(&self.url)))
    }
}

/// Whether the server takes the check's query, whatever its result.
pub async fn try_check(requester: &Requester, check: &Query) -> Result<(), String> {
    let server = Server::at(requester, &check.address, &check.headers, check.secret_ref.as_ref()).await?;
    let query =
        requester.variables.of_version("canary").fill(&check.query, Landing::Query).map_err(|why| why.message)?;
    server.query(&query, None).await.map(drop)
}

/// Whether the server takes the judge's queries, whatever their results.
pub async fn try_source(requester: &Requester, source: &Source) -> Result<(), String> {
    let server = Server::at(requester, &source.address, &source.headers, source.secret_ref.as_ref()).await?;
    let selectors = presets::selectors(source, "canary", &requester.variables).map_err(|why| why.message)?;
    let queries =
        selectors.failures.iter().chain(&selectors.client_errors).chain([&selectors.requests, &selectors.latency]);
    try_join_all(queries.map(|query| server.query(query, None))).await.map(drop)
}

/// A result counts only if its data is from after `since`. A breach that was not there yet at `since` is such a result,
/// so a bad canary is not left to run for the whole of a long range.
pub async fn check(
    requester: &Requester,
    check: &Query,
    since: Timestamp,
    has_breached: bool,
) -> Result<Measurement, String> {
    let server = Server::at(requester, &check.address, &check.headers, check.secret_ref.as_ref()).await?;
    if check.compare.is_some() {
        return compare(&server, &check.query, since).await;
    }
    let query = requester.variables.fill(&check.query, Landing::Query).map_err(|why| why.message)?;
    // The data is looked at first, so that a scrape which comes in between cannot vouch for an older result.
    let fresh_at = when_fresh(&server, &query, since).await?;
    let result = within_bounds(check, &server.query(&query, None).await?);
    let Some(fresh_at) = fresh_at else { return result };
    let is_breach =
        |result: &Result<Measurement, String>| result.as_ref().is_ok_and(|one| one.finding == Finding::Breach);
    if is_breach(&result)
        && (has_breached || !is_breach(&within_bounds(check, &server.query(&query, Some(since)).await?)))
    {
        return result;
    }
    Ok(early(fresh_at))
}

fn early(fresh_at: Timestamp) -> Measurement {
    let message = format!("it still reads data from before this step, until {fresh_at:.0}");
    Measurement { again_at: Some(fresh_at), ..Measurement::new(Finding::Early, message) }
}

/// One value for each version. The planner judges their difference.
async fn compare(server: &Server<'_>, query: &str, since: Timestamp) -> Result<Measurement, String> {
    let mut values = [0.0; 2];
    for (value, version) in values.iter_mut().zip(["canary", "stable"]) {
        let query =
            server.requester.variables.of_version(version).fill(query, Landing::Query).map_err(|why| why.message)?;
        if let Some(fresh_at) = when_fresh(server, &query, since).await? {
            return Ok(early(fresh_at));
        }
        *value = match numbers(&server.query(&query, None).await?)?[..] {
            [one] if one.is_finite() => one,
            [] | [_] => return Err(format!("the result for {version} is empty, NaN or infinite")),
            _ => return Err(format!("the result for {version} has several series; put `avg` or `sum` around it")),
        };
    }
    Ok(Measurement { values: Some(values), ..Measurement::new(Finding::Counted, "") })
}

/// When the query can first be free of data from before `since`, unless it is now.
async fn when_fresh(server: &Server<'_>, query: &str, since: Timestamp) -> Result<Option<Timestamp>, String> {
    let reach = Reach::of(query);
    let now = Timestamp::now();
    let range_is_past = since.checked_add(reach.range).map_err(|_| "its range is too long")?;
    if now < range_is_past {
        return Ok(Some(range_is_past));
    }
    for selector in &reach.instant {
        let oldest = server.query(&format!("min(timestamp({selector}))"), None).await?;
        let oldest = oldest["result"][0]["value"][1].text().parse::<f64>();
        if oldest.is_ok_and(|seconds| seconds * 1e3 < range_is_past.as_millisecond() as f64) {
            return Ok(Some(now + NEXT_SCRAPE));
        }
    }
    Ok(None)
}

fn numbers(data: &Value) -> Result<Vec<f64>, String> {
    let points = match data["resultType"].text() {
        "scalar" => vec![&data["result"]],
        "vector" => data["result"].items().iter().map(|series| &series["value"]).collect(),
        _ => return Err("the query gives no instant values".to_owned()),
    };
    Ok(points.iter().map(|point| point[1].text().parse().unwrap_or(f64::NAN)).collect())
}

/// Every series must be within the bounds.
fn within_bounds(check: &Query, data: &Value) -> Result<Measurement, String> {
    let values = numbers(data)?;
    let among = if values.len() > 1 { format!(", in one of {} series", values.len()) } else { String::new() };
    if let Some((value, how)) = values
        .iter()
        .filter(|value| value.is_finite())
        .find_map(|value| Some((value, out_of_bounds(*value, check.min, check.max)?)))
    {
        return Ok(Measurement::new(Finding::Breach, format!("{value} is {how}{among}")));
    }
    match values.first() {
        None => Err("the result is empty".to_owned()),
        Some(_) if values.iter().any(|value| !value.is_finite()) => {
            Err(format!("the result is NaN or infinite{among}"))
        }
        Some(value) => Ok(Measurement::new(Finding::Pass, format!("{value}{among}"))),
    }
}

/// It reads raw scrapes, since `increase` would extrapolate, and count a request twice or in part.
pub async fn traffic(
    requester: &Requester,
    source: &Source,
    member: String,
    Window { since, not_before }: Window,
    alone: bool,
) -> Result<Measurement, String> {
    let server = Server::at(requester, &source.address, &source.headers, source.secret_ref.as_ref()).await?;
    let end = Timestamp::now() - INGESTION;
    let window = Window { since: since.max(end - LONGEST_WINDOW), not_before };
    let range = (end.duration_since(window.since) + LONGEST_GAP).as_secs().max(1);
    let series = async |selectors: Vec<String>| {
        let each = selectors
            .into_iter()
            .map(async |selector| server.query(&format!("{}[{range}s]", selector.trim_end()), Some(end)).await);
        Ok::<_, String>(
            try_join_all(each).await?.iter().flat_map(|data| data["result"].items().to_vec()).collect::<Vec<Value>>(),
        )
    };
    let read = async |version: &str| {
        let selectors = presets::selectors(source, version, &requester.variables).map_err(|why| why.message)?;
        let (requests, failures, mut client_errors, latency) = futures::try_join!(
            series(vec![selectors.requests]),
            series(selectors.failures),
            series(Vec::from_iter(selectors.client_errors.clone())),
            series(vec![selectors.latency])
        )?;
        if selectors.client_errors.is_none() {
            client_errors.extend(requests.iter().filter(|series| presets::is_client_error(series)).cloned());
        }
        Ok::<_, String>(counters::Scraped {
            requests,
            failures,
            client_errors,
            latency,
            milliseconds: selectors.milliseconds,
        })
    };
    let by = presets::operation_label(source);
    if alone {
        let sample =
            counters::sample(&read("canary").await?, None, window, by).map(|sample| Sample { member, ..sample });
        let requests = sample.as_ref().map_or(0, |sample| sample.canary.requests);
        return Ok(Measurement { sample, ..Measurement::new(Finding::Counted, format!("{requests} requests")) });
    }
    let (canary, mut stable) = futures::try_join!(read("canary"), read("stable"))?;
    if let Some(preset) = source.preset.filter(|_| !canary.requests.is_empty()) {
        let split = BTreeSet::from_iter(canary.requests.iter().map(|series| presets::caller(preset, series)));
        stable.retain(|series| split.contains(&presets::caller(preset, series)));
    }
    for (what, series) in
        [("requests", [&canary.requests, &stable.requests]), ("latency", [&canary.latency, &stable.latency])]
    {
        if let Some((version, _)) =
            ["the canary", "stable"].into_iter().zip(series).find(|(_, series)| series.is_empty())
        {
            return Err(format!("it has no series of {what} for {version}"));
        }
        let [ours, theirs] = series.map(|all| BTreeSet::from_iter(all.iter().map(|one| one["metric"].to_string())));
        if !ours.is_disjoint(&theirs) {
            return Err(format!("the query for {what} gives both versions the same series"));
        }
    }
    let sample = counters::sample(&canary, Some(&stable), window, by).map(|sample| Sample { member, ..sample });
    if sample.is_none() && end.duration_since(since) > LONGEST_GAP {
        return Err("its series are stale".to_owned());
    }
    // Most exporters have none until a request fails. A slip in the query looks the same, and must pass no gate.
    let has_no_failures = canary.failures.is_empty() && stable.failures.is_empty();
    if has_no_failures && let Some(why) = doubt_no_failures(&server, source, &canary.requests).await? {
        return Ok(Measurement { sample, ..Measurement::new(Finding::NoData, why) });
    }
    let counts = sample
        .as_ref()
        .map(|sample| format!("{} canary and {} stable requests", sample.canary.requests, sample.stable.requests));
    Ok(Measurement {
        sample,
        ..Measurement::new(Finding::Counted, counts.unwrap_or_else(|| "no new scrape".to_owned()))
    })
}

/// Why a user's `failures` query may be wrong, given that it matches nothing.
async fn doubt_no_failures(server: &Server<'_>, source: &Source, requests: &[Value]) -> Result<Option<String>, String> {
    if source.preset.is_some() {
        return Ok(None);
    }
    let of =
        |version: &str| presets::selectors(source, version, &server.requester.variables).map_err(|why| why.message);
    let canary = of("canary")?;
    let stable = of("stable")?;
    let failures = [canary.failures.concat(), stable.failures.concat()];
    let why = match promql::no_failures(&canary.requests, [&failures[0], &failures[1]], requests) {
        NoFailures::Sound => return Ok(None),
        NoFailures::Unsound(why) => why,
        NoFailures::IfSeen(selector) => {
            let seen =
                server.query(&format!("count(last_over_time({selector}[{FAILURES_SEEN_WITHIN}]))"), None).await?;
            if !seen["result"].items().is_empty() {
                return Ok(None);
            }
            "it has matched nothing of any version for a day".to_owned()
        }
    };
    Ok(Some(format!("the query for failures may be wrong: {why}; correct it, or export that counter at zero")))
}
