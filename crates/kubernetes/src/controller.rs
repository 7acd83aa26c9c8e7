//! The controller process. Every replica serves the webhook and keeps its caches full; the lease holder alone plans.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use jiff::Timestamp;
use laneway_analysis::{Analyst, Guard, IpNet};
use laneway_api::problem::Problem;
use tokio::{net::TcpListener, sync::watch, task::JoinSet, time};

use crate::{
    certificates::{self, Served},
    cluster::Cluster,
    lease::Lease,
    metrics::Metrics,
    platform::Kubernetes,
    store::Store,
    watch::Watches,
    webhook::{self, TlsListener},
    write::Writer,
};

/// How long the webhook goes on after a termination, while the API server stops sending to this pod.
const LINGER: Duration = Duration::from_secs(5);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Options {
    /// Where Laneway is installed.
    pub namespace: String,
    /// Whose Rollouts it carries out; all, if there are none.
    pub watched: Vec<String>,
    /// If there are any, checks and notifications may reach no others.
    pub networks: Vec<IpNet>,
    pub webhook_port: u16,
    pub status_port: u16,
}

/// Runs until `stop`.
pub async fn run(cluster: Cluster, options: Options, stop: impl Future<Output = ()>) -> Result<(), Vec<Problem>> {
    let (served, metrics) = (Arc::<Served>::default(), Arc::<Metrics>::default());
    let admissions = TlsListener::new(listen(options.webhook_port).await?, served.clone());
    let admissions = admissions.map_err(|error| vec![Problem::new("", error.to_string(), "report this as a bug")])?;
    let probes = listen(options.status_port).await?;
    let watches = Watches::for_releases(&cluster, &options.watched);
    let store = watches.store();

    let mut tasks = JoinSet::new();
    tasks.spawn(certificates::maintain(cluster.clone(), options.namespace.clone(), served.clone()));
    let status = status_routes(store.clone(), served, metrics.clone());
    tasks.spawn(async move { _ = axum::serve(probes, status).await });
    let (close, mut closed) = watch::channel(false);
    let webhook = axum::serve(admissions, webhook::router(&cluster, metrics.clone()));
    let webhook = webhook.with_graceful_shutdown(async move { _ = closed.wait_for(|closed| *closed).await });
    let webhook = tokio::spawn(webhook.into_future());

    // A container that restarts in its pod must not take its last life's lease for its own.
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "laneway".to_owned());
    let lease = Lease::new(&cluster, &options.namespace, format!("{host}_{:x}", Timestamp::now().as_nanosecond()));
    tokio::select! {
        () = stop => tracing::info!("stopping"),
        () = lead(&cluster, &store, &lease, &metrics, Guard { allows_loopback: false, networks: options.networks }) => {}
    }
    metrics.leader.set(0);
    tokio::join!(lease.release(), time::sleep(LINGER));
    close.send_replace(true);
    let _ = time::timeout(LINGER, webhook).await;
    Ok(())
}

async fn lead(cluster: &Cluster, store: &Arc<Store>, lease: &Lease, metrics: &Arc<Metrics>, guard: Guard) {
    loop {
        store.loaded().await;
        let tenure = lease.acquire().await;
        tracing::info!("this replica leads");
        metrics.leader.set(1);
        let (waker, wakeups) = laneway_engine::waker();
        let analyst = Analyst::new(guard.clone(), waker.clone());
        store.attach(Some(waker));
        let writer = Writer { cluster: cluster.clone(), store: store.clone(), tenure, metrics: metrics.clone() };
        tokio::select! {
            () = laneway_engine::run(Arc::new(Kubernetes { writer, analyst }), wakeups) => {}
            () = lease.keep() => tracing::warn!("the lease is lost, so this replica stands by"),
        }
        store.attach(None);
        metrics.leader.set(0);
    }
}

fn status_routes(store: Arc<Store>, served: Arc<Served>, metrics: Arc<Metrics>) -> Router {
    let ready = async move || match served.is_ready() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the webhook has no trusted certificate yet\n"),
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(async move || ([(CONTENT_TYPE, OPEN_METRICS)], metrics.render(&store))))
}

async fn listen(port: u16) -> Result<TcpListener, Vec<Problem>> {
    let addresses: [SocketAddr; 2] = [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
    let refused = |error| vec![Problem::new("", format!("cannot listen on port {port}: {error}"), "choose another")];
    TcpListener::bind(&addresses[..]).await.map_err(refused)
}
