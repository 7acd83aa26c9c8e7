//! The dashboard and the alerts in monitoring/ ask only for what the controller serves.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::future::BoxFuture;
use jiff::Timestamp;
use laneway_api::{
    evidence::Bucket,
    json::Json,
    meta::{Key, ObjectId},
    status::Phase,
};
use laneway_envoy::{
    Proof, SnapshotCache, USUAL_LIFETIME, Verifier,
    meter::{Edge, Meter},
    register_meter,
};
use laneway_planner::judge::Counts;
use serde::Deserialize;
use serde_json::{Value, json};

use super::*;

const PROMQL: [&str; 10] =
    ["absent", "by", "count", "histogram_quantile", "increase", "label_values", "max", "or", "rate", "sum"];

struct Nobody;

impl Verifier for Nobody {
    fn verify<'a>(&'a self, _: &'a str) -> BoxFuture<'a, Result<Proof, String>> {
        Box::pin(async { Err("no proxy is expected".to_owned()) })
    }
}

/// A family is left out while it is empty, so one of everything happens first.
fn exposition() -> String {
    let metrics = Metrics::default();
    metrics.leads(Some(Sink::new(SnapshotCache::new(Arc::new(Nobody), USUAL_LIFETIME)).0));
    metrics.wrote(&Kind::SERVICE, None);
    metrics.admitted("hold", Duration::ZERO);
    let now = Timestamp::now();
    let past = json!({"revision": "v2", "result": "Aborted", "reason": "", "startedAt": now, "finishedAt": now});
    metrics.recorded(&ReleaseStatus::default(), &ReleaseStatus::deserialize(json!({"history": [past]})).unwrap());
    let rollout = json!({"apiVersion": laneway_api::API_VERSION, "kind": "Rollout", "metadata": {"name": "shop"}});
    let mut text = metrics.render(&Store::of([&rollout]));

    let (mut meter, mut registry, service) = (Meter::default(), Registry::with_prefix("laneway"), Key::new("a", "b"));
    let edge = Edge { caller: ObjectId::new("Gateway", &service), service, version: "v2".into(), operation: None };
    meter.add(
        edge,
        &Counts { requests: 1, latency: vec![Bucket { from: 1.0, to: Some(2.0), count: 1 }], ..Counts::default() },
        now,
    );
    register_meter(&meter, &mut registry);
    encode(&mut text, &registry).unwrap();
    text
}

/// The names in a sample, a query or a legend, without strings, numbers and Grafana's variables.
fn names(text: &str) -> Vec<&str> {
    let words =
        text.split('"').step_by(2).flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && !"_$".contains(c)));
    words.filter(|word| word.starts_with(char::is_alphabetic)).collect()
}

/// `texts` has queries, each with the templates that show its labels.
fn assert_served(texts: &[(&str, &str)]) {
    let (exposition, mut served) = (exposition(), BTreeMap::<&str, BTreeSet<&str>>::new());
    for sample in exposition.lines().filter(|line| !line.starts_with('#')).map(names) {
        served.entry(sample[0]).or_default().extend(&sample[1..]);
    }
    assert!(texts.len() >= 5, "the queries were not found");
    for (query, template) in texts {
        let shown = template.split("{{").skip(1).flat_map(|rest| names(rest.split("}}").next().unwrap()));
        let (metrics, labels): (Vec<_>, Vec<_>) =
            names(query).into_iter().partition(|name| name.starts_with("laneway_"));
        assert!(!metrics.is_empty(), "{query} names no metric");
        for metric in metrics {
            let has = served.get(metric).unwrap_or_else(|| panic!("{metric} is not served: {query}"));
            for label in labels.iter().copied().chain(shown.clone()).filter(|name| !PROMQL.contains(name)) {
                assert!(has.contains(label), "{metric} has no label {label}: {query}");
            }
        }
        for matcher in query.split("phase=").skip(1) {
            for phase in matcher.split('"').nth(1).unwrap().split('|') {
                assert!(Phase::deserialize(json!(phase)).is_ok(), "there is no phase {phase}: {query}");
            }
        }
    }
}

fn read(name: &str) -> String {
    std::fs::read_to_string(format!("{}/../../monitoring/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn the_alerts_name_only_metrics_and_labels_that_are_served() {
    let file: Value = serde_saphyr::from_str(&read("alerts.yaml")).unwrap();
    let rules = file["groups"].items().iter().flat_map(|group| group["rules"].items());
    assert_served(&Vec::from_iter(rules.map(|rule| (rule["expr"].text(), rule["annotations"]["summary"].text()))));
}

#[test]
fn the_dashboard_names_only_metrics_and_labels_that_are_served() {
    let dashboard: Value = serde_json::from_str(&read("dashboard.json")).unwrap();
    let targets = dashboard["panels"].items().iter().flat_map(|panel| panel["targets"].items());
    let variables = dashboard["templating"]["list"].items().iter().filter(|variable| variable["type"] == "query");
    let queries = targets.map(|target| (target["expr"].text(), target["legendFormat"].text()));
    assert_served(&Vec::from_iter(queries.chain(variables.map(|variable| (variable["query"].text(), "")))));
}
