//! Whether a caller can get past the sidecars that enforce a rule or a policy.

use laneway_api::{json::Json, kind::Kind, meta::Key, selector::Selector};
use laneway_routers::Objects;
use laneway_routing::proxy::{InboundPort, Port, ports_of};
use serde::Deserialize;
use serde_json::Value;

use super::{
    pools,
    status::{Condition, Facts},
};
use crate::{names, store::PORTS};

pub const ENFORCED: &str = "Enforced";

pub fn add_sidecars() -> String {
    format!("label its pods `{}: \"true\"`", names::SIDECAR)
}

impl Facts<'_> {
    /// The pods that have such an inbound port, each with its application's port.
    pub(super) fn guarded(&self, is_it: impl Fn(&InboundPort) -> bool) -> Vec<(&Value, u16)> {
        let mut guarded = Vec::new();
        for (proxy, (_, pods)) in self.compiled.sidecars.iter().zip(&self.compiled.pods.sidecars) {
            let endpoints = proxy
                .inbound_ports()
                .filter(|inbound_port| is_it(inbound_port))
                .flat_map(|inbound_port| &inbound_port.endpoints);
            guarded.extend(endpoints.flat_map(|at| pods.iter().map(|pod| (pod, at.port()))));
        }
        guarded
    }

    pub(super) fn ports(&self, service: &Key, is_it: impl Fn(&Port) -> bool) -> Vec<Port> {
        self.reader.get(&Kind::SERVICE, service).iter().flat_map(ports_of).filter(is_it).collect()
    }

    /// Why `Enforced` does not hold, if it does not. `served` are the ports of the Service, if one is named.
    pub(super) fn bypass(&self, guarded: &[(&Value, u16)], served: Option<(&Key, &[Port])>) -> Option<Condition> {
        let bare = served.filter(|_| !guarded.is_empty()).and_then(|(key, ports)| {
            ports.iter().find_map(|port| {
                let mut all = pools::addresses(self.reader, key, port).into_iter();
                all.find(|(.., pod)| !self.compiled.pods.has_inbound_port(pod, key, port.number)).map(|(.., pod)| pod)
            })
        });
        let (reason, message) = match bare {
            _ if guarded.is_empty() => {
                ("NoSidecar", format!("a caller can reach the Service by no proxy; {}", add_sidecars()))
            }
            Some(pod) => ("NoSidecar", format!("the pod {pod} has no sidecar; {}", add_sidecars())),
            None => {
                let (_, port) = guarded.iter().find(|(pod, port)| self.is_open(pod, *port))?;
                let remedy = "add a NetworkPolicy that admits only 15006";
                ("Bypassable", format!("a caller can pass the sidecar by, straight to port {port}; {remedy}"))
            }
        };
        Some(Condition::new(ENFORCED, false, reason, message))
    }

    /// Whether the NetworkPolicies let anyone reach the application's own port.
    fn is_open(&self, pod: &Value, port: u16) -> bool {
        let isolates = |policy: &Value| {
            let spec = &policy["spec"];
            let labels = pod["metadata"]["labels"].labels();
            let selector = spec.get("podSelector").map_or(Ok(Selector::default()), Selector::deserialize);
            spec["policyTypes"].items().iter().any(|one| one == "Ingress")
                && selector.is_ok_and(|one| one.matches(&labels))
        };
        let covers = |allowed: &Value| {
            let first = allowed["port"].as_str().map_or(&allowed["port"], |name| &pod[PORTS][name]).as_u64();
            let within = first
                .is_some_and(|first| (first..=allowed["endPort"].as_u64().unwrap_or(first)).contains(&port.into()));
            allowed["protocol"].text_or("TCP") == "TCP" && (allowed["port"].is_null() || within)
        };
        let policies = Vec::from_iter(
            self.reader.list(&Kind::NETWORK_POLICY, Some(&pod.key().namespace)).into_iter().filter(isolates),
        );
        let mut rules = policies.iter().flat_map(|policy| policy["spec"]["ingress"].items());
        policies.is_empty()
            || rules.any(|rule| rule["ports"].items().is_empty() || rule["ports"].items().iter().any(covers))
    }
}
