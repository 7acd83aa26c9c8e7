//! The canary: a ReplicaSet, and Services that lead to it alone.

use std::collections::BTreeSet;

use laneway_api::{
    json::{Json, Labels},
    kind::Kind,
    rollout::PodMetadata,
    status::{Revision, Stage},
    table::RouteTable,
    text::Name,
};
use laneway_core::{digest::digest, observed::Pods};
use laneway_routers::{Objects, copy_for};
use serde_json::{Value, json};

use super::{
    World,
    fleet::{Fleet, Set, pod_labels},
    generated::modelled_on,
};
use crate::{
    names,
    store::{READY_PODS, Term},
    write::Write,
};

/// The fields of a Service that say how its pods are reached, but for its ports.
const SERVICE_FIELDS: [&str; 6] = [
    "sessionAffinity",
    "sessionAffinityConfig",
    "internalTrafficPolicy",
    "trafficDistribution",
    "ipFamilies",
    "ipFamilyPolicy",
];

impl<'a> World<'a> {
    pub(super) fn canary_revision(&self, fleet: &Fleet) -> Option<&'a Revision> {
        self.member(fleet)?.canary.as_ref()
    }

    pub(super) fn canary_metadata(&self, fleet: &Fleet) -> Option<&'a PodMetadata> {
        self.spec(fleet)?.canary_metadata()
    }

    /// The Service by which the workload is called.
    pub(super) fn service_of(&self, fleet: &Fleet) -> &'a Name {
        let intent = &self.subject.intent;
        self.spec(fleet).filter(|_| intent.lane.is_some()).map_or(&intent.service, |spec| spec.service())
    }

    /// It is new for each release, so that no ReplicaSet of the Deployment's has it.
    pub(super) fn canary_hash(&self, fleet: &Fleet) -> Option<String> {
        let started = self.status.release.as_ref()?.started_at;
        Some(digest(&(&self.subject.intent.key, fleet.name(), &self.canary_revision(fleet)?.name, started)))
    }

    /// The canary's ReplicaSet, even once it is the Deployment's.
    pub(super) fn canary_set<'f>(&self, fleet: &'f Fleet) -> Option<&'f Set> {
        let hash = self.canary_hash(fleet);
        fleet.canary.as_ref().or_else(|| fleet.own.iter().find(|set| Some(set.hash()) == hash.as_deref()))
    }

    /// The labels that the canary's pods have, or would have.
    pub(super) fn canary_labels(&self, fleet: &Fleet) -> Option<Labels> {
        self.canary_set(fleet).map(|set| pod_labels(&set.object)).or_else(|| {
            let mut labels = pod_labels(&fleet.deployment.as_ref()?.object);
            let patch = self.canary_metadata(fleet).into_iter().flat_map(|patch| &patch.labels);
            labels.extend(patch.map(|(name, value)| (name.to_string(), value.to_string())));
            Some(labels)
        })
    }

    pub(super) fn ready_pods(&self, service: &str) -> BTreeSet<String> {
        let namespace = &self.subject.intent.key.namespace;
        let slices = self.reader.find(&Kind::ENDPOINT_SLICE, Some(namespace), Term::For(service.to_owned()));
        slices.iter().flat_map(|slice| slice[READY_PODS].items()).map(|pod| pod.text().to_owned()).collect()
    }

    /// A pod counts as ready once a router could find it.
    pub(super) fn canary_pods(&self, fleet: &Fleet) -> Option<Pods> {
        let Some(set) = &fleet.canary else { return (!fleet.companions.is_empty()).then(Pods::default) };
        let routed = self.routed_services(fleet).into_iter().filter(|(name, model)| {
            model.is_some() || fleet.companions.iter().any(|service| service.key().name == *name)
        });
        let found = routed.map(|(name, _)| self.ready_pods(&name).len().try_into().unwrap_or(u32::MAX));
        Some(Pods { wanted: set.wanted, ready: found.fold(set.available, u32::min) })
    }

    pub(super) fn scale(&self, fleet: &Fleet) -> Option<Write> {
        let wanted = self.own_member(fleet)?.canary_pods;
        match (&fleet.canary, self.canary_set(fleet)) {
            (Some(set), _) => (set.wanted != wanted).then(|| set.scale(wanted)),
            (None, None) if wanted > 0 => Some(self.create(fleet, self.new_set(fleet, wanted)?)),
            (None, _) => None,
        }
    }

    fn new_set(&self, fleet: &Fleet, replicas: u32) -> Option<Value> {
        let (revision, hash) = (self.canary_revision(fleet)?, self.canary_hash(fleet)?);
        let deployment = fleet.deployment.as_ref().filter(|one| one.paused && one.desired.name == revision.name)?;
        let spec = &deployment.object["spec"];
        let (mut template, mut selector) = (spec["template"].clone(), spec["selector"].clone());
        template.put(&["metadata", "labels", names::HASH], hash.as_str());
        selector.put(&["matchLabels", names::HASH], hash.as_str());
        // Without these, the Deployment cannot adopt the canary when a restore leaves it with no owner.
        let mut labels = template["metadata"]["labels"].labels();
        labels.retain(|name, _| !deployment.selects_by(name));
        if let Some(patch) = self.canary_metadata(fleet) {
            json_patch::merge(&mut template, &json!({"metadata": patch}));
            labels.insert(names::REVISION.to_owned(), revision.name.clone());
        }
        Some(json!({
            "apiVersion": "apps/v1",
            "kind": Kind::REPLICA_SET.name,
            "metadata": {"name": names::canary_set(fleet.name(), &hash), "labels": labels},
            "spec": {
                "replicas": replicas,
                "minReadySeconds": spec["minReadySeconds"].as_u64().unwrap_or(0),
                "selector": selector,
                "template": template,
            },
        }))
    }

    /// The name of each canary Service that routes may lead to, with the user's Service that it is modelled on.
    fn routed_services(&self, fleet: &Fleet) -> Vec<(String, Option<Value>)> {
        let Some(revision) = self.canary_revision(fleet) else { return Vec::new() };
        let intent = &self.subject.intent;
        let is_its = |table: &&RouteTable| self.keeps(fleet, table) && table.entry().is_none_or(|hop| !hop.unchanged);
        let recorded = self.status.traffic.tables.iter().filter(is_its).map(|table| table.service.as_str());
        let named = intent.routing.as_ref().and(self.spec(fleet)).map(|_| self.service_of(fleet).as_str());
        let services = BTreeSet::from_iter(recorded.chain(named));
        let named = |service: &str| (names::canary_service(service, &revision.name), self.service(service));
        services.into_iter().map(named).collect()
    }

    pub(super) fn service(&self, name: &str) -> Option<Value> {
        self.reader.get(&Kind::SERVICE, &self.subject.intent.key.sibling(name))
    }

    /// The preview Service, if it is the user's own.
    pub(super) fn users_preview(&self) -> Option<Value> {
        let preview = self.service(&self.subject.rollout.spec.preview_service_ref.as_ref()?.name)?;
        preview.label(names::GENERATED).is_none().then_some(preview)
    }

    pub(super) fn provide_companions(&self, fleet: &Fleet) -> Option<Write> {
        self.stage(fleet).filter(|stage| *stage <= Stage::HandingOver)?;
        let hash = self.canary_hash(fleet);
        let preview = self.subject.rollout.spec.preview_service_ref.as_ref().filter(|_| self.users_preview().is_none());
        let preview = preview.map(|preview| (preview.name.to_string(), self.service(&self.subject.intent.service)));
        let mut services = Vec::from_iter(self.entrance(fleet));
        for (name, model) in self.routed_services(fleet).into_iter().chain(preview) {
            if let Some((model, hash)) = model.zip(hash.as_ref()) {
                services.push((service_like(&model, &name, json!({names::HASH: hash})), model.key().name));
            }
        }
        let policies = self.reader.policies(&fleet.key.namespace).0;
        let mut guarded = Vec::new();
        for (service, model) in services {
            let copy = |policy: &Value| Some(modelled_on(policy, copy_for(policy, &model, &service.key().name)?));
            guarded.extend(policies.iter().filter_map(copy));
            guarded.push(service);
        }
        guarded
            .into_iter()
            .chain(self.canary_budget(fleet))
            .chain(self.routers_companions(fleet))
            .find_map(|wanted| self.provide(fleet, wanted, &fleet.companions))
    }
}

pub(super) fn service_like(model: &Value, name: &str, selector: Value) -> Value {
    let mut ports = model["spec"]["ports"].items().to_vec();
    ports.iter_mut().for_each(|port| _ = port.remove(&["nodePort"]));
    let mut spec = json!({"selector": selector});
    let copied = SERVICE_FIELDS.iter().filter_map(|field| Some((*field, model["spec"].get(field)?.clone())));
    let headless = (model["spec"]["clusterIP"] == "None").then(|| ("clusterIP", json!("None")));
    for (field, value) in copied.chain(headless).chain((!ports.is_empty()).then(|| ("ports", json!(ports)))) {
        spec.put(&[field], value);
    }
    modelled_on(
        model,
        json!({"apiVersion": "v1", "kind": Kind::SERVICE.name, "metadata": {"name": name}, "spec": spec}),
    )
}
