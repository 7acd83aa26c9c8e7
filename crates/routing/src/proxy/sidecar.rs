//! What one workload's sidecar is told.

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc};

use laneway_api::{
    digest::digest,
    meta::{Key, ObjectId},
    problem::Problem,
    text::Callee,
    workload,
};

use super::{
    ANY_PORT, Address, Caller, Identity, InboundPort, Outbound, Site, VirtualHost, derive::RouteBuilder,
    policy::PolicyBuilder,
};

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
    /// The sidecar of a StaticWorkload. Its inbound port has no endpoints.
    pub(super) fn of_workload(key: Key, spec: workload::SidecarSpec) -> Self {
        let socket = || Address::Unix(format!("./inbound-{}.sock", digest(&key)));
        Self {
            owner: ObjectId::new(workload::KIND, &key),
            identity: Identity(key.clone()),
            caller: Caller::of_workload(&key),
            outbound: spec.outbound,
            inbound: spec.inbound.map_or_else(socket, Address::Tcp),
            calls: spec.calls,
            inbound_ports: vec![InboundPort::new(key, ANY_PORT, None, Vec::new())],
        }
    }

    /// Whether it could route another workload's calls to the Service.
    pub fn may_call(&self, service: &Key) -> bool {
        let serves = self.inbound_ports.iter().any(|port| port.service == *service);
        self.outbound.is_some() && self.names(service) != Some(false) && !serves
    }

    /// Whether `calls` names the Service, if there is such a list.
    fn names(&self, service: &Key) -> Option<bool> {
        let is_it = |callee: &Callee| {
            let (namespace, name) = callee.parts(&self.identity.0.namespace);
            namespace == service.namespace && name.is_none_or(|name| name == service.name)
        };
        self.calls.as_ref().map(|calls| calls.iter().any(is_it))
    }

    /// The routes of its application's calls. A call to a Service that nothing concerns passes through.
    pub(super) fn build_outbound(
        &self,
        routes: &RouteBuilder<'_>,
        policies: PolicyBuilder<'_>,
        problems: &mut Vec<Problem>,
    ) -> Option<Outbound> {
        let address = self.outbound?;
        let services = routes.resolver.services;
        let namespace = &self.identity.0.namespace;
        let domain = if let Site::Cluster(domain) = &services.site { domain } else { Site::USUAL_DOMAIN };
        let is_concerned = |service: &Key| {
            services.site.is_local()
                || routes.splits.of(service, &self.caller).next().is_some()
                || routes.overlays.contains_key(service)
                || policies.concern(service)
        };
        let mut hosts = Vec::new();
        let mut taken = BTreeSet::new();
        for (key, service) in &services.by_key {
            if !self.names(key).unwrap_or_else(|| is_concerned(key)) {
                continue;
            }
            for port in service.http_ports() {
                // The name of a StaticWorkload can have dots, and so be another's long name.
                let mut aliases = service.hosts(key, port, namespace, domain);
                aliases.retain(|host| taken.insert(host.clone()));
                let calls = routes.calls(key, port, problems).into_iter();
                let checked = |route| policies.for_call(route, (key.clone(), port), namespace, problems);
                let routes = calls.flat_map(checked).collect();
                if let Some(domain) = aliases.pop() {
                    let strips = Vec::new();
                    hosts.push(Arc::new(VirtualHost { domain, aliases, misdirected: false, strips, routes }));
                }
            }
        }
        Some(Outbound { address, hosts })
    }
}
