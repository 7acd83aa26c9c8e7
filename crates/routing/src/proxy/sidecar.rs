//! What one workload's sidecar is told.

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc};

use laneway_api::{
    digest::digest,
    matching::SERVICE,
    meta::{Key, ObjectId},
    problem::Problem,
    text::Callee,
    workload::{self, StaticWorkload},
};

use super::{
    ANY_PORT, Address, Caller, Identity, Inbound, InboundPort, Origin, Outbound, Overlay, Protocol, Proxy, Route, Site,
    Topology, Upstream, VirtualHost,
    overlay::{Overlays, by_service},
    rule::Rule,
};
use crate::conditions::Conditions;

/// A workload that has a sidecar. Pods that are alike in all of this share one configuration.
#[derive(Clone, Debug, PartialEq)]
pub struct Sidecar {
    pub owner: ObjectId,
    pub identity: Identity,
    pub caller: Caller,
    pub outbound: Option<SocketAddr>,
    pub inbound: Address,
    /// The only Services that it is told of.
    pub calls: Option<Vec<Callee>>,
    pub inbound_ports: Vec<InboundPort>,
}

impl Sidecar {
    /// Whether it could route another workload's calls to the Service.
    pub fn may_call(&self, service: &Key) -> bool {
        self.outbound.is_some()
            && self.names(service) != Some(false)
            && self.inbound_ports.iter().all(|inbound_port| inbound_port.service != *service)
    }

    fn names(&self, service: &Key) -> Option<bool> {
        let is_it = |callee: &Callee| {
            let (namespace, name) = callee.parts(&self.identity.0.namespace);
            namespace == service.namespace && name.is_none_or(|name| name == service.name)
        };
        self.calls.as_ref().map(|calls| calls.iter().any(is_it))
    }
}

impl Topology {
    /// In local mode, a workload has one unasked if a TrafficTarget or mutual TLS needs it. Its inbound port has no endpoints.
    pub fn sidecar_of(&self, workload: &StaticWorkload) -> Option<Sidecar> {
        let key = workload.key();
        let is_needed = || self.is_guarded(&key) || self.is_strict(&(key.clone(), ANY_PORT));
        let spec = workload.spec.sidecar.clone().or_else(|| is_needed().then(Default::default))?;
        Some(Sidecar {
            owner: ObjectId::new(workload::KIND, &key),
            identity: Identity(key.clone()),
            caller: Caller::of_workload(&key),
            outbound: spec.outbound,
            inbound: spec
                .inbound
                .map_or_else(|| Address::Unix(format!("./inbound-{}.sock", digest(&key))), Address::Tcp),
            calls: spec.calls,
            inbound_ports: vec![InboundPort::new(key, ANY_PORT, None, Vec::new())],
        })
    }

    /// A call to a Service that nothing concerns passes through.
    pub fn sidecar(&self, sidecar: &Sidecar, overlays: &[Overlay], problems: &mut Vec<Problem>) -> Proxy {
        let overlays = by_service(overlays);
        let caller = &sidecar.caller;
        let domain = if let Site::Cluster(domain) = &self.site { domain } else { Site::USUAL_DOMAIN };
        let concerned = |service: &Key| {
            let is_split = self.splits_for(service, caller).next().is_some();
            let has_policy = self.policies.concern(&ObjectId::new(SERVICE, service));
            self.is_local() || is_split || has_policy || self.mesh.has(service) || overlays.contains_key(service)
        };
        let mut hosts = Vec::new();
        let mut taken = BTreeSet::new();
        let is_called = |key: &Key| sidecar.outbound.is_some() && sidecar.names(key).unwrap_or_else(|| concerned(key));
        for (key, service) in self.services.iter().filter(|(key, _)| is_called(key)) {
            for port in service.http_ports() {
                // The name of a StaticWorkload can have dots, and so be another's long name.
                let mut aliases = service.hosts(key, port, &sidecar.identity.0.namespace, domain);
                aliases.retain(|host| taken.insert(host.clone()));
                let calls = self.calls(key, port, caller, &overlays, problems).into_iter();
                let own = &sidecar.identity.0;
                let routes = calls
                    .flat_map(|route| self.call_with_policies(route, (key.clone(), port), own, problems))
                    .collect();
                hosts.extend(aliases.pop().map(|domain| {
                    Arc::new(VirtualHost { domain, aliases, misdirected: false, strips: Vec::new(), routes })
                }));
            }
        }
        let inbound_ports = self.guarded(&sidecar.identity, &sidecar.inbound_ports, problems);
        self.with_strict(Proxy {
            has_ipv6: false,
            strict: BTreeSet::new(),
            owner: sidecar.owner.clone(),
            identity: sidecar.identity.clone(),
            sockets: Vec::new(),
            outbound: sidecar.outbound.map(|address| Outbound { address, hosts }),
            inbound: Some(Inbound { address: sidecar.inbound.clone(), inbound_ports }),
        })
    }

    /// The routes of calls to one port of a Service.
    pub(super) fn calls(
        &self,
        service: &Key,
        port: u16,
        caller: &Caller,
        overlays: &Overlays<'_>,
        problems: &mut Vec<Problem>,
    ) -> Vec<Route> {
        let rule = Rule::straight_to(Upstream::new((service.clone(), port), Protocol::AsCaller));
        let origin = Origin::new(&ObjectId::new(SERVICE, service), 0);
        self.derive(origin, &rule, &Conditions::default(), caller, overlays, problems)
    }
}
