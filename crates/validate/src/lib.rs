//! A whole set of manifests, checked against each other. `validate`, `explain` and `up` all start here.
//!
//! This crate is internal.

mod lanes;
mod rollouts;

use std::{collections::BTreeSet, net::SocketAddr};

use laneway_api::{
    gateway,
    json::Json,
    kind::Kind,
    meta::{ObjectId, Ref},
    problem::Problem,
    rollout::{self, Rollout},
    standing::Carrier,
    workload,
};
use laneway_manifest::{Manifests, Source};
use laneway_planner::{intent::Intent, layout::Layout};
use laneway_routing::proxy::{Address, Caller, Identity, Overlay, Proxy, Sidecar, Site, Topology, missing, overlap};

#[derive(Clone, Default)]
pub struct Setup {
    pub manifests: Manifests,
    pub topology: Topology,
    /// Whether the files are taken to be for local mode.
    pub local: bool,
}

impl Setup {
    /// The problems come in the order of their files and lines. With an error among them, the set-up is not whole.
    pub fn read(sources: &[Source]) -> (Self, Vec<Problem>) {
        let refuse = |_: &Manifests, rollout: &Rollout| {
            vec![Problem::new(
                rollout.spec.member_field(0, "workloadRef"),
                "local mode cannot release a Deployment",
                "name a StaticWorkload",
            )]
        };
        Self::read_with(sources, |_| true, refuse)
    }

    /// Whether files are meant for local mode, by the look of them.
    pub fn seems_local(manifests: &Manifests) -> bool {
        let mut workloads = manifests.rollouts.values().flat_map(|rollout| rollout.spec.members());
        let for_cluster =
            manifests.others().any(|object| [Kind::SERVICE, Kind::DEPLOYMENT].contains(&Kind::of(object)))
                || workloads.any(|member| member.workload_ref.kind.as_deref() == Some(rollout::DEPLOYMENT));
        let gateways = manifests.others().any(|object| {
            Kind::of(object) == Kind::GATEWAY
                && object["spec"]["gatewayClassName"].text_or(gateway::CLASS) == gateway::CLASS
        });
        manifests.ids().any(|id| id.kind == workload::KIND) || gateways && !for_cluster
    }

    /// The same, where `on_cluster` checks each Rollout that is meant for a cluster. Only local files have a topology.
    pub fn read_with(
        sources: &[Source],
        is_local: impl FnOnce(&Manifests) -> bool,
        mut on_cluster: impl FnMut(&Manifests, &Rollout) -> Vec<Problem>,
    ) -> (Self, Vec<Problem>) {
        let (manifests, mut problems) = Manifests::read(sources);
        // What seems to be missing may be in a file that could not be parsed.
        if problems.iter().any(|problem| problem.object.is_none()) {
            return (Self::default(), problems);
        }
        let local = is_local(&manifests);
        // A cluster may well have what the files lack, and its preview says so.
        problems.retain(|problem| local || !problem.reason.is_absent_source());
        let topology = if local { Topology::read(&manifests, Site::Local, &mut problems) } else { Topology::default() };
        let setup = Self { manifests, topology, local };
        let proxies = setup.proxies(&[], &mut problems);
        problems.extend(shared_ports(proxies.iter().filter(|proxy| !setup.is_external(&proxy.owner))));
        problems.extend(setup.check_standing(&proxies));
        let mut claims = rollouts::Claims::default();
        for rollout in setup.manifests.rollouts.values() {
            let faulty = |problem: &Problem| problem.is_error() && problem.object == Some(rollout.id());
            let found = match setup.is_local(rollout) {
                true => setup.check_rollout(rollout, &mut claims, &problems),
                false if problems.iter().any(faulty) => Vec::new(),
                false => on_cluster(&setup.manifests, rollout),
            };
            problems.extend(found.into_iter().map(|problem| problem.of(&rollout.id())));
        }
        for command in setup.manifests.commands.values() {
            let target = ObjectId::new(rollout::KIND, &command.key().sibling(&command.spec.target_ref.name));
            if !setup.manifests.has(&target) && !setup.manifests.has(&ObjectId::new(rollout::LANE, &target.key)) {
                let problem = missing(&setup.manifests, &target).under("spec.targetRef").of(&command.id());
                // A cluster may well have it.
                problems.push(if local { problem } else { problem.warning() });
            }
        }
        let mut problems: Vec<Problem> = problems.into_iter().map(|problem| setup.manifests.locate(problem)).collect();
        problems.sort();
        problems.dedup();
        (setup, problems)
    }

    pub fn is_local(&self, rollout: &Rollout) -> bool {
        rollout
            .spec
            .members()
            .into_iter()
            .find_map(|member| member.workload_ref.kind)
            .map_or(self.local, |kind| kind == workload::KIND)
    }

    pub fn sidecars(&self) -> impl Iterator<Item = Sidecar> {
        self.manifests
            .workloads
            .values()
            .filter(|_| self.local)
            .filter_map(|workload| self.topology.sidecar_of(workload))
    }

    /// The gateways, and the sidecars without their endpoints.
    pub fn proxies(&self, overlays: &[Overlay], problems: &mut Vec<Problem>) -> Vec<Proxy> {
        let mut proxies = self.topology.proxies(overlays, problems);
        proxies.extend(self.sidecars().map(|one| self.topology.sidecar(&one, overlays, problems)));
        proxies
    }

    /// Whether the user runs this proxy.
    pub fn is_external(&self, owner: &ObjectId) -> bool {
        let gateway = self.manifests.foreign().get(owner);
        gateway.is_some_and(|gateway| gateway["metadata"]["annotations"][gateway::EXPOSURE] == gateway::EXTERNAL)
    }

    /// The Gateways and workloads that have a proxy, with what it proves.
    pub fn owners(&self) -> Vec<(ObjectId, Identity)> {
        let gateways =
            self.topology.gateways().map(|key| (ObjectId::new(gateway::KIND, key), Identity::of_gateway(key)));
        gateways.chain(self.sidecars().map(|sidecar| (sidecar.owner, sidecar.identity))).collect()
    }

    /// What cannot work in local mode.
    fn check_standing(&self, proxies: &[Proxy]) -> Vec<Problem> {
        let mut problems = Vec::new();
        for split in self.manifests.splits.values().filter(|_| self.local) {
            if split.spec.router == Some(Carrier::Istio) {
                problems.push(Problem::new("spec.router", "local mode has no Istio", "remove it").of(&split.id()));
            }
            problems.extend(self.unheard(&split.spec.source_refs, &split.id(), "spec"));
        }
        let elsewhere = proxies.iter().filter(|proxy| self.is_external(&proxy.owner)).flat_map(Proxy::routes);
        let reached = BTreeSet::from_iter(elsewhere.flat_map(|route| route.upstreams()).map(|one| &one.service));
        for sidecar in self.sidecars() {
            if reached.contains(&sidecar.owner.key) && matches!(sidecar.inbound, Address::Unix(_)) {
                let message = "an Envoy that runs elsewhere cannot reach this workload's sidecar";
                problems.push(Problem::new("spec.sidecar", message, "give it an `inbound` address").of(&sidecar.owner));
            }
        }
        problems
    }

    /// Warns of each source that no proxy acts for.
    fn unheard(&self, sources: &[Ref], of: &ObjectId, field: &str) -> Vec<Problem> {
        let sidecars = || self.sidecars().filter(|sidecar| sidecar.outbound.is_some()).map(|sidecar| sidecar.caller);
        let is_heard = |source: &Ref| {
            let mut callers = sidecars().chain(self.topology.gateways().map(Caller::of_gateway));
            callers.any(|caller| caller.is_among(std::slice::from_ref(source), &of.key.namespace))
        };
        let warning = |(index, source): (usize, &Ref)| {
            let message = format!("{} calls through no proxy, so this never matches", source.name);
            let remedy = "give its StaticWorkload `sidecar.outbound`, or correct the name";
            Problem::new(format!("{field}.sourceRefs[{index}]"), message, remedy).warning().of(of)
        };
        sources.iter().enumerate().filter(|(_, source)| !is_heard(source)).map(warning).collect()
    }

    /// The tables of every release after `step` of its steps, or all that it has. Every member is taken to have changed.
    pub fn overlays_after(&self, step: usize) -> Vec<Overlay> {
        let overlays = |rollout: &Rollout| {
            let intent = Intent::of(rollout);
            let release = rollout.id();
            let tables = Layout::after(&intent.steps, step).tables(&intent, "", &[], |_| true);
            tables.into_iter().map(move |table| Overlay { release: release.clone(), table })
        };
        self.manifests.rollouts.values().filter(|rollout| self.is_local(rollout)).flat_map(overlays).collect()
    }
}

/// All proxies of a local instance are on one machine.
fn shared_ports<'a>(proxies: impl Iterator<Item = &'a Proxy>) -> Vec<Problem> {
    let mut taken = Vec::<(&ObjectId, String, SocketAddr)>::new();
    let mut problems = Vec::new();
    for proxy in proxies {
        for (field, address) in proxy.addresses() {
            let clashes = |(owner, own, at): &&(&ObjectId, String, SocketAddr)| {
                overlap(*at, address) && (*owner, own) != (&proxy.owner, &field)
            };
            if let Some((owner, ..)) = taken.iter().find(clashes) {
                let message = format!("the {owner} has port {} too", address.port());
                problems.push(Problem::new(&field, message, "use another port or address").of(&proxy.owner));
            }
            taken.push((&proxy.owner, field, address));
        }
    }
    problems
}
