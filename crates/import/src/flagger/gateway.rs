//! The HTTPRoute that Flagger generated from fields in Istio's manner. The same router reads it, so its expressions stay.

use laneway_api::json::Json;
use serde_json::{Value, json};

use super::canary::Canary;
use crate::field::{Field, compact};

const TYPES: [(&str, &str); 3] = [("regex", "RegularExpression"), ("exact", "Exact"), ("prefix", "PathPrefix")];

pub fn route(canary: &Canary<'_>) -> Value {
    let service = canary.spec.get("service");
    let timeouts =
        json!({"request": service.get("timeout").text(), "backendRequest": service.get("backendTimeout").text()});
    let mut matches = Vec::from_iter(service.get("match").items().iter().map(conditions));
    if matches.is_empty() {
        matches.push(json!({"path": {"type": "PathPrefix", "value": "/"}}));
    }
    let rule = json!({
        "matches": matches,
        "filters": filters(&service),
        "timeouts": compact(timeouts),
        "backendRefs": [{"name": canary.apex, "port": service.get("port").integer()}],
    });
    json!({"parentRefs": service.get("gatewayRefs").copy(), "hostnames": service.get("hosts").texts(), "rules": [compact(rule)]})
}

fn conditions(entry: &Field<'_>) -> Value {
    let typed = |field: &Field<'_>, types: &[(&str, &str)]| {
        types.iter().find_map(|(name, written)| Some(json!({"type": written, "value": field.get(name).text()?})))
    };
    let named = |list: &str| {
        let condition = |(name, field): (&str, Field<'_>)| {
            let mut condition = typed(&field, &TYPES[..2])?;
            condition.put(&["name"], name);
            Some(condition)
        };
        Vec::from_iter(entry.get(list).entries().into_iter().filter_map(condition))
    };
    compact(json!({
        "path": typed(&entry.get("uri"), &TYPES),
        "method": entry.get("method").get("exact").text(),
        "headers": named("headers"),
        "queryParams": named("queryParams"),
    }))
}

fn filters(service: &Field<'_>) -> Vec<Value> {
    let headers = |side: &str| {
        let side = service.get("headers").get(side);
        let pair = |(name, value): (&str, Field<'_>)| json!({"name": name, "value": value.copy()});
        let pairs = |verb: &str| Vec::from_iter(side.get(verb).entries().into_iter().map(pair));
        json!({"add": pairs("add"), "set": pairs("set"), "remove": side.get("remove").texts()})
    };
    let rewrite = service.get("rewrite");
    let path = rewrite.get("uri").text().map(|uri| match rewrite.get("type").text() {
        Some("ReplacePrefixMatch") => json!({"type": "ReplacePrefixMatch", "replacePrefixMatch": uri}),
        _ => json!({"type": "ReplaceFullPath", "replaceFullPath": uri}),
    });
    let mut filters = vec![
        ("RequestHeaderModifier", "requestHeaderModifier", headers("request")),
        ("ResponseHeaderModifier", "responseHeaderModifier", headers("response")),
        ("URLRewrite", "urlRewrite", json!({"hostname": rewrite.get("authority").text(), "path": path})),
    ];
    filters.extend(service.get("mirror").items().iter().map(|to| ("RequestMirror", "requestMirror", to.copy())));
    filters.push(("CORS", "cors", cors(&service.get("corsPolicy"))));
    let filters = filters.into_iter().map(|(name, field, settings)| (name, field, compact(settings)));
    let filters = filters.filter(|(.., settings)| *settings != json!({}));
    filters.map(|(name, field, settings)| json!({"type": name, field: settings})).collect()
}

fn cors(policy: &Field<'_>) -> Value {
    let mut origins = policy.get("allowOrigin").texts();
    origins.extend(policy.get("allowOrigins").items().iter().filter_map(|origin| origin.get("exact").text()));
    json!({
        "allowOrigins": origins,
        "allowMethods": policy.get("allowMethods").texts(),
        "allowHeaders": policy.get("allowHeaders").texts(),
        "exposeHeaders": policy.get("exposeHeaders").texts(),
        "allowCredentials": policy.get("allowCredentials").flag().then_some(true),
        "maxAge": policy.get("maxAge").span().map(|span| span.duration().as_secs()),
    })
}
