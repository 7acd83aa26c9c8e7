//! When a request is sent again. One that a backend may have read is repeated only if its method is idempotent, or if
//! the backend answered with one of the rule's `retry.codes`.

use std::time::Duration;

use laneway_api::route::Retry;

use crate::pb::accesslog::{AndFilter, HeaderFilter, access_log_filter::FilterSpecifier};
use crate::pb::hcm::{LocalReplyConfig, ResponseMapper};
use crate::pb::route::{
    HeaderMatcher, RetryPolicy,
    retry_policy::{RetryHostPredicate, retry_host_predicate::ConfigType},
};
use crate::pb::{
    core::HeaderValueOption, extensions::retry::host::previous_hosts::v3::PreviousHostsPredicate, pack_any,
};
use crate::{
    headers::overwrite,
    matchers::{exactly, header, matching},
    wire::{duration, flagged, log_filter, number},
};

/// The idempotent methods of RFC 9110 and RFC 10008.
const IDEMPOTENT: [&str; 7] = ["GET", "HEAD", "OPTIONS", "TRACE", "QUERY", "PUT", "DELETE"];
const USUAL_RETRIES: u32 = 2;

/// A sidecar's response has this header if the request never reached the application.
pub const UNSENT: &str = "x-laneway-unsent";
/// Envoy retries no answer that has this header, whatever its status. A sidecar's answer has it if the application
/// broke off a request that must not be repeated.
pub const FINAL: &str = "x-envoy-ratelimited";

/// The retry policy for every method. [`after_a_reset`] adds to it.
pub fn policy(retry: Option<&Retry>, per_try: Option<Duration>, to_sidecars: bool) -> RetryPolicy {
    let config_type = Some(ConfigType::TypedConfig(pack_any(PreviousHostsPredicate {})));
    let another_host =
        RetryHostPredicate { name: "envoy.retry_host_predicates.previous_hosts".to_owned(), config_type };
    let mut policy = RetryPolicy {
        retry_on: "connect-failure,refused-stream,reset-before-request".to_owned(),
        num_retries: number(USUAL_RETRIES),
        retry_host_predicate: vec![another_host],
        host_selection_retry_max_attempts: 3,
        ..Default::default()
    };
    if to_sidecars {
        policy.retry_on += ",retriable-headers";
        policy.retriable_headers.push(header(UNSENT, exactly("true")));
    }
    if let Some(retry) = retry {
        policy.retry_on += ",retriable-status-codes";
        policy.num_retries = number(retry.attempts.unwrap_or(USUAL_RETRIES));
        policy.retriable_status_codes = retry.codes.iter().copied().map(u32::from).collect();
        policy.per_try_timeout = per_try.and_then(duration);
    }
    policy
}

/// The header that allows an idempotent request to be retried after a reset.
///
/// A retry policy cannot depend on the method, and two routes for each rule would double the table.
/// The router adds this header's conditions to the policy's, and does not send it on.
pub fn after_a_reset() -> HeaderValueOption {
    let methods = IDEMPOTENT.map(|method| format!("'{method}'")).join(",");
    // Envoy builds the list anew for each request, so the commonest method goes round it.
    let value = format!("%CEL(request.method == 'GET' || request.method in [{methods}] ? 'reset' : '')%");
    overwrite("x-envoy-retry-on", &value)
}

/// To its caller, a sidecar's own answer looks like the application's. These marks tell the two apart.
pub fn marks_of_a_sidecar() -> LocalReplyConfig {
    let not_idempotent = HeaderMatcher { invert_match: true, ..header(":method", matching(&IDEMPOTENT.join("|"))) };
    let not_idempotent = log_filter(FilterSpecifier::HeaderFilter(HeaderFilter { header: Some(not_idempotent) }));
    // A closed connection, a reset stream, or an answer that is not HTTP.
    let filters = vec![flagged(&["UC", "UR", "UPE"]), not_idempotent];
    let filter = Some(log_filter(FilterSpecifier::AndFilter(AndFilter { filters })));
    let broken_off = ResponseMapper { filter, headers_to_add: vec![overwrite(FINAL, "true")], ..Default::default() };
    // No connection, no endpoint or no route: the caller may try another pod.
    let unsent = ResponseMapper {
        filter: Some(flagged(&["UF", "UH", "NR"])),
        status_code: number(503),
        headers_to_add: vec![overwrite(UNSENT, "true")],
        ..Default::default()
    };
    LocalReplyConfig { mappers: vec![broken_off, unsent], ..Default::default() }
}
