//! Whether a route's classes support what a split would write. An unsupported filter can fail every request.

use laneway_api::{
    json::Json,
    kind::Kind,
    matching::PathMatch,
    problem::{Invalid, refuse},
    rollout::Router,
    share::Share,
};
use serde_json::{Value, json};

use super::{
    mirror,
    parents::{self, Parent},
    view::{GatewayClass, RouteKind, Rule},
};
use crate::{backend_list::Splitter, line::full_name, objects::Objects, split::Split, view};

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

pub fn check(kind: RouteKind, splitter: &Splitter<'_>, objects: &dyn Objects) -> Result<(), Invalid> {
    let rules = &Vec::from_iter(splitter.covered_rules().map(view::read));
    let Splitter { split, route, .. } = *splitter;
    if mirror::is_by_traefik(split) {
        check_traefik_mirror(split, route, objects)?;
    }
    let needed = features(kind, split, rules);
    if split.is_on(Router::Traefik) {
        check_features("Traefik", &needed, |feature| !NOT_ON_TRAEFIK.contains(&feature))?;
        if kind == RouteKind::Grpc {
            check_traefik_grpc(split, rules)?;
        }
    }
    let has_expression = kind == RouteKind::Http && paths(split).any(|path| matches!(path, PathMatch::Regex(_)));
    for parent in parents::of(route) {
        if parent.is_service() && split.is_on(Router::Linkerd) {
            check_service_profile(route, &parent, objects)?;
        }
        if has_expression && rules.iter().any(has_prefix) && parent.is_istio(objects) {
            let why = "Istio ranks a path's regular expression below the rule's own prefix, so it would never match";
            return refuse(why, "match an exact path, a prefix or a header, or use a VirtualService");
        }
        let class = parent.class(objects).unwrap_or_default();
        let who = format!("the GatewayClass {}", class.name());
        let class: GatewayClass<'_> = view::read(&class);
        check_features(&who, &needed, |feature| class.supports(feature))?;
        // It lists no features, and copies every request whatever the mirror's percentage.
        if class.features.is_empty() && parent.is_contour(objects) {
            check_features("Contour", &needed, |feature| feature != "HTTPRouteRequestPercentageMirror")?;
        }
    }
    Ok(())
}

fn check_features(who: &str, needed: &[(&str, String)], supports: impl Fn(&str) -> bool) -> Result<(), Invalid> {
    let Some((feature, what)) = needed.iter().find(|(feature, _)| !supports(feature)) else { return Ok(()) };
    refuse(format!("{who} does not support {feature}, which {what} needs"), "do without it")
}

fn paths(split: &Split) -> impl Iterator<Item = &PathMatch> {
    split.entries.iter().flat_map(|entry| &entry.matches).filter_map(|matched| matched.path.as_ref())
}

fn has_prefix(rule: &Rule<'_>) -> bool {
    rule.matches.is_empty() || rule.matches.iter().any(|each| matches!(each.path.r#type, None | Some("PathPrefix")))
}

fn check_service_profile(route: &Value, parent: &Parent<'_>, objects: &dyn Objects) -> Result<(), Invalid> {
    let key = route.key().sibling(&full_name(&parent.id.key.name, &parent.id.key.namespace));
    let profile = objects.get(&Kind::SERVICE_PROFILE, &key).unwrap_or_default();
    if ["routes", "dstOverrides"].iter().all(|list| profile["spec"][list].items().is_empty()) {
        return Ok(());
    }
    let message = format!("Linkerd goes by {} instead", profile.id());
    refuse(message, "move its retries and time-outs to the route, and delete it")
}

fn check_traefik_grpc(split: &Split, rules: &[Rule<'_>]) -> Result<(), Invalid> {
    for path in paths(split) {
        if let PathMatch::Exact(path) | PathMatch::Prefix(path) = path
            && path.stem().matches('/').count() > 1
        {
            let message = "Traefik takes a gRPC method's name for a prefix, so `Get` would match `GetAll`";
            return refuse(message, "match the whole service, or a header");
        }
    }
    if split.entries.iter().any(|entry| split.tags(entry)) && rules.iter().any(|rule| rule.backend_refs.len() > 1) {
        let message = "Traefik cannot tag the calls to one of a GRPCRoute's several backends";
        return refuse(message, "enter the lane by a rule that leads to the Service alone");
    }
    Ok(())
}

fn check_traefik_mirror(split: &Split, route: &Value, objects: &dyn Objects) -> Result<(), Invalid> {
    if split.routers != [Router::Traefik] {
        let message = "Traefik mirrors by a TraefikService, which the route's other routers cannot read";
        return refuse(message, "give each router a route of its own");
    }
    let service = objects.get(&Kind::SERVICE, &route.key().sibling(&split.service)).unwrap_or_default();
    let mut protocols = service["spec"]["ports"].items().iter().filter_map(|port| port["appProtocol"].as_str());
    let Some(protocol) = protocols.find(|name| !["http", "kubernetes.io/ws"].contains(name)) else { return Ok(()) };
    let message = format!("Traefik mirrors by a TraefikService, which ignores the Service's `appProtocol: {protocol}`");
    refuse(message, "use an IngressRoute with a `scheme`")
}

/// Each optional feature that the split uses, with what uses it.
fn features(kind: RouteKind, split: &Split, rules: &[Rule<'_>]) -> Vec<(&'static str, String)> {
    let mut needed = Vec::new();
    let mut need = |feature: &'static str, is_used: bool, by: &str| {
        if is_used {
            needed.push((feature, by.to_owned()));
        }
    };
    if !split.is_on(Router::Traefik) {
        let has_mirror = rules.iter().flat_map(|rule| &rule.filters).any(|filter| filter.r#type == "RequestMirror");
        for share in split.mirrors() {
            need("HTTPRouteRequestMirror", true, "`setMirrorRoute`");
            need("HTTPRouteRequestPercentageMirror", share != Share::ALL, "`setMirrorRoute`");
            need("HTTPRouteRequestMultipleMirrors", has_mirror, "`setMirrorRoute`");
        }
    }
    let names_every_method = split.apart && !split.is_on(Router::Traefik);
    for (index, entry) in split.entries.iter().enumerate() {
        let by = &split.describe(index);
        if kind == RouteKind::Http {
            let has_method = entry.matches.iter().any(|matched| matched.method.is_some());
            let has_query = entry.matches.iter().any(|matched| !matched.query_params.is_empty());
            let is_shared = entry.canary != Share::ALL || rules.iter().any(|rule| rule.backend_refs.len() > 1);
            need("HTTPRouteMethodMatching", names_every_method || has_method, by);
            need("HTTPRouteQueryParamMatching", has_query, by);
            need("HTTPRouteBackendRequestHeaderModification", is_shared && split.tags(entry), by);
            // No feature stands for response headers on a backend, so the two nearest do.
            let sets_cookie = split.affinity.is_some() && entry.canary.is_partial();
            need("HTTPRouteBackendRequestHeaderModification", sets_cookie, "`sticky`");
            need("HTTPRouteResponseHeaderModification", sets_cookie, "`sticky`");
        }
        let template = json!(entry.template);
        let has = |node: &Value, pointer: &str| node.pointer(pointer).is_some_and(|found| !found.is_null());
        for (pointer, feature) in TEMPLATE_FEATURES {
            need(feature, has(&template, pointer), by);
        }
        for (pointer, feature) in FILTER_FEATURES {
            need(feature, template["filters"].items().iter().any(|filter| has(filter, pointer)), by);
        }
    }
    needed
}
