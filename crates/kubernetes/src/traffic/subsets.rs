//! Istio's subsets. They choose pods by label, so they may part the versions, or several workloads behind one Service.

use std::collections::BTreeMap;

use itertools::Itertools;
use laneway_api::{
    json::{Json, Labels},
    kind::Kind,
    meta::Key,
    table::RouteTable,
};
use laneway_planner::stall::StallReason;
use laneway_routers::{Objects, Subset, subsets_of, subsets_used};
use serde_json::Value;

use super::table::TableView;
use crate::{
    context::Obstacle,
    edit::unedited,
    model::{deployment::pod_labels, service},
    workload::Driver,
};

/// The subsets of a table's Service, held against one workload.
pub struct Subsets {
    all: Vec<Subset>,
    /// Those that its routes name; none for a destination that is the whole Service.
    used: Vec<Option<String>>,
    stable: Labels,
    /// The labels of the workload's template.
    desired: Labels,
}

impl Subsets {
    /// None unless the table lies over a VirtualService.
    pub fn of(view: TableView<'_>) -> Option<Self> {
        let is_of_another = view.table.entry().is_some() && *view.member.service() != view.table.service;
        let mut targets = view.targets();
        targets.retain(|target| target.backend.kind() == Kind::VIRTUAL_SERVICE);
        if targets.is_empty() || is_of_another {
            return None;
        }
        let service = view.release.key(&view.table.service);
        let desired = view.member.workload.as_ref()?.template_labels.clone();
        let routes = targets.iter().filter_map(|target| view.route(target).ok());
        Some(Self {
            all: subsets_of(&service, view.release.reader, unedited),
            used: routes.flat_map(|route| subsets_used(&unedited(&route), &service)).collect(),
            stable: view.workload.stable_pods().map_or_else(|| desired.clone(), |pods| pods.labels),
            desired,
        })
    }

    fn is_own(&self, subset: &Subset) -> bool {
        subset.selects(&self.stable) || subset.selects(&self.desired)
    }

    fn in_use(&self) -> impl Iterator<Item = &Subset> {
        self.all.iter().filter(|subset| self.used.iter().flatten().any(|name| *name == subset.name))
    }

    fn own_in_use(&self) -> impl Iterator<Item = &Subset> {
        self.in_use().filter(|subset| self.is_own(subset))
    }

    pub fn has_others(&self) -> bool {
        self.all.iter().any(|subset| !self.is_own(subset))
    }

    /// The labels of the subsets to pin, by DestinationRule and name. Those are all of the workload's own that are in use,
    /// or else those that miss stable. A subset that is no longer its own is pinned only if it `stays`.
    pub fn to_pin(&self, all: bool, stays: impl Fn(&Subset) -> bool) -> BTreeMap<&Key, BTreeMap<String, Labels>> {
        let is_due = |subset: &&Subset| {
            if subset.selects(&self.stable) { all } else { subset.selects(&self.desired) || stays(subset) }
        };
        let mut by_rule: BTreeMap<&Key, BTreeMap<String, Labels>> = BTreeMap::new();
        for subset in self.in_use().filter(is_due) {
            by_rule.entry(&subset.rule).or_default().insert(subset.name.clone(), subset.labels.clone());
        }
        by_rule
    }

    /// The subsets in use that a write to a DestinationRule takes away from stable's pods, with their new labels.
    /// If the Service `has_others`' pods, a subset may be meant for those, unless it selects the workload's template.
    pub fn moved(&self, stored: &Value, written: &Value, has_others: bool) -> BTreeMap<String, Labels> {
        let before = Subset::all_in(stored);
        let had_stable = |subset: &Subset| {
            self.in_use().any(|used| used.rule == subset.rule && used.name == subset.name)
                && before.iter().any(|old| old.name == subset.name && old.selects(&self.stable))
        };
        let mut moved = Subset::all_in(written);
        moved.retain(|subset| had_stable(subset) && !subset.selects(&self.stable));
        moved.retain(|subset| !has_others || subset.selects(&self.desired));
        moved.into_iter().map(|subset| (subset.name, subset.labels)).collect()
    }
}

/// The workload's own subsets, if its routes lead to other subsets too.
pub fn own_among_others(view: TableView<'_>) -> Option<Vec<String>> {
    let subsets = Subsets::of(view)?;
    let leads_to_others = subsets.in_use().any(|subset| !subsets.is_own(subset));
    let own = subsets.all.iter().filter(|subset| subsets.is_own(subset));
    leads_to_others.then(|| own.map(|subset| subset.name.clone()).collect())
}

/// The table of the Service by which the workload is called.
pub fn own_table(workload: &dyn Driver) -> Option<RouteTable> {
    let member = workload.member();
    member.release.final_tables().into_iter().find(|table| table.service == *member.service())
}

/// Whether every route to this Service names a subset, and none has both this workload's pods and another's.
pub fn part_the_service(workload: &dyn Driver, service: &Value) -> bool {
    let Some(table) = own_table(workload).filter(|table| table.service.as_str() == service.name()) else {
        return false;
    };
    let view = TableView::new(workload, &table);
    let (Some(subsets), Some(live)) = (Subsets::of(view), &view.member.workload) else { return false };
    // No two workloads have one selector. Failing that, the other pods' ReplicaSets tell.
    let selector = service::selector(service);
    let others = labels_of_other_pods(view);
    let is_exclusive = |subset: &Subset| {
        let has = |(name, value)| subset.labels.get(name) == Some(value) || selector.get(name) == Some(value);
        live.match_labels.iter().flatten().all(has)
            || others.iter().all(|labels| labels.as_ref().is_some_and(|labels| !subset.selects(labels)))
    };
    view.targets().iter().all(|target| target.backend.kind() == Kind::VIRTUAL_SERVICE)
        && subsets.used.iter().all(Option::is_some)
        && subsets.own_in_use().all(is_exclusive)
}

/// Those of each pod of another workload behind the Service, if it is a ReplicaSet's.
fn labels_of_other_pods(view: TableView<'_>) -> Vec<Option<Labels>> {
    let labels = |pod: String| {
        let set = view.release.reader.get(&Kind::REPLICA_SET, &view.release.key(pod.rsplit_once('-')?.0))?;
        Some(pod_labels(&set))
    };
    let pods = view.release.ready_pods(&view.table.service);
    pods.into_iter().filter(|pod| !view.workload.has_pod(pod)).map(labels).collect()
}

/// Whether a pin on the Service would cut off subsets that its routes lead to.
pub fn share_the_service(workload: &dyn Driver, service: &Value) -> bool {
    let table = own_table(workload).filter(|table| table.service.as_str() == service.name());
    table.is_some_and(|table| own_among_others(TableView::new(workload, &table)).is_some())
        && part_the_service(workload, service)
}

pub fn obstacle(view: TableView<'_>) -> Option<Obstacle> {
    let subsets = Subsets::of(view)?;
    let mismatch = |subset: &Subset, what: &str, remedy: &str| {
        let labels = subset.labels.iter().map(|(name, value)| format!("{name}={value}")).join(",");
        let message =
            format!("the subset `{}` of DestinationRule {} selects `{labels}`, {what}", subset.name, subset.rule);
        Obstacle::at("spec.trafficRouting.routeRefs", StallReason::SelectorMismatch, message, remedy)
    };
    if let Some(lost) = subsets.own_in_use().find(|subset| !subset.selects(&subsets.desired)) {
        let remedy = "give the subset the new labels, or select by labels that every version has";
        return Some(mismatch(lost, "so it would be empty once the new version is promoted", remedy));
    }
    if subsets.used.contains(&None) || subsets.own_in_use().next().is_some() {
        return None;
    }
    let lacking = format!("which the pods of {} lack", view.member.name());
    Some(mismatch(subsets.in_use().next()?, &lacking, "give a subset with their labels a share of the route"))
}
