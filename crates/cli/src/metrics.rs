//! `metrics`.

use laneway_api::traffic::{API_VERSION, Resource, TrafficMetrics};
use serde_json::json;

use crate::{
    arguments::{Format, Metrics, Place},
    output::{self, Outcome},
    target::Target,
    view,
};

pub async fn run(options: &Metrics, place: &Place, format: Format) -> Outcome {
    let target = Target::open(place, false).await?;
    let mut items = target.traffic(&options.controller_namespace, options.window).await?;
    if let Some(name) = &options.name {
        let mut services = vec![name.clone()];
        if items.iter().all(|item| item.resource.name != name.as_str()) {
            let named =
                target.list(None, false).await?.releases.into_iter().find(|one| one.rollout.metadata.name == *name);
            services = named.map_or(services, |one| {
                one.rollout.spec.members().iter().map(|member| member.service().clone()).collect()
            });
        }
        items.retain(|item| services.iter().any(|service| item.resource.name == service.as_str()));
    }
    let operations = Vec::from_iter(items.extract_if(.., |item| item.operation.is_some()));
    let tables = [&items, &operations].into_iter().filter(|all| !all.is_empty());
    let tables = Vec::from_iter(tables.map(|all| table(all, target.namespace().unwrap_or("default"))));
    match format {
        Format::Json => output::json(
            &json!({"apiVersion": API_VERSION, "kind": "TrafficMetricsList", "items": items, "operations": operations}),
        ),
        Format::Text if tables.is_empty() => {
            output::note(format!("no such traffic went through the built-in router in the last {}", options.window))
        }
        Format::Text => _ = output::say(tables.join("\n\n")),
    }
    Ok(())
}

fn table(items: &[TrafficMetrics], namespace: &str) -> String {
    let name = |one: &Resource| {
        if one.namespace == namespace { one.name.clone() } else { format!("{}/{}", one.namespace, one.name) }
    };
    let row = |item: &TrafficMetrics| {
        let count = |metric: &str| item.value(metric).unwrap_or(0.0).to_string();
        let latency = |quantile: &str| {
            item.value(&format!("{quantile}_response_latency"))
                .map_or("-".to_owned(), |seconds| format!("{:.1}ms", seconds * 1e3))
        };
        let version = Some(&*item.version).filter(|version| !version.is_empty());
        let caller = &item.edge.resource;
        let caller = format!("{} {}", caller.kind, name(caller));
        let mut row = vec![
            name(&item.resource),
            version.unwrap_or("-").to_owned(),
            caller,
            count("success_count"),
            count("failure_count"),
            latency("p50"),
            latency("p90"),
            latency("p99"),
        ];
        row.splice(1..1, item.operation.as_ref().map(|name| name.replace(char::is_control, " ")));
        row
    };
    let mut head =
        ["SERVICE", "VERSION", "CALLER", "SUCCESSES", "FAILURES", "P50", "P90", "P99"].map(str::to_owned).to_vec();
    head.splice(1..1, items.iter().any(|item| item.operation.is_some()).then(|| "OPERATION".to_owned()));
    view::columns(&Vec::from_iter([head].into_iter().chain(items.iter().map(row))))
}
