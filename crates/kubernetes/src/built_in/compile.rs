//! From a cluster's objects to each proxy's model.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
};

use laneway_api::{
    gateway,
    json::Json,
    kind::Kind,
    meta::{Key, ObjectId},
    policy::{self, AuthenticationPolicy, EntryRef},
    problem::{Problem, Reason},
};
use laneway_routers::Objects;
use laneway_routing::{
    keys::Keys,
    proxy::{Overlay, Proxy, Route, Site, Topology, Trials},
};
use serde_json::{Value, json};

use super::{
    Families,
    gather::{self, is_release, topology_of},
    pods::{InboundPorts, Pods},
    policy_inputs::{Attached, PolicyInputs},
    sealed::{Sealer, sealed_key},
    served::{Changes, ServiceStates, Tables},
    status::{ACCEPTED, holds},
    versions::{Choice, Version, choose, last_good, version},
};
use crate::store::{IndexKey, Reader};

pub struct Compiled {
    /// As the cluster has them.
    pub(super) declared: BTreeMap<ObjectId, Value>,
    pub(super) choices: BTreeMap<ObjectId, Choice>,
    /// Of each object as it was last written.
    pub problems: BTreeMap<ObjectId, Vec<Problem>>,
    /// What could not be laid over a route that is in force.
    pub left_out: BTreeMap<ObjectId, Vec<Problem>>,
    pub(super) topology: Topology,
    /// As they are in force, with their keys inline.
    pub(super) authentications: BTreeMap<Key, AuthenticationPolicy>,
    pub(super) keys: Keys,
    pub(super) pods: Pods,
    pub(super) served: ServiceStates,
    pub gateways: Vec<Proxy>,
    /// In the order of `pods.sidecars`.
    pub sidecars: Vec<Proxy>,
}

pub struct Inputs<'a> {
    pub reader: &'a Reader<'a>,
    pub declared: BTreeMap<ObjectId, Value>,
    pub secret: &'a dyn Fn(&Key) -> Option<Value>,
    pub attached: Attached<'a>,
    pub policy_inputs: &'a mut PolicyInputs,
    /// Has a topology's keys fetched, and gives all that are known. Nothing, if none is ever fetched.
    pub keys: &'a mut dyn FnMut(&Topology) -> Option<Keys>,
    pub domain: &'a str,
    pub families: Families,
    pub sealer: Option<&'a Sealer>,
    pub inbound_ports: &'a mut InboundPorts,
}

fn by_object(problems: Vec<Problem>) -> BTreeMap<ObjectId, Vec<Problem>> {
    let mut all: BTreeMap<ObjectId, Vec<Problem>> = BTreeMap::new();
    for problem in BTreeSet::from_iter(problems) {
        if let Some(id) = problem.object.clone() {
            all.entry(id).or_default().push(problem);
        }
    }
    all
}

pub fn compile(inputs: Inputs<'_>, trials: &mut Trials<Version>, number: u64, tables: Tables<'_>) -> Compiled {
    let Inputs { reader, declared, secret, attached, policy_inputs, keys, domain, families, inbound_ports, sealer } =
        inputs;
    let open = |key: &Key| sealer?.open(reader, key);
    let pods = Pods::read(reader, inbound_ports, families);
    let called = gather::called(reader, &pods);
    let mut choices = BTreeMap::new();
    let mut latest = Vec::from_iter(declared.values().map(|object| version(object, &declared)));
    let unread = policy_inputs.read_specifications(&mut latest, attached);
    let mut build = |versions: &[Version], choices: &mut BTreeMap<ObjectId, Choice>, trials: &mut Trials<Version>| {
        let mut objects = versions.to_vec();
        for live in
            BTreeSet::from_iter(versions.iter().flat_map(|one| gather::secrets_of(one))).iter().filter_map(secret)
        {
            let faults =
                Vec::from_iter(gateway::Secret::read(&live).key_pair().err().map(|invalid| invalid.at("data")));
            let latest = version(&live, &declared);
            let sealed = || {
                let stored: Value = open(&sealed_key(&live.key().namespace, &live.id()))?.parse().ok()?;
                (stored.uid() == live.uid()).then(|| Version::new(stored))
            };
            let good = last_good(reader, trials, &live, &latest).or_else(sealed);
            let mut choice = choose(good, trials, number, (&live, &latest), &faults);
            if !choice.is_latest {
                choice.refusal = choice.refusal.or(faults.into_iter().next());
            }
            objects.extend(choice.in_force.clone());
            choices.insert(live.id(), choice);
        }
        let unsupplied = policy_inputs.fill_in(&mut objects, attached, &open);
        let (topology, manifests, mut problems) =
            topology_of(reader, objects.iter().map(Version::as_ref), &called, domain);
        let keys = keys(&topology);
        problems.extend(keys.iter().flat_map(|keys| topology.key_problems(keys)).chain(unsupplied));
        ((topology, manifests.authentications, keys.unwrap_or_default()), problems)
    };
    // Other objects are held against the operations that will be in force.
    let usable = |version: &Version| {
        let is_unread = unread.iter().any(|problem| problem.object == Some(version.id()));
        is_unread.then(|| last_good(reader, trials, version, version)).flatten().unwrap_or_else(|| version.clone())
    };
    let tried = Vec::from_iter(latest.iter().map(usable));
    let (mut built, mut problems) = build(&tried, &mut choices, trials);
    if problems.iter().any(|problem| problem.reason == Reason::Loop) {
        // The edit that closes a loop is to blame, however old its split is.
        let mut by_edit = tried.clone();
        for (version, _) in by_edit.iter_mut().zip(declared.values()).filter(|(_, live)| !holds(live, ACCEPTED)) {
            Version::make_mut(version).remove(&["metadata", "creationTimestamp"]);
        }
        (built, problems) = build(&by_edit, &mut choices, trials);
    }
    let mut problems = by_object([problems, unread].concat());
    let mut in_force = Vec::new();
    for ((id, live), latest) in declared.iter().zip(&latest) {
        let good = last_good(reader, trials, live, latest);
        let choice = choose(good, trials, number, (live, latest), problems.get(id).map_or(&[], Vec::as_slice));
        choice.refusal.iter().for_each(|refusal| problems.entry(id.clone()).or_default().push(refusal.clone()));
        in_force.extend(choice.in_force.clone());
        choices.insert(id.clone(), choice);
    }
    if in_force != tried {
        built = build(&in_force, &mut choices, trials).0;
    }
    let (mut topology, authentications, keys) = built;
    pods.sidecars.iter().for_each(|(sidecar, _)| topology.add_sidecar(sidecar));
    for (id, live) in declared.iter().filter(|(id, _)| policy::KINDS.contains(&id.kind.as_str())) {
        if choices.get(id).is_some_and(|choice| !choice.is_latest) {
            topology.close_targets_of(live);
        }
        problems.get_mut(id).into_iter().flatten().for_each(|problem| blame_the_router(reader, live, problem));
    }
    for (id, gateway) in declared.iter().filter(|(id, _)| id.kind == gateway::KIND) {
        problems.entry(id.clone()).or_default().extend(refused_secrets(gateway, &choices));
    }

    let mut services = called.clone();
    services.extend(in_force.iter().flat_map(|one| gather::services_of(one)));
    drop((latest, tried));
    let mut served = ServiceStates::default();
    served.read((reader, &pods), &services, (trials, number), tables);
    topology.note_plain_pods(|key, port| served.has_plain_pod(key, port));
    let released = BTreeSet::from_iter(served.overlays().map(|overlay| &overlay.release));
    trials.retain(|id| choices.contains_key(id) || released.contains(id));
    let overlays = Vec::from_iter(served.overlays().cloned());
    let mut left_out = Vec::new();
    let mut gateways = topology.proxies(&overlays, &mut left_out);
    let sidecars = pods.sidecars.iter().map(|(one, _)| topology.sidecar(one, &overlays, &mut left_out));
    let mut sidecars = Vec::from_iter(sidecars);
    gateways.iter_mut().chain(&mut sidecars).for_each(|proxy| proxy.has_ipv6 = families.has_ipv6());
    let left_out = by_object(left_out);
    Compiled {
        declared,
        choices,
        problems,
        left_out,
        topology,
        authentications,
        keys,
        pods,
        served,
        gateways,
        sidecars,
    }
}

/// A target that the built-in router lacks may be another router's.
fn blame_the_router(reader: &Reader<'_>, policy: &Value, problem: &mut Problem) {
    if problem.reason != Reason::TargetNotFound {
        return;
    }
    let mut targets = policy["spec"]["targetRefs"].items().iter().enumerate();
    let named = targets.find(|(index, _)| problem.field == format!("spec.targetRefs[{index}].name"));
    let Some((_, target)) = named else { return };
    let kind = Kind::new(laneway_api::GATEWAY_GROUP, target["kind"].text());
    let found =
        reader.glance(&kind, Some(&policy.key().namespace), IndexKey::Named(target["name"].text().to_owned())).1;
    if let Some(theirs) =
        found.first().filter(|one| kind != Kind::GATEWAY || one["spec"]["gatewayClassName"] != gateway::CLASS)
    {
        let message = format!("{} is not in force on the built-in router, and no other can carry this", theirs.id());
        let remedy = format!(
            "use a Gateway of the class `{}`, or bind the policy to a Service that has sidecars",
            gateway::CLASS
        );
        *problem = Problem { message, remedy, reason: Reason::NoRouter, ..problem.clone() };
    }
}

/// A Secret has no status, so its listeners say what Envoy said.
fn refused_secrets(gateway: &Value, choices: &BTreeMap<ObjectId, Choice>) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (index, listener) in gateway["spec"]["listeners"].items().iter().enumerate() {
        for key in gather::secrets_of(&json!({"metadata": gateway["metadata"], "spec": listener})) {
            let secret = ObjectId::new(gateway::SECRET, &key);
            let refusal = choices.get(&secret).and_then(|choice| choice.refusal.as_ref());
            problems.extend(refusal.map(|refusal| {
                let message = format!("{secret}: {}", refusal.message);
                Problem::new(format!("spec.listeners[{index}].tls"), message, &refusal.remedy)
                    .because(Reason::InvalidCertificateRef)
            }));
        }
    }
    problems
}

/// For someone who may not read Secrets, so each is taken to be good.
pub fn preview(reader: &Reader<'_>, tables: Tables<'_>) -> Compiled {
    let secret = |key: &Key| {
        reader.get(&Kind::SECRET, key).filter(|secret| secret["data"].is_object()).or_else(|| {
            // The first line of a PEM block, for each.
            let data = json!({"tls.crt": "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0t", "tls.key": "LS0tLS1CRUdJTiBQUklWQVRFIEtFWS0tLS0t"});
            Some(json!({"apiVersion": "v1", "kind": gateway::SECRET, "metadata": {"name": key.name, "namespace": key.namespace}, "data": data}))
        })
    };
    let declared = gather::declared(reader, |_| true);
    let inbound_ports = &mut InboundPorts::default();
    let attached = |kind: &Kind, namespace: &str, entry: &EntryRef| {
        // It reads as a key set, and as a certificate.
        let text =
            r#"{"keys": [{"kty": "oct", "k": "AA"}], "": "-----BEGIN CERTIFICATE----- -----END CERTIFICATE-----"}"#;
        let stand_in = || json!({"stringData": {entry.key.as_deref().unwrap_or("any"): text}});
        reader.get(kind, &Key::new(namespace, entry.name.as_str())).or((*kind == Kind::SECRET).then(stand_in))
    };
    let attached = &attached;
    let policy_inputs = &mut PolicyInputs::default();
    let keys = &mut |_: &Topology| None;
    let inputs = Inputs {
        reader,
        declared,
        secret: &secret,
        attached,
        policy_inputs,
        keys,
        domain: Site::USUAL_DOMAIN,
        families: Families::default(),
        inbound_ports,
        sealer: None,
    };
    compile(inputs, &mut Trials::default(), 0, tables)
}

impl Compiled {
    /// Takes in the releases and endpoints of some Services. Nothing, if more than their routes may have changed.
    pub(super) fn follow(
        &mut self,
        reader: &Reader<'_>,
        services: &BTreeSet<Key>,
        trials: (&mut Trials<Version>, u64),
    ) -> Option<Changes> {
        let changes = self.served.read((reader, &self.pods), services, trials, &|_| None);
        if changes.are_wide || self.topology.has_other_plain_pods(|key, port| self.served.has_plain_pod(key, port)) {
            return None;
        }
        if changes.rerouted.is_empty() {
            return Some(changes);
        }
        // An empty table only tells sidecars of its Service.
        let has_routes = |overlay: &&Overlay| !overlay.table.entries.is_empty() || overlay.table.hop.is_some();
        let overlays = Vec::from_iter(self.served.overlays().filter(has_routes).cloned());
        let mut left_out = Vec::new();
        for proxy in &mut self.gateways {
            self.topology.rebuild_hosts(proxy, &overlays, &changes.rerouted, &mut left_out);
        }
        let all = LazyCell::new(|| Vec::from_iter(self.served.overlays().cloned()));
        for (proxy, (sidecar, _)) in self.sidecars.iter_mut().zip(&self.pods.sidecars) {
            if proxy.routes().flat_map(Route::upstreams).any(|upstream| changes.rerouted.contains(&upstream.service)) {
                *proxy = Proxy { has_ipv6: proxy.has_ipv6, ..self.topology.sidecar(sidecar, &all, &mut left_out) };
            }
        }
        // Only all hosts together can say that a release's problem is gone, perhaps by another's end, and statuses tell of the others.
        let is_known = |problem: &Problem| {
            problem.object.as_ref().and_then(|id| self.left_out.get(id)).is_some_and(|known| known.contains(problem))
        };
        let had_any = self.left_out.keys().any(is_release);
        (!had_any && left_out.iter().all(is_known)).then_some(changes)
    }

    /// The policies that some route, inbound port or listener has.
    pub(super) fn carried_policies(&self) -> BTreeSet<&ObjectId> {
        self.gateways
            .iter()
            .chain(&self.sidecars)
            .flat_map(Proxy::route_policies)
            .flat_map(|route_policy| &route_policy.policies)
            .collect()
    }

    /// A warning for each sound policy that none of these proxies has.
    pub fn uncarried(&self) -> Vec<Problem> {
        let policies = self.carried_policies();
        let idle = self.declared.iter().filter(|(id, object)| {
            [policy::AUTHENTICATION, policy::QUOTA].contains(&id.kind.as_str())
                && object["spec"]["router"] != "Istio"
                && !policies.contains(id)
                && self.problems.get(id).is_none_or(Vec::is_empty)
        });
        let remedy =
            format!("route to its targets from a Gateway of the class `{}`, or give them sidecars", gateway::CLASS);
        let warning = |(id, _): (&ObjectId, &Value)| {
            let istio = if id.kind == policy::AUTHENTICATION { " but Istio" } else { "" };
            let message = format!("no proxy of Laneway's here has it, and no other router{istio} enforces it");
            Problem::new("spec.targetRefs", message, &remedy).warning().of(id)
        };
        idle.map(warning).collect()
    }

    /// The sidecar of a pod that `service` selects.
    pub fn sidecar_of(&self, service: &Key) -> Option<&Proxy> {
        let selects = |(_, (sidecar, _)): &(&Proxy, &(laneway_routing::proxy::Sidecar, Vec<Value>))| {
            sidecar.inbound_ports.iter().any(|inbound_port| inbound_port.service == *service)
                || sidecar.owner.key == *service
        };
        self.sidecars.iter().zip(&self.pods.sidecars).find(selects).map(|(proxy, _)| proxy)
    }
}
