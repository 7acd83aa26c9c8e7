//! What the user declared for the built-in router, and how its objects refer to each other.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use laneway_api::{
    GATEWAY_GROUP, GROUP,
    decode::{at_most, decode, repeats},
    gateway::{self, GatewayRef, GrantSpec},
    json::{Json, Labels},
    kind::Kind,
    matching::SERVICE,
    meta::{Key, Object, ObjectId},
    problem::{Problem, Reason, suggest},
    route::{self, ParentRef, RouteSpec},
    standing, workload,
};
use laneway_manifest::Manifests;
use serde_json::{Value, json};

use super::{
    Listener, Proxy, Sidecar, Split, Upstream,
    access::Guard,
    policy::{Mesh, Policies},
    rule::Rule,
    services::Service,
};

/// Where the objects are meant to run.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Site {
    #[default]
    Local,
    /// With its DNS domain. There, an object with a fault is set aside alone.
    Cluster(String),
}

impl Site {
    pub const USUAL_DOMAIN: &str = "cluster.local";
}

/// It is the same whatever is being released.
#[derive(Clone, Debug, Default)]
pub struct Topology {
    pub(super) site: Site,
    pub(super) gateways: BTreeMap<Key, Vec<Listener>>,
    pub(super) routes: BTreeMap<ObjectId, UserRoute>,
    pub(super) services: BTreeMap<Key, Service>,
    /// By destination, in the order in which they are tried.
    pub(super) splits: BTreeMap<Key, Vec<Split>>,
    pub(super) guards: Vec<Guard>,
    pub(super) policies: Policies,
    pub(super) mesh: Mesh,
    pub(super) namespaces: BTreeMap<String, Labels>,
    grants: Vec<(String, GrantSpec)>,
}

#[derive(Clone, Debug)]
pub(super) struct UserRoute {
    pub created: Option<Timestamp>,
    pub rules: Vec<Rule>,
}

impl Topology {
    pub fn read(manifests: &Manifests, site: Site, problems: &mut Vec<Problem>) -> Self {
        let mut topology = Self { site, ..Self::default() };
        let workloads = manifests.ids().filter(|id| id.kind == workload::KIND);
        topology.services.extend(workloads.map(|id| (id.key.clone(), Service::default())));
        for object in manifests.others() {
            if Kind::of(object) == Kind::NAMESPACE {
                topology.namespaces.insert(object.key().name, object["metadata"]["labels"].labels());
            } else if Kind::of(object) == Kind::SERVICE && !topology.is_local() {
                topology.services.insert(object.key(), Service::of(object));
            }
        }
        let of_kind = |kind: &'static str| manifests.foreign().iter().filter(move |(id, _)| id.kind == kind);
        let mut report =
            |id: &ObjectId, found: Vec<Problem>| problems.extend(found.into_iter().map(|problem| problem.of(id)));
        for (id, object) in of_kind(gateway::GRANT) {
            match decode::<Object<GrantSpec>>(object) {
                Ok(grant) => topology.grants.push((id.key.namespace.clone(), grant.spec)),
                Err(found) => report(id, found),
            }
        }
        let mut ours = BTreeSet::new();
        for (id, object) in of_kind(gateway::KIND) {
            if object["spec"]["gatewayClassName"].text_or(gateway::CLASS) == gateway::CLASS {
                ours.insert(&id.key);
                let added = decode(object).map(|gateway| topology.add_gateway(manifests, &gateway));
                report(id, added.unwrap_or_else(|found| found));
            }
        }
        for (id, object) in manifests.foreign() {
            let parents = object["spec"]["parentRefs"].items().iter();
            let parents: Vec<Option<Key>> =
                parents.map(|parent| decode::<ParentRef>(parent).ok()?.gateway(&id.key)).collect();
            let elsewhere =
                |parent: &Key| !ours.contains(parent) && manifests.has(&ObjectId::new(gateway::KIND, parent));
            let concerns_us = match topology.site {
                Site::Cluster(_) => parents.iter().flatten().any(|parent| ours.contains(parent)),
                Site::Local if ours.is_empty() && topology.services.is_empty() => false,
                Site::Local => parents.is_empty() || !parents.iter().all(|one| one.as_ref().is_some_and(elsewhere)),
            };
            match id.kind.as_str() {
                route::HTTP | route::GRPC if concerns_us => report(id, topology.add_route(manifests, object)),
                gateway::KIND | gateway::GRANT | gateway::SECRET | "GatewayClass" | route::HTTP | route::GRPC => {}
                kind if concerns_us => {
                    let message = format!("the built-in router does not carry {kind}");
                    report(id, vec![Problem::new("kind", message, "remove the object")]);
                }
                _ => {}
            }
        }
        topology.add_policies(manifests, problems);
        topology.add_splits(manifests, problems);
        topology.add_guards(manifests, problems);
        let sidecars = manifests.workloads.values().filter_map(|workload| topology.sidecar_of(workload));
        Vec::from_iter(sidecars).iter().for_each(|sidecar| topology.add_sidecar(sidecar));
        topology
    }

    /// Every sidecar must be known before any proxy is built, as it spares its callers their checks.
    pub fn add_sidecar(&mut self, sidecar: &Sidecar) {
        self.mesh.add(&sidecar.inbound_ports);
    }

    /// Where only some pods have a sidecar, callers go on checking.
    pub fn note_plain_pods(&mut self, has_one: impl Fn(&Key, u16) -> bool) {
        self.mesh.partial = self.with_plain_pods(has_one);
    }

    /// Whether that has changed since it was noted.
    pub fn has_other_plain_pods(&self, has_one: impl Fn(&Key, u16) -> bool) -> bool {
        self.mesh.partial != self.with_plain_pods(has_one)
    }

    fn with_plain_pods(&self, has_one: impl Fn(&Key, u16) -> bool) -> BTreeSet<(Key, u16)> {
        let served = self.mesh.served().filter(|_| !self.policies.is_empty());
        served.filter(|(service, port)| has_one(service, *port)).cloned().collect()
    }

    pub(super) fn with_strict(&self, proxy: Proxy) -> Proxy {
        Proxy { strict: self.strict_among(proxy.routes().flat_map(|route| route.upstreams())), ..proxy }
    }

    pub(super) fn strict_among<'a>(&self, upstreams: impl Iterator<Item = &'a Upstream>) -> BTreeSet<(Key, u16)> {
        let reached = BTreeSet::from_iter(upstreams.map(|one| (one.service.clone(), one.port)));
        reached.into_iter().filter(|one| self.is_strict(one)).collect()
    }

    pub(super) fn is_local(&self) -> bool {
        self.site == Site::Local
    }

    pub fn has_route(&self, id: &ObjectId) -> bool {
        self.routes.contains_key(id)
    }

    /// The object of `kind` that `reference` names, if `referrer` may use it.
    pub(super) fn permitted(&self, referrer: &ObjectId, reference: &GatewayRef, kind: &str) -> Result<Key, Problem> {
        if !["", "core"].contains(&reference.group.as_str())
            || reference.kind.as_deref().is_some_and(|given| given != kind)
        {
            let message = format!("only a {kind} can be named here");
            return Err(Problem::new("kind", message, "leave out `kind` and `group`").because(Reason::InvalidKind));
        }
        let key = reference.key(&referrer.key);
        let group = if referrer.kind == standing::SPLIT { GROUP } else { GATEWAY_GROUP };
        let granted = self.grants.iter().any(|(namespace, grant)| {
            let from = grant.from.iter().any(|from| {
                (from.group.as_str(), &from.kind, from.namespace.as_str())
                    == (group, &referrer.kind, &referrer.key.namespace)
            });
            let to = grant.to.iter().any(|to| {
                to.group.is_empty() && to.kind == kind && to.name.as_deref().is_none_or(|name| name == key.name)
            });
            *namespace == key.namespace && from && to
        });
        if key.namespace != referrer.key.namespace && !granted {
            let remedy = format!("add a ReferenceGrant in `{}` from {} to {kind}", key.namespace, referrer.kind);
            let problem = Problem::new("namespace", "nothing permits this reference across namespaces", remedy);
            return Err(problem.because(Reason::RefNotPermitted));
        }
        Ok(key)
    }

    /// The port that `number` stands for.
    pub(super) fn port(&self, key: &Key, number: Option<u16>) -> Result<u16, Problem> {
        self.service(key)?.port(number).ok_or_else(|| {
            let number = number.map_or("that is given".to_owned(), |number| number.to_string());
            Problem::new("port", format!("the Service {key} has no TCP port {number}"), "give one of its ports")
                .because(Reason::BackendNotFound)
        })
    }

    pub(super) fn service(&self, key: &Key) -> Result<&Service, Problem> {
        self.services.get(key).ok_or_else(|| {
            // A cluster's topology has only the Services that something names.
            let known = self.services.keys().filter(|known| known.namespace == key.namespace && self.is_local());
            let remedy = suggest(&key.name, known.map(|known| known.name.as_str()), "add it");
            let kind = if self.is_local() { workload::KIND } else { SERVICE };
            Problem::new("name", format!("there is no {kind} {key}"), remedy).because(Reason::BackendNotFound)
        })
    }

    pub(super) fn read_rule(&self, route: &ObjectId, written: &Value, problems: &mut Vec<Problem>) -> Option<Rule> {
        let resolve = |reference: &GatewayRef| {
            let key = self.permitted(route, reference, SERVICE)?;
            self.port(&key, reference.port.map(u16::from)).map(|port| (key, port))
        };
        Rule::read(written, route.kind == route::GRPC, &resolve, problems)
    }

    /// Adds the route unless it has a fault of its own, and attaches it to those of its Gateways that are known.
    pub fn add_route(&mut self, manifests: &Manifests, object: &Value) -> Vec<Problem> {
        let route: Object<RouteSpec> = match decode(object) {
            Ok(route) => route,
            Err(problems) => return problems,
        };
        let id = route.id();
        let written = route.spec.rules.clone().unwrap_or_else(|| vec![json!({})]);
        let mut problems = Vec::from_iter(at_most(16, "spec.hostnames", &route.spec.hostnames));
        let mut rules = Vec::new();
        for (index, rule) in written.iter().enumerate() {
            let mut found = Vec::new();
            rules.extend(self.read_rule(&id, rule, &mut found));
            problems.extend(found.into_iter().map(|problem| problem.under(&format!("spec.rules[{index}]"))));
        }
        for index in repeats(written.iter().enumerate().map(|(index, rule)| rule["name"].as_str().ok_or(index))) {
            let field = format!("spec.rules[{index}].name");
            problems.push(Problem::new(field, "an earlier rule has this name", "rename one"));
        }
        if route.spec.parent_refs.is_empty() {
            problems.push(Problem::new("spec", "the route is attached to no Gateway", "add `parentRefs`"));
        }
        let is_sound = problems.iter().all(|problem| !problem.is_error() || problem.reason.is_reference());
        for (index, parent) in route.spec.parent_refs.iter().enumerate() {
            let problem = self.attach(manifests, &route, parent).err();
            problems.extend(problem.map(|problem| problem.under(&format!("spec.parentRefs[{index}]"))));
        }
        if is_sound {
            self.routes.insert(id, UserRoute { created: route.metadata.creation_timestamp, rules });
        }
        problems
    }
}

/// A reference whose `name` leads nowhere.
pub fn missing(manifests: &Manifests, id: &ObjectId) -> Problem {
    let remedy = suggest(&id.key.name, manifests.names(&id.kind, &id.key.namespace), "add it");
    Problem::new("name", format!("there is no {id}"), remedy)
}

/// Those that are sound in themselves, the oldest first. Files have no age, and go by name.
pub(super) fn by_age<Spec>(
    all: &BTreeMap<Key, Object<Spec>>,
    check: fn(&Spec, &str) -> Vec<Problem>,
) -> Vec<&Object<Spec>> {
    let mut sound = Vec::from_iter(all.values().filter(|one| check(&one.spec, &one.metadata.namespace).is_empty()));
    sound.sort_by_key(|one| (one.metadata.creation_timestamp.is_none(), one.metadata.creation_timestamp));
    sound
}
