//! Gateways of the class `laneway`, and the routes that attach to their listeners.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use jiff::Timestamp;
use laneway_api::{
    GATEWAY_GROUP,
    decode::{at_most, decode, repeats},
    gateway::{self, FromNamespaces, GatewayRef, GatewaySpec, GrantSpec, Protocol, Secret},
    manifest::Manifests,
    meta::{Key, Object, ObjectId},
    problem::{Problem, quoted, suggest},
    route::{self, ParentRef, RouteSpec, Scheme},
    workload,
};
use serde_json::{Value, json};

use super::{Certificate, rule::Rule};
use crate::hosts;

/// What the user declared, before any release lies over it.
#[derive(Clone, Debug, Default)]
pub struct Topology {
    pub(super) gateways: BTreeMap<Key, Vec<Listener>>,
    pub(super) routes: BTreeMap<ObjectId, UserRoute>,
    services: BTreeSet<Key>,
    grants: Vec<(String, GrantSpec)>,
}

#[derive(Clone, Debug)]
pub(super) struct Listener {
    pub written: gateway::Listener,
    pub field: String,
    pub addresses: Vec<SocketAddr>,
    pub certificates: Vec<Certificate>,
    /// Each route, with a pattern that it declares for this listener.
    pub attached: BTreeSet<(ObjectId, String)>,
}

impl Listener {
    pub fn host(&self) -> &str {
        self.written.hostname.as_deref().unwrap_or(hosts::ANY)
    }

    pub fn scheme(&self) -> Scheme {
        if self.written.protocol == Protocol::Https { Scheme::Https } else { Scheme::Http }
    }
}

#[derive(Clone, Debug)]
pub(super) struct UserRoute {
    pub created: Option<Timestamp>,
    pub rules: Vec<Rule>,
}

impl Topology {
    pub fn read(manifests: &Manifests, problems: &mut Vec<Problem>) -> Self {
        let services = manifests.ids().filter(|id| id.kind == workload::KIND).map(|id| id.key.clone()).collect();
        let mut topology = Self { services, ..Self::default() };
        let of_kind = |kind: &'static str| manifests.foreign().iter().filter(move |(id, _)| id.kind == kind);
        let mut report =
            |id: &ObjectId, found: Vec<Problem>| problems.extend(found.into_iter().map(|problem| problem.of(id)));
        for (id, object) in of_kind(gateway::GRANT) {
            match decode::<Object<GrantSpec>>(object) {
                Ok(grant) => topology.grants.push((id.key.namespace.clone(), grant.spec)),
                Err(found) => report(id, found),
            }
        }
        let ours: BTreeMap<&Key, (&ObjectId, &Value)> = of_kind(gateway::KIND)
            .filter(|(_, object)| {
                object["spec"]["gatewayClassName"].as_str().is_none_or(|class| class == gateway::CLASS)
            })
            .map(|(id, object)| (&id.key, (id, object)))
            .collect();
        for (id, object) in ours.values() {
            report(id, decode(object).map_or_else(|found| found, |gateway| topology.add_gateway(manifests, &gateway)));
        }
        let local = !ours.is_empty() || !topology.services.is_empty();
        for (id, object) in manifests.foreign() {
            let parents = object["spec"]["parentRefs"].as_array().into_iter().flatten();
            let parents: Vec<Option<Key>> =
                parents.map(|parent| decode::<ParentRef>(parent).ok()?.gateway(&id.key)).collect();
            let elsewhere =
                |parent: &Key| !ours.contains_key(parent) && manifests.has(&ObjectId::new(gateway::KIND, parent));
            let concerns_us =
                local && (parents.is_empty() || !parents.iter().all(|parent| parent.as_ref().is_some_and(elsewhere)));
            match id.kind.as_str() {
                route::HTTP | route::GRPC if concerns_us => {
                    report(
                        id,
                        decode(object).map_or_else(|found| found, |route| topology.add_route(manifests, &route)),
                    );
                }
                gateway::KIND | gateway::GRANT | gateway::SECRET | "GatewayClass" | route::HTTP | route::GRPC => {}
                kind if concerns_us => {
                    report(
                        id,
                        vec![Problem::new(
                            "kind",
                            format!("the built-in router does not carry {kind}"),
                            "remove the object",
                        )],
                    );
                }
                _ => {}
            }
        }
        topology
    }

    pub fn gateways(&self) -> impl Iterator<Item = &Key> {
        self.gateways.keys()
    }

    pub fn has_route(&self, id: &ObjectId) -> bool {
        self.routes.contains_key(id)
    }

    fn add_gateway(&mut self, manifests: &Manifests, gateway: &Object<GatewaySpec>) -> Vec<Problem> {
        let spec = &gateway.spec;
        let mut problems = Vec::from_iter(at_most(64, "spec.listeners", &spec.listeners));
        if spec.listeners.is_empty() {
            problems.push(Problem::new("spec.listeners", "the Gateway has no listener", "add one"));
        }
        for index in repeats(spec.listeners.iter().map(|listener| &listener.name)) {
            problems.push(Problem::new(
                format!("spec.listeners[{index}].name"),
                "an earlier listener has this name",
                "rename one",
            ));
        }
        let mut ips: BTreeSet<IpAddr> = spec.addresses.iter().map(|address| address.value).collect();
        if ips.is_empty() {
            ips.insert(Ipv4Addr::UNSPECIFIED.into());
        }
        let mut listeners: Vec<Listener> = Vec::new();
        for (index, written) in spec.listeners.iter().enumerate() {
            let field = format!("spec.listeners[{index}]");
            let mut found = Vec::new();
            let certificates = self.certificates(manifests, &gateway.id(), written, &mut found);
            let addresses = ips.iter().map(|ip| SocketAddr::new(*ip, written.port.get())).collect();
            let listener =
                Listener { written: written.clone(), field, addresses, certificates, attached: BTreeSet::new() };
            found.extend(self.clash(&listener, &listeners));
            for (index, allowed) in written.allowed_routes.kinds.iter().enumerate() {
                if ![route::HTTP, route::GRPC].contains(&allowed.kind.as_str()) {
                    let message = format!("the built-in router does not carry {}", quoted(&allowed.kind));
                    found.push(Problem::new(
                        format!("allowedRoutes.kinds[{index}]"),
                        message,
                        "use HTTPRoute or GRPCRoute",
                    ));
                }
            }
            problems.extend(found.into_iter().map(|problem| problem.under(&listener.field)));
            listeners.push(listener);
        }
        self.gateways.insert(gateway.key(), listeners);
        problems
    }

    fn clash(&self, listener: &Listener, siblings: &[Listener]) -> Option<Problem> {
        let port = listener.written.port;
        let sibling = siblings.iter().find(|other| {
            other.written.port == port && (other.scheme() != listener.scheme() || other.host() == listener.host())
        });
        if let Some(other) = sibling {
            let message = format!("the listener `{}` has port {port} too", other.written.name);
            return Some(Problem::new(
                "port",
                message,
                "give them one protocol and different host names, or different ports",
            ));
        }
        let (gateway, _) = self.gateways.iter().find(|(_, others)| {
            let mut taken = others.iter().flat_map(|other| &other.addresses);
            taken.any(|taken| listener.addresses.iter().any(|address| super::overlap(*address, *taken)))
        })?;
        Some(Problem::new("port", format!("the Gateway {gateway} has port {port} too"), "use another port or address"))
    }

    fn certificates(
        &self,
        manifests: &Manifests,
        gateway: &ObjectId,
        listener: &gateway::Listener,
        problems: &mut Vec<Problem>,
    ) -> Vec<Certificate> {
        let references = listener.tls.as_ref().map_or(&[][..], |tls| &tls.certificate_refs);
        match listener.protocol {
            Protocol::Http if listener.tls.is_some() => {
                problems.push(Problem::new("tls", "an HTTP listener has no TLS", "use `protocol: HTTPS`"))
            }
            Protocol::Https if references.is_empty() => {
                problems.push(Problem::new(
                    "tls",
                    "an HTTPS listener needs a certificate",
                    "name a Secret in `tls.certificateRefs`",
                ));
            }
            _ => {}
        }
        let mut certificates = Vec::new();
        for (index, reference) in references.iter().enumerate() {
            let certificate = self.permitted(gateway, reference, gateway::SECRET).and_then(|key| {
                let secret = ObjectId::new(gateway::SECRET, &key);
                let object = manifests.foreign().get(&secret).ok_or_else(|| missing(manifests, &secret))?;
                let entries = Secret::read(object);
                let pem = |name: &str, label: &str| {
                    entries.pem(name, label).map(str::to_owned).map_err(|invalid| invalid.at("name"))
                };
                Ok(Certificate {
                    chain: pem("tls.crt", "CERTIFICATE")?,
                    private_key: pem("tls.key", "PRIVATE KEY")?,
                    secret,
                })
            });
            certificates.extend(
                certificate.map_err(|problem| problems.push(problem.under(&format!("tls.certificateRefs[{index}]")))),
            );
        }
        certificates
    }

    /// The object of `kind` that `reference` names, if `referrer` may use it.
    fn permitted(&self, referrer: &ObjectId, reference: &GatewayRef, kind: &str) -> Result<Key, Problem> {
        if !["", "core"].contains(&reference.group.as_str())
            || reference.kind.as_deref().is_some_and(|given| given != kind)
        {
            return Err(Problem::new(
                "kind",
                format!("only a {kind} can be named here"),
                "leave out `kind` and `group`",
            ));
        }
        let key = reference.key(&referrer.key);
        let granted = self.grants.iter().any(|(namespace, grant)| {
            let from = grant.from.iter().any(|from| {
                (from.group.as_str(), &from.kind, from.namespace.as_str())
                    == (GATEWAY_GROUP, &referrer.kind, &referrer.key.namespace)
            });
            let to = grant.to.iter().any(|to| {
                to.group.is_empty() && to.kind == kind && to.name.as_deref().is_none_or(|name| name == key.name)
            });
            *namespace == key.namespace && from && to
        });
        if key.namespace != referrer.key.namespace && !granted {
            let remedy = format!("add a ReferenceGrant in `{}` from {} to {kind}", key.namespace, referrer.kind);
            return Err(Problem::new("namespace", "nothing permits this reference across namespaces", remedy));
        }
        Ok(key)
    }

    pub(super) fn read_rule(&self, route: &ObjectId, written: &Value, problems: &mut Vec<Problem>) -> Option<Rule> {
        let resolve = |reference: &GatewayRef| {
            let key = self.permitted(route, reference, "Service")?;
            if self.services.contains(&key) {
                return Ok(key);
            }
            let known =
                self.services.iter().filter(|known| known.namespace == key.namespace).map(|known| known.name.as_str());
            Err(Problem::new("name", format!("there is no StaticWorkload {key}"), suggest(&key.name, known, "add it")))
        };
        Rule::read(written, route.kind == route::GRPC, &resolve, problems)
    }

    fn add_route(&mut self, manifests: &Manifests, route: &Object<RouteSpec>) -> Vec<Problem> {
        let id = route.id();
        let written = route.spec.rules.clone().unwrap_or_else(|| vec![json!({})]);
        let mut problems = Vec::from_iter(at_most(16, "spec.hostnames", &route.spec.hostnames));
        let mut rules = Vec::new();
        for (index, rule) in written.iter().enumerate() {
            let mut found = Vec::new();
            rules.extend(self.read_rule(&id, rule, &mut found));
            problems.extend(found.into_iter().map(|problem| problem.under(&format!("spec.rules[{index}]"))));
        }
        for index in repeats(written.iter().enumerate().map(|(index, rule)| rule["name"].as_str().ok_or(index))) {
            problems.push(Problem::new(
                format!("spec.rules[{index}].name"),
                "an earlier rule has this name",
                "rename one",
            ));
        }
        if route.spec.parent_refs.is_empty() {
            problems.push(Problem::new("spec", "the route is attached to no Gateway", "add `parentRefs`"));
        }
        for (index, parent) in route.spec.parent_refs.iter().enumerate() {
            let problem = self.attach(manifests, route, parent).err();
            problems.extend(problem.map(|problem| problem.under(&format!("spec.parentRefs[{index}]"))));
        }
        if rules.len() == written.len() {
            self.routes.insert(id, UserRoute { created: route.metadata.creation_timestamp, rules });
        }
        problems
    }

    fn attach(&mut self, manifests: &Manifests, route: &Object<RouteSpec>, parent: &ParentRef) -> Result<(), Problem> {
        let key = route.key();
        let gateway = parent.gateway(&key).ok_or_else(|| {
            Problem::new("kind", "the built-in router attaches routes to Gateways only", "name a Gateway")
        })?;
        let id = ObjectId::new(gateway::KIND, &gateway);
        let Some(listeners) = self.gateways.get_mut(&gateway) else {
            return if manifests.has(&id) { Ok(()) } else { Err(missing(manifests, &id)) };
        };
        let mut refusal =
            Problem::new("", format!("{id} has no listener of that name and port"), "correct `sectionName` or `port`");
        let mut attached = false;
        for listener in listeners {
            let written = &listener.written;
            if parent.section_name.as_ref().is_some_and(|name| *name != written.name)
                || parent.port.is_some_and(|port| port != written.port)
            {
                continue;
            }
            let allowed = &written.allowed_routes;
            let near = allowed.namespaces.from == FromNamespaces::All || key.namespace == gateway.namespace;
            if !near || !(allowed.kinds.is_empty() || allowed.kinds.iter().any(|allowed| allowed.kind == route.kind)) {
                refusal = Problem::new(
                    "",
                    format!("the listener `{}` does not allow this route", written.name),
                    "widen its `allowedRoutes`",
                );
                continue;
            }
            let own = listener.host().to_owned();
            let declared = route
                .spec
                .hostnames
                .iter()
                .map(|host| host.as_str())
                .chain(route.spec.hostnames.is_empty().then_some(own.as_str()));
            refusal = Problem::new(
                "",
                format!("the listener `{}` serves none of the route's hosts", written.name),
                "correct `hostnames`",
            );
            for pattern in declared.filter(|pattern| hosts::intersection(pattern, &own).is_some()) {
                listener.attached.insert((route.id(), pattern.to_owned()));
                attached = true;
            }
        }
        if attached { Ok(()) } else { Err(refusal) }
    }
}

/// A reference whose `name` leads nowhere.
pub fn missing(manifests: &Manifests, id: &ObjectId) -> Problem {
    let remedy = suggest(&id.key.name, manifests.names(&id.kind, &id.key.namespace), "add it");
    Problem::new("name", format!("there is no {id}"), remedy)
}
