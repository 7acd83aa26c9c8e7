//! Gateways of the class `laneway`, and the routes that attach to their listeners.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use laneway_api::{
    GATEWAY_GROUP,
    decode::{at_most, decode, repeated_names},
    gateway::{self, FromNamespaces, GatewayRef, GatewaySpec, Protocol, RouteNamespaces, Secret},
    json::{Json, Labels},
    kind::Kind,
    meta::{Key, Object, ObjectId},
    problem::{Problem, Reason, quoted, suggest},
    route::{self, ParentRef, RouteSpec, Scheme},
};
use laneway_manifest::Manifests;
use serde_json::Value;

use super::{Certificate, Site, grants::Grants, missing};
use crate::hosts;

/// A listener of a Gateway, with its certificates and the routes that are attached to it.
#[derive(Clone, Debug)]
pub struct Listener {
    pub written: gateway::Listener,
    /// Where it stands in the Gateway, such as `spec.listeners[0]`.
    pub field: String,
    /// Whether it can be opened.
    pub is_sound: bool,
    pub(super) addresses: Vec<SocketAddr>,
    pub(super) certificates: Vec<Certificate>,
    /// The routes, by each pattern that they declare for this listener.
    pub(super) attached: BTreeMap<String, Vec<ObjectId>>,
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
        let takes =
            |kind: &&str| listed.is_empty() || listed.iter().any(|given| is_carried(given) && given.kind == *kind);
        route::KINDS.into_iter().filter(takes)
    }

    pub fn routes(&self) -> BTreeSet<&ObjectId> {
        self.attached.values().flatten().collect()
    }

    fn conflict(&self, other: &Self) -> Option<Problem> {
        let port = self.written.port;
        let by_protocol = other.scheme() != self.scheme();
        if other.written.port != port || !by_protocol && other.host() != self.host() {
            return None;
        }
        let message = format!("the listener `{}` has port {port} too", other.written.name);
        let problem =
            Problem::new("port", message, "give them one protocol and different host names, or different ports");
        Some(problem.because(if by_protocol { Reason::ProtocolConflict } else { Reason::HostnameConflict }))
    }
}

fn is_carried(kind: &gateway::RouteKind) -> bool {
    route::KINDS.contains(&kind.kind.as_str()) && kind.group.as_deref().is_none_or(|group| group == GATEWAY_GROUP)
}

/// The Gateways of the class `laneway`.
#[derive(Clone, Debug, Default)]
pub(super) struct Gateways {
    site: Site,
    /// The listeners that could be read, of each Gateway that has no fault as a whole.
    pub listeners: BTreeMap<Key, Vec<Listener>>,
    /// Every Gateway of the class, even one with a fault.
    declared: BTreeSet<Key>,
    /// The labels of each namespace, by which `allowedRoutes` selects.
    namespaces: BTreeMap<String, Labels>,
    attachments: BTreeMap<ObjectId, Vec<Attachment>>,
}

/// A Gateway that a route is attached to, and one pattern of its hosts there.
pub type Attachment = (Key, String);

impl Gateways {
    pub fn read(manifests: &Manifests, site: &Site, grants: &Grants, problems: &mut Vec<Problem>) -> Self {
        let mut gateways = Self { site: site.clone(), ..Self::default() };
        gateways.read_namespaces(manifests);
        for (id, object) in manifests.foreign() {
            if id.kind != gateway::KIND || !gateway::is_built_in(object) {
                continue;
            }
            gateways.declared.insert(id.key.clone());
            let found = match decode(object) {
                Ok(gateway) => gateways.add(&gateway, manifests, grants),
                Err(found) => found,
            };
            problems.extend(found.into_iter().map(|problem| problem.of(id)));
        }
        gateways
    }

    pub fn read_namespaces(&mut self, manifests: &Manifests) {
        for namespace in manifests.others().filter(|object| Kind::of(object) == Kind::NAMESPACE) {
            self.namespaces.insert(namespace.key().name, namespace.all_labels());
        }
    }

    fn add(&mut self, gateway: &Object<GatewaySpec>, manifests: &Manifests, grants: &Grants) -> Vec<Problem> {
        let site = &self.site;
        let mut problems = gateway_problems(gateway, site);
        let is_whole = problems.is_empty();
        let mut ips: BTreeSet<IpAddr> = gateway.spec.addresses.iter().map(|address| address.value).collect();
        if ips.is_empty() {
            ips.insert(Ipv4Addr::UNSPECIFIED.into());
        }
        let resolve = |reference: &GatewayRef| {
            self.certificate(&grants.permitted(&gateway.id(), reference, gateway::SECRET)?, manifests)
        };
        let mut listeners: Vec<Listener> = Vec::new();
        for (index, written) in gateway.spec.listeners.iter().enumerate().take(64) {
            let field = format!("spec.listeners[{index}]");
            let mut found = Vec::new();
            match decode::<gateway::Listener>(written) {
                Ok(written) => {
                    let certificates = certificates(&written, resolve, &mut found);
                    let addresses = ips.iter().map(|ip| SocketAddr::new(*ip, written.port.get())).collect();
                    let field = field.clone();
                    let attached = BTreeMap::new();
                    let listener = Listener { written, field, is_sound: true, addresses, certificates, attached };
                    found.extend(listener_problems(&listener, site));
                    listeners.push(listener);
                }
                Err(unread) => found = unread,
            }
            for mut problem in found {
                if problem.field == "protocol" {
                    problem.reason = Reason::UnsupportedProtocol;
                }
                problems.push(problem.under(&field));
            }
        }
        for (index, listener) in listeners.iter().enumerate() {
            // A cluster opens neither of two that conflict. Files are refused whole, so one message is enough.
            let later = if site.is_local() { &[] } else { &listeners[index + 1..] };
            if let Some(problem) = listeners[..index].iter().chain(later).find_map(|other| listener.conflict(other)) {
                problems.push(problem.under(&listener.field));
            }
        }
        for listener in &mut listeners {
            let closes = |problem: &Problem| problem.reason != Reason::InvalidRouteKinds;
            listener.is_sound = !problems.iter().any(|problem| problem.is_under(&listener.field) && closes(problem));
        }
        if is_whole {
            self.listeners.insert(gateway.key(), listeners);
        }
        problems
    }

    fn certificate(&self, key: &Key, manifests: &Manifests) -> Result<Certificate, Problem> {
        let secret = ObjectId::new(gateway::SECRET, key);
        let Some(object) = manifests.foreign().get(&secret) else {
            if self.site.is_local() {
                return Err(missing(manifests, &secret));
            }
            let remedy = "add one of the type `kubernetes.io/tls`, whose key fits its certificate";
            return Err(Problem::new("name", format!("there is no {secret} that Envoy takes"), remedy));
        };
        let (chain, private_key) = Secret::read(object).key_pair().map_err(|invalid| invalid.at("name"))?;
        Ok(Certificate { chain, private_key, secret })
    }

    pub fn is_empty(&self) -> bool {
        self.declared.is_empty()
    }

    /// Whether an object's `parentRefs` make it the built-in router's to carry. In local mode that is so unless
    /// they all name Gateways of other classes.
    pub fn is_responsible_for(&self, id: &ObjectId, object: &Value, manifests: &Manifests) -> bool {
        let written = object["spec"]["parentRefs"].items();
        let parents = written.iter().filter_map(|parent| decode::<ParentRef>(parent).ok()?.gateway(&id.key));
        let (ours, others): (Vec<Key>, Vec<Key>) = parents.partition(|parent| self.declared.contains(parent));
        if !self.site.is_local() {
            return !ours.is_empty();
        }
        let of_other_classes = others.iter().filter(|parent| manifests.has(&ObjectId::new(gateway::KIND, parent)));
        written.is_empty() || of_other_classes.count() < written.len()
    }

    /// Attaches a route to each listener of `parent` that takes it.
    pub fn attach(
        &mut self,
        route: &Object<RouteSpec>,
        parent: &ParentRef,
        manifests: &Manifests,
    ) -> Result<(), Problem> {
        let key = route.key();
        let is_local = self.site.is_local();
        let Some(gateway) = parent.gateway(&key) else {
            let message = "the built-in router attaches routes to Gateways only";
            return if is_local { Err(Problem::new("kind", message, "name a Gateway")) } else { Ok(()) };
        };
        let id = ObjectId::new(gateway::KIND, &gateway);
        let Some(listeners) = self.listeners.get_mut(&gateway) else {
            return if manifests.has(&id) || !is_local { Ok(()) } else { Err(missing(manifests, &id)) };
        };
        let mut labels = self.namespaces.get(&key.namespace).cloned().unwrap_or_default();
        labels.insert("kubernetes.io/metadata.name".to_owned(), key.namespace.clone());
        let refuse = |reason: Reason, message: String, remedy: &str| Problem::general(message, remedy).because(reason);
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
            let RouteNamespaces { from, selector } = &written.allowed_routes.namespaces;
            let is_allowed = match from {
                FromNamespaces::All => true,
                FromNamespaces::Same => key.namespace == gateway.namespace,
                FromNamespaces::Selector => selector.as_ref().is_some_and(|selector| selector.matches(&labels)),
            };
            if !is_allowed || listener.kinds().all(|kind| kind != route.kind) {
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
                push_exactly(listener.attached.entry(pattern.to_owned()).or_default(), route.id());
                push_exactly(self.attachments.entry(route.id()).or_default(), (gateway.clone(), pattern.to_owned()));
                attached = true;
            }
        }
        if attached { Ok(()) } else { Err(refusal) }
    }

    pub fn attachments(&self, route: &ObjectId) -> &[Attachment] {
        self.attachments.get(route).map_or(&[], Vec::as_slice)
    }

    pub fn detach(&mut self, route: &ObjectId) {
        for (gateway, pattern) in self.attachments.remove(route).into_iter().flatten() {
            for listener in self.listeners.get_mut(&gateway).into_iter().flatten() {
                let Some(routes) = listener.attached.get_mut(&pattern) else { continue };
                routes.retain(|other| other != route);
                if routes.is_empty() {
                    listener.attached.remove(&pattern);
                }
            }
        }
    }
}

/// Most of these lists have one item for good, and there is one for each route.
fn push_exactly<T>(list: &mut Vec<T>, item: T) {
    list.reserve_exact(usize::from(list.is_empty()));
    list.push(item);
}

fn gateway_problems(gateway: &Object<GatewaySpec>, site: &Site) -> Vec<Problem> {
    let spec = &gateway.spec;
    let mut problems = Vec::from_iter(at_most(64, "spec.listeners", &spec.listeners));
    if spec.listeners.is_empty() {
        problems.push(Problem::new("spec.listeners", "the Gateway has no listener", "add one"));
    }
    let names = spec.listeners.iter().enumerate().map(|(index, listener)| listener["name"].as_str().ok_or(index));
    problems.extend(repeated_names("spec.listeners", "listener", names));
    if site.is_local() && spec.infrastructure.is_some() {
        problems.push(Problem::new("spec.infrastructure", "this applies in a cluster only", "remove it"));
    }
    if !site.is_local() && !spec.addresses.is_empty() {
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

fn listener_problems(listener: &Listener, site: &Site) -> Vec<Problem> {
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
    if !site.is_local() && listener.written.port.get() == Listener::STATUS_PORT {
        problems.push(Problem::new("port", "the proxy answers its probes there", "use another"));
    }
    problems
}

fn certificates(
    listener: &gateway::Listener,
    resolve: impl Fn(&GatewayRef) -> Result<Certificate, Problem>,
    problems: &mut Vec<Problem>,
) -> Vec<Certificate> {
    let references = listener.tls.as_ref().map_or(&[][..], |tls| &tls.certificate_refs);
    if listener.protocol == Protocol::Http && listener.tls.is_some() {
        problems.push(Problem::new("tls", "an HTTP listener has no TLS", "use `protocol: HTTPS`"));
    } else if listener.protocol == Protocol::Https && references.is_empty() {
        let remedy = "name a Secret in `tls.certificateRefs`";
        problems.push(Problem::new("tls", "an HTTPS listener needs a certificate", remedy));
    }
    let mut certificates = Vec::new();
    for (index, reference) in references.iter().enumerate() {
        match resolve(reference) {
            Ok(certificate) => certificates.push(certificate),
            Err(mut problem) => {
                if problem.reason != Reason::RefNotPermitted {
                    problem.reason = Reason::InvalidCertificateRef;
                }
                problems.push(problem.under(&format!("tls.certificateRefs[{index}]")));
            }
        }
    }
    certificates
}
