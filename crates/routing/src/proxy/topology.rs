//! What the user declared for the built-in router. This is the entry point for other crates.

use std::collections::{BTreeMap, BTreeSet};

use laneway_api::{
    decode::decode,
    gateway,
    meta::{Key, ObjectId, Ref},
    problem::Problem,
    route,
    workload::StaticWorkload,
};
use laneway_manifest::Manifests;
use serde_json::Value;

use super::{
    ANY_PORT, Attachment, Caller, Identity, Inbound, InboundPort, Listener, Overlay, Peer, Proxy, Sidecar, Site, Split,
    access::Guards,
    build::GatewayBuilder,
    derive::RouteBuilder,
    gateways::Gateways,
    grants::Grants,
    overlay::{Overlays, by_service},
    policy::{MatchResolver, Mesh, Policies, PolicyBuilder, PolicyReader},
    routes::Routes,
    services::{ServicePort, Services},
    splits::Splits,
};

/// The user's objects, read and resolved. It is the same whatever is being released: releases come as [`Overlay`]s
/// when a proxy is built.
#[derive(Clone, Debug, Default)]
pub struct Topology {
    services: Services,
    grants: Grants,
    gateways: Gateways,
    routes: Routes,
    pub policies: Policies,
    splits: Splits,
    guards: Guards,
    pub(super) mesh: Mesh,
}

impl Topology {
    pub fn read(manifests: &Manifests, site: Site, problems: &mut Vec<Problem>) -> Self {
        let grants = Grants::read(manifests, problems);
        let gateways = Gateways::read(manifests, &site, &grants, problems);
        let mut topology = Self { services: Services::read(manifests, site), grants, gateways, ..Self::default() };
        topology.add_routes(manifests, problems);
        topology.add_policies(manifests, problems);
        topology.splits = Splits::read(manifests, &topology.grants, topology.resolver(), problems);
        topology.guards = Guards::read(manifests, topology.resolver(), problems);
        for workload in manifests.workloads.values() {
            if let Some(sidecar) = topology.sidecar_of(workload) {
                topology.add_sidecar(&sidecar);
            }
        }
        topology
    }

    fn add_routes(&mut self, manifests: &Manifests, problems: &mut Vec<Problem>) {
        if self.gateways.is_empty() && self.services.by_key.is_empty() {
            return;
        }
        for (id, object) in manifests.foreign() {
            if !self.gateways.is_responsible_for(id, object, manifests) {
                continue;
            }
            let found = match id.kind.as_str() {
                route::HTTP | route::GRPC => self.add_route(manifests, object),
                gateway::KIND | gateway::GRANT | gateway::SECRET | "GatewayClass" => continue,
                kind => {
                    let message = format!("the built-in router does not carry {kind}");
                    vec![Problem::new("kind", message, "remove the object")]
                }
            };
            problems.extend(found.into_iter().map(|problem| problem.of(id)));
        }
    }

    /// Adds the route unless it has a fault of its own, and attaches it to those of its Gateways that are known.
    pub fn add_route(&mut self, manifests: &Manifests, object: &Value) -> Vec<Problem> {
        let route = match decode(object) {
            Ok(route) => route,
            Err(problems) => return problems,
        };
        let mut problems = self.routes.add(&route, &self.services, &self.grants);
        for (index, parent) in route.spec.parent_refs.iter().enumerate() {
            if let Err(problem) = self.gateways.attach(&route, parent, manifests) {
                problems.push(problem.under(&format!("spec.parentRefs[{index}]")));
            }
        }
        problems
    }

    pub fn remove_route(&mut self, id: &ObjectId) {
        self.routes.remove(id);
        self.gateways.detach(id);
    }

    /// Takes from `manifests` the labels of their namespaces, these `services`, and the grants of the namespaces that are
    /// `granting`. What they lack of those is gone. Routes that were added before stay as they were resolved.
    pub fn update(
        &mut self,
        manifests: &Manifests,
        services: &BTreeSet<Key>,
        granting: &BTreeSet<String>,
        problems: &mut Vec<Problem>,
    ) {
        self.gateways.read_namespaces(manifests);
        self.grants.replace(granting, Grants::read(manifests, problems));
        for service in services {
            self.remove_service(service);
        }
        let newer = Services::read(manifests, self.services.site.clone());
        self.services.by_key.extend(newer.by_key);
    }

    pub fn remove_service(&mut self, service: &Key) {
        self.services.by_key.remove(service);
    }

    pub fn attachments(&self, route: &ObjectId) -> &[Attachment] {
        self.gateways.attachments(route)
    }

    /// Each Service with sidecars that a route leads to, with each Gateway that it does so from. Those sidecars let that
    /// Gateway in.
    pub fn ways_into_the_mesh(&self, route: &ObjectId) -> BTreeSet<(Key, Key)> {
        let meshed = self.mesh.served().map(|(service, _)| service).filter(|service| self.leads(route, service));
        let from = |service: &Key| {
            Vec::from_iter(self.attachments(route).iter().map(|(gateway, _)| (service.clone(), gateway.clone())))
        };
        meshed.flat_map(from).collect()
    }

    fn leads(&self, route: &ObjectId, service: &Key) -> bool {
        let mut targets = self.routes.rules(route).iter().flat_map(|rule| &rule.targets);
        targets.any(|target| self.splits.leads(&target.upstream.service, service))
    }

    /// Replaces the policies. Their targets must have been added before.
    pub fn add_policies(&mut self, manifests: &Manifests, problems: &mut Vec<Problem>) {
        let Self { services, gateways, routes, .. } = self;
        self.policies = PolicyReader { services, gateways, routes, problems }.read(manifests);
    }

    /// Every sidecar must be known before any proxy is built, as it spares its callers their checks.
    pub fn add_sidecar(&mut self, sidecar: &Sidecar) {
        for port in &sidecar.inbound_ports {
            self.mesh.add(port.served(), port.alike(&sidecar.inbound_ports).map(InboundPort::served));
        }
    }

    /// Notes which ports have a pod without a sidecar. Their callers go on checking the policies.
    pub fn note_plain_pods(&mut self, has_one: impl Fn(&Key, u16) -> bool) {
        self.mesh.partial = self.with_plain_pods(has_one);
    }

    /// Whether those ports have changed since they were noted.
    pub fn has_other_plain_pods(&self, has_one: impl Fn(&Key, u16) -> bool) -> bool {
        self.mesh.partial != self.with_plain_pods(has_one)
    }

    fn with_plain_pods(&self, has_one: impl Fn(&Key, u16) -> bool) -> BTreeSet<ServicePort> {
        if self.policies.is_empty() {
            return BTreeSet::new();
        }
        self.mesh.served().filter(|(service, port)| has_one(service, *port)).cloned().collect()
    }

    /// One proxy for each Gateway. What cannot be laid over a rule is left out, and is a problem.
    pub fn proxies(&self, overlays: &[Overlay], problems: &mut Vec<Problem>) -> Vec<Proxy> {
        let overlays = by_service(overlays);
        self.gateways().map(|gateway| self.gateway_builder(gateway, &overlays).build(problems)).collect()
    }

    /// Brings a gateway up to date after a change to the routes that had or have these `attachments`, and to the tables of
    /// these `services`. Returns whether it has changed.
    pub fn rebuild_hosts(
        &self,
        proxy: &mut Proxy,
        overlays: &[Overlay],
        attachments: &BTreeSet<Attachment>,
        services: &BTreeSet<Key>,
        problems: &mut Vec<Problem>,
    ) -> bool {
        let gateway = proxy.owner.key.clone();
        let own = attachments.iter().filter(|(key, _)| *key == gateway);
        let patterns = BTreeSet::from_iter(own.map(|(_, pattern)| pattern.as_str()));
        if patterns.is_empty() && services.is_empty() {
            return false;
        }
        self.gateway_builder(&gateway, &by_service(overlays)).rebuild_hosts(proxy, &patterns, services, problems)
    }

    /// The sidecar of a StaticWorkload. It has one unasked if a TrafficTarget or mutual TLS needs it.
    pub fn sidecar_of(&self, workload: &StaticWorkload) -> Option<Sidecar> {
        let key = workload.key();
        let is_needed = || self.guards.concern(&key) || self.policy_builder().is_strict(&(key.clone(), ANY_PORT));
        let spec = workload.spec.sidecar.clone().or_else(|| is_needed().then(Default::default))?;
        Some(Sidecar::of_workload(key, spec))
    }

    /// The proxy of a sidecar.
    pub fn sidecar(&self, sidecar: &Sidecar, overlays: &[Overlay], problems: &mut Vec<Problem>) -> Proxy {
        let overlays = by_service(overlays);
        let policies = self.policy_builder();
        let outbound =
            sidecar.build_outbound(&self.route_builder(sidecar.caller.clone(), &overlays), policies, problems);
        let hosts = outbound.iter().flat_map(|outbound| &outbound.hosts);
        let strict = policies.strict_among(hosts.flat_map(|host| host.upstreams()));
        let Sidecar { owner, identity, inbound: address, mut inbound_ports, .. } = sidecar.clone();
        let all = &sidecar.inbound_ports;
        for port in &mut inbound_ports {
            self.guards.apply(port, all, &identity);
            port.rules = port.access_rules(all, policies, || self.gateways_to(&port.service), problems);
        }
        let inbound = Some(Inbound { address, inbound_ports });
        Proxy { owner, identity, sockets: Vec::new(), outbound, inbound, strict, has_ipv6: false }
    }

    /// The gateways that have a route to the Service, which only its owner can allow.
    fn gateways_to(&self, service: &Key) -> Vec<Peer> {
        let leads_there = |id: &ObjectId| self.leads(id, service);
        let gateways = self.gateways.listeners.iter();
        let routing = gateways.filter(|(_, listeners)| listeners.iter().flat_map(Listener::routes).any(leads_there));
        routing.map(|(key, _)| Peer::Account(Identity::of_gateway(key))).collect()
    }

    /// Whether the overlay derives any route, or else why it cannot be laid over the rules exactly.
    pub fn try_overlay(&self, overlay: &Overlay) -> Result<bool, Vec<Problem>> {
        self.route_builder(Caller::Anyone, &by_service(std::slice::from_ref(overlay))).dry_run(overlay)
    }

    /// Why the overlay cannot be laid over a route that it adopts.
    pub fn refusal_to_adopt(&self, overlay: &Overlay, route: &ObjectId) -> Option<Problem> {
        self.try_overlay(&overlay.naming(route)?).err()?.into_iter().next()
    }

    /// Why a rule of the route that leads to the Service is not split, if there is one.
    pub fn why_unsplit(&self, overlay: &Overlay, route: &ObjectId) -> Option<String> {
        let service = overlay.service();
        if self.routes.rules(route).iter().all(|rule| !rule.leads_to(&service) || overlay.covers(route, rule)) {
            None
        } else if overlay.adopts(route) {
            Some(self.refusal_to_adopt(overlay, route)?.message)
        } else {
            Some("`routeRefs` leaves it out".to_owned())
        }
    }

    /// The rules that `reference` selects and that lead to the overlay's Service.
    pub fn rules_through(&self, overlay: &Overlay, reference: &Ref) -> BTreeSet<(ObjectId, usize)> {
        let rules = overlay.selected(reference, &self.routes).into_iter();
        rules.map(|(index, _)| (overlay.route(reference), index)).collect()
    }

    pub fn gateways(&self) -> impl Iterator<Item = &Key> {
        self.gateways.listeners.keys()
    }

    /// The listeners that could be read. Nothing, if the Gateway as a whole has a fault.
    pub fn listeners(&self, gateway: &Key) -> Option<&[Listener]> {
        self.gateways.listeners.get(gateway).map(Vec::as_slice)
    }

    pub fn has_route(&self, id: &ObjectId) -> bool {
        self.routes.contains_key(id)
    }

    /// The routes that lead to each Service.
    pub fn routes_by_service(&self) -> BTreeMap<Key, BTreeSet<ObjectId>> {
        let mut by_service: BTreeMap<Key, BTreeSet<ObjectId>> = BTreeMap::new();
        for (id, route) in self.routes.iter() {
            for target in route.rules.iter().flat_map(|rule| &rule.targets) {
                by_service.entry(target.upstream.service.clone()).or_default().insert(id.clone());
            }
        }
        by_service
    }

    /// The splits that have no fault, for each destination in the order in which they are tried.
    pub fn splits(&self) -> impl Iterator<Item = &Split> {
        self.splits.all()
    }

    fn resolver(&self) -> MatchResolver<'_> {
        MatchResolver { services: &self.services, routes: &self.routes, policies: &self.policies }
    }

    pub(super) fn policy_builder(&self) -> PolicyBuilder<'_> {
        PolicyBuilder { policies: &self.policies, services: &self.services, mesh: &self.mesh }
    }

    pub(super) fn route_builder<'a>(&'a self, caller: Caller, overlays: &'a Overlays<'a>) -> RouteBuilder<'a> {
        RouteBuilder { resolver: self.resolver(), grants: &self.grants, splits: &self.splits, overlays, caller }
    }

    fn gateway_builder<'a>(&'a self, gateway: &Key, overlays: &'a Overlays<'a>) -> GatewayBuilder<'a> {
        let listeners = self.listeners(gateway).unwrap_or_default();
        let routes = self.route_builder(Caller::of_gateway(gateway), overlays);
        GatewayBuilder {
            gateway: ObjectId::new(gateway::KIND, gateway),
            listeners,
            routes,
            policies: self.policy_builder(),
        }
    }
}
