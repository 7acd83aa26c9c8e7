//! Which Services have sidecars, and which of them lead to the same pods.

use std::collections::{BTreeMap, BTreeSet};

use laneway_api::meta::Key;

use crate::proxy::{InboundPort, services::ServicePort};

/// The ports of Services that have a sidecar before them.
#[derive(Clone, Debug, Default)]
pub struct Mesh {
    /// For each such port, the ports whose policies the sidecar enforces there.
    inbound_ports: BTreeMap<ServicePort, BTreeSet<ServicePort>>,
    /// The ports that also have a pod without a sidecar.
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

    /// The ports whose policies a sidecar may enforce on a request to `served`.
    pub fn behind(&self, served: &ServicePort) -> impl Iterator<Item = &ServicePort> + use<'_> {
        self.inbound_ports.get(served).into_iter().flatten()
    }

    /// The same, if every pod behind `served` has a sidecar.
    pub fn surely_behind(&self, served: &ServicePort) -> impl Iterator<Item = &ServicePort> + use<'_> {
        let enforced = if self.partial.contains(served) { None } else { self.inbound_ports.get(served) };
        enforced.into_iter().flatten()
    }

    pub fn served(&self) -> impl Iterator<Item = &ServicePort> {
        self.inbound_ports.keys()
    }
}
