//! From manifests, recorded traffic and readiness to what the proxies are sent.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
};

use laneway_api::{
    meta::{Key, ObjectId},
    rollout::{self, Rollout},
    status::{Confirmation, Traffic, Version},
    workload::{AppProtocol, WorkloadSpec},
};
use laneway_core::{
    intent::Intent,
    observed::Routes,
    proxy::{ANY_PORT, Door, Overlay, Proxy, Sidecar},
    setup::Setup,
};
use laneway_envoy::{Config, Endpoint, Pool, Rejection, Service, Services};

use crate::{
    instance::{Local, State, Tried},
    ledger::Ledger,
    proxies,
    stored::{self, Stored},
};

#[derive(Default)]
pub struct Published {
    pub number: u64,
    /// Each release's traffic, and the publication that its proxies must have acknowledged.
    traffic: BTreeMap<Key, (Traffic, u64)>,
    services: Services,
    /// The proxies that route to each Service.
    concerned: BTreeMap<Key, BTreeSet<ObjectId>>,
}

impl Published {
    pub fn resume(stored: &Stored) -> Self {
        let recorded = stored
            .rollouts
            .iter()
            .filter_map(|(key, rollout)| Some((key.clone(), (rollout.status.clone()?.traffic, 1))));
        Self { traffic: recorded.collect(), ..Self::default() }
    }

    /// To be followed by a publication.
    pub fn carry(&mut self, release: &Key, traffic: &Traffic) {
        self.traffic.insert(release.clone(), (traffic.clone(), self.number + 1));
    }
}

impl State {
    fn endpoints(&self, spec: &WorkloadSpec, version: Version) -> Vec<SocketAddr> {
        let mut endpoints: Vec<_> = self.prober.health(spec).flat_map(|health| health.ready).collect();
        if endpoints.is_empty() && version == Version::Canary {
            // Its routes are about to close. Until they have, an endpoint that may still answer beats none.
            endpoints = self.prober.health(spec).flat_map(|health| health.last_ready).collect();
        }
        endpoints.sort();
        endpoints.dedup();
        endpoints
    }

    fn pool(&self, setup: &Setup, key: &Key, spec: &WorkloadSpec, version: Version) -> Pool {
        let workload = setup.manifests.workloads.get(key).filter(|_| setup.local);
        let sidecar = workload.and_then(|one| setup.topology.sidecar_of(one));
        let own = self.endpoints(spec, version);
        let endpoints = match sidecar.filter(|_| !own.is_empty()) {
            Some(sidecar) => vec![Endpoint::Sidecar(sidecar.inbound)],
            None => own.into_iter().map(Endpoint::Plain).collect(),
        };
        Pool { revision: spec.revision.to_string(), http2: spec.app_protocol == AppProtocol::Http2, endpoints }
    }

    /// It has a door for a new revision from the edit that names it, and so before any route leads there.
    fn with_doors(&self, setup: &Setup, sidecar: Sidecar) -> Sidecar {
        let (key, mut specs) = (&sidecar.owner.key, BTreeMap::new());
        specs.extend(setup.manifests.workloads.get(key).map(|one| (one.spec.revision.as_str(), &one.spec)));
        specs.extend(
            self.stored
                .workloads
                .get(key)
                .into_iter()
                .flat_map(|ledger| &ledger.revisions)
                .map(|(name, spec)| (name.as_str(), spec)),
        );
        let door = |(revision, spec): (&str, &WorkloadSpec)| {
            Door::new(key.clone(), ANY_PORT, Some(revision.to_owned()), self.endpoints(spec, Version::Canary))
        };
        Sidecar { doors: specs.into_iter().map(door).collect(), ..sidecar }
    }

    fn proxies(&self, setup: &Setup) -> Vec<Proxy> {
        // Every problem was found before the edit was tried.
        let (overlays, problems) = (self.overlays(), &mut Vec::new());
        let mut proxies = setup.topology.proxies(&overlays, problems);
        let sidecars = setup.sidecars().map(|sidecar| self.with_doors(setup, sidecar));
        proxies.extend(sidecars.map(|sidecar| setup.topology.sidecar(&sidecar, &overlays, problems)));
        proxies
    }

    fn service(&self, setup: &Setup, key: &Key, ledger: &Ledger, release: Option<&Rollout>) -> Service {
        let pool =
            |revision: &str, version: Version| Some(self.pool(setup, key, ledger.revisions.get(revision)?, version));
        let canary = ledger.canary.as_ref().and_then(|canary| pool(&canary.revision, Version::Canary));
        let traffic = release.and_then(|rollout| self.published.traffic.get(&rollout.key()));
        let pinned =
            canary.clone().filter(|_| traffic.is_some_and(|(traffic, _)| traffic.pin == Some(Version::Canary)));
        Service { stable: pinned.or_else(|| pool(&ledger.stable, Version::Stable)).unwrap_or_default(), canary }
    }

    fn services(&self, setup: &Setup) -> Services {
        let releases = stored::releases(&self.stored.rollouts);
        let service = |(key, ledger): (&Key, &Ledger)| {
            ((key.clone(), ANY_PORT), self.service(setup, key, ledger, releases.get(key).copied()))
        };
        let mut services: Services = self.stored.workloads.iter().map(service).collect();
        for (key, workload) in &setup.manifests.workloads {
            let stable = || self.pool(setup, key, &workload.spec, Version::Stable);
            services.entry((key.clone(), ANY_PORT)).or_insert_with(|| Service { stable: stable(), canary: None });
        }
        services
    }

    /// The workloads to which an edit gives their first sidecar.
    pub fn new_sidecars(&self, edit: &Setup) -> Vec<ObjectId> {
        let running = BTreeSet::from_iter(self.setup.sidecars().map(|sidecar| sidecar.owner));
        edit.sidecars().map(|sidecar| sidecar.owner).filter(|owner| !running.contains(owner)).collect()
    }

    pub fn overlays(&self) -> Vec<Overlay> {
        let tables = self.published.traffic.iter().flat_map(|(key, (traffic, _))| {
            let release = ObjectId::new(if traffic.is_lane() { rollout::LANE } else { rollout::KIND }, key);
            traffic.tables.iter().map(move |table| Overlay { release: release.clone(), table: table.clone() })
        });
        tables.collect()
    }

    /// Probes every endpoint that serves or soon may.
    fn watch_endpoints(&mut self) {
        let ledgers = self.stored.workloads.values();
        let live = ledgers.flat_map(|ledger| ledger.live().filter_map(|revision| ledger.revisions.get(revision)));
        let setups = [Some(&self.setup), self.candidate.as_ref().map(|(edit, _)| edit)].into_iter().flatten();
        self.prober.watch(
            live.chain(setups.flat_map(|setup| setup.manifests.workloads.values()).map(|workload| &workload.spec)),
        );
    }
}

impl Local {
    /// Ends once every endpoint has been probed.
    pub async fn probe(&self) {
        let answers = {
            let mut state = self.state();
            state.watch_endpoints();
            state.prober.first_answers()
        };
        answers.await;
    }

    /// Takes in any change of readiness or of the ledgers, and tells the proxies and the releases.
    pub fn refresh(&self, state: &mut State) {
        if let Err(problem) =
            self.store(state, |stored, state| crate::edits::follow_workloads(stored, &state.setup, &state.prober))
        {
            tracing::error!("{problem}");
        }
        state.watch_endpoints();
        self.publish(state);
        self.wake_all(state);
    }

    pub fn publish(&self, state: &mut State) {
        let setup = state.tried(Tried::Everywhere).unwrap_or(&state.setup).clone();
        let services = state.services(&setup);
        state.published.traffic.retain(|key, _| state.stored.rollouts.contains_key(key));
        let mut concerned: BTreeMap<Key, BTreeSet<ObjectId>> = BTreeMap::new();
        let (mut configs, keys) = (BTreeMap::new(), state.fetch_keys());
        for proxy in state.proxies(&setup) {
            let config = Config::new(
                &proxy,
                &services,
                &keys,
                false,
                self.hub.published(&proxies::name(&proxy.owner)).as_deref(),
            );
            let own = proxy.inbound.iter().map(|_| &proxy.owner.key);
            for service in config.services.iter().chain(own) {
                concerned.entry(service.clone()).or_default().insert(proxy.owner.clone());
            }
            configs.insert(proxies::name(&proxy.owner), Arc::new(config));
        }
        if let Some((edit, Tried::OnNewSidecars)) = &state.candidate {
            let (new, services) = (state.new_sidecars(edit), state.services(edit));
            for proxy in state.proxies(edit).iter().filter(|proxy| new.contains(&proxy.owner)) {
                configs
                    .insert(proxies::name(&proxy.owner), Arc::new(Config::new(proxy, &services, &keys, false, None)));
            }
        }
        let number = self.hub.publish(configs);

        // A release is not called healthy before its proxies know of a ready endpoint.
        let serves = |services: &Services, key: &Key| {
            services.get(&(key.clone(), ANY_PORT)).is_some_and(|service| !service.stable.endpoints.is_empty())
        };
        let published = &mut state.published;
        for (key, rollout) in &state.stored.rollouts {
            let (_, needed) = published.traffic.entry(key.clone()).or_insert_with(|| (Traffic::default(), number));
            let own = Vec::from_iter(rollout.spec.members().iter().map(|member| key.sibling(member.service())));
            if own.iter().any(|service| serves(&services, service) && !serves(&published.services, service)) {
                *needed = number;
            }
        }
        (published.number, published.services, published.concerned) = (number, services, concerned);
    }

    /// How far the proxies that route to a release's Services have come with its traffic.
    pub fn routes(&self, state: &State, intent: &Intent, traffic: &Traffic) -> Result<Routes, Rejection> {
        let release = &intent.key;
        let Some((_, needed)) =
            state.published.traffic.get(release).filter(|(carried, _)| carried.serial == traffic.serial)
        else {
            return Ok(Routes::Differ);
        };
        let mut routes = Routes::Confirmed(Confirmation::Acked);
        let services = intent.members.iter().map(|member| member.service()).chain([&intent.service]);
        let concerned = services.filter_map(|service| state.published.concerned.get(&release.sibling(service)));
        for owner in BTreeSet::from_iter(concerned.flatten()) {
            let streams = self.hub.streams(&proxies::name(owner));
            if streams.is_empty() {
                // Nobody here can start an Envoy that runs elsewhere, so it is not waited for.
                let elsewhere = state.setup.is_external(owner);
                routes = routes.max(if elsewhere { Routes::Confirmed(Confirmation::Assumed) } else { Routes::Written });
            }
            for stream in streams.into_iter().filter(|stream| stream.acknowledged < *needed) {
                match stream.rejection {
                    Some((number, rejection))
                        if state.tried(Tried::OnNewSidecars).is_none() && number == state.published.number =>
                    {
                        return Err(rejection);
                    }
                    _ => routes = Routes::Written,
                }
            }
        }
        Ok(routes)
    }
}
