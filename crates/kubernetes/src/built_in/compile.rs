//! From a cluster's objects to each proxy's model.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use laneway_api::{
    gateway::{self, CLASS},
    json::Json,
    kind::Kind,
    meta::{Key, ObjectId},
    policy::{self, AuthenticationPolicy, EntryRef},
    problem::{Problem, Reason},
    route,
};
use laneway_routers::Objects;
use laneway_routing::{
    keys::Keys,
    proxy::{Proxy, Site, Topology, Trials},
};
use serde_json::{Value, json};

use super::{
    Families,
    gather::{self, Declared, is_route, listeners_of, targets_of, topology_of},
    inputs::{Inputs, RouteInput, RouteInputs},
    pods::{InboundPorts, Pods},
    policy_inputs::{Attached, PolicyInputs},
    routes::Routes,
    sealed::{Sealer, sealed_key},
    served::{ServiceStates, Tables},
    status::{ACCEPTED, holds},
    versions::{Choice, Version, choose, last_good, version},
};
use crate::store::{IndexKey, Reader};

/// Each proxy's model, and all that it was made from.
#[derive(Default)]
pub struct Compiled {
    /// As the cluster has them.
    pub(super) declared: Declared,
    pub(super) routes: Routes,
    /// The Services that sidecars, splits and policies need, whatever the routes name.
    pub(super) standing_services: BTreeSet<Key>,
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

/// What is needed to read routes, pods and Services.
pub struct Reading<'a> {
    pub reader: &'a Reader<'a>,
    pub memory: &'a mut Memory,
    /// Of the publication that is being made.
    pub number: u64,
    /// The installation's namespaces, or none for all.
    pub watched: &'a [String],
    pub families: Families,
}

pub struct Compiler<'a> {
    pub reading: Reading<'a>,
    pub secret: &'a dyn Fn(&Key) -> Option<Value>,
    pub attached: Attached<'a>,
    /// Has a topology's keys fetched, and gives all that are known. Nothing, if none is ever fetched.
    pub keys: &'a mut dyn FnMut(&Topology) -> Option<Keys>,
    pub domain: &'a str,
    pub sealer: Option<&'a Sealer>,
}

pub fn by_object(problems: Vec<Problem>) -> BTreeMap<ObjectId, Vec<Problem>> {
    let problems = BTreeSet::from_iter(problems).into_iter();
    problems.filter_map(|problem| Some((problem.object.clone()?, problem))).into_group_map().into_iter().collect()
}

impl Compiler<'_> {
    pub fn compile(mut self, Inputs { declared, routes }: Inputs, tables: Tables<'_>) -> Compiled {
        let Reading { reader, families, number, .. } = self.reading;
        let pods = Pods::read(reader, &mut self.reading.memory.inbound_ports, families);
        let standing_services = gather::called(reader, &pods);
        let mut compiled = Compiled { declared, pods, standing_services, ..Compiled::default() };
        let in_force = self.choose_versions(&mut compiled, &routes);
        compiled.standing_services.extend(in_force.iter().flat_map(gather::services_of));
        for (id, route) in routes {
            self.reading.read_route(&mut compiled, &id, Some(route.object()));
        }
        let services = BTreeSet::from_iter(compiled.routes.services().chain(&compiled.standing_services).cloned());

        let trials = &mut self.reading.memory.trials;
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

        served.read(reader, pods, &services, trials, number, tables);
        topology.note_plain_pods(|key, port| served.has_plain_pod(key, port));
        let released = BTreeSet::from_iter(served.overlays().map(|overlay| &overlay.release));
        trials.retain(|id| choices.contains_key(id) || released.contains(id));

        let mut left_out = Vec::new();
        *gateways = topology.proxies(&served.overlays_with_routes(), &mut left_out);
        if !pods.sidecars.is_empty() {
            let all = served.overlays().cloned().collect_vec();
            sidecars.extend(pods.sidecars.iter().map(|(sidecar, _)| topology.sidecar(sidecar, &all, &mut left_out)));
        }
        for proxy in gateways.iter_mut().chain(sidecars) {
            proxy.has_ipv6 = families.has_ipv6();
        }
        Compiled { left_out: by_object(left_out), ..compiled }
    }

    /// Tries the latest version of each declared object, and falls back where that has a fault. Returns the versions in
    /// force.
    fn choose_versions(&mut self, compiled: &mut Compiled, routes: &RouteInputs) -> Vec<Value> {
        let Reading { reader, number, .. } = self.reading;
        let mut latest = compiled.declared.values().map(|object| version(object, &compiled.declared)).collect_vec();
        let unread = self.reading.memory.policy_inputs.read_specifications(&mut latest, self.attached);
        // Other objects are held against the operations that will be in force.
        let mut tried = latest.clone();
        for version in &mut tried {
            if unread.iter().any(|problem| problem.object == Some(version.id()))
                && let Some(good) = last_good(reader, &self.reading.memory.trials, version, version)
            {
                *version = good;
            }
        }
        let mut problems = self.read_topology(compiled, &tried, routes);
        if problems.iter().any(|problem| problem.reason == Reason::Loop) {
            // The edit that closes a loop is to blame, however old its split is.
            let mut by_edit = tried.clone();
            let versions = by_edit.iter_mut().zip(compiled.declared.values());
            for (version, _) in versions.filter(|(_, live)| !holds(live, ACCEPTED)) {
                version.remove(&["metadata", "creationTimestamp"]);
            }
            problems = self.read_topology(compiled, &by_edit, routes);
        }
        compiled.problems = by_object([problems, unread].concat());
        let trials = &mut self.reading.memory.trials;
        let mut in_force = Vec::new();
        for ((id, live), latest) in compiled.declared.iter().zip(&latest) {
            let problems = compiled.problems.get(id).map_or(&[][..], Vec::as_slice);
            let choice = choose(last_good(reader, trials, live, latest), trials, number, latest, problems);
            if let Some(refusal) = &choice.refusal {
                compiled.problems.entry(id.clone()).or_default().push(refusal.clone());
            }
            in_force.extend(choice.object());
            compiled.choices.insert(id.clone(), choice);
        }
        if in_force != tried {
            self.read_topology(compiled, &in_force, routes);
        }
        in_force
    }

    /// Gives `compiled` the topology of these versions, with the certificates, keys and routes that they need.
    fn read_topology(&mut self, compiled: &mut Compiled, versions: &[Value], routes: &RouteInputs) -> Vec<Problem> {
        let reader = self.reading.reader;
        let mut all = versions.to_vec();
        let secrets = BTreeSet::from_iter(all.iter().flat_map(gather::secrets_of));
        for live in secrets.iter().filter_map(self.secret) {
            let choice = self.choose_certificate(&live);
            all.extend(choice.object());
            compiled.choices.insert(live.id(), choice);
        }
        let open = |key: &Key| self.sealer?.open(reader, key);
        let unsupplied = self.reading.memory.policy_inputs.fill_in(&mut all, self.attached, &open);
        all.extend(self.targeted_routes(compiled, versions, routes));
        let (topology, manifests, mut problems) = topology_of(reader, &all, &compiled.standing_services, self.domain);
        problems.retain(|problem| !problem.object.as_ref().is_some_and(is_route));
        if let Some(keys) = (self.keys)(&topology) {
            problems.extend(topology.policies.key_problems(&keys));
            compiled.keys = keys;
        }
        compiled.topology = topology;
        compiled.authentications = manifests.authentications;
        [problems, unsupplied].concat()
    }

    /// The routes that these policies name, as they will be in force.
    fn targeted_routes(&mut self, compiled: &mut Compiled, policies: &[Value], routes: &RouteInputs) -> Vec<Value> {
        let Reading { reader, watched, .. } = self.reading;
        let mut targets = BTreeSet::new();
        for policy in policies {
            for (_, reference) in targets_of(policy) {
                let target = policy::target_of(&policy.key(), &reference);
                let Key { namespace, name } = target.key.clone();
                // Its problem says so, if a Service that is missing has the name of a route.
                if reference.kind.is_none()
                    && reader.find(&Kind::SERVICE, Some(&namespace), IndexKey::Declared(name)).is_empty()
                {
                    targets.extend(route::KINDS.map(|kind| ObjectId::new(kind, &target.key)));
                }
                targets.extend(is_route(&target).then_some(target));
            }
        }
        let (mut scratch, ..) = topology_of(reader, [], &BTreeSet::new(), self.domain);
        let live = targets.iter().filter_map(|id| routes.get(id)).map(RouteInput::object);
        let carried = live.filter(|route| gather::is_carried(route, &compiled.declared, watched));
        let in_force =
            carried.filter_map(|route| self.reading.add_route(&mut scratch, &route).choice.object()).collect();
        compiled.routes.targeted.extend(targets);
        in_force
    }

    fn choose_certificate(&mut self, secret: &Value) -> Choice {
        let Reading { reader, number, .. } = self.reading;
        let trials = &mut self.reading.memory.trials;
        let fault = gateway::Secret::read(secret).key_pair().err().map(|invalid| invalid.at("data"));
        let latest = version(secret, &Declared::new());
        let sealed = || {
            let key = sealed_key(secret.namespace(), &secret.id());
            let stored: Value = self.sealer?.open(reader, &key)?.parse().ok()?;
            (stored.uid() == secret.uid()).then_some(stored)
        };
        let good = last_good(reader, trials, secret, &latest).or_else(sealed);
        let mut choice = choose(good, trials, number, &latest, fault.as_slice());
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
        reading: Reading {
            reader,
            memory: &mut Memory::default(),
            number: 0,
            watched: &[],
            families: Families::default(),
        },
        secret: &secret,
        attached: &attached,
        keys: &mut |_| None,
        domain: Site::USUAL_DOMAIN,
        sealer: None,
    };
    compiler.compile(Inputs::read(reader, &[]), tables)
}

impl Compiled {
    /// What it was made from, with each route as it was then.
    pub(super) fn into_inputs(self) -> Inputs {
        let routes = self.routes.into_latest().map(|(id, latest)| (id, RouteInput::Remembered(latest)));
        Inputs { routes: routes.collect(), declared: self.declared }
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
