//! The rate-limit service, which counts for quotas of the scope `Global`.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::{Duration, Instant},
};

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tonic::{Request, Response, Result, Status};

use crate::pb::service::ratelimit::v3::{
    RateLimitRequest, RateLimitResponse, rate_limit_response::Code, rate_limit_service_server::RateLimitService,
};
use crate::pb::{core::HeaderValue, extensions::common::ratelimit::v3::RateLimitDescriptor};
use crate::{
    ads::SnapshotCache,
    policy::limits::{COUNTED, KEY, LIMIT},
    quota_window::{Decision, Saved, Tally},
    wire::structure,
};

/// No route has so many limits.
const MOST_DESCRIPTORS: usize = 1024;

/// So many keys fit in a Secret.
const MOST_SAVED_KEYS: usize = 20_000;
/// A period with less left is over before another process could take it up.
const SHORTEST_SAVED: Duration = Duration::from_secs(5);
const BETWEEN_SAVES: Duration = Duration::from_secs(5);
/// Large counts are saved less often, to spare the API server.
const SAVED_BYTES_PER_SECOND: u64 = 16 << 10;

#[derive(Clone)]
pub struct Quotas {
    snapshots: SnapshotCache,
    state: Arc<Mutex<State>>,
}

struct State {
    tally: Tally,
    /// Keys are kept as hashes under this secret, so that no client can make them collide.
    seed: [u8; 16],
    began: Instant,
    /// How many requests had been admitted at the last save.
    saved_at: u64,
}

/// The counts, for the next process. This is a stored format.
#[derive(Serialize, Deserialize)]
pub struct QuotaCounts {
    seed: [u8; 16],
    at: Timestamp,
    limits: BTreeMap<String, Vec<Saved>>,
}

impl Quotas {
    pub fn new(snapshots: SnapshotCache) -> Self {
        let random = RandomState::new();
        let seed = std::array::from_fn(|index| random.hash_one(index) as u8);
        let state = State { tally: Tally::default(), seed, began: Instant::now(), saved_at: 0 };
        Self { snapshots, state: Arc::new(Mutex::new(state)) }
    }

    pub fn tally(&self) -> MappedMutexGuard<'_, Tally> {
        MutexGuard::map(self.state.lock(), |state| &mut state.tally)
    }

    /// To be called before any request is counted.
    pub fn restore(&self, QuotaCounts { seed, at, limits }: QuotaCounts) {
        let age = Timestamp::now().duration_since(at).try_into().unwrap_or_default();
        *self.state.lock() = State { tally: Tally::restored(limits, age), seed, began: Instant::now(), saved_at: 0 };
    }

    /// The counts, if they have changed since the last call and are worth keeping.
    pub fn unsaved(&self) -> Option<QuotaCounts> {
        let mut state = self.state.lock();
        let admitted = state.tally.admitted;
        if std::mem::replace(&mut state.saved_at, admitted) == admitted {
            return None;
        }
        let limits = state.tally.saved(state.began.elapsed(), SHORTEST_SAVED, MOST_SAVED_KEYS);
        (!limits.is_empty()).then(|| QuotaCounts { seed: state.seed, at: Timestamp::now(), limits })
    }

    /// Calls `save` for as long as it is polled. That returns whether it succeeded.
    pub async fn keep_saving<Saving: Future<Output = bool>>(&self, save: impl Fn(QuotaCounts) -> Saving) {
        let mut pause = BETWEEN_SAVES;
        loop {
            tokio::time::sleep(pause).await;
            let Some(counts) = self.unsaved() else { continue };
            let bytes = 40 * counts.limits.values().map(Vec::len).sum::<usize>() as u64;
            pause = BETWEEN_SAVES.max(Duration::from_secs(bytes / SAVED_BYTES_PER_SECOND));
            if !save(counts).await {
                self.state.lock().saved_at = 0;
            }
        }
    }
}

fn hashed(seed: &[u8], key: Option<&str>) -> u64 {
    let digest = digest(&SHA256, &[seed, &[u8::from(key.is_some())], key.unwrap_or("").as_bytes()].concat());
    digest.as_ref().iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}

fn entry<'a>(descriptor: &'a RateLimitDescriptor, key: &str) -> Option<&'a str> {
    descriptor.entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
}

fn headers(Decision { is_admitted, limit, remaining, reset }: &Decision) -> Vec<HeaderValue> {
    let seconds = reset.as_millis().div_ceil(1000).to_string();
    let header = |key: &str, value| HeaderValue { key: key.to_owned(), value, ..Default::default() };
    let mut headers = vec![
        header("x-ratelimit-limit", limit.to_string()),
        header("x-ratelimit-remaining", remaining.to_string()),
        header("x-ratelimit-reset", seconds.clone()),
    ];
    if !is_admitted {
        headers.push(header("retry-after", seconds));
    }
    headers
}

#[tonic::async_trait]
impl RateLimitService for Quotas {
    async fn should_rate_limit(&self, request: Request<RateLimitRequest>) -> Result<Response<RateLimitResponse>> {
        let (metadata, _, asked) = request.into_parts();
        let identity = self.snapshots.proofs.clone().cached_identity(metadata).await?;
        let seed = self.state.lock().seed;
        // A proxy has no say in a count that is not in its configuration.
        let hit = |descriptor: &RateLimitDescriptor| {
            Some((self.snapshots.limit(entry(descriptor, LIMIT)?, &identity)?, hashed(&seed, entry(descriptor, KEY))))
        };
        let hits = Vec::from_iter(asked.descriptors.iter().take(MOST_DESCRIPTORS).filter_map(hit));
        let hits = Vec::from_iter(hits.iter().map(|(limit, key)| (&**limit, *key)));
        let decision = {
            let State { tally, began, .. } = &mut *self.state.lock();
            tally.admit(&hits, began.elapsed())
        };
        let decision = decision.ok_or_else(|| Status::not_found("no such limit is in force for this proxy"))?;
        let counted = (hits.len() == asked.descriptors.len()).then(|| (COUNTED.to_owned(), "yes".into()));
        Ok(Response::new(RateLimitResponse {
            overall_code: if decision.is_admitted { Code::Ok } else { Code::OverLimit }.into(),
            response_headers_to_add: headers(&decision),
            dynamic_metadata: Some(structure(&counted.into_iter().collect())),
            ..Default::default()
        }))
    }
}
