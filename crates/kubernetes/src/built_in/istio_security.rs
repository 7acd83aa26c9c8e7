//! AuthenticationPolicies on Istio: objects of their own, which follow each edit and each new key.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use laneway_api::{
    digest::digest,
    json::Json,
    kind::Kind,
    matching::SERVICE,
    meta::{Key, ObjectId, Ref},
    policy::{self, Issuer},
    problem::{Problem, Reason},
};
use laneway_routers::{Guarded, Mesh, Objects, SECURITY_KINDS};
use laneway_routing::{keys::KeyAddress, proxy::ports_of};
use serde_json::{Value, json};

use super::{Compiled, gather::targets_of, generated, pools, versions::Choice};
use crate::{
    edit::unedited,
    model::{
        owners::{as_controller, controller_of},
        remove_rest, service,
    },
    names,
    store::{Access, IndexKey, Reader},
    write::Write,
};

/// What has become of a policy that Istio is to carry.
#[derive(Default)]
pub struct OnIstio {
    pub problems: Vec<Problem>,
    pub objects: Vec<ObjectId>,
    /// Whether they are all as they should be.
    pub is_written: bool,
}

impl OnIstio {
    fn refuse(&mut self, field: &str, message: &str, remedy: &str) {
        self.problems.push(Problem::new(field, message, remedy).because(Reason::NoRouter));
    }
}

struct Rendering<'a> {
    reader: &'a Reader<'a>,
    compiled: &'a Compiled,
    /// Those that nothing has claimed yet.
    existing: BTreeMap<ObjectId, Value>,
    /// The policy that has each feature of each target, and the name of its object.
    taken: BTreeMap<(String, Kind), (ObjectId, String)>,
    writes: Vec<Write>,
}

pub fn render(reader: &Reader<'_>, compiled: &Compiled) -> (BTreeMap<ObjectId, OnIstio>, Vec<Write>) {
    let found = SECURITY_KINDS.map(|kind| reader.glance(&kind, None, IndexKey::BuiltIn));
    let has_istio = found.iter().all(|(access, _)| *access == Access::Ready);
    let namespaces = |object: &Value| reader.look_up(&Kind::NAMESPACE, &Key::new("", object.namespace())).0;
    let existing = found.into_iter().flat_map(|(_, all)| all).map(|object| (object.id(), object)).collect();
    let mut rendering = Rendering { reader, compiled, existing, taken: BTreeMap::new(), writes: Vec::new() };
    let policies = compiled.declared.values().filter(|object| object["kind"] == policy::AUTHENTICATION);
    let mut outcomes = BTreeMap::new();
    let mut unsettled = BTreeSet::new();
    for live in policies.sorted_by_key(|object| object.created()) {
        let in_force = compiled.choices.get(&live.id()).and_then(Choice::object);
        let in_force = in_force.as_ref().unwrap_or(live);
        let spec = &in_force["spec"];
        let is_asked = spec["router"] == "Istio";
        let can_carry = match Mesh::of(&live.key(), reader) {
            Mesh::Sidecars => true,
            Mesh::Tunnel | Mesh::Waypoint => spec["jwt"].items().is_empty(),
            Mesh::Outside => false,
        };
        if !is_asked && (spec["router"] == "Laneway" || !has_istio || !can_carry) {
            continue;
        }
        let mut outcome = OnIstio::default();
        let before = rendering.writes.len();
        if has_istio {
            for (field, target) in targets_of(in_force) {
                if policy::target_of(&live.key(), &target).kind == SERVICE {
                    rendering.guard(live, &field, &target, &mut outcome);
                } else if is_asked {
                    outcome.refuse(&field, "on Istio a policy is bound to Services", "name those behind it");
                }
            }
        } else {
            outcome.refuse("spec.router", "the cluster lacks Istio's kinds of policy", "install Istio");
        }
        if rendering.writes.len() > before {
            unsettled.insert(live.id());
        } else {
            outcome.is_written = outcome.problems.is_empty() && !outcome.objects.is_empty();
        }
        outcomes.insert(live.id(), outcome);
    }
    // What takes the place of an object is made before that goes, and nothing goes for what cannot be seen.
    let may_go = |old: &&Value| has_istio && namespaces(old) == Access::Ready && !unsettled.contains(&owner_of(old));
    rendering.writes.extend(rendering.existing.values().filter(may_go).map(Write::delete));
    (outcomes, rendering.writes)
}

fn owner_of(object: &Value) -> ObjectId {
    ObjectId::new(policy::AUTHENTICATION, &object.key().sibling(&controller_of(object).unwrap_or_default().name))
}

impl Rendering<'_> {
    fn pods(&self, service: &Value, target: &Ref) -> Option<Guarded<'_>> {
        let key = service.key();
        let mut ports = ports_of(service);
        ports.retain(|port| target.section_name.as_ref().map_or(port.http, |name| port.name == name.as_str()));
        let own = ports.iter().map(|port| match port.target.as_u64() {
            Some(number) => Vec::from_iter(u16::try_from(number)),
            None => pools::addresses(self.reader, &key, port).iter().map(|found| found.address.port()).collect(),
        });
        // Until each named port is known, all are guarded.
        let own: Option<Vec<Vec<u16>>> = own.map(|numbers| Some(numbers).filter(|all| !all.is_empty())).collect();
        Some(Guarded {
            selector: Some(service::selector(&unedited(service))).filter(|labels| !labels.is_empty())?,
            ports: own.into_iter().flatten().flatten().sorted().dedup().collect(),
            is_narrowed: target.section_name.is_some(),
            api: self.compiled.topology.policies.api_of(&key).ok().map(|api| &**api),
        })
    }

    fn guard(&mut self, live: &Value, field: &str, target: &Ref, outcome: &mut OnIstio) {
        let id = live.id();
        let compiled = self.compiled;
        let Some(service) = self.reader.get(&Kind::SERVICE, &id.key.sibling(&target.name)) else { return };
        let Some(pods) = self.pods(&service, target) else {
            let message = "the Service has no selector, by which Istio would find its pods";
            return outcome.refuse(field, message, "give it one");
        };
        let keys = |issuer: &Issuer| {
            let fetched =
                KeyAddress::of(&id.key.namespace, issuer).and_then(|(at, _)| compiled.keys.get(&at)?.keys.clone());
            fetched.or_else(|| issuer.jwks.inline.as_ref()?.parse().ok()).unwrap_or_default()
        };
        let mut specs = None;
        if let Some(usable) = compiled.authentications.get(&id.key) {
            let is_ambient = matches!(Mesh::of(&service.key(), self.reader), Mesh::Tunnel | Mesh::Waypoint);
            if is_ambient && !usable.spec.issuers().is_empty() {
                let message = "in ambient mode Istio checks no token at the pods, and a waypoint can be passed by";
                let remedy =
                    "use `router: Laneway` with its gateway or sidecars, or give the namespace Istio's sidecars";
                outcome.refuse("spec.jwt", message, remedy);
            } else {
                specs = pods.render(&usable.spec, keys).map_err(|problem| outcome.problems.push(problem)).ok();
            }
        }
        let (closed_kind, closed) = pods.closed();
        let stem: String = id.key.name.chars().take(200).collect();
        let suffix = digest(&(&id.key.name, &target.name, &target.section_name));
        let key = id.key.sibling(&format!("laneway-{stem}-{suffix}").replace(".-", "-"));
        let Some(specs) = specs else {
            // The last good objects stay. With none, everything is denied.
            let kept =
                SECURITY_KINDS.iter().filter_map(|kind| self.existing.remove(&ObjectId::new(&kind.name, &key))).count();
            if kept == 0 {
                self.provide(live, &closed_kind, &key, closed);
            }
            return;
        };
        for (kind, spec) in specs {
            // Of the PeerAuthentications that select a pod, Istio reads the oldest alone.
            let section = if kind == Kind::PEER_AUTHENTICATION { None } else { target.section_name.as_ref() };
            let place = format!("{}/{section:?}", service.key());
            let (first, name) =
                self.taken.entry((place, kind.clone())).or_insert((id.clone(), key.name.clone())).clone();
            if name == key.name {
                outcome.objects.push(self.provide(live, &kind, &key, spec));
            } else if live["spec"]["router"] == "Istio" || kind == Kind::PEER_AUTHENTICATION {
                let message = format!("{first} is bound to it for the same purpose, and comes first");
                outcome.problems.push(Problem::new(field, message, "join the two").because(Reason::Conflicted));
            }
        }
    }

    fn provide(&mut self, policy: &Value, kind: &Kind, key: &Key, mut spec: Value) -> ObjectId {
        let id = ObjectId::new(&kind.name, key);
        match self.existing.remove(&id) {
            Some(actual) if actual["spec"] == spec => {}
            Some(actual) => {
                remove_rest(&mut spec, &actual["spec"]);
                self.writes.push(Write::patch(&actual, json!({"spec": spec})));
            }
            None => {
                let object = generated::object(kind, key, names::POLICY, as_controller(policy), json!({"spec": spec}));
                self.writes.push(Write::Create(object));
            }
        }
        id
    }
}
