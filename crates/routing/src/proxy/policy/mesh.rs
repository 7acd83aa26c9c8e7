//! Which Services have sidecars, and which of them lead to the same pods.

use std::collections::{BTreeMap, BTreeSet};

use laneway_api::meta::Key;

use crate::proxy::services::ServicePort;

/// The ports of Services that have a sidecar before them.
#[derive(Clone, Debug, Default)]
pub struct Mesh {
    /// For each such port, the ports whose policies the sidecar enforces there.
    inbound_ports: BTreeMap<ServicePort, BTreeSet<ServicePort>>,
    /// The ports that also have a pod without a sidecar.
    pub partial: BTreeSet<ServicePort>,
}

impl Mesh {
    /// Notes a sidecar before the port `served`, which enforces the policies of the ports `enforced` there.
    pub fn add(&mut self, served: ServicePort, enforced: impl IntoIterator<Item = ServicePort>) {
        self.inbound_ports.entry(served).or_default().extend(enforced);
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
