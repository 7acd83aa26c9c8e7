//! Istio's subsets, which choose pods by label and so may part the versions, or several workloads behind one Service.

use std::collections::BTreeMap;

use laneway_api::{
    json::{Json, Labels},
    kind::Kind,
    meta::Key,
    status::Version,
    table::RouteTable,
};
use laneway_planner::stall::StallReason;
use laneway_routers::{Objects, Subset, subsets_of, subsets_used};
use serde_json::Value;

use super::{
    Obstacle, ReleaseView,
    deployment::{DeploymentView, pod_labels},
    obstacles::obstacle,
    pins::Pin,
};
use crate::{
    edit::{Edit, unedited},
    names,
};

/// The subsets of a table's Service, held against one workload.
struct Subsets {
    all: Vec<Subset>,
    /// Those that its routes name; none for a destination that is the whole Service.
    used: Vec<Option<String>>,
    stable: Labels,
    /// The labels of the Deployment's template.
    desired: Labels,
}

impl Subsets {
    fn is_own(&self, subset: &Subset) -> bool {
        subset.selects(&self.stable) || subset.selects(&self.desired)
    }

    fn own(&self) -> impl Iterator<Item = &Subset> {
        self.all.iter().filter(|subset| self.is_own(subset))
    }

    fn is_used(&self, subset: &Subset) -> bool {
        self.used.iter().flatten().any(|name| *name == subset.name)
    }

    fn has_others(&self) -> bool {
        self.all.iter().any(|subset| !self.is_own(subset))
    }
}

impl ReleaseView<'_> {
    /// None unless the table lies over a VirtualService.
    fn subsets(&self, workload: &DeploymentView, table: &RouteTable) -> Option<Subsets> {
        let is_of_another = table.entry().is_some() && *self.service_of(workload) != table.service;
        let mut targets = self.targets(table);
        targets.retain(|target| target.backend.kind() == Kind::VIRTUAL_SERVICE);
        if targets.is_empty() || is_of_another {
            return None;
        }
        let service = workload.key.sibling(&table.service);
        let deployment = workload.deployment.as_ref()?;
        let routes = targets.iter().filter_map(|target| self.route(workload, table, target).ok());
        Some(Subsets {
            all: subsets_of(&service, self.reader, unedited),
            used: routes.flat_map(|route| subsets_used(&unedited(&route), &service)).collect(),
            stable: pod_labels(self.stable_set(workload).map_or(&deployment.object, |set| &set.object)),
            desired: pod_labels(&deployment.object),
        })
    }

    /// The workload's own, if its routes lead to other subsets too.
    pub(super) fn own_subsets(&self, workload: &DeploymentView, table: &RouteTable) -> Option<Vec<String>> {
        let subsets = self.subsets(workload, table)?;
        let leads_to_others = subsets.all.iter().any(|subset| !subsets.is_own(subset) && subsets.is_used(subset));
        leads_to_others.then(|| subsets.own().map(|subset| subset.name.clone()).collect())
    }

    fn own_table(&self, workload: &DeploymentView) -> Option<RouteTable> {
        let tables = self.tables_after(self.release_object.intent.steps.len() + 1).into_iter();
        tables.map(|(_, table)| table).find(|table| table.service == *self.service_of(workload))
    }

    /// Whether every route to this Service names a subset, and none has both this workload's pods and another's.
    pub(super) fn is_parted_by_subsets(&self, workload: &DeploymentView, service: &Value) -> bool {
        let Some(table) = self.own_table(workload).filter(|table| table.service.as_str() == service.key().name) else {
            return false;
        };
        let (Some(subsets), Some(deployment)) = (self.subsets(workload, &table), &workload.deployment) else {
            return false;
        };
        // No two Deployments have one selector. Failing that, the other pods' ReplicaSets tell.
        let selector = deployment.object["spec"]["selector"]["matchLabels"].labels();
        let others = self.labels_of_others(workload, &table.service);
        let is_exclusive = |subset: &Subset| {
            let has = |name: &String, value: &String| {
                subset.labels.get(name) == Some(value) || service["spec"]["selector"][name] == *value
            };
            selector.iter().all(|(name, value)| has(name, value))
                || others.iter().all(|labels| labels.as_ref().is_some_and(|labels| !subset.selects(labels)))
        };
        self.targets(&table).iter().all(|target| target.backend.kind() == Kind::VIRTUAL_SERVICE)
            && subsets.used.iter().all(Option::is_some)
            && subsets.own().filter(|subset| subsets.is_used(subset)).all(is_exclusive)
    }

    /// Those of each pod of another workload behind the Service, if it is a ReplicaSet's.
    fn labels_of_others(&self, workload: &DeploymentView, service: &str) -> Vec<Option<Labels>> {
        let is_own =
            |pod: &String| workload.sets().chain(&workload.canary).any(|set| names::is_pod_of(set.name(), pod));
        let labels = |pod: String| {
            let set = self.reader.get(&Kind::REPLICA_SET, &workload.key.sibling(pod.rsplit_once('-')?.0))?;
            Some(pod_labels(&set))
        };
        self.ready_pods(service).into_iter().filter(|pod| !is_own(pod)).map(labels).collect()
    }

    /// Whether a pin on the Service would cut off subsets that its routes lead to.
    pub(super) fn serves_other_subsets(&self, workload: &DeploymentView, service: &Value) -> bool {
        let table = self.own_table(workload).filter(|table| table.service.as_str() == service.key().name);
        table.is_some_and(|table| self.own_subsets(workload, &table).is_some())
            && self.is_parted_by_subsets(workload, service)
    }

    pub(super) fn subset_obstacle(&self, workload: &DeploymentView, table: &RouteTable) -> Option<Obstacle> {
        let subsets = self.subsets(workload, table)?;
        let field = "spec.trafficRouting.routeRefs";
        let describe = |subset: &Subset| {
            let labels = Vec::from_iter(subset.labels.iter().map(|(name, value)| format!("{name}={value}")));
            format!("the subset `{}` of DestinationRule {} selects `{}`", subset.name, subset.rule, labels.join(","))
        };
        let mut used = subsets.all.iter().filter(|subset| subsets.is_used(subset));
        if let Some(lost) = used.clone().find(|subset| subsets.is_own(subset) && !subset.selects(&subsets.desired)) {
            let message = format!("{}, so it would be empty once the new version is promoted", describe(lost));
            let remedy = "give the subset the new labels, or select by labels that every version has";
            return Some(obstacle(StallReason::SelectorMismatch, field, message, remedy));
        }
        if subsets.used.contains(&None) || used.clone().any(|subset| subsets.is_own(subset)) {
            return None;
        }
        let message = format!("{}, which the pods of {} lack", describe(used.next()?), workload.name());
        Some(obstacle(
            StallReason::SelectorMismatch,
            field,
            message,
            "give a subset with their labels a share of the route",
        ))
    }

    /// A subset is pinned where its Service cannot be, and for as long as it names labels that only a held template has.
    pub(super) fn subset_pins(&self, workload: &DeploymentView) -> Vec<Pin> {
        let is_leaving =
            self.stage(workload).is_none() && (self.release_object.intent.deleting || self.spec(workload).is_none());
        let is_held = workload.deployment.as_ref().is_some_and(|deployment| deployment.is_held());
        let pin = self.status.traffic.pin.filter(|_| self.status.traffic.routed && self.stage(workload).is_some());
        if is_leaving || pin.is_none() && !is_held {
            return Vec::new();
        }
        let Some(table) = self.own_table(workload) else { return Vec::new() };
        let hash = match pin {
            Some(Version::Canary) => self.canary_hash(workload),
            _ => self.stable_set(workload).map(|set| set.hash().to_owned()),
        };
        let Some((subsets, hash)) = self.subsets(workload, &table).zip(hash) else { return Vec::new() };
        let has_stranger =
            self.service(&table.service).is_some_and(|service| self.stranger(workload, &service).is_some());
        let is_shared =
            pin.is_some() && self.canary_revision(workload).is_some() && (subsets.has_others() || has_stranger);
        let mut by_rule: BTreeMap<&Key, BTreeMap<String, Labels>> = BTreeMap::new();
        for subset in subsets.own().filter(|subset| subsets.is_used(subset)) {
            if is_shared || !subset.selects(&subsets.stable) {
                by_rule.entry(&subset.rule).or_default().insert(subset.name.clone(), subset.labels.clone());
            }
        }
        let pin = |(rule, subsets): (&Key, BTreeMap<String, Labels>)| {
            let object =
                self.reader.get(&Kind::DESTINATION_RULE, rule).filter(|_| rule.namespace == workload.key.namespace)?;
            Some(Pin { object, edit: Edit::PinSubsets { hash: hash.clone(), subsets }, set: None })
        };
        by_rule.into_iter().filter_map(pin).collect()
    }
}
