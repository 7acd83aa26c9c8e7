//! A service that says who it is and what it was asked.

use std::{
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, BodyStream, Full, StreamBody, combinators::BoxBody};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use serde_json::{Map, Value, json};
use tokio::{net::TcpListener, task::JoinSet};

use super::Http;

#[derive(Default)]
pub struct Behaviour {
    pub requests: AtomicU64,
    pub last_request: Mutex<Option<Instant>>,
    /// The paths that contain `/noted/`.
    pub noted: Mutex<Vec<String>>,
    pub unready: AtomicBool,
    /// Fails each request whose number divides by this.
    pub fails_one_in: AtomicU64,
    pub delay_ms: AtomicU64,
    /// The status of every request whose path has this text.
    pub breaks: Mutex<Option<(&'static str, u16)>>,
    /// Takes requests and never reads their bodies.
    pub stalls: AtomicBool,
    /// A sidecar and a Service. Each request is handed on, with its tags, and `x-backend` names the whole chain.
    pub next: OnceLock<(Http, &'static str)>,
    pub drops_tags: AtomicBool,
}

/// It stops, with all its connections, when it is dropped.
pub struct Backend {
    pub address: SocketAddr,
    behaviour: Arc<Behaviour>,
    _server: JoinSet<()>,
}

impl std::ops::Deref for Backend {
    type Target = Behaviour;

    fn deref(&self) -> &Behaviour {
        &self.behaviour
    }
}

impl Backend {
    pub async fn start(name: &str, ip: IpAddr, port: u16) -> Self {
        let listener = TcpListener::bind((ip, port)).await.unwrap();
        let (address, behaviour, name) =
            (listener.local_addr().unwrap(), Arc::<Behaviour>::default(), Arc::<str>::from(name));
        let shared = behaviour.clone();
        let mut server = JoinSet::new();
        server.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).ok();
                let (name, behaviour) = (name.clone(), shared.clone());
                let service = service_fn(move |request| answer(name.clone(), behaviour.clone(), request));
                connections.spawn(async move {
                    auto::Builder::new(TokioExecutor::new())
                        .serve_connection_with_upgrades(TokioIo::new(stream), service)
                        .await
                        .ok();
                });
                while connections.try_join_next().is_some() {}
            }
        });
        Self { address, behaviour, _server: server }
    }

    pub fn count(&self) -> u64 {
        self.requests.load(Relaxed)
    }
}

async fn answer(
    name: Arc<str>,
    behaviour: Arc<Behaviour>,
    mut request: Request<Incoming>,
) -> Result<Response<BoxBody<Bytes, Infallible>>, http::Error> {
    let response = Response::builder().header("x-backend", &*name).header("x-internal", "yes");
    let text = |text: String| Full::new(Bytes::from(text));
    if request.uri().path() == "/healthz" {
        return response
            .status(if behaviour.unready.load(Relaxed) { 503 } else { 200 })
            .body(text(String::new()).boxed());
    }
    *behaviour.last_request.lock().unwrap() = Some(Instant::now());
    if request.uri().path().contains("/noted/") {
        behaviour.noted.lock().unwrap().push(request.uri().path().to_owned());
    }
    let number = behaviour.requests.fetch_add(1, Relaxed) + 1;
    let fails = number.checked_rem(behaviour.fails_one_in.load(Relaxed)) == Some(0);
    if let Some((_, status)) = behaviour.breaks.lock().unwrap().filter(|(part, _)| request.uri().path().contains(part))
    {
        return response.status(status).body(text(String::new()).boxed());
    }
    if behaviour.stalls.load(Relaxed) {
        std::future::pending::<()>().await;
    }
    if let delay @ 1.. = behaviour.delay_ms.load(Relaxed) {
        tokio::time::sleep(Duration::from_millis(delay)).await;
    }
    if let Some((sidecar, service)) = behaviour.next.get() {
        let tags = ["baggage", "x-lane"].into_iter().filter(|_| !behaviour.drops_tags.load(Relaxed));
        let tags = tags.filter_map(|name| Some((name, request.headers().get(name)?.to_str().ok()?)));
        let reply = sidecar.send("GET", "/", &Vec::from_iter(tags.chain([("host", *service)]))).await;
        let chain = Response::builder().status(reply.status).header("x-backend", format!("{name} {}", reply.backend()));
        return chain.body(Full::new(reply.body).boxed());
    }
    if request.headers().contains_key("upgrade") {
        let upgraded = hyper::upgrade::on(&mut request);
        tokio::spawn(async move {
            let (mut from, mut to) = tokio::io::split(TokioIo::new(upgraded.await.unwrap()));
            tokio::io::copy(&mut from, &mut to).await.ok();
        });
        return response
            .status(101)
            .header("upgrade", "websocket")
            .header("connection", "upgrade")
            .body(text(String::new()).boxed());
    }
    let (head, body) = request.into_parts();
    if head.uri.path().ends_with("/Chat") {
        let echo =
            futures::StreamExt::filter_map(BodyStream::new(body), |frame| std::future::ready(frame.ok().map(Ok)));
        return response.header("content-type", "application/grpc").body(StreamBody::new(echo).boxed());
    }
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    if head.headers.get("content-type").is_some_and(|kind| kind == "application/grpc") {
        let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), if fails { 13 } else { 0 }.into())]);
        let body = Full::new(body).with_trailers(async { Some(Ok(trailers)) });
        return response.header("content-type", "application/grpc").body(body.boxed());
    }
    if head.uri.query() == Some("quiet") {
        return response.body(text(String::new()).boxed());
    }
    let joined = |name| {
        Value::from(
            Vec::from_iter(head.headers.get_all(name).iter().map(|value| value.to_str().unwrap_or("?"))).join(","),
        )
    };
    let headers: Map<String, Value> = head.headers.keys().map(|name| (name.to_string(), joined(name))).collect();
    let seen = json!({"target": head.uri.path_and_query().unwrap().as_str(), "headers": headers, "length": body.len(), "version": format!("{:?}", head.version)});
    response.status(if fails { 500 } else { 200 }).body(text(seen.to_string()).boxed())
}
