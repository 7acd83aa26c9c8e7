//! What a route is attached to, and what those parents say of it.

use laneway_api::{
    gateway,
    json::Json,
    kind::Kind,
    meta::{Key, ObjectId},
    rollout::Router,
    route::Scheme,
};
use laneway_routing::hosts;
use serde_json::Value;

use crate::{
    backend::Acceptance,
    line::{Place, full_name},
    objects::Objects,
};

#[derive(PartialEq)]
pub struct Parent<'a> {
    pub id: ObjectId,
    section: Option<&'a str>,
    port: Option<u64>,
}

const LINKERD: &str = "linkerd.io/policy-controller";

pub fn of(route: &Value) -> Vec<Parent<'_>> {
    route["spec"]["parentRefs"].items().iter().map(|written| Parent::read(route, written)).collect()
}

impl<'a> Parent<'a> {
    fn read(route: &Value, written: &'a Value) -> Self {
        let key = Key::new(written["namespace"].text_or(&route.key().namespace), written["name"].text());
        let id = ObjectId::new(written["kind"].text_or(&Kind::GATEWAY.name), &key);
        Self { id, section: written["sectionName"].as_str(), port: written["port"].as_u64() }
    }

    pub fn gateway(&self, objects: &dyn Objects) -> Option<Value> {
        (self.id.kind == Kind::GATEWAY.name).then(|| objects.get(&Kind::GATEWAY, &self.id.key)).flatten()
    }

    /// Its router, or the object that would tell and is missing.
    pub fn router(&self, route: &Value, objects: &dyn Objects) -> Result<Router, ObjectId> {
        let class = self.class(objects)?.unwrap_or_default();
        let reports = || route["status"]["parents"].items().iter();
        // Until a mesh has reported, the group that Linkerd's manual gives a Service is all there is to go by.
        let by_habit =
            reports().next().is_none() && route["spec"]["parentRefs"].items().iter().any(|one| one["group"] == "core");
        let on_linkerd = by_habit || reports().any(|report| report["controllerName"] == LINKERD);
        Ok(match class["spec"]["controllerName"].text() {
            gateway::TRAEFIK => Router::Traefik,
            gateway::ENVOY_GATEWAY => Router::EnvoyGateway,
            _ if self.is_service() && on_linkerd => Router::Linkerd,
            _ => Router::GatewayApi,
        })
    }

    pub fn is_istio(&self, route: &Value, objects: &dyn Objects) -> bool {
        let class = self.class(objects).ok().flatten().unwrap_or_default();
        let reports = route["status"]["parents"].items().iter();
        let own = reports.filter(|report| Parent::read(route, &report["parentRef"]).id == self.id);
        own.chain([&class["spec"]]).any(|one| one["controllerName"].text().starts_with("istio.io/"))
    }

    pub fn is_service(&self) -> bool {
        self.id.kind == Kind::SERVICE.name
    }

    /// Its GatewayClass; none for a parent that is no Gateway.
    pub fn class(&self, objects: &dyn Objects) -> Result<Option<Value>, ObjectId> {
        if self.id.kind != Kind::GATEWAY.name {
            return Ok(None);
        }
        let gateway = self.gateway(objects).ok_or_else(|| self.id.clone())?;
        let name = gateway["spec"]["gatewayClassName"].text();
        let class = objects.get(&Kind::GATEWAY_CLASS, &Key::new("", name));
        class.map(Some).ok_or_else(|| ObjectId::new(&Kind::GATEWAY_CLASS.name, &Key::from(name.to_owned())))
    }

    /// Another namespace's routes for a Service are for that namespace's callers.
    fn is_own_service(&self, route: &Value) -> bool {
        self.is_service() && self.id.key.namespace == route.key().namespace
    }

    /// Those that the route asks for here.
    pub fn hosts(&self, route: &Value) -> Vec<String> {
        match route["spec"]["hostnames"].items() {
            _ if self.is_own_service(route) => vec![full_name(&self.id.key.name, &self.id.key.namespace)],
            [] => vec![hosts::ANY.to_owned()],
            named => named.iter().map(|host| host.text().to_owned()).collect(),
        }
    }

    /// Each port on which the route is served, with its hosts there.
    pub fn places(&self, route: &Value, objects: &dyn Objects) -> Vec<(Place, Vec<String>)> {
        let wanted = self.hosts(route);
        if self.is_own_service(route) {
            return vec![(Place { port: self.port, ..Place::mesh() }, wanted)];
        }
        let within = |listener: &str| {
            wanted.iter().filter_map(|host| hosts::intersection(host, listener)).map(str::to_owned).collect()
        };
        let Some(gateway) = self.gateway(objects) else {
            return vec![(Place::named(self.id.to_string()), within(hosts::ANY))];
        };
        let listeners = gateway["spec"]["listeners"].items().iter().filter(|listener| {
            listener["protocol"].text().starts_with("HTTP")
                && self.section.is_none_or(|section| listener["name"] == section)
                && self.port.is_none_or(|port| listener["port"] == port)
        });
        let place = |listener: &Value| {
            let scheme = if listener["protocol"] == "HTTPS" { Scheme::Https } else { Scheme::Http };
            let place = Place { name: self.id.to_string(), port: listener["port"].as_u64(), scheme: Some(scheme) };
            (place, within(listener["hostname"].text_or(hosts::ANY)))
        };
        listeners.map(place).collect()
    }
}

pub fn acceptance(route: &Value, canary: &str, objects: &dyn Objects) -> Acceptance {
    let of_parent = |parent: &Parent<'_>| {
        // Nobody would ever bring the last report of a deleted Gateway up to date.
        if parent.id.kind == Kind::GATEWAY.name && parent.gateway(objects).is_none() {
            return Acceptance::Silent;
        }
        let reports = route["status"]["parents"].items().iter();
        let reports = reports.filter(|report| {
            // Linkerd leaves the section out.
            let theirs = Parent::read(route, &report["parentRef"]);
            theirs == *parent || parent.is_service() && theirs.id == parent.id
        });
        let conditions = reports.flat_map(|report| report["conditions"].items());
        conditions.filter_map(|condition| judge(route, parent, condition, canary)).max().unwrap_or(Acceptance::Silent)
    };
    of(route).iter().map(of_parent).max().unwrap_or(Acceptance::Silent)
}

fn judge(route: &Value, parent: &Parent<'_>, condition: &Value, canary: &str) -> Option<Acceptance> {
    let seen = condition["observedGeneration"].as_i64().filter(|seen| *seen > 0);
    let stale = seen.is_some_and(|seen| Some(seen) < route["metadata"]["generation"].as_i64());
    let message = condition["message"].text();
    Some(match (condition["type"].text(), condition["status"].text()) {
        ("Accepted", _) if stale => Acceptance::Pending,
        ("Accepted", "True") if seen.is_some() => Acceptance::Accepted,
        ("Accepted", "True") => Acceptance::Silent,
        ("Accepted", "False") | ("PartiallyInvalid", "True") if !stale => Acceptance::Refused(format!(
            "{} refuses {} ({}) {message}",
            parent.id,
            route.id(),
            condition["reason"].text()
        )),
        ("Accepted", _) => Acceptance::Pending,
        ("ResolvedRefs", "False") if condition["reason"] == "InvalidKind" && message.contains("/laneway-probe-") => {
            Acceptance::Refused(
                "Traefik does not read TraefikServices, which a mirror needs; turn its CRD provider on".to_owned(),
            )
        }
        // Another backend's trouble is no reason to wait.
        ("ResolvedRefs", "False") if !canary.is_empty() && message.contains(canary) => Acceptance::Pending,
        _ => return None,
    })
}
