//! Narrowing the Services that would otherwise take in both versions.

use laneway_api::{
    json::{Json, Labels},
    kind::Kind,
    status::{Stage, Version},
};
use serde_json::Value;

use super::{
    ReleaseView,
    deployment::{DeploymentView, ReplicaSet, pod_labels},
};
use crate::{
    edit::{Edit, Record, selects, unedited},
    names,
    store::IndexKey,
};

pub struct Pin {
    pub object: Value,
    pub edit: Edit,
    /// For a Service, the ReplicaSet whose pods alone it is to reach.
    pub set: Option<String>,
}

/// Without the hash, so that only a selector that takes in every version fits.
pub fn shared(mut labels: Labels) -> Labels {
    labels.remove(names::HASH);
    labels
}

pub fn opts_out(service: &Value) -> bool {
    service["metadata"]["annotations"][names::PIN] == "false"
}

impl ReleaseView<'_> {
    /// The ReplicaSet that a pin to stable leads to.
    pub(super) fn stable_set<'f>(&self, workload: &'f DeploymentView) -> Option<&'f ReplicaSet> {
        // Pods of another revision have taken over only if a write got past the webhook. A pin would then lead nowhere.
        let known = self.known_stable(workload)?;
        let is_handing_over = self.stage(workload) == Some(Stage::HandingOver);
        let retained_set = self.retained_set(workload).filter(|retained_set| retained_set.revision.name == known);
        retained_set.or_else(|| workload.set_of(known).filter(|set| set.wanted > 0 || is_handing_over))
    }

    pub(super) fn pins(&self, workload: &DeploymentView) -> Vec<Pin> {
        let (Some(hash), Some(stage)) = (self.canary_hash(workload), self.stage(workload)) else { return Vec::new() };
        let name = names::canary_set(workload.name(), &hash);
        let stable = self.stable_set(workload);
        let stable_labels = stable.map(|set| shared(pod_labels(&set.object)));
        // After a swap the two are one.
        let canary_labels = self.canary_labels(workload).map(shared).unwrap_or_default();
        let to_canary = Edit::Pin { hash: hash.clone(), labels: canary_labels.clone() };
        let preview = self.users_preview().filter(|_| stage <= Stage::HandingOver);
        let mut pins = Vec::from_iter(
            (preview.clone().filter(|preview| selects(&unedited(preview), &canary_labels))).map(|object| Pin {
                object,
                edit: to_canary.clone(),
                set: Some(name.clone()),
            }),
        );
        let (edit, set) = match (self.status.traffic.pin, stable.zip(stable_labels.clone())) {
            (Some(Version::Stable), Some((set, labels))) => {
                (Edit::Pin { hash: set.hash().to_owned(), labels }, set.name().to_owned())
            }
            (Some(Version::Canary), _) => (to_canary, name),
            _ => return pins,
        };
        let both = [stable_labels.as_ref().unwrap_or(&canary_labels), &canary_labels];
        let is_preview = |service: &Value| preview.as_ref().is_some_and(|preview| preview.key() == service.key());
        for object in self.services_to_pin(both).into_iter().filter(|_| self.status.traffic.routed) {
            let is_shared = self.stranger(workload, &object).is_some() || self.serves_other_subsets(workload, &object);
            if !is_preview(&object) && !is_shared {
                pins.push(Pin { object, edit: edit.clone(), set: Some(set.clone()) });
            }
        }
        pins
    }

    /// The user's Services that select pods with either set of labels.
    pub(super) fn services_to_pin(&self, both: [&Labels; 2]) -> Vec<Value> {
        let namespace = &self.release_object.intent.key.namespace;
        let starting = |(name, value): (&String, &String)| {
            self.reader.find(&Kind::SERVICE, Some(namespace), IndexKey::Selecting(name.clone(), value.clone()))
        };
        let is_due = |service: &Value| {
            let written = unedited(service);
            !opts_out(service)
                && service.label(names::GENERATED).is_none()
                && both.iter().all(|labels| selects(&written, &shared((*labels).clone())))
        };
        both[0].iter().flat_map(starting).filter(is_due).collect()
    }

    /// A pod of another workload, which a pin would cut off from this Service.
    pub(super) fn stranger(&self, workload: &DeploymentView, service: &Value) -> Option<String> {
        // A pin of this release's own hides them, and was not made while there were any.
        if Record::of(service).wanted(workload.name()).is_some() {
            return None;
        }
        let is_known =
            |pod: &String| workload.sets().chain(&workload.canary).any(|set| names::is_pod_of(set.name(), pod));
        self.ready_pods(&service.key().name).into_iter().find(|pod| !is_known(pod))
    }

    /// Whether a Service's endpoints have followed its pin.
    pub(super) fn has_followed(&self, pin: &Pin) -> bool {
        let pods = || self.ready_pods(&pin.object.key().name);
        pin.set.as_ref().is_none_or(|set| pods().iter().all(|pod| names::is_pod_of(set, pod)))
    }
}
