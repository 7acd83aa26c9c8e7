//! What changes all the time: each Service's releases and endpoints. They are read Service by Service, so that a step or a
//! new pod costs little however many routes there are.

use std::collections::{BTreeMap, BTreeSet};

use laneway_api::{
    meta::{Key, ObjectId},
    table::RouteTable,
};
use laneway_envoy::{Endpoint, Services};
use laneway_routing::proxy::{Overlay, TrialOutcome, Trials};
use serde_json::json;

use super::{gather::RecordedRelease, pods::Pods, pools, versions::Version};
use crate::store::{Part, Reader};

/// It may stand in for what a release has recorded.
pub type Tables<'a> = &'a dyn Fn(&ObjectId) -> Option<Vec<RouteTable>>;

#[derive(Default)]
pub struct ServiceStates {
    /// Both by Service, for those that have any.
    pub releases: BTreeMap<Key, Vec<RecordedRelease>>,
    overlays: BTreeMap<Key, Vec<Overlay>>,
    pub pools: Services,
}

/// What was found on reading some Services again.
#[derive(Default)]
pub struct Changes {
    /// The releases that they have or had, where those have changed.
    pub releases: BTreeSet<Key>,
    /// The Services with other tables.
    pub rerouted: BTreeSet<Key>,
    /// Those with other endpoints.
    pub moved: BTreeSet<Key>,
    /// A Service has got its first release, or lost its last.
    pub has_other_releases: bool,
    /// A lane enters elsewhere, which concerns other hosts too.
    pub has_other_entries: bool,
}

impl Changes {
    pub fn add(&mut self, later: Self) {
        self.releases.extend(later.releases);
        self.rerouted.extend(later.rerouted);
        self.moved.extend(later.moved);
        self.has_other_releases |= later.has_other_releases;
        self.has_other_entries |= later.has_other_entries;
    }

    pub fn is_empty(&self) -> bool {
        self.releases.is_empty() && self.rerouted.is_empty() && self.moved.is_empty()
    }
}

impl ServiceStates {
    /// For the publication `number`.
    pub fn read(
        &mut self,
        reader: &Reader<'_>,
        pods: &Pods,
        services: &BTreeSet<Key>,
        trials: &mut Trials<Version>,
        number: u64,
        tables: Tables<'_>,
    ) -> Changes {
        let mut changes = Changes::default();
        for service in services {
            let (releases, pools) = reader.for_part(Part::Service(service.clone()), |reader| {
                let releases = RecordedRelease::all_of(reader, service);
                let pools = pools::of(reader, pods, service, releases.first());
                (releases, pools)
            });
            let overlays = releases.iter().flat_map(|release| tried(release, service, trials, number, tables));
            self.set(service, Vec::from_iter(overlays), releases, pools, &mut changes);
        }
        changes
    }

    /// For a Service that nothing leads to any more.
    pub fn forget(&mut self, reader: &Reader<'_>, service: &Key, changes: &mut Changes) {
        reader.for_part(Part::Service(service.clone()), |_| ());
        self.set(service, Vec::new(), Vec::new(), Services::new(), changes);
    }

    fn set(
        &mut self,
        service: &Key,
        mut overlays: Vec<Overlay>,
        mut releases: Vec<RecordedRelease>,
        pools: Services,
        changes: &mut Changes,
    ) {
        let ports = (service.clone(), 0)..=(service.clone(), u16::MAX);
        if Services::from_iter(self.pools.extract_if(ports, |_, _| true)) != pools {
            changes.moved.insert(service.clone());
        }
        self.pools.extend(pools);

        let before = self.overlays.remove(service).unwrap_or_default();
        if before != overlays {
            changes.rerouted.insert(service.clone());
            changes.has_other_releases |= before.is_empty() || overlays.is_empty();
            changes.has_other_entries |= !entries(&before).eq(entries(&overlays));
        }
        if !overlays.is_empty() {
            overlays.shrink_to_fit();
            self.overlays.insert(service.clone(), overlays);
        }

        let before = self.releases.remove(service).unwrap_or_default();
        if before != releases {
            changes.releases.extend(before.iter().chain(&releases).map(|release| release.id.key.clone()));
        }
        if !releases.is_empty() {
            releases.shrink_to_fit();
            self.releases.insert(service.clone(), releases);
        }
    }

    pub fn overlays(&self) -> impl Iterator<Item = &Overlay> {
        self.overlays.values().flatten()
    }

    /// An empty table only tells sidecars of its Service.
    pub fn overlays_with_routes(&self) -> Vec<Overlay> {
        let has_routes = |overlay: &&Overlay| !overlay.table.entries.is_empty() || overlay.table.hop.is_some();
        self.overlays().filter(has_routes).cloned().collect()
    }

    pub fn has_plain_pod(&self, service: &Key, port: u16) -> bool {
        let Some(pools) = self.pools.get(&(service.clone(), port)) else { return false };
        let mut endpoints =
            pools.canary.iter().chain(&pools.baseline).chain([&pools.stable]).flat_map(|pool| &pool.endpoints);
        endpoints.any(|endpoint| matches!(endpoint, Endpoint::Plain(_)))
    }
}

/// Offers a release's tables for trial, and returns those that the proxies may be given.
fn tried(
    release: &RecordedRelease,
    service: &Key,
    trials: &mut Trials<Version>,
    number: u64,
    tables: Tables<'_>,
) -> Vec<Overlay> {
    let RecordedRelease { id, traffic, .. } = release;
    let recorded = Version::new(&json!(traffic.tables));
    trials.offer(id, &recorded, number, || traffic.confirmed_at.map(|_| recorded.clone()));
    let mut own = release.overlays(service, tables(id).as_ref().unwrap_or(&traffic.tables));
    // No table is always safe, and an earlier one may not be.
    if matches!(trials.outcome(id), Some(TrialOutcome::Waiting | TrialOutcome::Refused(_))) {
        for overlay in &mut own {
            overlay.table.entries.clear();
        }
    }
    own
}

/// Where lanes enter, and by which tags.
fn entries(overlays: &[Overlay]) -> impl Iterator<Item = impl PartialEq> {
    overlays.iter().filter_map(|overlay| Some((overlay.table.entry()?.tag.clone(), overlay.table.route_refs.clone())))
}
