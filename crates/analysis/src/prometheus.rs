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
use laneway_core::{checks::Measurement, judge::Sample};
use serde_json::Value;

use crate::{
    Asker,
    client::{Credentials, Post, filled},
    counters::{self, LONGEST_GAP, Window},
    out_of_bounds, presets,
};

/// A scrape is stored a moment after its time.
const INGESTION: SignedDuration = SignedDuration::from_secs(2);
/// After a longer silence, the traffic before is not counted.
const LONGEST_WINDOW: SignedDuration = SignedDuration::from_mins(3);

/// Thanos and VictoriaMetrics would otherwise answer with what some of their stores have.
const WHOLE: &str = "partial_response=false&deny_partial_response=1";

struct Server<'a> {
    asker: &'a Asker,
    url: String,
    headers: Vec<(String, String)>,
    credentials: Credentials,
}

impl<'a> Server<'a> {
    async fn at(
        asker: &'a Asker,
        address: &str,
        headers: &BTreeMap<Token, String>,
        secret: Option<&Ref>,
    ) -> Result<Self, String> {
        let address = asker.variables.fill(address, Landing::Url).map_err(|why| why.message)?;
        let (base, query) = address.split_at(address.find('?').unwrap_or(address.len()));
        let url = format!("{}/api/v1/query{query}", base.trim_end_matches('/'));
        Ok(Self {
            asker,
            url,
            headers: filled(headers, &asker.variables)?,
            credentials: asker.credentials(secret).await?,
        })
    }

    async fn query(&self, query: &str, at: Option<Timestamp>) -> Result<Value, String> {
        let post = Post {
            url: self.url.clone(),
            headers: self.headers.clone(),
            credentials: &self.credentials,
            content_type: "application/x-www-form-urlencoded",
            body: format!(
                "query={}{}&{WHOLE}",
                in_url(query),
                at.map(|at| format!("&time={at:.3}")).unwrap_or_default()
            ),
            timeout: Duration::from_secs(10),
        };
        let reply = self.asker.client.post(post).await?;
        if !reply.status.is_success() {
            let hint = if [400, 422].contains(&reply.status.as_u16()) { "; check the query" } else { "" };
            return Err(format!("it answered {}{hint}", reply.status.as_u16()));
        }
        let mut json: Value = serde_json::from_slice(&reply.body?).unwrap_or_default();
        if json["isPartial"] == true {
            return Err("the reply is partial".to_owned());
        }
        (json["status"] == "success")
            .then(|| json["data"].take())
            .ok_or_else(|| "the reply is no result of a query".to_owned())
    }
}

/// Every series must be within the bounds.
pub async fn check(asker: &Asker, check: &Query) -> Result<Measurement, String> {
    let server = Server::at(asker, &check.address, &check.headers, check.secret_ref.as_ref()).await?;
    let data =
        server.query(&asker.variables.fill(&check.query, Landing::Query).map_err(|why| why.message)?, None).await?;
    let points = match data["resultType"].text() {
        "scalar" => vec![&data["result"]],
        "vector" => data["result"].items().iter().map(|series| &series["value"]).collect(),
        _ => return Err("the query gives no instant values".to_owned()),
    };
    let values = Vec::from_iter(points.iter().map(|point| point[1].text().parse().unwrap_or(f64::NAN)));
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
    asker: &Asker,
    source: &Source,
    member: String,
    since: Timestamp,
    not_before: Timestamp,
) -> Result<Measurement, String> {
    let server = Server::at(asker, &source.address, &source.headers, source.secret_ref.as_ref()).await?;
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
        let selectors = presets::selectors(source, version, &asker.variables).map_err(|why| why.message)?;
        let (requests, failures, latency) = futures::try_join!(
            series(vec![selectors.requests]),
            series(selectors.failures),
            series(vec![selectors.latency])
        )?;
        Ok::<_, String>(counters::Scraped { requests, failures, latency, milliseconds: selectors.milliseconds })
    };
    let (canary, stable) = futures::try_join!(read("canary"), read("stable"))?;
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
    let sample = counters::sample(&canary, &stable, window).map(|sample| Sample { member, ..sample });
    if sample.is_none() && end.duration_since(since) > LONGEST_GAP {
        return Err("its series are stale".to_owned());
    }
    // Most exporters have none until a request fails, so it cannot count as missing data.
    let unseen =
        if canary.failures.is_empty() && stable.failures.is_empty() { ", and no series of failures" } else { "" };
    let counts = sample.as_ref().map(|sample| {
        format!("{} canary and {} stable requests{unseen}", sample.canary.requests, sample.stable.requests)
    });
    Ok(Measurement {
        sample,
        ..Measurement::new(Finding::Counted, counts.unwrap_or_else(|| "no new scrape".to_owned()))
    })
}
