//! Requests a second through a gateway in mid-release with the judge on, beside the same Envoy with a static split.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a benchmark fails by panicking")]

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/real/support/mod.rs"]
mod support;

use std::{
    net::{IpAddr, SocketAddr},
    process::ExitCode,
    time::Instant,
};

use serde_json::{Value, json};
use support::{Site, until};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

const ROUNDS: usize = 21;
const CONNECTIONS: usize = 32;
const REQUESTS: usize = 500;
const TARGET: f64 = 0.95;

/// The client and the servers do next to nothing, so that Envoy has the cores.
async fn head(stream: &mut TcpStream, head: &mut Vec<u8>) -> bool {
    head.clear();
    while !head.ends_with(b"\r\n\r\n") {
        if !stream.read_buf(head).await.is_ok_and(|read| read > 0) {
            return false;
        }
    }
    true
}

async fn serve(listener: TcpListener) {
    while let Ok((mut stream, _)) = listener.accept().await {
        tokio::spawn(async move {
            let (answer, mut request) = (b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n", Vec::with_capacity(1024));
            while head(&mut stream, &mut request).await && stream.write_all(answer).await.is_ok() {}
        });
    }
}

async fn rate(address: SocketAddr) -> f64 {
    let ask = async |_| {
        let (mut stream, mut answer) = (TcpStream::connect(address).await.unwrap(), Vec::with_capacity(1024));
        for _ in 0..REQUESTS {
            stream.write_all(b"GET /checkout HTTP/1.1\r\nhost: shop\r\n\r\n").await.unwrap();
            assert!(head(&mut stream, &mut answer).await && answer.starts_with(b"HTTP/1.1 200"));
        }
    };
    let began = Instant::now();
    futures::future::join_all((0..CONNECTIONS).map(ask)).await;
    (CONNECTIONS * REQUESTS) as f64 / began.elapsed().as_secs_f64()
}

fn static_split(ip: IpAddr) -> Value {
    let at = |port: u16| json!({"socket_address": {"address": ip, "port_value": port}});
    let typed = |name: &str| format!("type.googleapis.com/envoy.extensions.filters.{name}");
    let cluster = |(name, port): (&str, u16)| json!({"name": name, "load_assignment": {"cluster_name": name, "endpoints": [{"lb_endpoints": [{"endpoint": {"address": at(port)}}]}]}});
    let split =
        json!({"weighted_clusters": {"clusters": [{"name": "v1", "weight": 75}, {"name": "v2", "weight": 25}]}});
    let manager = json!({
        "@type": typed("network.http_connection_manager.v3.HttpConnectionManager"),
        "stat_prefix": "plain",
        "route_config": {"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [{"match": {"prefix": "/"}, "route": split}]}]},
        "http_filters": [{"name": "router", "typed_config": {"@type": typed("http.router.v3.Router")}}],
    });
    let listener =
        json!({"address": at(8081), "filter_chains": [{"filters": [{"name": "http", "typed_config": manager}]}]});
    json!({"static_resources": {"listeners": [listener], "clusters": ([("v1", 9001), ("v2", 9002)].map(cluster))}})
}

fn median(mut all: Vec<f64>) -> f64 {
    all.sort_by(f64::total_cmp);
    all[all.len() / 2]
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let mut site = Site::new();
    site.write_release("", "steps: [{setWeight: 25}, {analysis: {minDuration: 1h, maxDuration: 2h}}]");
    for port in [9001, 9002] {
        tokio::spawn(serve(TcpListener::bind((site.ip, port)).await.unwrap()));
    }
    site.start().await;
    site.reach("Healthy", None).await;
    site.deploy(2);
    site.reach("Progressing", Some(2)).await;
    let mut envoy = tokio::process::Command::new("envoy");
    envoy.args(["--disable-hot-restart", "--log-level", "error", "--config-yaml", &static_split(site.ip).to_string()]);
    let _envoy = envoy.kill_on_drop(true).spawn().expect("run this with `make bench`");
    until("the static split serves", async || TcpStream::connect((site.ip, 8081)).await.is_ok()).await;

    // They take turns, so that a change in the machine's speed falls on both.
    let mut rates = Vec::new();
    for _ in 0..ROUNDS {
        rates.push((rate((site.ip, 8080).into()).await, rate((site.ip, 8081).into()).await));
    }
    let status = site.status().await;
    assert!(status["step"] == 2 && status.to_string().contains("\"requests\""), "the judge was not on: {status}");
    let of = |part: fn(&(f64, f64)) -> f64| median(rates.iter().map(part).collect());
    let (ours, plain, ratio) = (of(|one| one.0), of(|one| one.1), of(|one| one.0 / one.1));
    println!(
        "{ours:.0} requests a second, and {plain:.0} by a static split; the median ratio is {ratio:.3} (target {TARGET})"
    );
    if ratio >= TARGET { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
