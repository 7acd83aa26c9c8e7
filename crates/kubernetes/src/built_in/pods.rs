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
    envoy::{INBOUND, OUTBOUND},
};
use crate::{
    edit::unedited,
    model::{
        deployment::template,
        owners::{as_controller, controller_of},
        pod::{Phase, PodSummary},
        service::selects,
    },
    names,
    store::{IndexKey, Reader},
};

#[derive(Default)]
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

/// What a Deployment's pods would be, if they ask for a sidecar.
pub fn pod_of(deployment: &Value) -> Option<Value> {
    let mut pod = template(deployment).clone();
    pod.label(names::SIDECAR).filter(|asked| *asked == "true" && Kind::of(deployment) == Kind::DEPLOYMENT)?;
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

    fn carry_over(&mut self, before: &mut Self, pod: Key, inbound_ports: &mut Vec<InboundPort>) {
        let is_left =
            |old: &InboundPort| inbound_ports.iter().all(|new| (&new.service, new.port) != (&old.service, old.port));
        let left = before.0.remove(&pod).into_iter().flatten().filter(|(old, _)| is_left(old));
        let left = left.map(|(inbound_port, since)| (inbound_port, since.unwrap_or_else(Instant::now)));
        let left = left
            .filter(|(_, since)| since.elapsed() < Self::LINGER)
            .map(|(inbound_port, since)| (inbound_port, Some(since)));
        let all = Vec::from_iter(inbound_ports.iter().map(|inbound_port| (inbound_port.clone(), None)).chain(left));
        *inbound_ports = all.iter().map(|(inbound_port, _)| inbound_port.clone()).collect();
        self.0.insert(pod, all);
    }
}

impl Pods {
    pub fn read(reader: &Reader<'_>, inbound_ports: &mut InboundPorts, families: Families) -> Self {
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
                    pods.inbound_ports.extend(
                        sidecar
                            .inbound_ports
                            .iter()
                            .map(|inbound_port| (pod.key().name, inbound_port.service.clone(), inbound_port.port)),
                    );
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

    /// The Services whose pods have sidecars.
    pub fn meshed(&self) -> BTreeSet<Key> {
        self.inbound_ports.iter().map(|(_, service, _)| service.clone()).collect()
    }
}

fn sidecar(reader: &Reader<'_>, pod: &Value, families: Families) -> Sidecar {
    let identity = identity(pod);
    let key = pod.key();
    let labels = pod.all_labels();
    let starting = |(name, value): (&String, &String)| {
        reader.find(&Kind::SERVICE, Some(&key.namespace), IndexKey::Selecting(name.clone(), value.clone()))
    };
    // A canary's pods are the Service's too, though it is pinned.
    let is_its = |service: &Value| service.label(names::GENERATED).is_none() && selects(&unedited(service), &labels);
    let services = Vec::from_iter(labels.iter().flat_map(starting).filter(is_its));
    let mut inbound_ports = Vec::new();
    for (service, port) in services.iter().flat_map(|one| ports_of(one).into_iter().map(|port| (one.key(), port))) {
        let target = match port.target.as_str() {
            Some(name) => PodSummary::of(pod).ports.get(name).map(|number| i64::from(*number)),
            None => port.target.as_i64(),
        };
        let target = target.and_then(|number| u16::try_from(number).ok());
        // A Service that led to the sidecar's own ports would let its callers pass for this pod.
        let target = target.filter(|target| !super::RESERVED_PORTS.contains(target));
        let own = target.map(|target| SocketAddr::new(families.loopback(), target));
        inbound_ports.extend(own.map(|own| InboundPort::new(service, port.number, None, vec![own])));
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
            config_map["data"][names::WORKLOAD]
                .as_str()
                .map_or(owner, |name| ObjectId::new(DEPLOYMENT, &pod.key().sibling(name)))
        }
        found => found.unwrap_or(owner),
    }
}

/// Whether a pod that is not behind the Service has a sidecar that would route calls to it.
pub fn may_call(reader: &Reader<'_>, service: &Key) -> bool {
    // Most callers are near.
    [Some(service.namespace.as_str()), None].into_iter().any(|namespace| {
        let mut pods = reader.find(&Kind::POD, namespace, IndexKey::BuiltIn).into_iter();
        pods.any(|pod| {
            pod.label(names::PROXY) == Some(names::INJECTED)
                && sidecar(reader, &pod, Families::default()).may_call(service)
        })
    })
}

fn identity(pod: &Value) -> Identity {
    Identity(pod.key().sibling(&PodSummary::of(pod).account))
}
