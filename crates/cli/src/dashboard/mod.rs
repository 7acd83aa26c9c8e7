//! `dashboard`: the releases in a browser, served on loopback with the user's own credentials.

mod chart;
mod guard;
mod page;
mod question;
mod series;
mod server;
mod state;

use std::{net::Ipv4Addr, sync::Arc};

use serde_json::json;
use tokio::net::TcpListener;

use crate::{
    arguments::{self, Format, Place},
    output::{self, Failure, Outcome},
    process::interruption,
    target::Target,
};
use state::Dashboard;

pub async fn run(options: arguments::Dashboard, place: &Place, format: Format) -> Outcome {
    let target = Target::open(place, false).await?;
    let latest = Arc::new(target.list(None, false).await?).into();
    let port = options.port.unwrap_or(0);
    let unusable =
        |error| Failure::refused(format!("cannot serve on 127.0.0.1:{port}: {error}"), "give another `--port`");
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(unusable)?;
    let site = page::Site { root: guard::secret_root(), scope: scope(place, &target) };
    let url = format!("http://{}{}/", listener.local_addr().map_err(unusable)?, site.root);
    let dashboard = Arc::new(Dashboard { place: place.clone(), target, site, latest, recorder: Default::default() });
    let interrupted = interruption();
    match format {
        Format::Text => output::say(&url),
        Format::Json => output::say(json!({"url": url})),
    }
    output::note("Open this address in a browser. Whoever has it can promote and abort as you. Ctrl-C stops it.");
    tokio::select! {
        () = interrupted => {}
        () = dashboard.follow() => {}
        () = dashboard.sample(&options.installed.controller_namespace) => {}
        ended = axum::serve(listener, server::routes(dashboard.clone())) => ended.map_err(unusable)?,
    }
    Ok(())
}

/// Every page names what it commands.
fn scope(place: &Place, target: &Target) -> String {
    let platform = match target {
        Target::Local { .. } => format!("local instance {}", place.state.clone().unwrap_or_default().display()),
        Target::Cluster(remote) => format!("cluster {}", place.context.as_deref().unwrap_or(remote.cluster().host())),
    };
    match target.namespace() {
        Some(namespace) => format!("{platform}, namespace {namespace}"),
        None if place.state.is_some() => platform,
        None => format!("{platform}, all namespaces"),
    }
}
