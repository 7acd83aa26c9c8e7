//! The canary: a ReplicaSet, and Services that lead to it alone.

use std::collections::BTreeSet;

use laneway_api::{
    digest::digest,
    json::{Json, Labels},
    kind::Kind,
    rollout::PodMetadata,
    status::{Revision, Stage},
    table::RouteTable,
    text::Name,
};
use laneway_planner::observed::Pods;
use laneway_routers::{Objects, copy_for};
use serde_json::{Value, json};

use super::{
    ReleaseView,
    deployment::{DeploymentView, ReplicaSet, pod_labels},
    generated::modelled_on,
};
use crate::{
    names,
    store::{IndexKey, READY_PODS},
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

impl<'a> ReleaseView<'a> {
    pub(super) fn canary_revision(&self, workload: &DeploymentView) -> Option<&'a Revision> {
        self.member(workload)?.canary.as_ref()
    }

    pub(super) fn canary_metadata(&self, workload: &DeploymentView) -> Option<&'a PodMetadata> {
        self.spec(workload)?.canary_metadata()
    }

    /// The Service by which the workload is called.
    pub(super) fn service_of(&self, workload: &DeploymentView) -> &'a Name {
        let intent = &self.release_object.intent;
        self.spec(workload).filter(|_| intent.lane.is_some()).map_or(&intent.service, |spec| spec.service())
    }

    /// It is new for each release, so that no ReplicaSet of the Deployment's has it.
    pub(super) fn canary_hash(&self, workload: &DeploymentView) -> Option<String> {
        let started = self.status.release.as_ref()?.started_at;
        Some(digest(&(
            &self.release_object.intent.key,
            workload.name(),
            &self.canary_revision(workload)?.name,
            started,
        )))
    }

    /// The canary's ReplicaSet, even once it is the Deployment's.
    pub(super) fn canary_set<'f>(&self, workload: &'f DeploymentView) -> Option<&'f ReplicaSet> {
        let hash = self.canary_hash(workload);
        workload.canary.as_ref().or_else(|| workload.own.iter().find(|set| Some(set.hash()) == hash.as_deref()))
    }

    /// The labels that the canary's pods have, or would have.
    pub(super) fn canary_labels(&self, workload: &DeploymentView) -> Option<Labels> {
        self.canary_set(workload).map(|set| pod_labels(&set.object)).or_else(|| {
            let mut labels = pod_labels(&workload.deployment.as_ref()?.object);
            let patch = self.canary_metadata(workload).into_iter().flat_map(|patch| &patch.labels);
            labels.extend(patch.map(|(name, value)| (name.to_string(), value.to_string())));
            Some(labels)
        })
    }

    pub(super) fn ready_pods(&self, service: &str) -> BTreeSet<String> {
        let namespace = &self.release_object.intent.key.namespace;
        let slices = self.reader.find(&Kind::ENDPOINT_SLICE, Some(namespace), IndexKey::For(service.to_owned()));
        slices.iter().flat_map(|slice| slice[READY_PODS].items()).map(|pod| pod.text().to_owned()).collect()
    }

    /// A pod counts as ready once a router could find it.
    pub(super) fn canary_pods(&self, workload: &DeploymentView) -> Option<Pods> {
        let Some(set) = &workload.canary else { return (!workload.supporting_objects.is_empty()).then(Pods::default) };
        let routed = self.routed_services(workload).into_iter().filter(|(name, model)| {
            model.is_some() || workload.supporting_objects.iter().any(|service| service.key().name == *name)
        });
        let found = routed.map(|(name, _)| self.ready_pods(&name).len().try_into().unwrap_or(u32::MAX));
        Some(Pods { wanted: set.wanted, ready: found.fold(set.available, u32::min) })
    }

    pub(super) fn scale(&self, workload: &DeploymentView) -> Option<Write> {
        let wanted = self.own_member(workload)?.canary_pods;
        match (&workload.canary, self.canary_set(workload)) {
            (Some(set), _) => (set.wanted != wanted).then(|| set.scale(wanted)),
            (None, None) if wanted > 0 => Some(self.create(workload, self.new_set(workload, wanted)?)),
            (None, _) => None,
        }
    }

    fn new_set(&self, workload: &DeploymentView, replicas: u32) -> Option<Value> {
        let revision = self.canary_revision(workload)?;
        let hash = self.canary_hash(workload)?;
        let deployment = workload.deployment.as_ref().filter(|one| one.paused && one.desired.name == revision.name)?;
        let spec = &deployment.object["spec"];
        let mut template = spec["template"].clone();
        let mut selector = spec["selector"].clone();
        template.put(&["metadata", "labels", names::HASH], hash.as_str());
        selector.put(&["matchLabels", names::HASH], hash.as_str());
        // Without these, the Deployment cannot adopt the canary when a restore leaves it with no owner.
        let mut labels = template["metadata"]["labels"].labels();
        labels.retain(|name, _| !deployment.selects_by(name));
        if let Some(patch) = self.canary_metadata(workload) {
            json_patch::merge(&mut template, &json!({"metadata": patch}));
            labels.insert(names::REVISION.to_owned(), revision.name.clone());
        }
        Some(json!({
            "apiVersion": "apps/v1",
            "kind": Kind::REPLICA_SET.name,
            "metadata": {"name": names::canary_set(workload.name(), &hash), "labels": labels},
            "spec": {
                "replicas": replicas,
                "minReadySeconds": spec["minReadySeconds"].as_u64().unwrap_or(0),
                "selector": selector,
                "template": template,
            },
        }))
    }

    /// The name of each canary Service that routes may lead to, with the user's Service that it is modelled on.
    fn routed_services(&self, workload: &DeploymentView) -> Vec<(String, Option<Value>)> {
        let Some(revision) = self.canary_revision(workload) else { return Vec::new() };
        let intent = &self.release_object.intent;
        let is_its =
            |table: &&RouteTable| self.owns_table(workload, table) && table.entry().is_none_or(|hop| !hop.unchanged);
        let recorded = self.status.traffic.tables.iter().filter(is_its).map(|table| table.service.as_str());
        let named = intent.routing.as_ref().and(self.spec(workload)).map(|_| self.service_of(workload).as_str());
        let services = BTreeSet::from_iter(recorded.chain(named));
        let named = |service: &str| (names::canary_service(service, &revision.name), self.service(service));
        services.into_iter().map(named).collect()
    }

    pub(super) fn service(&self, name: &str) -> Option<Value> {
        self.reader.get(&Kind::SERVICE, &self.release_object.intent.key.sibling(name))
    }

    /// The preview Service, if it is the user's own.
    pub(super) fn users_preview(&self) -> Option<Value> {
        let preview = self.service(&self.release_object.rollout.spec.preview_service_ref.as_ref()?.name)?;
        preview.label(names::GENERATED).is_none().then_some(preview)
    }

    pub(super) fn create_supporting_objects(&self, workload: &DeploymentView) -> Option<Write> {
        self.stage(workload).filter(|stage| *stage <= Stage::HandingOver)?;
        let hash = self.canary_hash(workload);
        let preview =
            self.release_object.rollout.spec.preview_service_ref.as_ref().filter(|_| self.users_preview().is_none());
        let preview =
            preview.map(|preview| (preview.name.to_string(), self.service(&self.release_object.intent.service)));
        let mut services = Vec::from_iter(self.entrance(workload));
        for (name, model) in self.routed_services(workload).into_iter().chain(preview) {
            if let Some((model, hash)) = model.zip(hash.as_ref()) {
                services.push((service_like(&model, &name, json!({names::HASH: hash})), model.key().name));
            }
        }
        let policies = self.reader.policies(&workload.key.namespace).0;
        let mut guarded = Vec::new();
        for (service, model) in services {
            let copy = |policy: &Value| Some(modelled_on(policy, copy_for(policy, &model, &service.key().name)?));
            guarded.extend(policies.iter().filter_map(copy));
            guarded.push(service);
        }
        guarded
            .into_iter()
            .chain(self.canary_budget(workload))
            .chain(self.routers_supporting_objects(workload))
            .find_map(|wanted| self.provide(workload, wanted, &workload.supporting_objects))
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
