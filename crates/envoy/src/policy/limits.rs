//! Quotas. A bucket that is set on a route is refilled by any change of routes, so routes only name theirs.

use std::time::Duration;

use laneway_api::{policy::Scope, share::Share};
use laneway_routing::proxy::{Limit, RoutePolicy};
use serde_json::Map;

use crate::pb::extensions::common::ratelimit::v3::{
    LocalRateLimitDescriptor, XRateLimitHeadersRfcVersion, rate_limit_descriptor::Entry,
};
use crate::pb::http::{local_ratelimit::v3::LocalRateLimit, ratelimit::v3::RateLimit};
use crate::pb::metadata::{MetadataKey, metadata_key::PathSegment, metadata_key::path_segment::Segment};
use crate::pb::route::rate_limit::Action;
use crate::pb::route::rate_limit::action::{ActionSpecifier, MetaData, meta_data::Source};
use crate::pb::{core, ratelimit::RateLimitServiceConfig, route, types::TokenBucket};
use crate::{
    filters::{GLOBAL_QUOTA, METADATA},
    wire::{CONTROL_CLUSTER, duration, flag, fraction, number, structure},
};

/// The entries of a descriptor.
pub const LIMIT: &str = "limit";
pub const KEY: &str = "key";
/// The metadata that Laneway sets on a request that it has counted. Any other request goes into the proxy's own bucket.
pub const COUNTED: &str = "counted";
const ABSENT: &str = "-";
/// The most keys of one limit. Past it, the key that has been idle for longest is forgotten.
const MOST_KEYS: u32 = 50_000;
const TIMEOUT: Duration = Duration::from_millis(500);

/// A route's limits, each with its slot: its scope and a number, as in `Global0`. Under the slot's name, the route's
/// metadata has the limit's name and the script writes the request's key.
pub fn slots(route_policy: &RoutePolicy) -> impl Iterator<Item = (String, &Limit)> {
    let of = move |scope: Scope| route_policy.limits.iter().filter(move |limit| limit.scope == scope).enumerate();
    of(Scope::Proxy).chain(of(Scope::Global)).map(|(index, limit)| (slot(limit.scope, index), &**limit))
}

fn slot(scope: Scope, index: usize) -> String {
    format!("{scope:?}{index}")
}

/// Without a default, a descriptor that lacks this entry is left out.
fn entry_from(entry: &str, source: Source, namespace: &str, name: &str, default: &str) -> Action {
    let path = vec![PathSegment { segment: Some(Segment::Key(name.to_owned())) }];
    let note = MetaData {
        descriptor_key: entry.to_owned(),
        metadata_key: Some(MetadataKey { key: namespace.to_owned(), path }),
        default_value: default.to_owned(),
        source: source.into(),
        ..Default::default()
    };
    Action { action_specifier: Some(ActionSpecifier::Metadata(note)) }
}

fn descriptor(slot: &str) -> route::RateLimit {
    let actions = vec![
        entry_from(LIMIT, Source::RouteEntry, METADATA, slot, ""),
        entry_from(KEY, Source::Dynamic, METADATA, slot, ABSENT),
    ];
    route::RateLimit { actions, ..Default::default() }
}

pub fn add_to(route: &mut route::Route, route_policy: &RoutePolicy) {
    let names = Map::from_iter(slots(route_policy).map(|(slot, limit)| (slot, limit.name.clone().into())));
    if let Some(route::route::Action::Route(action)) = &mut route.action
        && !names.is_empty()
    {
        let global = slots(route_policy).filter(|(_, limit)| limit.scope == Scope::Global);
        action.rate_limits = global.map(|(slot, _)| descriptor(&slot)).collect();
        route.metadata.get_or_insert_default().filter_metadata.insert(METADATA.to_owned(), structure(&names));
    }
}

/// The proxy's own buckets for its limits of that scope, of which no route has more than `most`.
pub fn buckets(limits: &[&Limit], scope: Scope, most: usize) -> LocalRateLimit {
    let is_fallback = scope == Scope::Global;
    let at = |index: usize| {
        let mut descriptor = descriptor(&slot(scope, index));
        if is_fallback {
            descriptor.actions.push(entry_from(COUNTED, Source::Dynamic, GLOBAL_QUOTA, COUNTED, ABSENT));
        }
        descriptor
    };
    let entry = |key: &str, value: &str| Entry { key: key.to_owned(), value: value.to_owned() };
    let bucket = |limit: &&Limit| {
        // An entry without a value gives each value a bucket.
        let mut entries = vec![entry(LIMIT, &limit.name), entry(KEY, if limit.by.is_some() { "" } else { ABSENT })];
        if is_fallback {
            entries.push(entry(COUNTED, ABSENT));
        }
        let fill_interval = duration(limit.per.duration());
        let bucket = TokenBucket { max_tokens: limit.requests, tokens_per_fill: number(limit.requests), fill_interval };
        LocalRateLimitDescriptor { entries, token_bucket: Some(bucket), ..Default::default() }
    };
    let name = if is_fallback { "fallback" } else { "proxy" };
    let always = (!limits.is_empty()).then(|| fraction(Share::ALL));
    LocalRateLimit {
        stat_prefix: format!("quota.{name}"),
        rate_limits: (0..most).map(at).collect(),
        descriptors: limits.iter().map(bucket).collect(),
        filter_enabled: always.clone(),
        filter_enforced: always,
        always_consume_default_token_bucket: flag(false),
        max_dynamic_descriptors: number(MOST_KEYS),
        enable_x_ratelimit_headers: XRateLimitHeadersRfcVersion::DraftVersion03.into(),
        enable_retry_after_header: true,
        rate_limited_as_resource_exhausted: true,
        ..Default::default()
    }
}

pub fn global_filter() -> RateLimit {
    let laneway = core::grpc_service::EnvoyGrpc { cluster_name: CONTROL_CLUSTER.to_owned(), ..Default::default() };
    // Envoy takes the longest pause for the time-out of each try too.
    let base_interval = duration(Duration::from_millis(1));
    let max_interval = duration(TIMEOUT);
    let service = core::GrpcService {
        target_specifier: Some(core::grpc_service::TargetSpecifier::EnvoyGrpc(laneway)),
        // A new connection may meet a replica that does not lead, and so does not listen.
        retry_policy: Some(core::RetryPolicy {
            retry_on: "connect-failure".to_owned(),
            num_retries: number(5),
            retry_back_off: Some(core::BackoffStrategy { base_interval, max_interval }),
            ..Default::default()
        }),
        ..Default::default()
    };
    let transport_api_version = core::ApiVersion::V3.into();
    RateLimit {
        domain: "laneway".to_owned(),
        timeout: duration(TIMEOUT),
        rate_limit_service: Some(RateLimitServiceConfig { grpc_service: Some(service), transport_api_version }),
        rate_limited_as_resource_exhausted: true,
        disable_x_envoy_ratelimited_header: true,
        ..Default::default()
    }
}
