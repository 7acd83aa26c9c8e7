//! The ADS server, and what it knows of each proxy.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use jiff::Timestamp;
use laneway_api::{problem::quoted, span::Span};
use laneway_routing::proxy::{Identity, Limit};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Result, Status, Streaming};

use crate::pb::service::discovery::v3::{
    DeltaDiscoveryRequest, DeltaDiscoveryResponse, DiscoveryRequest, DiscoveryResponse,
    aggregated_discovery_service_server::AggregatedDiscoveryService,
};
use crate::{
    authority::Authority,
    config::Config,
    credentials::Credentials,
    proof::{Proof, Proofs, Verifier, until},
    session::{Rejection, Session},
};

/// What one ADS stream has acknowledged or refused. Each of a Gateway's pods has its own.
#[derive(Clone, Debug, PartialEq)]
pub struct ProxyState {
    pub proxy: String,
    pub pod: Option<String>,
    /// The newest publication that it has acknowledged in full.
    pub acknowledged: u64,
    /// The number of the publication that it refuses, and why.
    pub rejection: Option<(u64, Rejection)>,
}

impl ProxyState {
    /// Why it refuses that publication, or a later one.
    pub fn rejection_since(&self, number: u64) -> Option<&Rejection> {
        self.rejection.as_ref().filter(|(refused, _)| *refused >= number).map(|(_, rejection)| rejection)
    }

    pub fn has_answered(&self, number: u64) -> bool {
        self.acknowledged >= number || self.rejection_since(number).is_some()
    }
}

/// One numbered snapshot of every proxy's configuration.
#[derive(Default)]
struct Publication {
    number: u64,
    configs: BTreeMap<String, Arc<Config>>,
    authority: Option<Arc<Authority>>,
    /// The global limits by name, each with the proxies that have it.
    limits: HashMap<String, (Arc<Limit>, BTreeSet<Identity>)>,
}

/// Holds each proxy's configuration, by its name.
#[derive(Clone)]
pub struct SnapshotCache {
    published: watch::Sender<Publication>,
    /// By stream.
    states: watch::Sender<BTreeMap<u64, ProxyState>>,
    streams: Arc<AtomicU64>,
    /// Setting it ends every stream.
    pub(crate) closed: watch::Sender<bool>,
    pub(crate) proofs: Arc<Proofs>,
    lifetime: Span,
}

impl Publication {
    fn config(&self, proxy: &str, proof: &Proof) -> Result<Option<Arc<Config>>> {
        let config = SnapshotCache::config_for(&self.configs, proxy, proof.pod.as_deref());
        if proxy.contains('@') || config.is_some_and(|config| config.identity != proof.identity) {
            return Err(Status::permission_denied(format!("{} is not the proxy {}", proof.identity, quoted(proxy))));
        }
        Ok(config.cloned())
    }
}

impl SnapshotCache {
    /// The pod's own configuration if it has one, or else its proxy's.
    pub fn config_for<'a>(
        configs: &'a BTreeMap<String, Arc<Config>>,
        proxy: &str,
        pod: Option<&str>,
    ) -> Option<&'a Arc<Config>> {
        pod.and_then(|pod| configs.get(&Self::name_of_pod(proxy, pod))).or_else(|| configs.get(proxy))
    }

    /// `lifetime` is that of the proxies' certificates.
    pub fn new(verifier: Arc<dyn Verifier>, lifetime: Span) -> Self {
        Self {
            published: Default::default(),
            states: Default::default(),
            streams: Arc::default(),
            closed: Default::default(),
            proofs: Arc::new(Proofs::new(verifier)),
            lifetime,
        }
    }

    /// The name of a configuration that only this pod's token gets.
    pub fn name_of_pod(proxy: &str, pod: &str) -> String {
        format!("{proxy}@{pod}")
    }

    /// Replaces every configuration, and returns the number of this publication.
    pub fn publish(&self, configs: BTreeMap<String, Arc<Config>>) -> u64 {
        let mut number = 0;
        let mut limits = HashMap::new();
        for config in configs.values() {
            for limit in config.global_limits.iter() {
                let (_, proxies) = limits.entry(limit.name.clone()).or_insert_with(|| (limit.clone(), BTreeSet::new()));
                proxies.insert(config.identity.clone());
            }
        }
        self.published.send_modify(|published| {
            number = published.number + 1;
            *published = Publication { number, configs, limits, authority: published.authority.take() };
        });
        number
    }

    /// The configuration of that name, as it was last published.
    pub fn published(&self, name: &str) -> Option<Arc<Config>> {
        self.published.borrow().configs.get(name).cloned()
    }

    /// Every proxy gets a new certificate from it.
    pub fn trust(&self, authority: Arc<Authority>) {
        self.published.send_if_modified(|published| published.authority.replace(authority.clone()) != Some(authority));
    }

    /// The state of each stream of one proxy.
    pub fn streams(&self, proxy: &str) -> Vec<ProxyState> {
        self.states.borrow().values().filter(|state| state.proxy == proxy).cloned().collect()
    }

    /// Changes whenever a stream's state does.
    pub fn states(&self) -> watch::Receiver<BTreeMap<u64, ProxyState>> {
        self.states.subscribe()
    }

    /// Awaits `stream` until its proof expires or the server closes.
    pub(crate) async fn while_open(&self, proof: &Proof, stream: impl Future<Output = Result<()>>) -> Result<()> {
        let mut closed = self.closed.subscribe();
        tokio::select! {
            ended = stream => ended,
            () = until(proof.expiry.unwrap_or(Timestamp::MAX)) => Ok(()),
            _ = closed.wait_for(|closed| *closed) => Ok(()),
        }
    }

    pub(crate) fn limit(&self, name: &str, proxy: &Identity) -> Option<Arc<Limit>> {
        let published = self.published.borrow();
        let (limit, proxies) = published.limits.get(name)?;
        proxies.contains(proxy).then(|| limit.clone())
    }

    pub(crate) fn config(&self, proxy: &str, proof: &Proof) -> Result<Option<Arc<Config>>> {
        self.published.borrow().config(proxy, proof)
    }

    pub(crate) fn next_stream(&self) -> u64 {
        self.streams.fetch_add(1, Ordering::Relaxed)
    }

    async fn serve_stream(
        &self,
        stream: u64,
        proof: &Proof,
        mut requests: Streaming<DiscoveryRequest>,
        responses: &Responses,
    ) -> Result<()> {
        let Some(first) = requests.message().await? else { return Ok(()) };
        let proxy = first.node.as_ref().map(|node| node.id.clone()).unwrap_or_default();
        let mut session = Session::default();
        let mut published = self.published.subscribe();
        session.receive(first);
        let mut current = None::<Arc<Config>>;
        let mut credentials = None::<Credentials>;
        loop {
            let (number, config, authority) = {
                let publication = published.borrow_and_update();
                (publication.number, publication.config(&proxy, proof)?, publication.authority.clone())
            };
            let mut renewal = Timestamp::MAX;
            // A proxy without a configuration keeps what it has.
            if let Some((config, authority)) = config.zip(authority) {
                if let Some(before) = current.replace(config.clone()).filter(|before| !Arc::ptr_eq(before, &config)) {
                    session.retire(&before, &config);
                }
                let own = match credentials.take().filter(|own| own.are_current(&config, &authority)) {
                    Some(own) => own,
                    None => Credentials::issue(&config, authority, self.lifetime)
                        .map_err(|error| Status::internal(error.to_string()))?,
                };
                let config = session.adapted(config.with_secrets(&own.secrets));
                renewal = credentials.insert(own).renewal;
                for response in session.responses(&config, Instant::now()) {
                    responses.send(Ok(response)).map_err(|_| Status::cancelled(""))?;
                }
                self.report(stream, &proxy, proof, number, session.progress(&config));
            }
            let expiry = session.next_expiry().filter(|expiry| *expiry > Instant::now());
            tokio::select! {
                request = requests.message() => match request? {
                    Some(request) => session.receive(request),
                    None => return Ok(()),
                },
                _ = published.changed() => {}
                () = until(renewal) => {}
                () = tokio::time::sleep_until(expiry.unwrap_or_else(Instant::now).into()), if expiry.is_some() => {}
            }
        }
    }

    fn report(&self, stream: u64, proxy: &str, proof: &Proof, number: u64, progress: Result<bool, Rejection>) {
        self.states.send_if_modified(|states| {
            let before = states.get(&stream).map_or(0, |state| state.acknowledged);
            let acknowledged = if progress == Ok(true) { number } else { before };
            let rejection = progress.err().map(|rejection| (number, rejection));
            let next = ProxyState { proxy: proxy.to_owned(), pod: proof.pod.clone(), acknowledged, rejection };
            states.insert(stream, next.clone()) != Some(next)
        });
    }
}

type Responses = mpsc::UnboundedSender<Result<DiscoveryResponse>>;

#[tonic::async_trait]
impl AggregatedDiscoveryService for SnapshotCache {
    type StreamAggregatedResourcesStream = UnboundedReceiverStream<Result<DiscoveryResponse>>;
    type DeltaAggregatedResourcesStream = futures::stream::Empty<Result<DeltaDiscoveryResponse>>;

    async fn stream_aggregated_resources(
        &self,
        request: Request<Streaming<DiscoveryRequest>>,
    ) -> Result<Response<Self::StreamAggregatedResourcesStream>> {
        let (metadata, _, requests) = request.into_parts();
        let snapshots = self.clone();
        let proof = self.proofs.prove(&metadata).await?;
        let (responses, receiver) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let stream = snapshots.next_stream();
            let serving = snapshots.serve_stream(stream, &proof, requests, &responses);
            if let Err(status) = snapshots.while_open(&proof, serving).await {
                let _ = responses.send(Err(status));
            }
            snapshots.states.send_if_modified(|states| states.remove(&stream).is_some());
        });
        Ok(Response::new(UnboundedReceiverStream::new(receiver)))
    }

    async fn delta_aggregated_resources(
        &self,
        _: Request<Streaming<DeltaDiscoveryRequest>>,
    ) -> Result<Response<Self::DeltaAggregatedResourcesStream>> {
        Err(Status::unimplemented("Laneway speaks state-of-the-world xDS; use `api_type: GRPC`"))
    }
}
