//! From a cluster's objects to each proxy's model.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
};

use itertools::Itertools;
use laneway_api::{
    gateway::{self, CLASS},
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
    gather::{self, Declared, is_release, listeners_of, targets_of, topology_of},
    pods::{InboundPorts, Pods},
    policy_inputs::{Attached, PolicyInputs},
    sealed::{Sealer, sealed_key},
    served::{Changes, ServiceStates, Tables},
    status::{ACCEPTED, holds},
    versions::{Choice, Version, choose, last_good, version},
};
use crate::store::Reader;

/// Each proxy's model, and all that it was made from.
#[derive(Default)]
pub struct Compiled {
    /// As the cluster has them.
    pub(super) declared: Declared,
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

/// What one compilation leaves for the next.
#[derive(Default)]
pub struct Memory {
    pub trials: Trials<Version>,
    pub policy_inputs: PolicyInputs,
    pub inbound_ports: InboundPorts,
}

pub struct Compiler<'a> {
    pub reader: &'a Reader<'a>,
    pub memory: &'a mut Memory,
    /// Of the publication that is being made.
    pub number: u64,
    pub secret: &'a dyn Fn(&Key) -> Option<Value>,
    pub attached: Attached<'a>,
    /// Has a topology's keys fetched, and gives all that are known. Nothing, if none is ever fetched.
    pub keys: &'a mut dyn FnMut(&Topology) -> Option<Keys>,
    pub domain: &'a str,
    pub families: Families,
    pub sealer: Option<&'a Sealer>,
}

fn by_object(problems: Vec<Problem>) -> BTreeMap<ObjectId, Vec<Problem>> {
    let problems = BTreeSet::from_iter(problems).into_iter();
    problems.filter_map(|problem| Some((problem.object.clone()?, problem))).into_group_map().into_iter().collect()
}

impl Compiler<'_> {
    pub fn compile(mut self, declared: Declared, tables: Tables<'_>) -> Compiled {
        let reader = self.reader;
        let pods = Pods::read(reader, &mut self.memory.inbound_ports, self.families);
        let mut services = gather::called(reader, &pods);
        let mut compiled = Compiled { declared, pods, ..Compiled::default() };
        let in_force = self.choose_versions(&mut compiled, &services);
        services.extend(in_force.iter().flat_map(|version| gather::services_of(version)));

        let Compiled { declared, choices, problems, topology, pods, served, gateways, sidecars, .. } = &mut compiled;
        for (sidecar, _) in &pods.sidecars {
            topology.add_sidecar(sidecar);
        }
        for (id, live) in declared.iter() {
            if id.kind == gateway::KIND {
                problems.entry(id.clone()).or_default().extend(refused_secrets(live, choices));
            } else if policy::KINDS.contains(&id.kind.as_str()) {
                if choices.get(id).is_some_and(|choice| !choice.is_latest) {
                    topology.policies.close_targets_of(live);
                }
                for problem in problems.get_mut(id).into_iter().flatten() {
                    blame_the_router(reader, live, problem);
                }
            }
        }

        served.read(reader, pods, &services, &mut self.memory.trials, self.number, tables);
        topology.note_plain_pods(|key, port| served.has_plain_pod(key, port));
        let released = BTreeSet::from_iter(served.overlays().map(|overlay| &overlay.release));
        self.memory.trials.retain(|id| choices.contains_key(id) || released.contains(id));

        let overlays = served.overlays().cloned().collect_vec();
        let mut left_out = Vec::new();
        *gateways = topology.proxies(&overlays, &mut left_out);
        sidecars.extend(pods.sidecars.iter().map(|(sidecar, _)| topology.sidecar(sidecar, &overlays, &mut left_out)));
        for proxy in gateways.iter_mut().chain(sidecars) {
            proxy.has_ipv6 = self.families.has_ipv6();
        }
        Compiled { left_out: by_object(left_out), ..compiled }
    }

    /// Tries the latest version of each object, and falls back where that has a fault. Returns the versions in force.
    fn choose_versions(&mut self, compiled: &mut Compiled, called: &BTreeSet<Key>) -> Vec<Version> {
        let mut latest = compiled.declared.values().map(|object| version(object, &compiled.declared)).collect_vec();
        let unread = self.memory.policy_inputs.read_specifications(&mut latest, self.attached);
        // Other objects are held against the operations that will be in force.
        let mut tried = latest.clone();
        for version in &mut tried {
            if unread.iter().any(|problem| problem.object == Some(version.id()))
                && let Some(good) = last_good(self.reader, &self.memory.trials, version, version)
            {
                *version = good;
            }
        }
        let mut problems = self.read_topology(compiled, &tried, called);
        if problems.iter().any(|problem| problem.reason == Reason::Loop) {
            // The edit that closes a loop is to blame, however old its split is.
            let mut by_edit = tried.clone();
            let versions = by_edit.iter_mut().zip(compiled.declared.values());
            for (version, _) in versions.filter(|(_, live)| !holds(live, ACCEPTED)) {
                Version::make_mut(version).remove(&["metadata", "creationTimestamp"]);
            }
            problems = self.read_topology(compiled, &by_edit, called);
        }
        compiled.problems = by_object([problems, unread].concat());
        let mut in_force = Vec::new();
        for ((id, live), latest) in compiled.declared.iter().zip(&latest) {
            let problems = compiled.problems.get(id).map_or(&[][..], Vec::as_slice);
            let good = last_good(self.reader, &self.memory.trials, live, latest);
            let choice = choose(good, &mut self.memory.trials, self.number, latest, problems);
            if let Some(refusal) = &choice.refusal {
                compiled.problems.entry(id.clone()).or_default().push(refusal.clone());
            }
            in_force.extend(choice.in_force.clone());
            compiled.choices.insert(id.clone(), choice);
        }
        if in_force != tried {
            self.read_topology(compiled, &in_force, called);
        }
        in_force
    }

    /// Gives `compiled` the topology of these versions, with the certificates and keys that they need.
    fn read_topology(&mut self, compiled: &mut Compiled, versions: &[Version], called: &BTreeSet<Key>) -> Vec<Problem> {
        let mut all = versions.to_vec();
        let secrets = BTreeSet::from_iter(all.iter().flat_map(|version| gather::secrets_of(version)));
        for live in secrets.iter().filter_map(self.secret) {
            let choice = self.choose_certificate(&live);
            all.extend(choice.in_force.clone());
            compiled.choices.insert(live.id(), choice);
        }
        let open = |key: &Key| self.sealer?.open(self.reader, key);
        let unsupplied = self.memory.policy_inputs.fill_in(&mut all, self.attached, &open);
        let (topology, manifests, mut problems) =
            topology_of(self.reader, all.iter().map(Version::as_ref), called, self.domain);
        if let Some(keys) = (self.keys)(&topology) {
            problems.extend(topology.policies.key_problems(&keys));
            compiled.keys = keys;
        }
        compiled.topology = topology;
        compiled.authentications = manifests.authentications;
        [problems, unsupplied].concat()
    }

    fn choose_certificate(&mut self, secret: &Value) -> Choice {
        let fault = gateway::Secret::read(secret).key_pair().err().map(|invalid| invalid.at("data"));
        let latest = version(secret, &Declared::new());
        let sealed = || {
            let key = sealed_key(secret.namespace(), &secret.id());
            let stored: Value = self.sealer?.open(self.reader, &key)?.parse().ok()?;
            (stored.uid() == secret.uid()).then(|| Version::new(stored))
        };
        let good = last_good(self.reader, &self.memory.trials, secret, &latest).or_else(sealed);
        let mut choice = choose(good, &mut self.memory.trials, self.number, &latest, fault.as_slice());
        if !choice.is_latest {
            choice.refusal = choice.refusal.or(fault);
        }
        choice
    }
}

/// A target that the built-in router lacks may be another router's.
fn blame_the_router(reader: &Reader<'_>, policy: &Value, problem: &mut Problem) {
    if problem.reason == Reason::TargetNotFound
        && let Some((_, target)) = targets_of(policy).find(|(field, _)| problem.field == format!("{field}.name"))
        && let kind = Kind::new(laneway_api::GATEWAY_GROUP, target.kind_or(""))
        && let Some(theirs) = reader.glance_at(&kind, &policy.key().sibling(&target.name))
        && (kind != Kind::GATEWAY || !gateway::has_our_class(&theirs))
    {
        let message = format!("{} is not in force on the built-in router, and no other can carry this", theirs.id());
        let remedy = format!("use a Gateway of the class `{CLASS}`, or bind the policy to a Service that has sidecars");
        *problem = Problem { message, remedy, reason: Reason::NoRouter, ..problem.clone() };
    }
}

/// A Secret has no status, so its listeners say what Envoy said.
fn refused_secrets(gateway: &Value, choices: &BTreeMap<ObjectId, Choice>) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (field, listener) in listeners_of(gateway) {
        for key in gather::secrets_of(&json!({"metadata": gateway["metadata"], "spec": listener})) {
            let secret = ObjectId::new(gateway::SECRET, &key);
            if let Some(Choice { refusal: Some(refusal), .. }) = choices.get(&secret) {
                let problem = Problem::new("tls", format!("{secret}: {}", refusal.message), &refusal.remedy);
                problems.push(problem.under(&field).because(Reason::InvalidCertificateRef));
            }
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
    let attached = |kind: &Kind, namespace: &str, entry: &EntryRef| {
        // It reads as a key set, and as a certificate.
        let text =
            r#"{"keys": [{"kty": "oct", "k": "AA"}], "": "-----BEGIN CERTIFICATE----- -----END CERTIFICATE-----"}"#;
        let stand_in = || json!({"stringData": {entry.key.as_deref().unwrap_or("any"): text}});
        reader.get(kind, &Key::new(namespace, entry.name.as_str())).or((*kind == Kind::SECRET).then(stand_in))
    };
    let compiler = Compiler {
        reader,
        memory: &mut Memory::default(),
        number: 0,
        secret: &secret,
        attached: &attached,
        keys: &mut |_| None,
        domain: Site::USUAL_DOMAIN,
        families: Families::default(),
        sealer: None,
    };
    compiler.compile(gather::declared(reader, |_| true), tables)
}

impl Compiled {
    /// Takes in the releases and endpoints of some Services. Nothing, if more than their routes may have changed.
    pub(super) fn follow(
        &mut self,
        reader: &Reader<'_>,
        services: &BTreeSet<Key>,
        trials: &mut Trials<Version>,
        number: u64,
    ) -> Option<Changes> {
        let changes = self.served.read(reader, &self.pods, services, trials, number, &|_| None);
        if changes.are_wide || self.topology.has_other_plain_pods(|key, port| self.served.has_plain_pod(key, port)) {
            return None;
        }
        if changes.rerouted.is_empty() {
            return Some(changes);
        }
        // An empty table only tells sidecars of its Service.
        let has_routes = |overlay: &&Overlay| !overlay.table.entries.is_empty() || overlay.table.hop.is_some();
        let overlays = self.served.overlays().filter(has_routes).cloned().collect_vec();
        let mut left_out = Vec::new();
        for proxy in &mut self.gateways {
            self.topology.rebuild_hosts(proxy, &overlays, &changes.rerouted, &mut left_out);
        }
        let all = LazyCell::new(|| self.served.overlays().cloned().collect_vec());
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

    pub(super) fn proxies(&self) -> impl Iterator<Item = &Proxy> {
        self.gateways.iter().chain(&self.sidecars)
    }

    /// The policies that some route, inbound port or listener has.
    pub(super) fn carried_policies(&self) -> BTreeSet<&ObjectId> {
        self.proxies().flat_map(Proxy::route_policies).flat_map(|route_policy| &route_policy.policies).collect()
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
        let remedy = format!("route to its targets from a Gateway of the class `{CLASS}`, or give them sidecars");
        let warning = |(id, _): (&ObjectId, &Value)| {
            let istio = if id.kind == policy::AUTHENTICATION { " but Istio" } else { "" };
            let message = format!("no proxy of Laneway's here has it, and no other router{istio} enforces it");
            Problem::new("spec.targetRefs", message, &remedy).warning().of(id)
        };
        idle.map(warning).collect()
    }

    /// The sidecar of a pod that `service` selects.
    pub fn sidecar_of(&self, service: &Key) -> Option<&Proxy> {
        let index = self.pods.sidecars.iter().position(|(sidecar, _)| {
            sidecar.owner.key == *service || sidecar.inbound_ports.iter().any(|port| port.service == *service)
        })?;
        self.sidecars.get(index)
    }
}
