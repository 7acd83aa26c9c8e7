//! Copies of requests, which their callers must never notice.
//!
//! Envoy stops reading a request while any buffer on the way to its mirror is full. So every such buffer is larger than
//! the largest copy.

use std::time::Duration;

use laneway_api::span::Span;
use laneway_routing::proxy::Mirror;

use crate::pb::http::{body_size_limit::v3::BodySizeLimit, upstream_codec::v3::UpstreamCodec};
use crate::pb::{
    hcm::HttpFilter, mutation::header_mutation::Action, pack_any, route::route_action::RequestMirrorPolicy,
};
use crate::{
    cluster_name::ClusterNames,
    filters::fixed,
    headers::{additions, mutations, overwrite, removals},
    wire::{fraction, large_number},
};

/// A copy whose body grows beyond this is dropped.
const LARGEST_BODY: u32 = 8 << 20;
pub const BUFFER: u32 = 2 * LARGEST_BODY;
/// No caller ever hangs up on a copy, so without a time-out one that is answered by a stream would never end.
const USUAL_TIMEOUT: Duration = Duration::from_secs(60);

/// `timeout` is that of the request which is copied.
pub fn policy(mirror: &Mirror, timeout: Option<Duration>, clusters: ClusterNames<'_>) -> RequestMirrorPolicy {
    let own_timeout = mirror.timeout.filter(|span| *span != Span::ZERO).map(Span::duration);
    let milliseconds = own_timeout.or(timeout).unwrap_or(USUAL_TIMEOUT).as_millis().max(1);
    let timeout = overwrite("x-envoy-upstream-rq-timeout-ms", &milliseconds.to_string());

    let mut actions = Vec::from_iter(removals(&mirror.edits).into_iter().map(Action::Remove));
    actions.extend(additions(&mirror.edits).into_iter().map(Action::Append));
    actions.push(Action::Append(timeout));
    RequestMirrorPolicy {
        cluster: clusters(&mirror.upstream),
        runtime_fraction: Some(fraction(mirror.share)),
        disable_shadow_host_suffix_append: true,
        request_headers_mutations: mutations(actions),
        ..Default::default()
    }
}

/// The HTTP filters of a mirror's cluster.
pub fn upstream_filters() -> Vec<HttpFilter> {
    let limit = BodySizeLimit { max_request_bytes: large_number(LARGEST_BODY.into()) };
    vec![
        fixed("envoy.filters.http.body_size_limit", pack_any(limit)),
        fixed("envoy.filters.http.upstream_codec", pack_any(UpstreamCodec::default())),
    ]
}
