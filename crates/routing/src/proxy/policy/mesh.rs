//! Which Services have sidecars, and which of them lead to the same pods.

use std::collections::{BTreeMap, BTreeSet};

use laneway_api::meta::Key;

use crate::proxy::InboundPort;

/// A port of a Service.
pub type ServicePort = (Key, u16);

#[derive(Clone, Debug, Default)]
pub struct Mesh {
    /// For each port that a sidecar stands before, those whose policies it enforces there.
    inbound_ports: BTreeMap<ServicePort, BTreeSet<ServicePort>>,
    /// Those that also have a pod without one.
    pub partial: BTreeSet<ServicePort>,
}

impl Mesh {
    /// Takes in one sidecar's inbound ports.
    pub fn add(&mut self, inbound_ports: &[InboundPort]) {
        for inbound_port in inbound_ports {
            self.inbound_ports
                .entry(inbound_port.served())
                .or_default()
                .extend(inbound_port.alike(inbound_ports).map(InboundPort::served));
        }
    }

    pub fn has(&self, service: &Key) -> bool {
        self.inbound_ports.range((service.clone(), 0)..).next().is_some_and(|((known, _), _)| known == service)
    }

    pub fn behind(&self, served: &ServicePort) -> impl Iterator<Item = &ServicePort> + use<'_> {
        self.inbound_ports.get(served).into_iter().flatten()
    }

    /// Those whose policies are enforced whichever pod takes the request.
    pub fn surely_behind(&self, served: &ServicePort) -> impl Iterator<Item = &ServicePort> + use<'_> {
        self.inbound_ports.get(served).filter(|_| !self.partial.contains(served)).into_iter().flatten()
    }

    pub fn served(&self) -> impl Iterator<Item = &ServicePort> {
        self.inbound_ports.keys()
    }
}
