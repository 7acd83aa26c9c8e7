//! The pods that have a proxy, as the proxy model knows them.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    time::{Duration, Instant},
};

use laneway_api::{
    json::Json,
    kind::Kind,
    matching::SERVICE,
    meta::{Key, ObjectId},
    problem::Invalid,
    rollout::DEPLOYMENT,
    text::Callee,
};
use laneway_routers::Objects;
use laneway_routing::proxy::{Address, Caller, Identity, InboundPort, Sidecar, ports_of};
use serde_json::{Value, json};

use super::{
    Families,
    envoy::{INBOUND, OUTBOUND, RESERVED_PORTS},
};
use crate::{
    model::{
        deployment::template,
        owners::{as_controller, controller_of},
        pod::{Phase, PodSummary},
    },
    names,
    store::{IndexKey, Part, Reader},
};

#[derive(Default, PartialEq)]
pub struct Pods {
    /// Each with the pods that share it.
    pub sidecars: Vec<(Sidecar, Vec<Value>)>,
    /// By the account that they run as.
    pub gateways: BTreeMap<Identity, Vec<Value>>,
    /// Each pod, with each port of a Service that its sidecar stands before.
    inbound_ports: BTreeSet<(String, Key, u16)>,
}

/// The only Services that the pod says it calls.
pub fn callees(pod: &Value) -> Result<Option<Vec<Callee>>, Invalid> {
    let parse = |text: &str| text.split([',', ' ', '\n']).filter(|word| !word.is_empty()).map(str::parse).collect();
    pod.annotation(names::CALLS).map(parse).transpose()
}

/// What a workload's pods would be, if they ask for a sidecar.
pub fn pod_of(deployment: &Value) -> Option<Value> {
    let mut pod = template(deployment).clone();
    pod.label(names::SIDECAR).filter(|asked| *asked == "true" && Kind::WORKLOADS.contains(&Kind::of(deployment)))?;
    let Key { namespace, name } = deployment.key();
    let metadata = json!({"name": name, "namespace": namespace, "labels": {names::PROXY: names::INJECTED}, "ownerReferences": [as_controller(deployment)]});
    json_patch::merge(&mut pod, &json!({"apiVersion": "v1", "kind": Kind::POD.name, "metadata": metadata}));
    Some(pod)
}

/// Each pod's inbound ports, and since when no Service has asked for one. Callers learn of a changed selector later than the
/// pods that it leaves, so those keep their inbound port for a while.
#[derive(Default)]
pub struct InboundPorts(BTreeMap<Key, Vec<(InboundPort, Option<Instant>)>>);

impl InboundPorts {
    const LINGER: Duration = Duration::from_secs(30);

    /// When the next of those is to close.
    pub fn next_expiry(&self) -> Option<Instant> {
        Some(self.0.values().flatten().filter_map(|(_, since)| *since).min()? + Self::LINGER)
    }

    /// Adds to a pod's `ports` those that it had `before`, while they linger.
    fn carry_over(&mut self, before: &mut Self, pod: Key, ports: &mut Vec<InboundPort>) {
        let mut all = Vec::from_iter(ports.iter().map(|port| (port.clone(), None)));
        for (old, since) in before.0.remove(&pod).into_iter().flatten() {
            let since = since.unwrap_or_else(Instant::now);
            let is_asked_for = ports.iter().any(|new| new.service == old.service && new.port == old.port);
            if !is_asked_for && since.elapsed() < Self::LINGER {
                all.push((old, Some(since)));
            }
        }
        *ports = all.iter().map(|(port, _)| port.clone()).collect();
        self.0.insert(pod, all);
    }
}

impl Pods {
    pub fn read(reader: &Reader<'_>, inbound_ports: &mut InboundPorts, families: Families) -> Self {
        let mut pods = reader.for_part(Part::Pods, |reader| Self::in_any_order(reader, inbound_ports, families));
        // The order must not depend on which pods there are.
        pods.sidecars.sort_by(|(one, _), (other, _)| one.owner.cmp(&other.owner));
        pods
    }

    fn in_any_order(reader: &Reader<'_>, inbound_ports: &mut InboundPorts, families: Families) -> Self {
        let mut pods = Self::default();
        let mut before = std::mem::take(inbound_ports);
        let mut alike: BTreeMap<Caller, Vec<usize>> = BTreeMap::new();
        for pod in reader.find(&Kind::POD, None, IndexKey::BuiltIn) {
            match pod.label(names::PROXY) {
                _ if PodSummary::of(&pod).phase == Phase::Ended => {}
                Some(names::GATEWAY) => pods.gateways.entry(identity(&pod)).or_default().push(pod),
                Some(names::INJECTED) => {
                    let mut sidecar = sidecar(reader, &pod, families);
                    inbound_ports.carry_over(&mut before, pod.key(), &mut sidecar.inbound_ports);
                    for inbound in &sidecar.inbound_ports {
                        pods.inbound_ports.insert((pod.key().name, inbound.service.clone(), inbound.port));
                    }
                    let known = alike.entry(sidecar.caller.clone()).or_default();
                    match known.iter().find(|at| pods.sidecars[**at].0 == sidecar) {
                        Some(at) => pods.sidecars[*at].1.push(pod),
                        None => {
                            known.push(pods.sidecars.len());
                            pods.sidecars.push((sidecar, vec![pod]));
                        }
                    }
                }
                _ => {}
            }
        }
        pods
    }

    pub fn has_inbound_port(&self, pod: &str, service: &Key, port: u16) -> bool {
        self.inbound_ports.contains(&(pod.to_owned(), service.clone(), port))
    }

    /// The Services for which `other` knows of other pods with sidecars.
    pub fn services_unlike<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Key> {
        self.inbound_ports.symmetric_difference(&other.inbound_ports).map(|(_, service, _)| service)
    }

    /// The Services whose pods have sidecars.
    pub fn meshed(&self) -> BTreeSet<Key> {
        self.inbound_ports.iter().map(|(_, service, _)| service.clone()).collect()
    }
}

fn sidecar(reader: &Reader<'_>, pod: &Value, families: Families) -> Sidecar {
    let identity = identity(pod);
    // A canary's pods are the Service's too, though it is pinned.
    let services = reader.services_selecting(pod.namespace(), &pod.all_labels());
    let mut inbound_ports = Vec::new();
    for service in &services {
        for port in ports_of(service) {
            let target = match port.target.as_str() {
                Some(name) => PodSummary::of(pod).ports.get(name).map(|number| i64::from(*number)),
                None => port.target.as_i64(),
            };
            // A Service that led to the sidecar's own ports would let its callers pass for this pod.
            if let Some(Ok(target)) = target.map(u16::try_from)
                && !RESERVED_PORTS.contains(&target)
            {
                let own = SocketAddr::new(families.loopback(), target);
                inbound_ports.push(InboundPort::new(service.key(), port.number, None, vec![own]));
            }
        }
    }
    let owner = workload(reader, pod);
    let names = services.iter().map(|service| ObjectId::new(SERVICE, &service.key())).chain([owner.clone()]);
    Sidecar {
        caller: Caller::new(&identity, names),
        outbound: Some(OUTBOUND),
        inbound: Address::Tcp(INBOUND),
        calls: callees(pod).ok().flatten(),
        owner,
        identity,
        inbound_ports,
    }
}

/// A ReplicaSet stands for its Deployment, even while a release keeps it.
fn workload(reader: &Reader<'_>, pod: &Value) -> ObjectId {
    let id =
        |owned: &Value| controller_of(owned).map(|owner| ObjectId::new(&owner.kind, &pod.key().sibling(&owner.name)));
    let owner = id(pod).unwrap_or_else(|| pod.id());
    let set = (owner.kind == Kind::REPLICA_SET.name).then(|| reader.get(&Kind::REPLICA_SET, &owner.key)).flatten();
    match set.and_then(|set| id(&set)) {
        Some(config_map) if config_map.kind == Kind::CONFIG_MAP.name => {
            let config_map = reader.get(&Kind::CONFIG_MAP, &config_map.key).unwrap_or_default();
            let name = config_map["data"][names::WORKLOAD].as_str();
            name.map_or(owner, |name| ObjectId::new(DEPLOYMENT, &pod.key().sibling(name)))
        }
        found => found.unwrap_or(owner),
    }
}

/// Whether a pod that is not behind the Service has a sidecar that would route calls to it.
pub fn may_call(reader: &Reader<'_>, service: &Key) -> bool {
    // Most callers are near.
    let places = [Some(service.namespace.as_str()), None].into_iter();
    let pods = places.flat_map(|namespace| reader.each(&Kind::POD, namespace, IndexKey::BuiltIn));
    let mut injected = pods.filter(|pod| pod.label(names::PROXY) == Some(names::INJECTED));
    injected.any(|pod| sidecar(reader, &pod, Families::default()).may_call(service))
}

fn identity(pod: &Value) -> Identity {
    Identity(pod.key().sibling(&PodSummary::of(pod).account))
}
