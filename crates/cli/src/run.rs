//! `up` and `down`.

use std::io::IsTerminal;

use laneway_local::{Instance, Options};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::{
    arguments::{Format, Place, Up},
    output::{self, Outcome, count},
    target::state_folder,
};

/// Logs go to standard error; `LANEWAY_LOG` takes a filter such as `debug`.
pub fn start_logging(format: Format) {
    let filter =
        EnvFilter::try_from_env("LANEWAY_LOG").unwrap_or_else(|_| EnvFilter::new("warn,laneway=info,kube=off"));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    match format {
        Format::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        Format::Json => logs.json().flatten_event(true).init(),
    }
}

/// Ends on Ctrl-C, a termination or a closed terminal. Signals count from this call on.
pub fn interruption() -> impl Future<Output = ()> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    // Under `nohup`, a hang-up is meant to be ignored.
    let kinds = kinds.into_iter().take(if std::io::stderr().is_terminal() { 3 } else { 2 });
    let signals = kinds.filter_map(|kind| signal(kind).ok());
    let mut arrivals: futures::stream::FuturesUnordered<_> =
        signals.map(async |mut signal| signal.recv().await).collect();
    async move {
        if futures::StreamExt::next(&mut arrivals).await.is_none() {
            std::future::pending::<()>().await;
        }
    }
}

pub async fn up(up: Up, place: &Place, format: Format) -> Outcome {
    let state = state_folder(place)?;
    start_logging(format);
    let serving = async {
        let options = Options {
            files: up.files.paths,
            state: state.to_owned(),
            envoy: up.envoy,
            group_access: up.group_access,
            xds_address: up.xds_address,
            metrics_address: up.metrics_address,
            certificate_lifetime: up.certificates.lifetime,
        };
        let instance = Instance::start(options).await?;
        tracing::info!("serving on {}", instance.addresses().join(", "));
        instance.run().await
    };
    tokio::select! {
        () = interruption() => tracing::info!("Envoy keeps serving; `laneway down --state {}` stops it", state.display()),
        ended = serving => ended?,
    }
    Ok(())
}

pub async fn down(place: &Place, format: Format) -> Outcome {
    let stopped = laneway_local::down(state_folder(place)?).await?;
    match format {
        Format::Text => _ = output::say(format!("stopped, with {}", count(stopped, "Envoy"))),
        Format::Json => output::json(&serde_json::json!({"stoppedProxies": stopped})),
    }
    Ok(())
}
