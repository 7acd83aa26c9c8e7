//! The rate-limit service, which counts for quotas of the scope `Global`.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Instant,
};

use envoy_types::pb::envoy::{
    config::core::v3::HeaderValue,
    extensions::common::ratelimit::v3::RateLimitDescriptor,
    service::ratelimit::v3::{
        RateLimitRequest, RateLimitResponse, rate_limit_response::Code, rate_limit_service_server::RateLimitService,
    },
};
use laneway_core::quota::{Decision, Tally};
use parking_lot::{Mutex, MutexGuard};
use tonic::{Request, Response, Status};

use crate::{
    Hub,
    policy::limits::{COUNTED, KEY, LIMIT},
    wire::structure,
};

/// No route has so many limits.
const MOST_DESCRIPTORS: usize = 1024;

#[derive(Clone)]
pub struct Quotas {
    hub: Hub,
    tally: Arc<Mutex<Tally>>,
    /// Keys are kept as hashes, which no client can make collide.
    hasher: RandomState,
    began: Instant,
}

impl Quotas {
    pub fn new(hub: Hub) -> Self {
        Self { hub, tally: Arc::default(), hasher: RandomState::new(), began: Instant::now() }
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock()
    }
}

fn entry<'a>(descriptor: &'a RateLimitDescriptor, key: &str) -> Option<&'a str> {
    descriptor.entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
}

fn headers(Decision { is_admitted, limit, remaining, reset }: &Decision) -> Vec<HeaderValue> {
    let seconds = reset.as_millis().div_ceil(1000).to_string();
    let usual = [("limit", limit.to_string()), ("remaining", remaining.to_string()), ("reset", seconds.clone())];
    let all = usual.map(|(name, value)| (format!("x-ratelimit-{name}"), value)).into_iter();
    let all = all.chain((!is_admitted).then(|| ("retry-after".to_owned(), seconds)));
    all.map(|(key, value)| HeaderValue { key, value, ..Default::default() }).collect()
}

#[tonic::async_trait]
impl RateLimitService for Quotas {
    async fn should_rate_limit(
        &self,
        request: Request<RateLimitRequest>,
    ) -> Result<Response<RateLimitResponse>, Status> {
        let (metadata, _, asked) = request.into_parts();
        let identity = self.hub.recall(metadata).await?;
        // A proxy has no say in a count that is not in its configuration.
        let hit = |descriptor: &RateLimitDescriptor| {
            Some((self.hub.limit(entry(descriptor, LIMIT)?, &identity)?, self.hasher.hash_one(entry(descriptor, KEY))))
        };
        let hits = Vec::from_iter(asked.descriptors.iter().take(MOST_DESCRIPTORS).filter_map(hit));
        let hits = Vec::from_iter(hits.iter().map(|(limit, key)| (&**limit, *key)));
        let decision = {
            let mut tally = self.tally();
            tally.admit(&hits, self.began.elapsed())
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
