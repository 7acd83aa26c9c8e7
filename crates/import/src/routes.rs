//! The user's routes, which had a place for the old tool's canary, as plain routes to the Service.

use laneway_api::{
    gateway,
    json::{Json, items_mut},
    kind::Kind,
    meta::Key,
};
use serde_json::{Value, json};

use crate::{
    field::{Field, compact},
    files::Files,
    matches::Anchoring,
    release::Routing,
};

/// Removes the canary's backend from a rule that also has stable's, and adds its weight to stable's.
pub fn merge_canary(
    backends: &mut Value,
    default_weight: u64,
    is_stable: impl Fn(&Value) -> bool,
    is_canary: impl Fn(&Value) -> bool,
) {
    let Some(backends) = backends.as_array_mut().filter(|all| all.iter().any(&is_stable)) else { return };
    let weight = |backend: &Value| backend["weight"].as_u64().unwrap_or(default_weight);
    let removed = backends.extract_if(.., |backend| is_canary(backend) && !is_stable(backend));
    let Some(freed) = removed.map(|backend| weight(&backend)).reduce(u64::saturating_add) else { return };
    if let [only] = &mut backends[..] {
        only.remove(&["weight"]);
    } else if let Some(stable) = backends.iter_mut().find(|backend| is_stable(backend)) {
        stable.put(&["weight"], weight(stable).saturating_add(freed));
    }
}

/// The Service of this namespace that a host stands for.
pub fn service_of<'a>(host: &'a str, namespace: &str) -> Option<&'a str> {
    let mut labels = host.split('.');
    let name = labels.next()?;
    let is_here = labels.next().is_none_or(|other| other == namespace);
    (is_here && !name.is_empty()).then_some(name)
}

/// Adds a route of Gateway API, and notes how its Gateways read a regular expression.
pub fn add_gateway_route(files: &Files<'_>, routing: &mut Routing, kind: &Kind, route: &Key) {
    let anchoring = |parent: &Value| {
        let key = Key::new(parent["namespace"].text_or(&route.namespace), parent["name"].text());
        let class = files.get(&Kind::GATEWAY, &key)?["spec"]["gatewayClassName"].text();
        let known = files.get(&Kind::GATEWAY_CLASS, &Key::from(class.to_owned()));
        match known.map(|known| known["spec"]["controllerName"].text()) {
            Some(gateway::TRAEFIK) => Some(Anchoring::Anywhere),
            Some(_) => Some(Anchoring::Whole),
            None if class.contains("traefik") => Some(Anchoring::Anywhere),
            None => (class == gateway::CLASS).then_some(Anchoring::Whole),
        }
    };
    let parents = files.get(kind, route).map_or(&Value::Null, |route| &route["spec"]["parentRefs"]);
    routing.add(kind, &route.name, None);
    routing.anchoring = parents.items().iter().find_map(anchoring).unwrap_or(Anchoring::Unknown);
}

/// Points the IngressRoutes that lead to the old tool's TraefikService at the Service, as `backend` names it.
pub fn bypass_traefik_service(
    files: &mut Files<'_>,
    routing: &mut Routing,
    field: &Field<'_>,
    name: &str,
    backend: &Value,
) {
    let key = field.input.key.sibling(name);
    let before = routing.routes.len();
    for route in files.edit_all(&Kind::INGRESS_ROUTE, &key.namespace) {
        let mut leads_there = false;
        for service in items_mut(route, "/spec/routes").flat_map(|rule| items_mut(rule, "/services")) {
            if is_reference(service, &key.namespace, &key) {
                let mut plain = backend.clone();
                plain.put(&["weight"], json!(service["weight"]));
                *service = compact(plain);
                leads_there = true;
            }
        }
        if leads_there {
            routing.add(&Kind::INGRESS_ROUTE, route.name(), None);
        }
    }
    if routing.routes.len() == before {
        let message = "Laneway splits an IngressRoute, and none in these files leads to the TraefikService";
        return field.lose(message, "add it to the files");
    }
    let removed = files.remove(&Kind::TRAEFIK_SERVICE, &key).unwrap_or_default();
    let settings = removed["spec"]["weighted"].entries();
    for (setting, _) in settings.filter(|(setting, _)| *setting != "services") {
        let message = format!("the TraefikService {name} is left out, and its `{setting}` with it");
        field.differs(message, "set that on the IngressRoute's service, or give the Rollout `sticky`");
    }
    let others = [Kind::INGRESS_ROUTE, Kind::TRAEFIK_SERVICE].into_iter().flat_map(|kind| files.all(kind));
    for other in others.filter(|other| refers(&other["spec"], other.namespace(), &key)) {
        let message = format!("the TraefikService {name} is left out, and {} still leads to it", other.id());
        field.differs(message, "lead that to the Service");
    }
}

/// Whether a backend that is written in `namespace` is this TraefikService.
fn is_reference(backend: &Value, namespace: &str, key: &Key) -> bool {
    backend["kind"] == "TraefikService"
        && backend["name"] == *key.name
        && backend["namespace"].text_or(namespace) == key.namespace
}

fn refers(part: &Value, namespace: &str, key: &Key) -> bool {
    let mut parts = part.entries().map(|(_, field)| field).chain(part.items());
    is_reference(part, namespace, key) || parts.any(|part| refers(part, namespace, key))
}
