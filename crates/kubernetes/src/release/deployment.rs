//! A Deployment with its ReplicaSets, wherever they are kept.

use laneway_api::{
    json::{Json, Labels},
    kind::Kind,
    meta::Key,
    status::Revision,
};
use laneway_routers::{GENERATED_KINDS, Objects};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    names,
    store::{FAILURE, IndexKey, REVISION, Reader},
    write::Write,
};

/// A Deployment with all that a release has made for it. It exists even if the Deployment is gone.
pub struct DeploymentView {
    pub key: Key,
    pub deployment: Option<Deployment>,
    /// The ConfigMap `laneway-DEPLOYMENT`, which owns the canary and every other generated object.
    pub config_map: Option<Value>,
    /// The ReplicaSets that the Deployment controls.
    pub own: Vec<ReplicaSet>,
    /// The ReplicaSets that Laneway has taken from the Deployment for now. The ConfigMap owns them meanwhile.
    pub parked: Vec<ReplicaSet>,
    pub canary: Option<ReplicaSet>,
    /// The Services, policies, budget and routers' objects that stay as long as the canary.
    pub supporting_objects: Vec<Value>,
    /// The generated objects that follow the route table, in the order in which they are safely deleted.
    pub overlays: Vec<Value>,
}

pub struct Deployment {
    pub object: Value,
    /// The revision of its template, which its pods do not run while it is held.
    pub desired: Revision,
    pub replicas: u32,
    pub paused: bool,
}

pub struct ReplicaSet {
    pub object: Value,
    pub revision: Revision,
    /// Its `spec.replicas`.
    pub wanted: u32,
    pub available: u32,
}

fn count(number: &Value) -> u32 {
    number.as_u64().and_then(|number| number.try_into().ok()).unwrap_or(0)
}

fn revision(object: &Value) -> Revision {
    Revision::deserialize(&object[REVISION]).unwrap_or(Revision { name: String::new(), images: Vec::new() })
}

pub fn is_going(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// Whether its controller's status describes its present spec.
pub fn is_observed(object: &Value) -> bool {
    object["status"]["observedGeneration"].as_i64() >= object["metadata"]["generation"].as_i64()
}

pub fn pod_labels(object: &Value) -> Labels {
    object["spec"]["template"]["metadata"]["labels"].labels()
}

pub fn controller_of(object: &Value) -> &Value {
    let mut owners = object["metadata"]["ownerReferences"].items().iter();
    owners.find(|owner| owner["controller"] == true).unwrap_or(&Value::Null)
}

/// The name of the ConfigMap that a generated object belongs to.
pub fn config_map_of(object: &Value) -> &str {
    object["metadata"]["annotations"][names::OWNER].text_or(controller_of(object)["name"].text())
}

/// The reference by which `owner` controls an object.
pub fn as_controller(owner: &Value) -> Value {
    let name = &owner["metadata"]["name"];
    let uid = &owner["metadata"]["uid"];
    let mut reference =
        json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true});
    if Kind::of(owner) == Kind::DEPLOYMENT {
        reference.put(&["blockOwnerDeletion"], true);
    }
    reference
}

impl DeploymentView {
    pub fn read(reader: &Reader<'_>, key: Key) -> Self {
        let config_map = names::config_map(&key.name);
        let owned = |kind: &Kind| reader.find(kind, Some(&key.namespace), IndexKey::OwnedBy(config_map.clone()));
        let routers = |kind: &Kind| reader.glance(kind, Some(&key.namespace), IndexKey::OwnedBy(config_map.clone())).1;
        let mut generated = Vec::from_iter(
            GENERATED_KINDS.iter().chain([&Kind::BUDGET]).flat_map(routers).chain(owned(&Kind::SERVICE)),
        );
        generated.extend(reader.policy_kinds().iter().flat_map(routers));
        generated.retain(|one| !is_going(one));
        let (overlays, supporting_objects) =
            generated.into_iter().partition(|one| one.label(names::GENERATED) == Some(names::ROUTE));
        let deployment = reader.get(&Kind::DEPLOYMENT, &key).filter(|object| !is_going(object));
        let mut workload = Self {
            deployment: deployment.map(|object| Deployment {
                desired: revision(&object),
                replicas: object["spec"].get("replicas").map_or(1, count),
                paused: object["spec"]["paused"] == true,
                object,
            }),
            config_map: reader.get(&Kind::CONFIG_MAP, &key.sibling(&config_map)).filter(|object| !is_going(object)),
            own: Vec::new(),
            parked: Vec::new(),
            canary: None,
            supporting_objects,
            overlays,
            key: key.clone(),
        };
        for object in owned(&Kind::REPLICA_SET).into_iter().filter(|object| !is_going(object)) {
            let owner = controller_of(&object).clone();
            let wanted = count(&object["spec"]["replicas"]);
            let available = count(&object["status"]["availableReplicas"]).min(wanted);
            let set = ReplicaSet { revision: revision(&object), wanted, available, object };
            // The label comes first, since a Deployment may adopt a canary that a restore has left without an owner.
            if set.object.label(names::GENERATED).is_some() {
                workload.canary = Some(set);
            } else if Kind::of(&owner) != Kind::DEPLOYMENT {
                workload.parked.push(set);
            } else if workload.deployment.as_ref().is_some_and(|deployment| owner["uid"] == deployment.uid()) {
                workload.own.push(set);
            }
        }
        workload
    }

    pub fn name(&self) -> &str {
        &self.key.name
    }

    /// What its edits are recorded under, on an object of this namespace.
    pub fn name_in(&self, namespace: &str) -> String {
        if namespace == self.key.namespace { self.key.name.clone() } else { self.name_elsewhere() }
    }

    pub fn name_elsewhere(&self) -> String {
        format!("{}@{}", self.key.name, self.key.namespace)
    }

    /// Those that are the Deployment's, whether or not it has them now.
    pub fn sets(&self) -> impl Iterator<Item = &ReplicaSet> {
        self.own.iter().chain(&self.parked)
    }

    pub fn active(&self) -> impl Iterator<Item = &ReplicaSet> {
        self.sets().filter(|set| set.wanted > 0)
    }

    pub fn set_of(&self, revision: &str) -> Option<&ReplicaSet> {
        self.sets().filter(|set| set.revision.name == revision).max_by_key(|set| (set.wanted, set.number()))
    }

    /// The one ReplicaSet that a held Deployment is left with. `stable` is the revision that is known to be proven.
    pub fn retained_set(&self, stable: Option<&str>) -> Option<&ReplicaSet> {
        // A Deployment that comes up from zero may have begun to fill the wrong ReplicaSet.
        let none_serves = self.own.iter().all(|set| set.available == 0);
        let proven = self.own.iter().filter(|set| Some(set.revision.name.as_str()) == stable);
        if let Some(set) = proven.filter(|set| set.wanted > 0 || none_serves).max_by_key(|set| set.wanted) {
            return Some(set);
        }
        let active = || self.own.iter().filter(|set| set.wanted > 0);
        if active().next().is_some() {
            // A hold has frozen a rolling update. It goes on to the newer version, if that works at all.
            let working = active().filter(|set| set.available > 0).max_by_key(|set| set.number());
            return working.or_else(|| active().min_by_key(|set| set.number()));
        }
        // An empty ReplicaSet gets the highest number just for matching the held template, so that one comes last.
        let held = self.deployment.as_ref().map(|deployment| &deployment.desired.name);
        self.own.iter().max_by_key(|set| (Some(&set.revision.name) != held, set.number()))
    }
}

impl Deployment {
    pub fn uid(&self) -> &str {
        self.object["metadata"]["uid"].text()
    }

    /// Paused by Laneway, rather than by its user.
    pub fn is_held(&self) -> bool {
        self.paused && self.object.label(names::HELD).is_some()
    }

    /// Whether its strategy says that two versions must never run at once.
    pub fn recreates(&self) -> bool {
        self.object["spec"]["strategy"]["type"] == "Recreate"
    }

    /// Whether its selector looks at this label.
    pub fn selects_by(&self, label: &str) -> bool {
        let selector = &self.object["spec"]["selector"];
        selector["matchLabels"].get(label).is_some()
            || selector["matchExpressions"].items().iter().any(|expression| expression["key"] == label)
    }

    /// Whether its status shows that its controller knows of `retained`, the only ReplicaSet that it has.
    pub fn has_noticed(&self, retained: Option<&ReplicaSet>) -> bool {
        let status = &self.object["status"];
        let counts_agree = match retained {
            Some(set) => set.available == 0 || count(&status["updatedReplicas"]) > 0,
            None => count(&status["replicas"]) == 0,
        };
        counts_agree && is_observed(&self.object)
    }

    pub fn hold(&self) -> Write {
        Write::patch(&self.object, json!({"metadata": {"labels": {names::HELD: "true"}}, "spec": {"paused": true}}))
    }

    /// It fails if another template has arrived meanwhile, which would roll out unchecked.
    pub fn resume(&self) -> Write {
        Write::patch(&self.object, json!({"metadata": {"labels": {names::HELD: null}}, "spec": {"paused": null}}))
    }
}

impl ReplicaSet {
    pub fn name(&self) -> &str {
        self.object["metadata"]["name"].text()
    }

    pub fn hash(&self) -> &str {
        self.object["spec"]["template"]["metadata"]["labels"][names::HASH].text()
    }

    /// Whether its pods have metadata that the Deployment's template lacks.
    pub fn is_patched(&self) -> bool {
        self.object.label(names::REVISION).is_some()
    }

    pub fn number(&self) -> u64 {
        self.object["metadata"]["annotations"][names::NUMBER].text().parse().unwrap_or(0)
    }

    /// Why it cannot make its pods.
    pub fn failure(&self) -> Option<String> {
        self.object["status"][FAILURE].as_str().map(str::to_owned)
    }

    /// Whether it has no pod left but those that are terminating.
    pub fn is_empty(&self) -> bool {
        self.wanted == 0 && is_observed(&self.object) && count(&self.object["status"]["replicas"]) == 0
    }

    pub fn scale(&self, replicas: u32) -> Write {
        Write::patch(&self.object, json!({"spec": {"replicas": replicas}}))
    }

    /// The patch that gives it to another controller.
    pub fn transfer(&self, to: &Value) -> Value {
        let others = self.object["metadata"]["ownerReferences"].items().iter().filter(|one| one["controller"] != true);
        json!({"metadata": {"ownerReferences": Vec::from_iter(others.cloned().chain([as_controller(to)]))}})
    }

    pub fn give(&self, to: &Value) -> Write {
        Write::patch(&self.object, self.transfer(to))
    }
}
