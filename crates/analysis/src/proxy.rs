//! Requests through the proxy in `HTTPS_PROXY`.
//!
//! Plain HTTP is never proxied. A proxy resolves the name again, and only TLS shows that it reached the server meant.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{
    Request,
    header::{HOST, PROXY_AUTHORIZATION},
};
use http_body_util::Empty;
use hyper_util::{
    client::proxy::matcher::{Intercept, Matcher},
    rt::TokioIo,
};

use crate::{Guard, guard::BARRED, tls::Stream};

pub fn from_environment() -> Matcher {
    let variable = |name: &str| std::env::var(name).or_else(|_| std::env::var(name.to_lowercase())).unwrap_or_default();
    Matcher::builder().https(variable("HTTPS_PROXY")).no(variable("NO_PROXY")).build()
}

/// What the proxy is asked to connect to. `resolved` is what the host's name stands for here.
pub fn target(guard: &Guard, host: &str, port: u16, resolved: &[SocketAddr]) -> Result<String, String> {
    if !guard.networks.is_empty() {
        // Only an address can be held to the allowed networks.
        return Ok(guard.allowed(resolved)?[0].to_string());
    }
    // Proxies admit hosts by name, and often they alone can resolve it. They may choose any of its addresses.
    if resolved.iter().any(|address| !guard.allows(address.ip())) {
        return Err(BARRED.to_owned());
    }
    Ok(if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
}

/// Turns a connection to the proxy into one to `target`.
pub async fn tunnel(stream: Box<dyn Stream>, proxy: &Intercept, target: &str) -> Result<Box<dyn Stream>, String> {
    let mut request = Request::connect(target).header(HOST, target);
    if let Some(login) = proxy.basic_auth() {
        request = request.header(PROXY_AUTHORIZATION, login);
    }
    let request = request.body(Empty::<Bytes>::new()).map_err(|_| "the URL is not valid")?;
    let broken = |_| "the connection broke before a reply".to_owned();
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(broken)?;
    let upgrade = async {
        let reply = sender.send_request(request).await.map_err(broken)?;
        if !reply.status().is_success() {
            return Err(format!("it answered {}", reply.status().as_u16()));
        }
        hyper::upgrade::on(reply).await.map_err(broken)
    };
    let (upgraded, ()) = tokio::try_join!(upgrade, async { connection.with_upgrades().await.map_err(broken) })?;
    Ok(Box::new(TokioIo::new(upgraded)))
}
