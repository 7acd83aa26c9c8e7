//! Whether a caller can get past the sidecars that enforce a rule or a policy.

use k8s_openapi::{
    api::networking::v1::{NetworkPolicyPort, NetworkPolicySpec},
    apimachinery::pkg::util::intstr::IntOrString,
};
use laneway_api::{json::Json, kind::Kind, meta::Key, selector::Selector};
use laneway_routers::Objects;
use laneway_routing::proxy::{InboundPort, Port, ports_of};
use serde::Deserialize;
use serde_json::Value;

use super::{
    pools,
    status::{Condition, Facts},
};
use crate::{
    model::{pod::PodSummary, view},
    names,
};

pub const ENFORCED: &str = "Enforced";

pub fn add_sidecars() -> String {
    format!("label its pods `{}: \"true\"`", names::SIDECAR)
}

impl Facts<'_> {
    /// The pods that have such an inbound port, each with its application's port.
    pub(super) fn guarded(&self, is_it: impl Fn(&InboundPort) -> bool) -> Vec<(&Value, u16)> {
        let mut guarded = Vec::new();
        for (proxy, (_, pods)) in self.compiled.sidecars.iter().zip(&self.compiled.pods.sidecars) {
            let endpoints = proxy.inbound_ports().filter(|port| is_it(port)).flat_map(|port| &port.endpoints);
            guarded.extend(endpoints.flat_map(|at| pods.iter().map(|pod| (pod, at.port()))));
        }
        guarded
    }

    pub(super) fn ports(&self, service: &Key, is_it: impl Fn(&Port) -> bool) -> Vec<Port> {
        self.reader.get(&Kind::SERVICE, service).iter().flat_map(ports_of).filter(is_it).collect()
    }

    /// Why `Enforced` does not hold, if it does not. `served` are the ports of the Service, if one is named.
    pub(super) fn bypass(&self, guarded: &[(&Value, u16)], served: Option<(&Key, &[Port])>) -> Option<Condition> {
        // This comes first, since whatever is read here has each of its changes work all statuses out again.
        if guarded.is_empty() {
            let message = format!("a caller can reach the Service without passing a proxy; {}", add_sidecars());
            return Some(Condition::unmet(ENFORCED, "NoSidecar", message));
        }
        if let Some((key, ports)) = served {
            for port in ports {
                let mut pods = pools::addresses(self.reader, key, port).into_iter().map(|found| found.pod);
                if let Some(pod) = pods.find(|pod| !self.compiled.pods.has_inbound_port(pod, key, port.number)) {
                    let message = format!("the pod {pod} has no sidecar; {}", add_sidecars());
                    return Some(Condition::unmet(ENFORCED, "NoSidecar", message));
                }
            }
        }
        let (_, port) = guarded.iter().find(|(pod, port)| self.is_open(pod, *port))?;
        let remedy = "add a NetworkPolicy that admits only 15006";
        let message = format!("a caller can bypass the sidecar, straight to port {port}; {remedy}");
        Some(Condition::unmet(ENFORCED, "Bypassable", message))
    }

    /// Whether the NetworkPolicies let anyone reach the application's own port.
    fn is_open(&self, pod: &Value, port: u16) -> bool {
        let labels = pod.all_labels();
        let isolating = |policy: Value| {
            let selector = policy["spec"].get("podSelector").map_or(Ok(Selector::default()), Selector::deserialize);
            let spec: NetworkPolicySpec = view(&policy["spec"]);
            let is_for_ingress = spec.policy_types.iter().flatten().any(|direction| direction == "Ingress");
            (is_for_ingress && selector.is_ok_and(|selector| selector.matches(&labels))).then_some(spec)
        };
        let covers = |allowed: &NetworkPolicyPort| {
            let first = match &allowed.port {
                Some(IntOrString::Int(number)) => Some(*number),
                Some(IntOrString::String(name)) => PodSummary::of(pod).ports.get(name).copied(),
                None => None,
            };
            let within = first.is_some_and(|first| (first..=allowed.end_port.unwrap_or(first)).contains(&port.into()));
            allowed.protocol.as_deref().is_none_or(|protocol| protocol == "TCP") && (allowed.port.is_none() || within)
        };
        let policies = self.reader.list(&Kind::NETWORK_POLICY, Some(pod.namespace()));
        let policies: Vec<_> = policies.into_iter().filter_map(isolating).collect();
        let rules = policies.iter().flat_map(|policy| policy.ingress.iter().flatten());
        let mut opened = rules.map(|rule| rule.ports.as_deref().unwrap_or_default());
        policies.is_empty() || opened.any(|ports| ports.is_empty() || ports.iter().any(covers))
    }
}
