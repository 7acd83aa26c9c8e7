//! The program in the pods that `verify` starts. Each pod answers requests, and sends requests when it is told to.

mod connection;
mod echo;
pub(crate) mod protocol;
mod sender;

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

pub use echo::Echo;
use protocol::{CONTROL_PORT, PORT};
use tokio::net::TcpListener;

/// How long a pod goes on serving after its termination, as an application should while routers catch up.
pub(crate) const LINGER: Duration = Duration::from_secs(5);

/// Serves until `stop`.
pub async fn run(echo: Echo, stop: impl Future<Output = ()> + Send + 'static) -> io::Result<()> {
    let public = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, PORT)).await {
        Ok(listener) => listener,
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)).await?,
    };
    // Only a port-forward reaches loopback, so no other pod can make this one send requests.
    let control = TcpListener::bind((Ipv4Addr::LOCALHOST, CONTROL_PORT)).await?;
    let counted = Arc::default();
    tokio::spawn(axum::serve(control, sender::routes(Arc::clone(&counted))).into_future());
    let lingered = async {
        stop.await;
        tokio::time::sleep(LINGER).await;
    };
    axum::serve(public, echo.routes(counted).map_err(io::Error::other)?).with_graceful_shutdown(lingered).await
}
