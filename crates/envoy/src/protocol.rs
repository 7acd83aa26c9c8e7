//! What a proxy accepts as HTTP, from its callers and from backends.

use std::time::Duration;

use crate::pb::{
    core::{Http1ProtocolOptions, HttpProtocolOptions},
    matcher::StringMatcher,
};
use crate::{
    matchers::matching,
    wire::{duration, number},
};

/// The only upgrade that is carried. Any other could open a tunnel past the routes and their policies.
pub const WEBSOCKET: &str = "websocket";

/// The most that one request or response may have.
#[derive(Clone, Copy)]
pub struct HeaderLimits {
    pub count: u32,
    pub kibibytes: u32,
}

impl HeaderLimits {
    /// For what a client or an application sends.
    pub const USUAL: Self = Self { count: 1000, kibibytes: 128 };
    /// For what another proxy sends, which has added headers of its own.
    pub const BETWEEN_PROXIES: Self = Self { count: 2000, kibibytes: 256 };
}

/// Towards a backend or a mirror.
pub fn http1() -> Http1ProtocolOptions {
    Http1ProtocolOptions { enable_trailers: true, ..Default::default() }
}

pub fn http1_from_callers() -> Http1ProtocolOptions {
    Http1ProtocolOptions {
        accept_http_10: true,
        default_host_for_http_10: "localhost".to_owned(),
        allow_custom_methods: true,
        // An upgrade is an offer that a server may pass over. Envoy would answer 403.
        ignore_http_11_upgrade: vec![any_word_but(WEBSOCKET)],
        ..http1()
    }
}

/// RE2 cannot negate, so this lists the ways to differ from `word`: at one of its letters, or by length.
fn any_word_but(word: &str) -> StringMatcher {
    let mut alternatives = vec![format!("{word}.+")];
    for (index, letter) in word.char_indices() {
        alternatives.push(format!("{}(?:[^{letter}].*)?", &word[..index]));
    }
    matching(&format!("(?i:{})", alternatives.join("|")))
}

/// A request that meets a connection just as the backend closes it is lost, and a POST cannot be sent again. So the
/// proxy closes idle connections first: within a second, because servers count their keep-alive in whole seconds.
const IDLE_BEFORE_APPLICATION: Duration = Duration::from_millis(900);
/// A sidecar waits for an hour, and an HTTP/2 server says which requests it has not seen.
const IDLE_OTHERWISE: Duration = Duration::from_secs(300);

pub fn to_backends(is_http2: bool, has_sidecars: bool) -> HttpProtocolOptions {
    let limits = if has_sidecars { HeaderLimits::BETWEEN_PROXIES } else { HeaderLimits::USUAL };
    HttpProtocolOptions {
        idle_timeout: duration(if is_http2 || has_sidecars { IDLE_OTHERWISE } else { IDLE_BEFORE_APPLICATION }),
        max_headers_count: number(limits.count),
        max_response_headers_kb: number(limits.kibibytes),
        ..Default::default()
    }
}
