//! The built-in router in a cluster: the leader's loop, and what releases are told of it.

mod attached;
mod background_writes;
mod bypass;
mod carried;
mod compile;
mod configs;
mod deploy;
mod elsewhere;
mod envoy;
mod follow;
mod gateway_class;
mod gateway_status;
mod gather;
mod generated;
mod inputs;
mod istio;
mod istio_security;
mod pods;
mod policy_inputs;
mod pools;
mod publisher;
pub mod quota_counts;
mod routes;
mod sealed;
mod served;
mod standing_status;
mod status;
#[cfg(test)]
mod tests;
mod tokens;
mod versions;

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use carried::Carried;
use laneway_api::{meta::Key, status::Traffic};
use laneway_engine::Waker;
use laneway_envoy::{Rejection, Samples, Second, Sink, SnapshotCache, Streams, TlsListener};
use laneway_planner::{
    judge::Sample,
    observed::{Blocker, Observed, Routes},
    stall::StallReason,
};
use laneway_routing::proxy::Site;
use parking_lot::{Mutex, MutexGuard};
use sealed::Sealer;
use tokio::{sync::mpsc, task::JoinSet};

use crate::{
    certificates::Certificates,
    options::{Options, listen},
    writer::Writer,
};

pub use compile::{Compiled, preview};
pub use elsewhere::{TOKEN_FILE, bootstrap};
pub use envoy::{OUTBOUND, RESERVED_PORTS};
pub use gather::{config_maps_of, topology_of};
pub use pods::{callees, may_call, pod_of};
pub use policy_inputs::specifications;
pub use versions::kept_key;

/// The addresses that the cluster gives its pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Families {
    #[default]
    Ipv4,
    Ipv6,
    Both,
}

impl Families {
    /// By the controller's own addresses, separated by commas.
    fn of(addresses: &str) -> Self {
        match (addresses.contains('.'), addresses.contains(':')) {
            (_, false) => Self::Ipv4,
            (false, true) => Self::Ipv6,
            (true, true) => Self::Both,
        }
    }

    pub fn has_ipv6(self) -> bool {
        self != Self::Ipv4
    }

    /// Where an application that serves on its pod's address is sure to listen too.
    pub fn loopback(self) -> IpAddr {
        if self == Self::Ipv6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() }
    }
}

/// The controller's options, with what it has found out about the cluster.
pub struct Settings {
    pub options: Options,
    domain: String,
    families: Families,
    certificates: Arc<Certificates>,
}

impl Settings {
    pub fn new(options: Options, certificates: Arc<Certificates>) -> Self {
        let resolver = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
        let domain = resolver.split_whitespace().find_map(|word| word.strip_prefix("svc."));
        let domain = domain.unwrap_or(Site::USUAL_DOMAIN).trim_end_matches('.').to_owned();
        let families = Families::of(&std::env::var("LANEWAY_POD_IPS").unwrap_or_default());
        Self { options, domain, families, certificates }
    }

    fn sealer(&self) -> Option<Sealer> {
        Sealer::new(self.certificates.authority.borrow().as_ref()?.secret())
    }
}

#[derive(Default)]
struct State {
    carried: BTreeMap<Key, Carried>,
    /// Before the first publication, and while nothing can be published, a release may be missing from `carried`.
    is_current: bool,
    /// Why nothing can be published until someone acts.
    standstill: Option<String>,
    /// The releases that have waited for a publication.
    waiting: BTreeSet<Key>,
    /// The proxies that refuse something which cannot be set aside.
    stuck: BTreeMap<String, Rejection>,
    samples: Samples,
}

pub struct BuiltIn {
    pub sink: Sink,
    state: Mutex<State>,
    waker: Waker,
}

impl BuiltIn {
    /// It serves until the tasks are dropped.
    pub fn start(writer: Writer, settings: Arc<Settings>, waker: Waker) -> (Arc<Self>, JoinSet<()>) {
        let reviewer = Arc::new(tokens::Reviewer::new(&writer.cluster));
        let (sink, seconds) = Sink::new(SnapshotCache::new(reviewer, settings.options.certificate_lifetime));
        let router = Arc::new(Self { sink, state: Mutex::default(), waker });
        let mut tasks = JoinSet::new();
        tasks.spawn(serve(writer.clone(), router.sink.clone(), settings.clone()));
        tasks.spawn(router.clone().sample(seconds));
        tasks.spawn(publisher::run(router.clone(), writer, settings));
        (router, tasks)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Adds what the proxies say. Unless the release `depends` on them, it does not wait for the first publication.
    pub fn observe(&self, release: &Key, traffic: &Traffic, depends: bool, observed: &mut Observed) {
        let state = &mut *self.state();
        observed.samples = state.samples.of(release);
        if let Some(message) = state.standstill.clone()
            && depends
        {
            observed.blocker = Some(Blocker { reason: StallReason::Forbidden, message });
        }
        let routes = match state.carried.get_mut(release) {
            None if depends && !state.is_current => {
                state.waiting.insert(release.clone());
                Routes::Written
            }
            None => return,
            Some(carried) if carried.serial != traffic.serial => Routes::Written,
            Some(carried) => {
                let stuck = carried.audience.iter().find_map(|audience| state.stuck.get(&audience.proxy));
                let own = carried.refusal.clone().or(stuck.map(Rejection::blocker));
                observed.blocker = observed.blocker.take().or(own);
                let progress = carried.progress(&Streams::new(&self.sink.snapshots().states().borrow()));
                carried.told = Some(progress);
                if carried.refusal.is_some() && traffic.reaches_canary() { Routes::Dropped } else { progress }
            }
        };
        observed.routes = observed.routes.max(routes);
    }

    fn stands_still(&self, why: Option<String>) {
        let state = &mut *self.state();
        if state.standstill != why {
            state.standstill = why;
            for release in state.carried.keys().chain(&state.waiting) {
                self.waker.wake(release);
            }
        }
    }

    pub fn spend(&self, release: &Key, weighed: &[Sample]) {
        self.state().samples.spend(release, weighed);
    }

    /// Only those to whom the proxies' answers are news, or each release would cost a pass of every other.
    fn wake_unconfirmed(&self) {
        let state = self.state();
        let states = self.sink.snapshots().states();
        let states = states.borrow();
        let streams = LazyCell::new(|| Streams::new(&states));
        let has_news = |carried: &Carried| carried.awaits_proxies() && carried.told != Some(carried.progress(&streams));
        for (release, _) in state.carried.iter().filter(|(_, carried)| has_news(carried)) {
            self.waker.wake(release);
        }
    }

    async fn sample(self: Arc<Self>, mut seconds: mpsc::Receiver<Second>) {
        while let Some(second) = seconds.recv().await {
            let services = second.services();
            let State { carried, samples, .. } = &mut *self.state();
            for (release, carried) in carried.iter() {
                for (service, member) in carried.members.iter().filter(|(service, _)| services.contains(service)) {
                    if samples.add(release, member, service, &second, carried.has_all_traffic) {
                        self.waker.wake(release);
                    }
                }
            }
        }
    }
}

async fn serve(writer: Writer, sink: Sink, settings: Arc<Settings>) {
    let quotas = sink.quotas();
    let namespace = &settings.options.namespace;
    quota_counts::restore(&writer.cluster.within(Duration::from_secs(2)), namespace, quotas).await;
    let writer = &writer;
    let save = move |counts| async move {
        let Ok(cluster) = writer.fenced() else { return false };
        quota_counts::save(&cluster, namespace, counts).await
    };
    tokio::join!(quotas.keep_saving(save), serve_proxies(sink.clone(), settings.clone()));
}

/// The other replicas do not listen, so a proxy tries again until it finds this one.
async fn serve_proxies(sink: Sink, settings: Arc<Settings>) {
    loop {
        match listen(envoy::XDS_PORT).await.map(|tcp| TlsListener::new(tcp, settings.certificates.xds.clone())) {
            Ok(Ok(listener)) => return laneway_envoy::serve(listener, sink).await,
            Ok(Err(error)) => tracing::error!("xDS cannot be served: {error}"),
            Err(problem) => tracing::error!("{problem}"),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
