//! Taking in a change to some routes, pods or Services, without compiling the rest again.

use std::{cell::LazyCell, collections::BTreeSet};

use itertools::Itertools;
use laneway_api::{
    meta::{Key, ObjectId},
    problem::Problem,
};
use laneway_routing::proxy::{Attachment, Proxy, Route};

use super::{
    compile::{Compiled, Reading},
    gather::{self, is_release},
    pods::Pods,
    served::Changes,
    versions::version,
};
use crate::store::{Part, Staleness};

/// What has changed in the proxies' models, or in who is to get them.
#[derive(Default)]
pub struct Followed {
    pub services: Changes,
    /// The Gateways with other hosts.
    pub gateways: BTreeSet<Key>,
    /// A route has another version in force, which a proxy has to acknowledge even if its hosts are the same.
    pub has_other_routes: bool,
    pub has_other_pods: bool,
    /// A listener may have another count of routes, even if no proxy is concerned.
    pub has_read_attachments: bool,
}

impl Followed {
    pub fn is_empty(&self) -> bool {
        self.services.is_empty() && !self.has_other_routes && !self.has_other_pods
    }
}

/// What has to be read or built because something else was.
#[derive(Default)]
struct Due {
    services: BTreeSet<Key>,
    attachments: BTreeSet<Attachment>,
}

impl Reading<'_> {
    /// Nothing, if everything has to be compiled. `compiled` is then of no more use to a proxy. `later` has what has
    /// become stale since `stale` was taken from it.
    pub fn follow(&mut self, compiled: &mut Compiled, stale: &BTreeSet<Part>, later: &Staleness) -> Option<Followed> {
        let mut followed = Followed::default();
        let mut due = Due::default();
        for part in stale {
            match part {
                Part::All => return None,
                Part::Declared => self.follow_statuses(compiled)?,
                Part::Pods => followed.has_other_pods = self.follow_pods(compiled, &mut due)?,
                Part::Writes => {}
                Part::Route(id) => followed.has_other_routes |= self.follow_route(compiled, id, &mut due)?,
                Part::Service(service) => _ = due.services.insert(service.clone()),
            }
        }
        followed.services = self.follow_services(compiled, std::mem::take(&mut due.services))?;
        // An endpoint may be of a pod whose sidecar was not known yet, and a route newer than the policies.
        if later.has(&Part::Pods) {
            followed.has_other_pods |= self.follow_pods(compiled, &mut due)?;
            followed.services.add(self.follow_services(compiled, due.services)?);
        }
        if later.has(&Part::Declared) {
            self.follow_statuses(compiled)?;
        }
        followed.has_read_attachments = !due.attachments.is_empty();
        rebuild(compiled, &due.attachments, &mut followed)?;
        (!later.has(&Part::All)).then_some(followed)
    }

    /// Nothing, if more than the statuses of the declared objects has changed.
    fn follow_statuses(&self, compiled: &mut Compiled) -> Option<()> {
        let newer = gather::declared(self.reader, self.watched);
        let known = &compiled.declared;
        let is_same = newer.values().map(|one| version(one, &newer)).eq(known.values().map(|one| version(one, known)));
        is_same.then(|| compiled.declared = newer)
    }

    /// Returns whether any pod has changed. Nothing, if a sidecar's configuration is new or has lost its last pod.
    fn follow_pods(&mut self, compiled: &mut Compiled, due: &mut Due) -> Option<bool> {
        let newer = Pods::read(self.reader, &mut self.memory.inbound_ports, self.families);
        let known = &compiled.pods;
        if !newer.sidecars.iter().map(|(sidecar, _)| sidecar).eq(known.sidecars.iter().map(|(sidecar, _)| sidecar)) {
            return None;
        }
        due.services.extend(newer.services_unlike(known).cloned());
        let has_changed = newer != *known;
        compiled.pods = newer;
        Some(has_changed)
    }

    /// Returns whether another version is in force. Nothing, if that concerns policies or sidecars.
    fn follow_route(&mut self, compiled: &mut Compiled, id: &ObjectId, due: &mut Due) -> Option<bool> {
        let mut look = |compiled: &Compiled| {
            due.services.extend(compiled.routes.services_of(id).iter().cloned());
            due.attachments.extend(compiled.topology.attachments(id).iter().cloned());
            let in_force = compiled.choices.get(id).and_then(|choice| choice.in_force.clone());
            (in_force, compiled.topology.ways_into_the_mesh(id))
        };
        let (version_before, ways_before) = look(compiled);
        self.read_route(compiled, id, self.reader.for_nobody(|reader| gather::route(reader, id)));
        let (version, ways) = look(compiled);
        let is_edited = version != version_before;
        let concerns_policies = is_edited && compiled.routes.targeted.contains(id);
        (!concerns_policies && ways == ways_before).then_some(is_edited)
    }

    /// Nothing, if more than the hosts that lead to these Services may have changed.
    fn follow_services(&mut self, compiled: &mut Compiled, services: BTreeSet<Key>) -> Option<Changes> {
        let Compiled { routes, standing_services, served, pods, topology, .. } = compiled;
        let trials = &mut self.memory.trials;
        let (needed, unneeded): (BTreeSet<Key>, BTreeSet<Key>) =
            services.into_iter().partition(|service| routes.name(service) || standing_services.contains(service));
        let mut changes = served.read(self.reader, pods, &needed, trials, self.number, &|_| None);
        for service in &unneeded {
            served.forget(self.reader, service, &mut changes);
            topology.remove_service(service);
        }
        if changes.has_other_releases {
            let released = BTreeSet::from_iter(served.overlays().map(|overlay| &overlay.release));
            trials.retain(|id| !is_release(id) || released.contains(id));
        }
        // Sidecars are told of every Service that has a release.
        let is_wide = changes.has_other_entries || changes.has_other_releases && !pods.sidecars.is_empty();
        (!is_wide && !topology.has_other_plain_pods(|key, port| served.has_plain_pod(key, port))).then_some(changes)
    }
}

/// Builds the hosts that the routes with these `attachments` concern, and those that lead to a Service with other tables.
fn rebuild(compiled: &mut Compiled, attachments: &BTreeSet<Attachment>, followed: &mut Followed) -> Option<()> {
    let Compiled { topology, served, gateways, sidecars, pods, left_out: known, .. } = compiled;
    let rerouted = &followed.services.rerouted;
    if attachments.is_empty() && rerouted.is_empty() {
        return Some(());
    }
    let overlays = served.overlays_with_routes();
    let mut left_out = Vec::new();
    for proxy in gateways {
        if topology.rebuild_hosts(proxy, &overlays, attachments, rerouted, &mut left_out) {
            followed.gateways.insert(proxy.owner.key.clone());
            followed.has_other_routes |= !attachments.is_empty();
        }
    }
    let all = LazyCell::new(|| served.overlays().cloned().collect_vec());
    for (proxy, (sidecar, _)) in sidecars.iter_mut().zip(&pods.sidecars) {
        if proxy.routes().flat_map(Route::upstreams).any(|upstream| rerouted.contains(&upstream.service)) {
            *proxy = Proxy { has_ipv6: proxy.has_ipv6, ..topology.sidecar(sidecar, &all, &mut left_out) };
        }
    }
    // Only all hosts together can say that a problem is gone. A release's may go by another's end, and any by an edit.
    let may_be_gone = known.keys().any(|id| followed.has_other_routes || is_release(id) && !rerouted.is_empty());
    let is_known = |problem: &Problem| {
        problem.object.as_ref().and_then(|id| known.get(id)).is_some_and(|known| known.contains(problem))
    };
    (!may_be_gone && left_out.iter().all(is_known)).then_some(())
}
