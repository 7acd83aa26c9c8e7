//! Keeps other sites, and other users of this machine, away from the dashboard.

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, HeaderValue, StatusCode, header};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

/// The token begins every path. A cookie would be sent to every other port of this host too.
pub fn secret_root() -> String {
    format!("/{:032x}", rand::random::<u128>())
}

pub async fn check(State(root): State<String>, request: Request, next: Next) -> Response {
    let mut response = match refusal(request.headers(), request.uri().path(), &root) {
        Some(why) => (StatusCode::FORBIDDEN, why).into_response(),
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn refusal(headers: &HeaderMap, path: &str, root: &str) -> Option<&'static str> {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    // Any port will do, so that a tunnel can end on another.
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    if !["127.0.0.1", "localhost"].contains(&name) {
        Some("The dashboard does not answer to this host name. Use 127.0.0.1 or localhost.")
    } else if headers.get(header::ORIGIN).is_some_and(|origin| *origin != format!("http://{host}")) {
        Some("The request comes from another site. Use the dashboard's own page.")
    } else if !begins_with_secret(path, root) {
        Some("The token is missing or out of date. Open the address that `laneway dashboard` printed.")
    } else {
        None
    }
}

/// Compares in constant time, so that timing does not reveal the token.
fn begins_with_secret(path: &str, secret: &str) -> bool {
    let difference = path.bytes().zip(secret.bytes()).fold(0, |sum, (a, b)| std::hint::black_box(sum | (a ^ b)));
    path.len() >= secret.len() && difference == 0
}
