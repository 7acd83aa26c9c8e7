//! Whether a route's classes support what a split would write. An unsupported filter can fail every request.

use laneway_api::{json::Json, kind::Kind, matching::PathMatch, problem::Invalid, rollout::Router, share::Share};
use serde_json::Value;

use super::{Gateway, parents};
use crate::{line::full_name, objects::Objects, split::Split};

/// What Traefik lacks, whatever its class says or leaves unsaid.
const NOT_ON_TRAEFIK: [&str; 6] = [
    "HTTPRouteRequestMirror",
    "HTTPRouteCORS",
    "HTTPRouteRequestTimeout",
    "HTTPRouteBackendTimeout",
    "HTTPRouteRetry",
    "HTTPRouteSessionPersistence",
];

/// Where a template asks for a feature that not every router has.
const TEMPLATE_FEATURES: [(&str, &str); 4] = [
    ("/timeouts/request", "HTTPRouteRequestTimeout"),
    ("/timeouts/backendRequest", "HTTPRouteBackendTimeout"),
    ("/retry", "HTTPRouteRetry"),
    ("/sessionPersistence", "HTTPRouteSessionPersistence"),
];
const FILTER_FEATURES: [(&str, &str); 5] = [
    ("/requestMirror", "HTTPRouteRequestMirror"),
    ("/cors", "HTTPRouteCORS"),
    ("/responseHeaderModifier", "HTTPRouteResponseHeaderModification"),
    ("/urlRewrite/hostname", "HTTPRouteHostRewrite"),
    ("/urlRewrite/path", "HTTPRoutePathRewrite"),
];

pub fn check(
    kind: Gateway,
    split: &Split,
    route: &Value,
    rules: &[&Value],
    objects: &dyn Objects,
) -> Result<(), Invalid> {
    if split.routers.contains(&Router::Traefik) && split.mirrors().next().is_some() {
        check_traefik_mirror(split, route, objects)?;
    }
    let needed = features(kind, split, rules);
    let paths = || split.entries.iter().flat_map(|entry| &entry.matches).filter_map(|one| one.path.as_ref());
    let lacks = |who: &str, (feature, what): &(&str, String)| {
        Err(Invalid::new(format!("{who} does not support {feature}, which {what} needs"), "do without it"))
    };
    if split.routers.contains(&Router::Traefik) {
        if let Some(need) = needed.iter().find(|(feature, _)| NOT_ON_TRAEFIK.contains(feature)) {
            return lacks("Traefik", need);
        }
        let names_method = |path: &PathMatch| matches!(path, PathMatch::Exact(path) | PathMatch::Prefix(path) if path.stem().matches('/').count() > 1);
        if kind == Gateway::Grpc && paths().any(names_method) {
            let message = "Traefik takes a gRPC method's name for a prefix, so `Get` would match `GetAll`";
            return Err(Invalid::new(message, "match the whole service, or a header"));
        }
        let tags = split.entries.iter().any(|entry| !entry.strips && split.change(entry).is_some());
        if kind == Gateway::Grpc && tags && rules.iter().any(|rule| rule["backendRefs"].items().len() > 1) {
            let message = "Traefik cannot tag the calls to one of a GRPCRoute's several backends";
            return Err(Invalid::new(message, "enter the lane by a rule that leads to the Service alone"));
        }
    }
    for parent in parents::of(route) {
        let profile = route.key().sibling(&full_name(&parent.id.key.name, &parent.id.key.namespace));
        let on_linkerd = parent.is_service() && split.routers.contains(&Router::Linkerd);
        if let Some(profile) = on_linkerd.then(|| objects.get(&Kind::SERVICE_PROFILE, &profile)).flatten()
            && ["routes", "dstOverrides"].iter().any(|field| !profile["spec"][field].items().is_empty())
        {
            let message = format!("Linkerd goes by {} instead", profile.id());
            return Err(Invalid::new(message, "move its retries and time-outs to the route, and delete it"));
        }
        let has_expression = kind == Gateway::Http && paths().any(|path| matches!(path, PathMatch::Regex(_)));
        if has_expression && rules.iter().any(|rule| has_prefix(rule)) && parent.is_istio(route, objects) {
            let message =
                "Istio ranks a path's regular expression below the rule's own prefix, so it would never match";
            return Err(Invalid::new(message, "match an exact path, a prefix or a header, or use a VirtualService"));
        }
        let Ok(Some(class)) = parent.class(objects) else { continue };
        // Older classes list bare names, and many list nothing.
        let listed = class["status"]["supportedFeatures"].items();
        let has =
            |feature: &str| listed.is_empty() || listed.iter().any(|one| one["name"] == feature || one == feature);
        if let Some(need) = needed.iter().find(|(feature, _)| !has(feature)) {
            return lacks(&format!("the GatewayClass {}", class.key().name), need);
        }
    }
    Ok(())
}

fn has_prefix(rule: &Value) -> bool {
    let matches = rule["matches"].items();
    matches.is_empty() || matches.iter().any(|one| one["path"]["type"].text_or("PathPrefix") == "PathPrefix")
}

fn check_traefik_mirror(split: &Split, route: &Value, objects: &dyn Objects) -> Result<(), Invalid> {
    if split.routers != [Router::Traefik] {
        let message = "Traefik mirrors by a TraefikService, which the route's other routers cannot read";
        return Err(Invalid::new(message, "give each router a route of its own"));
    }
    let service = objects.get(&Kind::SERVICE, &route.key().sibling(&split.service)).unwrap_or_default();
    let mut protocols = service["spec"]["ports"].items().iter().filter_map(|port| port["appProtocol"].as_str());
    protocols.find(|protocol| !["http", "kubernetes.io/ws"].contains(protocol)).map_or(Ok(()), |protocol| {
        let message =
            format!("Traefik mirrors by a TraefikService, which ignores the Service's `appProtocol: {protocol}`");
        Err(Invalid::new(message, "use an IngressRoute with a `scheme`"))
    })
}

/// Each optional feature that the split uses, with what uses it.
fn features(kind: Gateway, split: &Split, rules: &[&Value]) -> Vec<(&'static str, String)> {
    let is_mirror = |filter: &Value| filter["type"] == "RequestMirror";
    let mirrored = rules.iter().any(|rule| rule["filters"].items().iter().any(is_mirror));
    let mut needed = Vec::new();
    for share in split.mirrors().filter(|_| !split.routers.contains(&Router::Traefik)) {
        let uses = [
            ("HTTPRouteRequestMirror", true),
            ("HTTPRouteRequestPercentageMirror", share != Share::ALL),
            ("HTTPRouteRequestMultipleMirrors", mirrored),
        ];
        needed.extend(
            uses.into_iter().filter(|(_, used)| *used).map(|(feature, _)| (feature, "`setMirrorRoute`".to_owned())),
        );
    }
    for (index, entry) in split.entries.iter().enumerate() {
        let template = entry.template.as_ref().map_or(Value::Null, |template| Value::Object(template.0.clone()));
        let has = |node: &Value, pointer: &str| node.pointer(pointer).is_some_and(|found| !found.is_null());
        let enumerates = split.apart && !split.routers.contains(&Router::Traefik);
        let http = kind == Gateway::Http;
        let mut uses = vec![
            ("HTTPRouteMethodMatching", http && (enumerates || entry.matches.iter().any(|one| one.method.is_some()))),
            ("HTTPRouteQueryParamMatching", http && entry.matches.iter().any(|one| !one.query_params.is_empty())),
        ];
        let is_shared = entry.canary != Share::ALL || rules.iter().any(|rule| rule["backendRefs"].items().len() > 1);
        let tags_a_share = http && is_shared && !entry.strips && split.change(entry).is_some();
        uses.push(("HTTPRouteBackendRequestHeaderModification", tags_a_share));
        uses.extend(TEMPLATE_FEATURES.map(|(pointer, feature)| (feature, has(&template, pointer))));
        let filters = template["filters"].items();
        uses.extend(
            FILTER_FEATURES.map(|(pointer, feature)| (feature, filters.iter().any(|filter| has(filter, pointer)))),
        );
        needed.extend(uses.into_iter().filter(|(_, used)| *used).map(|(feature, _)| (feature, split.describe(index))));
    }
    needed
}
