//! Envoy's metrics sink, turned into one second of counts for each judged revision.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, PoisonError},
};

use envoy_types::pb::{
    envoy::service::metrics::v3::{
        StreamMetricsMessage, StreamMetricsResponse, metrics_service_server::MetricsService,
    },
    io::prometheus::client::{Histogram, MetricFamily},
};
use laneway_api::{evidence::Bucket, meta::Key};
use laneway_core::judge::Counts;
use tokio::sync::mpsc;
use tonic::{Request, Response, Status, Streaming};

use crate::clusters;

/// Unknown, DeadlineExceeded, Unimplemented, Internal, Unavailable and DataLoss: what HTTP would call 5xx.
const GRPC_FAILURES: [&str; 6] = ["grpc.2", "grpc.4", "grpc.12", "grpc.13", "grpc.14", "grpc.15"];

/// One flush of every proxy, summed.
#[derive(Debug, Default)]
pub struct Second(HashMap<String, Counts>);

impl Second {
    pub fn of(&self, service: &Key, revision: &str) -> Counts {
        self.0.get(&clusters::pool_name(service, revision)).cloned().unwrap_or_default()
    }
}

#[derive(Clone)]
pub struct Sink {
    round: Arc<Mutex<Round>>,
    seconds: mpsc::Sender<Second>,
}

/// The judge caps what one second may prove, so several proxies must not make several seconds of it.
#[derive(Default)]
struct Round {
    streams: u64,
    connected: BTreeSet<u64>,
    reported: BTreeSet<u64>,
    second: Second,
}

impl Sink {
    pub fn new() -> (Self, mpsc::Receiver<Second>) {
        let (seconds, receiver) = mpsc::channel(16);
        (Self { round: Arc::default(), seconds }, receiver)
    }

    fn round(&self) -> std::sync::MutexGuard<'_, Round> {
        self.round.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn flush(&self, stream: u64, families: &[MetricFamily]) {
        let mut round = self.round();
        for (pool, counts) in read(families) {
            round.second.0.entry(pool.to_owned()).or_default().add(&counts);
        }
        if !round.reported.insert(stream) || round.reported.is_superset(&round.connected) {
            round.reported.clear();
            let second = std::mem::take(&mut round.second);
            if !second.0.is_empty() {
                // A second that is lost is no evidence either way.
                let _ = self.seconds.try_send(second);
            }
        }
    }
}

#[tonic::async_trait]
impl MetricsService for Sink {
    async fn stream_metrics(
        &self,
        request: Request<Streaming<StreamMetricsMessage>>,
    ) -> Result<Response<StreamMetricsResponse>, Status> {
        let (sink, mut messages) = (self.clone(), request.into_inner());
        // In a task of its own, so that the stream is struck off even if the call is cancelled.
        let reader = tokio::spawn(async move {
            let stream = {
                let mut round = sink.round();
                round.streams += 1;
                let stream = round.streams;
                round.connected.insert(stream);
                stream
            };
            while let Ok(Some(message)) = messages.message().await {
                sink.flush(stream, &message.envoy_metrics);
            }
            sink.round().connected.remove(&stream);
        });
        reader.await.map_err(|error| Status::internal(error.to_string()))?;
        Ok(Response::new(StreamMetricsResponse {}))
    }
}

#[derive(Default)]
struct Statistics {
    counts: Counts,
    grpc_failures: u64,
    started: u64,
    resets: u64,
    time_outs: u64,
}

impl Statistics {
    fn total(self) -> Counts {
        // A caller that gives up on a hanging version leaves no status. Time-outs have one, and so have streams.
        let unanswered = self.started.saturating_sub(self.counts.requests);
        let abandoned = self.resets.saturating_sub(self.time_outs).min(unanswered);
        // A gRPC call that Envoy fails itself shows in both.
        let failures = self.counts.failures.max(self.grpc_failures);
        Counts { requests: self.counts.requests + abandoned, failures: failures + abandoned, ..self.counts }
    }
}

fn read(families: &[MetricFamily]) -> impl Iterator<Item = (&str, Counts)> {
    let mut by_cluster: HashMap<&str, Statistics> = HashMap::new();
    for family in families {
        let name = family.name.as_deref().and_then(|name| name.strip_prefix("cluster.")?.split_once('.'));
        let (Some((cluster, statistic)), Some(metric)) = (name, family.metric.first()) else { continue };
        let count = u64::from(metric.counter.as_ref().and_then(|counter| counter.value).unwrap_or(0.0) as u32);
        let seen = by_cluster.entry(cluster).or_default();
        match statistic {
            // `upstream_rq_total` misses the requests that found no connection.
            "upstream_rq_completed" => seen.counts.requests = count,
            "upstream_rq_5xx" => seen.counts.failures = count,
            "upstream_rq_time" => seen.counts.latency = metric.histogram.as_ref().map(buckets).unwrap_or_default(),
            "upstream_rq_total" => seen.started = count,
            // HTTP/1 has no reset but to close the connection.
            "upstream_rq_tx_reset" | "upstream_cx_destroy_local_with_active_rq" => seen.resets = seen.resets.max(count),
            "upstream_rq_timeout" | "upstream_rq_per_try_timeout" => seen.time_outs += count,
            _ if GRPC_FAILURES.contains(&statistic) => seen.grpc_failures += count,
            _ => {}
        }
    }
    by_cluster.into_iter().filter_map(|(cluster, seen)| {
        let counts = seen.total();
        clusters::judged_pool(cluster).filter(|_| counts.requests > 0 || counts.failures > 0).map(|pool| (pool, counts))
    })
}

fn buckets(histogram: &Histogram) -> Vec<Bucket> {
    let edges = histogram.bucket.iter().map(|bucket| (bucket.upper_bound, bucket.cumulative_count));
    let (mut from, mut below) = (0.0, 0);
    let mut buckets = Vec::new();
    for (to, cumulative) in edges.chain([(None, histogram.sample_count)]) {
        let count = cumulative.unwrap_or(0).saturating_sub(below);
        buckets.extend((count > 0).then_some(Bucket { from, to, count }));
        (from, below) = (to.unwrap_or(from), below + count);
    }
    buckets
}
