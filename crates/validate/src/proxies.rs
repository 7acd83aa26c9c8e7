//! The proxies of a local instance, checked against each other and against the callers that manifests name.

use std::{collections::BTreeSet, net::SocketAddr};

use laneway_api::{
    meta::{Key, ObjectId, Ref},
    problem::Problem,
    rollout::{Rollout, Step},
    standing::{Carrier, TrafficSplit},
};
use laneway_routing::proxy::{Address, Caller, Proxy, Route, Sidecar, overlap};

use crate::Setup;

/// All proxies of a local instance are on one machine, so no two can have one port.
pub fn shared_ports(proxies: &[Proxy]) -> Vec<Problem> {
    let mut taken = Vec::<(&ObjectId, String, SocketAddr)>::new();
    let mut problems = Vec::new();
    for proxy in proxies {
        for (field, address) in proxy.addresses() {
            let mut others = taken.iter().filter(|(owner, own, _)| **owner != proxy.owner || *own != field);
            if let Some((owner, ..)) = others.find(|(.., at)| overlap(*at, address)) {
                let message = format!("the {owner} has port {} too", address.port());
                problems.push(Problem::new(&field, message, "use another port or address").of(&proxy.owner));
            }
            taken.push((&proxy.owner, field, address));
        }
    }
    problems
}

/// The `external` proxies, which the user runs, cannot reach a sidecar's Unix socket.
pub fn unreachable_sidecars(external: &[Proxy], setup: &Setup) -> Vec<Problem> {
    let upstreams = external.iter().flat_map(Proxy::routes).flat_map(Route::upstreams);
    let reached = BTreeSet::from_iter(upstreams.map(|upstream| &upstream.service));
    let mut problems = Vec::new();
    for sidecar in setup.sidecars() {
        if reached.contains(&sidecar.owner.key) && matches!(sidecar.inbound, Address::Unix(_)) {
            let message = "an Envoy that runs elsewhere cannot reach this workload's sidecar";
            problems.push(Problem::new("spec.sidecar", message, "give it an `inbound` address").of(&sidecar.owner));
        }
    }
    problems
}

/// Those whose calls pass a proxy, so that routes can apply to them.
pub struct Callers {
    gateways: Vec<Caller>,
    /// The sidecars that take outbound calls.
    sidecars: Vec<Sidecar>,
}

impl Callers {
    pub fn new(setup: &Setup) -> Self {
        let sidecars = setup.sidecars().filter(|sidecar| sidecar.outbound.is_some()).collect();
        Self { gateways: setup.topology.gateways().map(Caller::of_gateway).collect(), sidecars }
    }

    pub fn may_call(&self, service: &Key) -> bool {
        self.sidecars.iter().any(|sidecar| sidecar.may_call(service))
    }

    pub fn split_problems(&self, split: &TrafficSplit) -> Vec<Problem> {
        let mut problems = self.unknown_sources(&split.spec.source_refs, &split.id(), "spec");
        if split.spec.router == Some(Carrier::Istio) {
            problems.push(Problem::new("spec.router", "local mode has no Istio", "remove it").of(&split.id()));
        }
        problems
    }

    pub fn rollout_problems(&self, rollout: &Rollout) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (index, step) in rollout.spec.steps.iter().enumerate() {
            let (action, matches) = match step {
                Step::SetHeaderRoute(route) => ("setHeaderRoute", &route.matches),
                Step::SetMirrorRoute(route) => ("setMirrorRoute", &route.matches),
                _ => continue,
            };
            for (at, written) in matches.iter().enumerate() {
                let field = format!("spec.steps[{index}].{action}.match[{at}]");
                problems.extend(self.unknown_sources(&written.source_refs, &rollout.id(), &field));
            }
        }
        let names_no_route = rollout.spec.traffic_routing.as_ref().is_some_and(|routing| routing.route_refs.is_empty());
        if names_no_route && self.sidecars.is_empty() {
            let message = "no route is named, and no workload calls through a sidecar";
            let remedy = "name the route that leads to the Service";
            problems.push(Problem::new("spec.trafficRouting.routeRefs", message, remedy));
        }
        problems
    }

    /// Warns of each source that no proxy acts for.
    fn unknown_sources(&self, sources: &[Ref], of: &ObjectId, field: &str) -> Vec<Problem> {
        let mut warnings = Vec::new();
        for (index, source) in sources.iter().enumerate() {
            let mut callers = self.sidecars.iter().map(|sidecar| &sidecar.caller).chain(&self.gateways);
            if !callers.any(|caller| caller.is_among(std::slice::from_ref(source), &of.key.namespace)) {
                let message = format!("{} calls through no proxy, so this never matches", source.name);
                let remedy = "give its StaticWorkload `sidecar.outbound`, or correct the name";
                warnings.push(Problem::new(format!("{field}.sourceRefs[{index}]"), message, remedy).warning().of(of));
            }
        }
        warnings
    }
}
