//! The ADS server, and what it knows of each proxy.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use envoy_types::pb::envoy::service::discovery::v3::{
    DeltaDiscoveryRequest, DeltaDiscoveryResponse, DiscoveryRequest, DiscoveryResponse,
    aggregated_discovery_service_server::AggregatedDiscoveryService,
};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::{
    Config,
    session::{Rejection, Session},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProxyState {
    /// The newest publication that it has acknowledged in full.
    pub acknowledged: u64,
    /// With the publication that it refuses.
    pub rejection: Option<(u64, Rejection)>,
    stream: u64,
}

#[derive(Default)]
struct Publication {
    number: u64,
    configs: BTreeMap<String, Arc<Config>>,
}

/// Holds each proxy's configuration, by the name that the proxy gives itself.
#[derive(Clone, Default)]
pub struct Hub {
    published: watch::Sender<Publication>,
    /// The proxies that are connected.
    states: watch::Sender<HashMap<String, ProxyState>>,
    streams: Arc<std::sync::atomic::AtomicU64>,
}

impl Hub {
    /// Replaces every configuration, and returns the number of this publication.
    pub fn publish(&self, configs: BTreeMap<String, Config>) -> u64 {
        let mut number = 0;
        self.published.send_modify(|published| {
            number = published.number + 1;
            *published = Publication {
                number,
                configs: configs.into_iter().map(|(name, config)| (name, Arc::new(config))).collect(),
            };
        });
        number
    }

    pub fn state(&self, proxy: &str) -> Option<ProxyState> {
        self.states.borrow().get(proxy).cloned()
    }

    /// Changes whenever a proxy's state does.
    pub fn states(&self) -> watch::Receiver<HashMap<String, ProxyState>> {
        self.states.subscribe()
    }

    async fn converse(
        &self,
        proxy: &str,
        stream: u64,
        mut session: Session,
        mut requests: Streaming<DiscoveryRequest>,
        responses: &Responses,
    ) {
        let mut published = self.published.subscribe();
        let mut current: Option<Arc<Config>> = None;
        loop {
            let (number, config) = {
                let publication = published.borrow_and_update();
                (publication.number, publication.configs.get(proxy).cloned())
            };
            // A proxy without a configuration keeps what it has.
            if let Some(config) = config {
                if let Some(before) = current.replace(config.clone()).filter(|before| !Arc::ptr_eq(before, &config)) {
                    session.retire(&before);
                }
                if session
                    .responses(&config, Instant::now())
                    .into_iter()
                    .any(|response| responses.send(Ok(response)).is_err())
                {
                    return;
                }
                self.report(proxy, stream, number, session.progress(&config));
            }
            let expiry = session.next_expiry().filter(|expiry| *expiry > Instant::now());
            tokio::select! {
                request = requests.message() => match request {
                    Ok(Some(request)) => session.receive(request),
                    Ok(None) | Err(_) => return,
                },
                _ = published.changed() => {}
                () = tokio::time::sleep_until(expiry.unwrap_or_else(Instant::now).into()), if expiry.is_some() => {}
            }
        }
    }

    fn report(&self, proxy: &str, stream: u64, number: u64, progress: Result<bool, Rejection>) {
        self.states.send_if_modified(|states| {
            let Some(state) = states.get_mut(proxy).filter(|state| state.stream == stream) else { return false };
            let acknowledged = if progress == Ok(true) { number } else { state.acknowledged };
            let next =
                ProxyState { acknowledged, rejection: progress.err().map(|rejection| (number, rejection)), stream };
            std::mem::replace(state, next.clone()) != next
        });
    }
}

type Responses = mpsc::UnboundedSender<Result<DiscoveryResponse, Status>>;

#[tonic::async_trait]
impl AggregatedDiscoveryService for Hub {
    type StreamAggregatedResourcesStream = UnboundedReceiverStream<Result<DiscoveryResponse, Status>>;
    type DeltaAggregatedResourcesStream = futures::stream::Empty<Result<DeltaDiscoveryResponse, Status>>;

    async fn stream_aggregated_resources(
        &self,
        request: Request<Streaming<DiscoveryRequest>>,
    ) -> Result<Response<Self::StreamAggregatedResourcesStream>, Status> {
        let (responses, receiver) = mpsc::unbounded_channel();
        let (hub, mut requests) = (self.clone(), request.into_inner());
        tokio::spawn(async move {
            let Ok(Some(first)) = requests.message().await else { return };
            let proxy = first.node.as_ref().map(|node| node.id.clone()).unwrap_or_default();
            let stream = hub.streams.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
            let mut session = Session::default();
            session.receive(first);
            hub.states
                .send_modify(|states| _ = states.insert(proxy.clone(), ProxyState { stream, ..ProxyState::default() }));
            hub.converse(&proxy, stream, session, requests, &responses).await;
            // A restarted proxy may have connected again before this stream was seen to end.
            hub.states.send_modify(|states| states.retain(|_, state| state.stream != stream));
        });
        Ok(Response::new(UnboundedReceiverStream::new(receiver)))
    }

    async fn delta_aggregated_resources(
        &self,
        _: Request<Streaming<DeltaDiscoveryRequest>>,
    ) -> Result<Response<Self::DeltaAggregatedResourcesStream>, Status> {
        Err(Status::unimplemented("Laneway speaks state-of-the-world xDS; use `api_type: GRPC`"))
    }
}
