//! The controller process. Every replica serves the webhook and keeps its caches full; the lease holder alone plans.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::Query,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use jiff::Timestamp;
use laneway_api::{problem::Problem, traffic::Asked};
use laneway_envoy::{OPEN_METRICS, TlsListener};
use tokio::{sync::watch, task, time};

use crate::{
    built_in::{BuiltIn, Settings, quota_counts},
    certificates::{self, Certificates},
    cluster::Cluster,
    field_managers,
    lease::Lease,
    metrics::Metrics,
    options::{Options, listen},
    platform::Kubernetes,
    store::Store,
    watch::Watches,
    webhook,
    writer::Writer,
};

/// How long the webhook goes on after a termination, while the API server stops sending to this pod.
const LINGER: Duration = Duration::from_secs(5);

/// Runs until `stop`.
pub async fn run(cluster: Cluster, options: Options, stop: impl Future<Output = ()>) -> Result<(), Vec<Problem>> {
    let served = Arc::<Certificates>::default();
    let metrics = Arc::<Metrics>::default();
    let admissions = TlsListener::new(listen(options.webhook_port).await?, served.webhook.clone());
    let admissions = admissions.map_err(|error| Problem::general(error.to_string(), "report this as a bug"))?;
    let probes = listen(options.status_port).await?;
    let watches = Watches::for_releases(&cluster, &options.watched);
    let store = watches.store();

    let settings = Arc::new(Settings::new(options, served.clone()));
    let namespace = &settings.options.namespace;
    let mut tasks = task::JoinSet::new();
    tasks.spawn(certificates::maintain(cluster.clone(), namespace.clone(), served.clone()));
    let status = status_routes(store.clone(), served, metrics.clone());
    tasks.spawn(async move { _ = axum::serve(probes, status).await });
    let (close, mut closed) = watch::channel(false);
    let webhook = axum::serve(admissions, webhook::router(&cluster, store.clone(), metrics.clone(), settings.clone()));
    let webhook = webhook.with_graceful_shutdown(async move { _ = closed.wait_for(|closed| *closed).await });
    let webhook = tokio::spawn(webhook.into_future());

    // A container that restarts in its pod must not take its last life's lease for its own.
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "laneway".to_owned());
    let lease = Lease::new(&cluster, namespace, format!("{host}_{:x}", Timestamp::now().as_nanosecond()));
    tokio::select! {
        () = stop => tracing::info!("stopping"),
        () = lead(&cluster, &store, &lease, &metrics, &settings) => {}
    }
    if let Some(counts) = metrics.sink().and_then(|sink| sink.quotas().unsaved()) {
        quota_counts::save(&cluster.within(Duration::from_secs(2)), namespace, counts).await;
    }
    metrics.leads(None);
    tokio::join!(lease.release(), time::sleep(LINGER));
    close.send_replace(true);
    let _ = time::timeout(LINGER, webhook).await;
    Ok(())
}

async fn lead(cluster: &Cluster, store: &Arc<Store>, lease: &Lease, metrics: &Arc<Metrics>, settings: &Arc<Settings>) {
    loop {
        store.loaded().await;
        let lease_deadline = lease.acquire().await;
        tracing::info!("this replica leads");
        let (waker, wakeups) = laneway_engine::waker();
        store.attach(Some(waker.clone()));
        let writer =
            Writer { cluster: cluster.clone(), store: store.clone(), lease_deadline, metrics: metrics.clone() };
        let (router, _routing) = BuiltIn::start(writer.clone(), settings.clone(), waker.clone());
        metrics.leads(Some(router.sink.clone()));
        let options = &settings.options;
        let mut platform = Kubernetes::new(writer.clone(), &options.namespace, options.guard(), waker, Some(router));
        platform.dashboard_url.clone_from(&options.dashboard_url);
        tokio::select! {
            () = laneway_engine::run(Arc::new(platform), wakeups) => {}
            never = field_managers::finish_interrupted(writer) => match never {},
            () = lease.keep() => tracing::warn!("the lease is lost, so this replica stands by"),
        }
        store.attach(None);
        metrics.leads(None);
    }
}

fn status_routes(store: Arc<Store>, served: Arc<Certificates>, metrics: Arc<Metrics>) -> Router {
    let ready = async move || {
        if served.webhook.is_ready() {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "the webhook has no trusted certificate yet\n")
        }
    };
    let meter = metrics.clone();
    let traffic = async move |Query(asked): Query<Asked>| {
        let report = meter.sink().map(|sink| Json(sink.report(&asked)));
        report.ok_or((StatusCode::SERVICE_UNAVAILABLE, "this replica does not lead\n"))
    };
    // `block_in_place` would move the worker to another thread, and malloc keeps each thread's peak of memory.
    let exposition = async move || {
        let text = task::spawn_blocking(move || metrics.render(&store)).await;
        text.map(|text| ([(CONTENT_TYPE, OPEN_METRICS)], text)).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    Router::new()
        .route("/traffic", get(traffic))
        .route("/version", get(async || Json(serde_json::json!({"version": env!("CARGO_PKG_VERSION")}))))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(exposition))
}
