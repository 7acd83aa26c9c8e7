//! Gateways of the class `laneway`, and the routes that attach to their listeners.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use laneway_api::{
    GATEWAY_GROUP,
    decode::{at_most, decode, repeats},
    gateway::{self, FromNamespaces, GatewaySpec, Protocol, Secret},
    meta::{Key, Object, ObjectId},
    problem::{Problem, Reason, quoted, suggest},
    route::{self, ParentRef, RouteSpec, Scheme},
};
use laneway_manifest::Manifests;

use super::{Certificate, Topology, missing};
use crate::hosts;

#[derive(Clone, Debug)]
pub struct Listener {
    pub written: gateway::Listener,
    pub field: String,
    /// Whether it can be opened.
    pub is_sound: bool,
    pub(super) addresses: Vec<SocketAddr>,
    pub(super) certificates: Vec<Certificate>,
    /// The routes, by each pattern that they declare for this listener.
    pub(super) attached: BTreeMap<String, BTreeSet<ObjectId>>,
}

impl Listener {
    /// Where a gateway's pod answers its probes.
    pub const STATUS_PORT: u16 = 15021;

    pub(super) fn host(&self) -> &str {
        self.written.hostname.as_deref().unwrap_or(hosts::ANY)
    }

    pub(super) fn scheme(&self) -> Scheme {
        if self.written.protocol == Protocol::Https { Scheme::Https } else { Scheme::Http }
    }

    /// The kinds of route that it takes.
    pub fn kinds(&self) -> impl Iterator<Item = &'static str> {
        let listed = &self.written.allowed_routes.kinds;
        let takes = |kind: &&str| listed.is_empty() || listed.iter().any(|one| is_carried(one) && one.kind == *kind);
        [route::HTTP, route::GRPC].into_iter().filter(takes)
    }

    pub fn routes(&self) -> BTreeSet<&ObjectId> {
        self.attached.values().flatten().collect()
    }

    fn conflict(&self, other: &Self) -> Option<Problem> {
        let port = self.written.port;
        let by_protocol = other.scheme() != self.scheme();
        (other.written.port == port && (by_protocol || other.host() == self.host())).then(|| {
            let message = format!("the listener `{}` has port {port} too", other.written.name);
            Problem::new("port", message, "give them one protocol and different host names, or different ports")
                .because(if by_protocol { Reason::ProtocolConflict } else { Reason::HostnameConflict })
        })
    }
}

fn is_carried(kind: &gateway::RouteKind) -> bool {
    [route::HTTP, route::GRPC].contains(&kind.kind.as_str())
        && kind.group.as_deref().is_none_or(|group| group == GATEWAY_GROUP)
}

impl Topology {
    pub fn gateways(&self) -> impl Iterator<Item = &Key> {
        self.gateways.keys()
    }

    /// Those that could be read. Nothing, if the Gateway as a whole has a fault.
    pub fn listeners(&self, gateway: &Key) -> Option<&[Listener]> {
        self.gateways.get(gateway).map(Vec::as_slice)
    }

    fn gateway_problems(&self, gateway: &Object<GatewaySpec>) -> Vec<Problem> {
        let spec = &gateway.spec;
        let mut problems = Vec::from_iter(at_most(64, "spec.listeners", &spec.listeners));
        if spec.listeners.is_empty() {
            problems.push(Problem::new("spec.listeners", "the Gateway has no listener", "add one"));
        }
        let names = spec.listeners.iter().enumerate().map(|(index, listener)| listener["name"].as_str().ok_or(index));
        for index in repeats(names) {
            let field = format!("spec.listeners[{index}].name");
            problems.push(Problem::new(field, "an earlier listener has this name", "rename one"));
        }
        if self.is_local() && spec.infrastructure.is_some() {
            problems.push(Problem::new("spec.infrastructure", "this applies in a cluster only", "remove it"));
        }
        if !self.is_local() && !spec.addresses.is_empty() {
            let remedy = "ask the load balancer for one, in `spec.infrastructure.annotations`";
            let problem = Problem::new("spec.addresses", "in a cluster, the Gateway's Service has its address", remedy);
            problems.push(problem.because(Reason::UnsupportedAddress));
        }
        let exposure = gateway.metadata.annotations.get(gateway::EXPOSURE);
        if let Some(odd) = exposure.filter(|given| !gateway::EXPOSURES.contains(&given.as_str())) {
            let message = format!("`{}` cannot be {}", gateway::EXPOSURE, quoted(odd));
            problems.push(Problem::new("metadata.annotations", message, suggest(odd, gateway::EXPOSURES, "remove it")));
        }
        problems
    }

    pub(super) fn add_gateway(&mut self, manifests: &Manifests, gateway: &Object<GatewaySpec>) -> Vec<Problem> {
        let mut problems = self.gateway_problems(gateway);
        let is_whole = problems.is_empty();
        let mut ips: BTreeSet<IpAddr> = gateway.spec.addresses.iter().map(|address| address.value).collect();
        if ips.is_empty() {
            ips.insert(Ipv4Addr::UNSPECIFIED.into());
        }
        let mut listeners: Vec<Listener> = Vec::new();
        for (index, written) in gateway.spec.listeners.iter().enumerate().take(64) {
            let field = format!("spec.listeners[{index}]");
            let mut found = Vec::new();
            if let Ok(written) = decode::<gateway::Listener>(written).map_err(|unread| found = unread) {
                let certificates = self.certificates(manifests, &gateway.id(), &written, &mut found);
                let addresses = ips.iter().map(|ip| SocketAddr::new(*ip, written.port.get())).collect();
                let field = field.clone();
                let attached = BTreeMap::new();
                let listener = Listener { written, field, is_sound: true, addresses, certificates, attached };
                found.extend(self.listener_problems(&listener));
                listeners.push(listener);
            }
            let placed = |problem: Problem| match problem.field.as_str() {
                "protocol" => problem.because(Reason::UnsupportedProtocol).under(&field),
                _ => problem.under(&field),
            };
            problems.extend(found.into_iter().map(placed));
        }
        for (index, listener) in listeners.iter().enumerate() {
            // A cluster opens neither of two that conflict. Files are refused whole, so one message is enough.
            let others = listeners[..index].iter().chain(listeners[index + 1..].iter().filter(|_| !self.is_local()));
            let conflict = others.into_iter().find_map(|other| listener.conflict(other));
            problems.extend(conflict.map(|problem| problem.under(&listener.field)));
        }
        for listener in &mut listeners {
            let closes = |problem: &Problem| problem.reason != Reason::InvalidRouteKinds;
            listener.is_sound = !problems.iter().any(|problem| problem.is_under(&listener.field) && closes(problem));
        }
        if is_whole {
            self.gateways.insert(gateway.key(), listeners);
        }
        problems
    }

    fn listener_problems(&self, listener: &Listener) -> Vec<Problem> {
        let allowed = &listener.written.allowed_routes;
        let mut problems = Vec::new();
        for (index, kind) in allowed.kinds.iter().enumerate().filter(|(_, kind)| !is_carried(kind)) {
            let message = format!("the built-in router does not carry {}", quoted(&kind.kind));
            let problem = Problem::new(format!("allowedRoutes.kinds[{index}]"), message, "use HTTPRoute or GRPCRoute");
            problems.push(problem.because(Reason::InvalidRouteKinds));
        }
        if (allowed.namespaces.from == FromNamespaces::Selector) != allowed.namespaces.selector.is_some() {
            let message = "`selector` goes with `from: Selector`";
            problems.push(Problem::new("allowedRoutes.namespaces", message, "give both, or neither"));
        }
        if !self.is_local() && listener.written.port.get() == Listener::STATUS_PORT {
            problems.push(Problem::new("port", "the proxy answers its probes there", "use another"));
        }
        problems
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
                let remedy = "name a Secret in `tls.certificateRefs`";
                problems.push(Problem::new("tls", "an HTTPS listener needs a certificate", remedy));
            }
            _ => {}
        }
        let mut certificates = Vec::new();
        for (index, reference) in references.iter().enumerate() {
            let certificate = self.permitted(gateway, reference, gateway::SECRET).and_then(|key| {
                let secret = ObjectId::new(gateway::SECRET, &key);
                let object = manifests.foreign().get(&secret).ok_or_else(|| match self.is_local() {
                    true => missing(manifests, &secret),
                    false => Problem::new(
                        "name",
                        format!("there is no {secret} that Envoy takes"),
                        "add one of the type `kubernetes.io/tls`, whose key fits its certificate",
                    ),
                })?;
                let (chain, private_key) = Secret::read(object).key_pair().map_err(|invalid| invalid.at("name"))?;
                Ok(Certificate { chain, private_key, secret })
            });
            certificates.extend(certificate.map_err(|mut problem| {
                if problem.reason != Reason::RefNotPermitted {
                    problem.reason = Reason::InvalidCertificateRef;
                }
                problems.push(problem.under(&format!("tls.certificateRefs[{index}]")))
            }));
        }
        certificates
    }

    pub(super) fn attach(
        &mut self,
        manifests: &Manifests,
        route: &Object<RouteSpec>,
        parent: &ParentRef,
    ) -> Result<(), Problem> {
        let key = route.key();
        let is_local = self.is_local();
        let Some(gateway) = parent.gateway(&key) else {
            let message = "the built-in router attaches routes to Gateways only";
            return if is_local { Err(Problem::new("kind", message, "name a Gateway")) } else { Ok(()) };
        };
        let id = ObjectId::new(gateway::KIND, &gateway);
        let Some(listeners) = self.gateways.get_mut(&gateway) else {
            return if manifests.has(&id) || !is_local { Ok(()) } else { Err(missing(manifests, &id)) };
        };
        let mut labels = self.namespaces.get(&key.namespace).cloned().unwrap_or_default();
        labels.insert("kubernetes.io/metadata.name".to_owned(), key.namespace.clone());
        let refuse = |reason: Reason, message: String, remedy: &str| Problem::new("", message, remedy).because(reason);
        let message = format!("{id} has no listener of that name and port");
        let mut refusal = refuse(Reason::NoMatchingParent, message, "correct `sectionName` or `port`");
        let mut attached = false;
        for listener in listeners {
            let written = &listener.written;
            if parent.section_name.as_ref().is_some_and(|name| *name != written.name)
                || parent.port.is_some_and(|port| port != written.port)
            {
                continue;
            }
            let namespaces = &written.allowed_routes.namespaces;
            let near = match namespaces.from {
                FromNamespaces::All => true,
                FromNamespaces::Same => key.namespace == gateway.namespace,
                FromNamespaces::Selector => namespaces.selector.as_ref().is_some_and(|one| one.matches(&labels)),
            };
            if !near || listener.kinds().all(|kind| kind != route.kind) {
                let message = format!("the listener `{}` does not allow this route", written.name);
                refusal = refuse(Reason::NotAllowedByListeners, message, "widen its `allowedRoutes`");
                continue;
            }
            let own = listener.host().to_owned();
            let hostnames = &route.spec.hostnames;
            let declared =
                hostnames.iter().map(|host| host.as_str()).chain(hostnames.is_empty().then_some(own.as_str()));
            let message = format!("the listener `{}` serves none of the route's hosts", written.name);
            refusal = refuse(Reason::NoMatchingListenerHostname, message, "correct `hostnames`");
            for pattern in declared.filter(|pattern| hosts::intersection(pattern, &own).is_some()) {
                listener.attached.entry(pattern.to_owned()).or_default().insert(route.id());
                attached = true;
            }
        }
        if attached { Ok(()) } else { Err(refusal) }
    }
}
