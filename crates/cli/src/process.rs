//! Logs and signals, for the commands that keep running.

use std::io::IsTerminal;

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::arguments::Format;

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
    let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
    // Under `nohup`, a hang-up is meant to be ignored.
    if std::io::stderr().is_terminal() {
        kinds.push(SignalKind::hangup());
    }
    let signals = kinds.into_iter().filter_map(|kind| signal(kind).ok());
    let mut arrivals: FuturesUnordered<_> = signals.map(async |mut signal| signal.recv().await).collect();
    async move {
        if arrivals.next().await.is_none() {
            std::future::pending::<()>().await;
        }
    }
}
