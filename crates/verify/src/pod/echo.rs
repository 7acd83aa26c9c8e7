//! Answering a request with the pod's version, and with what the router has added to the request.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode, Uri, header::HOST},
    routing::get,
};

use super::{
    connection::Connection,
    protocol::{Answer, CHAIN, COUNTED, SETTING, SETTING_HOST, TAG, Target},
};

pub struct Echo {
    pub version: String,
    /// The next Service in a chain.
    pub next: Option<String>,
    /// The sidecar to call it through, if that does not intercept calls.
    pub via: Option<String>,
}

impl Echo {
    pub(super) fn routes(self, counted: Arc<AtomicU32>) -> Result<Router, String> {
        let next = self.next.map(|host| {
            let address = self.via.unwrap_or_else(|| host.clone());
            Connection::new(Target { address, is_tls: false, host, path: format!("/{CHAIN}") })
        });
        let next = next.transpose()?;
        let answer = async move |uri: Uri, headers: HeaderMap| {
            if headers.contains_key(COUNTED) {
                counted.fetch_add(1, Ordering::Relaxed);
            }
            let behind = match &next {
                Some(next) if uri.path().ends_with(CHAIN) => {
                    call(next, &headers).await.map_err(|cause| (StatusCode::BAD_GATEWAY, cause))?
                }
                _ => Vec::new(),
            };
            let has_setting =
                headers.contains_key(SETTING) || headers.get(HOST).is_some_and(|host| host == SETTING_HOST);
            let answer = Answer { version: self.version, behind, has_setting, has_tag: headers.contains_key(TAG) };
            Ok::<_, (StatusCode, String)>(Json(answer))
        };
        Ok(Router::new().route("/healthz", get(async || "ok\n")).fallback(answer))
    }
}

/// Hands the lane's tag on, as an application in a lane must.
async fn call(next: &Connection, received: &HeaderMap) -> Result<Vec<String>, String> {
    let mut headers = HeaderMap::new();
    if let Some(tag) = received.get(TAG) {
        headers.insert(TAG, tag.clone());
    }
    let (answer, _) = next.send(headers).await?;
    Ok([vec![answer.version], answer.behind].concat())
}
