//! Envoy's metrics sink, turned into counts for the judge and for the meter.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use envoy_types::pb::{
    envoy::service::metrics::v3::{
        StreamMetricsMessage, StreamMetricsResponse, metrics_service_server::MetricsService,
    },
    io::prometheus::client::{Histogram, MetricFamily},
};
use jiff::Timestamp;
use laneway_api::{
    evidence::Bucket,
    meta::Key,
    span::Span,
    status::{Member, ReleaseStatus, Revision},
    traffic::{Asked, GRPC_CLIENT_ERRORS, GRPC_FAILURES, LONGEST_WINDOW, TrafficMetrics},
};
use laneway_planner::{
    judge::{Counts, Sample},
    observed::Arrivals,
};
use laneway_routing::proxy::Purpose;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::mpsc;
use tonic::{Request, Response, Status, Streaming};

use crate::{
    Config, Proof, SnapshotCache,
    cluster_name::ClusterName,
    meter::{Edge, Meter},
    operation_times,
    quotas::Quotas,
};

/// Those of a cluster that are read.
pub(crate) fn statistics() -> impl Iterator<Item = String> {
    let plain = [
        "upstream_rq_completed",
        "upstream_rq_5xx",
        "upstream_rq_4xx",
        "upstream_rq_time",
        "upstream_rq_total",
        "upstream_rq_tx_reset",
        "upstream_cx_destroy_local_with_active_rq",
        "upstream_rq_timeout",
        "upstream_rq_per_try_timeout",
        "ratelimit.over_limit",
    ];
    let codes = GRPC_FAILURES.into_iter().chain(GRPC_CLIENT_ERRORS);
    plain.into_iter().map(str::to_owned).chain(codes.map(|code| format!("grpc.{code}")))
}

/// How long a second waits to be weighed.
const STALE: Span = Span::seconds(64);
/// By then every proxy has reported a request.
const REPORTED: Span = Span::seconds(6);

/// One flush of every proxy, summed by Service and revision.
#[derive(Debug, Default)]
pub struct Second(BTreeMap<(Key, String), RevisionCounts>);

#[derive(Debug, Default)]
struct RevisionCounts {
    /// The requests that were drawn by a weight.
    judged: Counts,
    by_operation: BTreeMap<String, Counts>,
    /// All but mirrored copies.
    all: Counts,
}

impl Second {
    pub fn services(&self) -> BTreeSet<&Key> {
        self.0.keys().map(|(service, _)| service).collect()
    }

    fn of(&mut self, cluster: &ClusterName) -> &mut RevisionCounts {
        self.0.entry((cluster.service.clone(), cluster.revision.clone())).or_default()
    }
}

/// The seconds that each release has yet to weigh.
#[derive(Default)]
pub struct Samples(BTreeMap<Key, Vec<Sample>>);

impl Samples {
    /// Returns whether the member, which serves `service`, had any traffic. A canary that is `alone` has all of it.
    pub fn add(&mut self, release: &Key, member: &Member, service: &Key, second: &Second, alone: bool) -> bool {
        let none = RevisionCounts::default();
        let served = |revision: &Revision| second.0.get(&(service.clone(), revision.name.clone())).unwrap_or(&none);
        let Some((canary, stable)) = member.canary.as_ref().map(served).zip(member.stable.as_ref().map(served)) else {
            return false;
        };
        let mut operations: BTreeMap<String, [Counts; 2]> = BTreeMap::new();
        for (side, served) in [canary, stable].into_iter().enumerate() {
            for (name, counts) in &served.by_operation {
                operations.entry(name.clone()).or_default()[side] = counts.clone();
            }
        }
        let canary = if alone { &canary.all } else { &canary.judged }.clone();
        let stable = stable.judged.clone();
        if canary.requests + stable.requests == 0 {
            return false;
        }
        let samples = self.0.entry(release.clone()).or_default();
        samples.drain(..samples.partition_point(|sample| STALE.after(sample.at) < Timestamp::now()));
        samples.push(Sample {
            member: member.name.clone(),
            at: Timestamp::now(),
            seconds: 1.0,
            canary,
            stable,
            operations,
        });
        true
    }

    pub fn of(&self, release: &Key) -> Vec<Sample> {
        self.0.get(release).cloned().unwrap_or_default()
    }

    /// Drops those that have been weighed, and recorded.
    pub fn spend(&mut self, release: &Key, weighed: &[Sample]) {
        if let Some((samples, last)) = self.0.get_mut(release).zip(weighed.last()) {
            samples.retain(|sample| sample.at > last.at);
            if samples.is_empty() {
                self.0.remove(release);
            }
        }
    }
}

#[derive(Clone)]
pub struct Sink {
    snapshots: SnapshotCache,
    round: Arc<Mutex<Round>>,
    meter: Arc<Mutex<Meter>>,
    /// The requests that were tagged for a Service without a canary. A lane's mark stands for the version.
    entered: Arc<Mutex<Meter>>,
    operations: Arc<Mutex<Meter>>,
    quotas: Quotas,
    seconds: mpsc::Sender<Second>,
}

/// The judge caps what one second may prove, so several proxies must not make several seconds of it.
#[derive(Default)]
struct Round {
    connected: BTreeSet<u64>,
    reported: BTreeSet<u64>,
    second: Second,
}

impl Sink {
    pub fn new(snapshots: SnapshotCache) -> (Self, mpsc::Receiver<Second>) {
        let (seconds, receiver) = mpsc::channel(16);
        let (quotas, (round, meter, entered, operations)) = (Quotas::new(snapshots.clone()), Default::default());
        (Self { snapshots, round, meter, entered, operations, quotas, seconds }, receiver)
    }

    pub fn snapshots(&self) -> &SnapshotCache {
        &self.snapshots
    }

    pub fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    pub fn report(&self, asked: &Asked) -> Vec<TrafficMetrics> {
        let now = Timestamp::now();
        let mut report = Vec::new();
        report.extend(self.meter().report(asked.window, now));
        if asked.operations {
            report.extend(self.operations().report(asked.window, now));
        }
        report
    }

    /// The same requests, as far as an ApiSpec names their operation.
    pub(crate) fn operations(&self) -> MutexGuard<'_, Meter> {
        self.operations.lock()
    }

    pub(crate) fn meter(&self) -> MutexGuard<'_, Meter> {
        self.meter.lock()
    }

    /// What the proxies have counted of a lane's release, in its last five minutes at most.
    pub fn arrivals(&self, lane: &Key, status: &ReleaseStatus) -> Arrivals {
        let mut arrivals = Arrivals::default();
        let now = Timestamp::now();
        let Some(release) = status.release.as_ref().filter(|_| status.traffic.is_lane()) else { return arrivals };
        let since = |time: Timestamp| {
            Span::seconds(now.duration_since(time).as_secs().try_into().unwrap_or(0)).min(LONGEST_WINDOW)
        };
        let traffic = &status.traffic;
        for (table, hop) in traffic.tables.iter().filter_map(|table| Some((table, table.hop.as_ref()?))) {
            let member = status.members.iter().find(|one| one.name == hop.member);
            let service = lane.sibling(&table.service);
            // All of them, and those that every proxy has had time to report.
            let count = |meter: MutexGuard<'_, Meter>, version: &str, from: Timestamp| {
                let [all, recent] = [since(from), REPORTED].map(|span| meter.requests(&service, version, span, now));
                (all, all.saturating_sub(recent))
            };
            let (all, entered) = match member.and_then(|one| one.canary.as_ref()).filter(|_| !hop.unchanged) {
                Some(canary) => count(self.meter(), &canary.name, release.started_at),
                None => count(self.entered.lock(), &Purpose::mark_of(&hop.tag).to_string(), release.started_at),
            };
            arrivals.entered = arrivals.entered.max(entered);
            let is_entered = traffic.tables.iter().any(|one| one.entry().is_some() && one.service == table.service);
            if is_entered || !table.route_refs.is_empty() {
                continue;
            }
            arrivals.by_member.insert(hop.member.clone(), all);
            // Another router's entry counts nothing here, but the weight says how many of stable's requests it tagged.
            if let Some((stable, confirmed)) = member.and_then(|one| one.stable.as_ref()).zip(traffic.confirmed_at) {
                let untagged = count(self.meter(), &stable.name, confirmed).1.try_into().unwrap_or(u32::MAX);
                arrivals.entered = arrivals.entered.max(traffic.weight.of(untagged).into());
            }
        }
        arrivals
    }

    fn flush(&self, stream: u64, config: &Config, families: &[MetricFamily]) {
        let mut round = self.round.lock();
        let mut meter = self.meter();
        let now = Timestamp::now();
        let edge =
            |service: Key, version: String| Edge { service, version, caller: config.owner.clone(), operation: None };
        // A proxy has no say in a Service that it does not route to.
        let named = families.iter().filter_map(operation_times::read);
        for (cluster, name, counts) in named.filter(|(cluster, ..)| config.services.contains(&cluster.service)) {
            if cluster.purpose == Purpose::Judged {
                round.second.of(&cluster).by_operation.entry(name.clone()).or_default().add(&counts);
            }
            self.operations().add(
                Edge { operation: Some(name), ..edge(cluster.service, cluster.revision) },
                &counts,
                now,
            );
        }
        for (cluster, counts) in read(families).filter(|(cluster, _)| config.services.contains(&cluster.service)) {
            if cluster.purpose == Purpose::Judged {
                round.second.of(&cluster).judged.add(&counts);
            }
            if cluster.purpose != Purpose::Mirrored {
                round.second.of(&cluster).all.add(&counts);
            }
            let ClusterName { purpose, service, revision, .. } = cluster;
            if let Purpose::Entering(mark) = purpose {
                self.entered.lock().add(edge(service.clone(), mark.to_string()), &counts, now);
            }
            if purpose != Purpose::Mirrored {
                meter.add(edge(service, revision), &counts, now);
            }
        }
        round.connected.insert(stream);
        if !round.reported.insert(stream) || round.reported.is_superset(&round.connected) {
            round.reported.clear();
            let second = std::mem::take(&mut round.second);
            if !second.0.is_empty() {
                // A second that is lost is no evidence either way.
                let _ = self.seconds.try_send(second);
            }
        }
    }

    async fn listen(
        &self,
        stream: u64,
        proof: &Proof,
        mut messages: Streaming<StreamMetricsMessage>,
    ) -> Result<(), Status> {
        let mut proxy = String::new();
        while let Some(message) = messages.message().await? {
            message.identifier.and_then(|identifier| identifier.node).into_iter().for_each(|node| proxy = node.id);
            if let Some(config) = self.snapshots.config(&proxy, proof)? {
                self.flush(stream, &config, &message.envoy_metrics);
            }
        }
        Ok(())
    }
}

#[tonic::async_trait]
impl MetricsService for Sink {
    async fn stream_metrics(
        &self,
        request: Request<Streaming<StreamMetricsMessage>>,
    ) -> Result<Response<StreamMetricsResponse>, Status> {
        let (metadata, _, messages) = request.into_parts();
        let sink = self.clone();
        let proof = self.snapshots.prove(&metadata).await?;
        // In a task of its own, so that the stream is struck off even if the call is cancelled.
        let reader = tokio::spawn(async move {
            let stream = sink.snapshots.next_stream();
            let ended = tokio::select! {
                ended = sink.listen(stream, &proof, messages) => ended,
                () = proof.expired() => Ok(()),
                () = sink.snapshots.closed() => Ok(()),
            };
            sink.round.lock().connected.remove(&stream);
            ended
        });
        reader.await.map_err(|error| Status::internal(error.to_string()))??;
        Ok(Response::new(StreamMetricsResponse {}))
    }
}

#[derive(Default)]
struct Statistics {
    counts: Counts,
    grpc_failures: u64,
    grpc_client_errors: u64,
    started: u64,
    resets: u64,
    time_outs: u64,
    over_quota: u64,
}

impl Statistics {
    fn total(mut self) -> Counts {
        // Envoy charges a global quota's refusals to the cluster, which never saw them.
        self.counts.requests = self.counts.requests.saturating_sub(self.over_quota);
        // A caller that gives up on a hanging version leaves no status. Time-outs have one, and so have streams.
        let unanswered = self.started.saturating_sub(self.counts.requests);
        let abandoned = self.resets.saturating_sub(self.time_outs).min(unanswered);
        // A gRPC call that Envoy fails itself shows in both.
        let failures = self.counts.failures.max(self.grpc_failures);
        let client_errors = self.counts.client_errors.max(self.grpc_client_errors).saturating_sub(self.over_quota);
        Counts {
            requests: self.counts.requests + abandoned,
            failures: failures + abandoned,
            client_errors,
            ..self.counts
        }
    }
}

fn read(families: &[MetricFamily]) -> impl Iterator<Item = (ClusterName, Counts)> {
    let mut by_cluster: HashMap<&str, Statistics> = HashMap::new();
    for family in families {
        let name = family.name.as_deref().and_then(|name| name.strip_prefix("cluster.")?.split_once('.'));
        let (Some((cluster, statistic)), Some(metric)) = (name, family.metric.first()) else { continue };
        let count = u64::from(metric.counter.as_ref().and_then(|counter| counter.value).unwrap_or(0.0) as u32);
        let seen = by_cluster.entry(cluster).or_default();
        let code = statistic.strip_prefix("grpc.").and_then(|code| code.parse().ok());
        match statistic {
            // `upstream_rq_total` misses the requests that found no connection.
            "upstream_rq_completed" => seen.counts.requests = count,
            "upstream_rq_5xx" => seen.counts.failures = count,
            "upstream_rq_4xx" => seen.counts.client_errors = count,
            "upstream_rq_time" => seen.counts.latency = metric.histogram.as_ref().map(buckets).unwrap_or_default(),
            "upstream_rq_total" => seen.started = count,
            // HTTP/1 has no reset but to close the connection.
            "upstream_rq_tx_reset" | "upstream_cx_destroy_local_with_active_rq" => seen.resets = seen.resets.max(count),
            "upstream_rq_timeout" | "upstream_rq_per_try_timeout" => seen.time_outs += count,
            "ratelimit.over_limit" => seen.over_quota = count,
            _ if code.is_some_and(|code| GRPC_FAILURES.contains(&code)) => seen.grpc_failures += count,
            _ if code.is_some_and(|code| GRPC_CLIENT_ERRORS.contains(&code)) => seen.grpc_client_errors += count,
            _ => {}
        }
    }
    by_cluster.into_iter().filter_map(|(cluster, seen)| {
        let counts = seen.total();
        Some(cluster)
            .filter(|_| counts.requests > 0 || counts.failures > 0)
            .and_then(ClusterName::parse)
            .zip(Some(counts))
    })
}

pub(crate) fn buckets(histogram: &Histogram) -> Vec<Bucket> {
    let edges = histogram.bucket.iter().map(|bucket| (bucket.upper_bound, bucket.cumulative_count));
    let mut from = 0.0;
    let mut below = 0;
    let mut buckets = Vec::new();
    for (to, cumulative) in edges.chain([(None, histogram.sample_count)]) {
        let count = cumulative.unwrap_or(0).saturating_sub(below);
        if count > 0 {
            buckets.push(Bucket { from, to, count });
        }
        (from, below) = (to.unwrap_or(from), below + count);
    }
    buckets
}
