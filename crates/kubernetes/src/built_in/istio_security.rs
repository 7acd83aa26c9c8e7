//! AuthenticationPolicies on Istio: objects of their own, which follow each edit and each new key.

use std::collections::{BTreeMap, BTreeSet};

use laneway_api::{
    digest::digest,
    json::Json,
    kind::Kind,
    matching::SERVICE,
    meta::{ObjectId, Ref},
    policy::{self, Issuer},
    problem::{Problem, Reason},
};
use laneway_routers::{Guarded, Mesh, Objects, SECURITY_KINDS};
use laneway_routing::{keys::KeyAddress, proxy::ports_of};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Compiled, pools};
use crate::{
    cluster::resource,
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
    let namespaces =
        |object: &Value| reader.glance(&Kind::NAMESPACE, Some(""), IndexKey::Named(object.key().namespace)).0;
    let existing = found.into_iter().flat_map(|(_, all)| all).map(|one| (one.id(), one)).collect();
    let mut rendering = Rendering { reader, compiled, existing, taken: BTreeMap::new(), writes: Vec::new() };
    let mut policies = Vec::from_iter(compiled.declared.values().filter(|one| one["kind"] == policy::AUTHENTICATION));
    policies.sort_by_key(|one| one.created());
    let mut outcomes = BTreeMap::new();
    let mut unsettled = BTreeSet::new();
    for live in policies {
        let in_force = compiled.choices.get(&live.id()).and_then(|choice| choice.in_force.as_deref());
        let spec = &in_force.unwrap_or(live)["spec"];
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
        let targets = if has_istio { spec["targetRefs"].items() } else { &[] };
        for (index, target) in targets.iter().enumerate() {
            let Ok(target) = Ref::deserialize(target) else { continue };
            let field = format!("spec.targetRefs[{index}]");
            if policy::target_of(&live.key(), &target).kind == SERVICE {
                rendering.guard(live, (&field, &target), &mut outcome);
            } else if is_asked {
                let problem = Problem::new(field, "on Istio a policy is bound to Services", "name those behind it");
                outcome.problems.push(problem.because(Reason::NoRouter));
            }
        }
        if !has_istio {
            let problem = Problem::new("spec.router", "the cluster lacks Istio's kinds of policy", "install Istio");
            outcome.problems.push(problem.because(Reason::NoRouter));
        }
        if rendering.writes.len() > before {
            unsettled.insert(live.id());
        }
        outcome.is_written =
            rendering.writes.len() == before && outcome.problems.is_empty() && !outcome.objects.is_empty();
        outcomes.insert(live.id(), outcome);
    }
    // What takes the place of an object is made before that goes, and nothing goes for what cannot be seen.
    let may_go = |one: &&Value| has_istio && namespaces(one) == Access::Ready && !unsettled.contains(&owner_of(one));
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
            ports: BTreeSet::from_iter(own.unwrap_or_default().concat()).into_iter().collect(),
            is_narrowed: target.section_name.is_some(),
            api: self.compiled.topology.api_of(&key).ok().map(|api| &**api),
        })
    }

    fn guard(&mut self, live: &Value, (field, target): (&str, &Ref), outcome: &mut OnIstio) {
        let id = live.id();
        let compiled = self.compiled;
        let Some(service) = self.reader.get(&Kind::SERVICE, &id.key.sibling(&target.name)) else { return };
        let Some(pods) = self.pods(&service, target) else {
            let problem =
                Problem::new(field, "the Service has no selector, by which Istio would find its pods", "give it one");
            return outcome.problems.push(problem.because(Reason::NoRouter));
        };
        let keys = |issuer: &Issuer| {
            let fetched =
                KeyAddress::of(&id.key.namespace, issuer).and_then(|(at, _)| compiled.keys.get(&at)?.keys.clone());
            fetched.or_else(|| issuer.jwks.inline.as_ref()?.parse().ok()).unwrap_or_default()
        };
        let usable = compiled.authentications.get(&id.key).map(|one| {
            let is_ambient = matches!(Mesh::of(&service.key(), self.reader), Mesh::Tunnel | Mesh::Waypoint);
            if is_ambient && !one.spec.issuers().is_empty() {
                let message = "in ambient mode Istio checks no token at the pods, and a waypoint can be passed by";
                let remedy =
                    "use `router: Laneway` with its gateway or sidecars, or give the namespace Istio's sidecars";
                return Err(Problem::new("spec.jwt", message, remedy).because(Reason::NoRouter));
            }
            pods.render(&one.spec, keys)
        });
        let specs = usable.transpose().unwrap_or_else(|problem| {
            outcome.problems.push(problem);
            None
        });
        let closed = pods.closed();
        let stem: String = id.key.name.chars().take(200).collect();
        let key = id.key.sibling(
            &format!("laneway-{stem}-{}", digest(&(&id.key.name, &target.name, &target.section_name)))
                .replace(".-", "-"),
        );
        let Some(specs) = specs else {
            // The last good objects stay. With none, everything is denied.
            let kept =
                SECURITY_KINDS.iter().filter_map(|kind| self.existing.remove(&ObjectId::new(&kind.name, &key))).count();
            if kept == 0 {
                self.provide(live, &key.name, closed);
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
                outcome.objects.push(self.provide(live, &key.name, (kind, spec)));
            } else if live["spec"]["router"] == "Istio" || kind == Kind::PEER_AUTHENTICATION {
                let message = format!("{first} is bound to it for the same purpose, and comes first");
                outcome.problems.push(Problem::new(field, message, "join the two").because(Reason::Conflicted));
            }
        }
    }

    fn provide(&mut self, policy: &Value, name: &str, (kind, mut spec): (Kind, Value)) -> ObjectId {
        let id = ObjectId::new(&kind.name, &policy.key().sibling(name));
        match self.existing.remove(&id) {
            Some(actual) if actual["spec"] == spec => {}
            Some(actual) => {
                remove_rest(&mut spec, &actual["spec"]);
                self.writes.push(Write::patch(&actual, json!({"spec": spec})));
            }
            None => {
                let labels = json!({names::GENERATED: names::POLICY});
                let metadata = json!({"name": name, "namespace": id.key.namespace, "labels": labels, "ownerReferences": [as_controller(policy)]});
                let api_version = resource(&kind).api_version;
                self.writes.push(Write::Create(
                    json!({"apiVersion": api_version, "kind": kind.name, "metadata": metadata, "spec": spec}),
                ));
            }
        }
        id
    }
}
