//! TLS, HTTP/2, gRPC and WebSocket through the built-in router.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use base64::Engine;
use bytes::Bytes;
use http_body_util::Empty;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{CertifiedKey, KeyPair};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::{Http, Load, Reply, Site};

const GRPC: &[(&str, &str)] = &[("content-type", "application/grpc"), ("te", "trailers")];

pub fn certificate(host: &str) -> CertifiedKey<KeyPair> {
    rcgen::generate_simple_self_signed([host.to_owned()]).unwrap()
}

pub fn secret(name: &str, certificate: &CertifiedKey<KeyPair>, key: &CertifiedKey<KeyPair>) -> String {
    let encode = |pem: String| base64::engine::general_purpose::STANDARD.encode(pem);
    let (chain, key) = (encode(certificate.cert.pem()), encode(key.signing_key.serialize_pem()));
    format!(
        "---\napiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\ntype: kubernetes.io/tls\ndata: {{tls.crt: {chain}, tls.key: {key}}}\n"
    )
}

async fn secure(site: &Site, server_name: &str, host: &str, trusted: &CertifiedKey<KeyPair>) -> std::io::Result<Reply> {
    secure_as(site, server_name, host, trusted, None).await
}

/// One request over HTTP/2 and TLS, trusting only `trusted`.
pub async fn secure_as(
    site: &Site,
    server_name: &str,
    host: &str,
    trusted: &CertifiedKey<KeyPair>,
    client: Option<&CertifiedKey<KeyPair>>,
) -> std::io::Result<Reply> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(trusted.cert.der().clone()).unwrap();
    let builder = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let mut config = match client {
        Some(own) => builder
            .with_client_auth_cert(vec![own.cert.der().clone()], own.signing_key.serialize_der().try_into().unwrap())
            .unwrap(),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".to_vec()];
    let stream = TcpStream::connect((site.ip, 8443)).await?;
    let stream = tokio_rustls::TlsConnector::from(Arc::new(config))
        .connect(server_name.to_owned().try_into().unwrap(), stream)
        .await?;
    let (mut sender, connection) = hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream))
        .await
        .map_err(std::io::Error::other)?;
    tokio::spawn(connection);
    let request = http::Request::get(format!("https://{host}/")).body(Empty::<Bytes>::new()).unwrap();
    Ok(Reply::read(sender.send_request(request).await.map_err(std::io::Error::other)?).await.unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn https_listeners_go_by_server_name_and_a_refused_certificate_is_traced_to_its_secret() {
    let (shop, wild, renewed) = (certificate("shop.a.test"), certificate("*.a.test"), certificate("shop.a.test"));
    let listener = |name: &str, host: &str| {
        format!(
            "{{name: {name}, hostname: '{host}', port: 8443, protocol: HTTPS, tls: {{certificateRefs: [{{name: {name}}}]}}}}"
        )
    };
    let route = |name: &str, section: &str| {
        Site::route("HTTPRoute", name, &format!("  rules: [{{backendRefs: [{{name: {name}, port: 80}}]}}]"))
            .replace("{name: edge}", &format!("{{name: edge, sectionName: {section}}}"))
    };
    let manifests =
        |shop: String| [shop, secret("wild", &wild, &wild), route("a", "shop"), route("b", "wild")].concat();
    let listeners = format!("{}, {}", listener("shop", "shop.a.test"), listener("wild", "*.a.test"));
    let (site, _a, _b) = Site::serving(&listeners, &manifests(secret("shop", &shop, &shop))).await;

    let reply = secure(&site, "shop.a.test", "shop.a.test", &shop).await.unwrap();
    assert_eq!((reply.backend(), reply.seen()["headers"]["x-forwarded-proto"].as_str()), ("a", Some("https")));
    assert_eq!(secure(&site, "blog.a.test", "blog.a.test", &wild).await.unwrap().backend(), "b");
    assert_eq!(secure(&site, "blog.a.test", "shop.a.test", &wild).await.unwrap().status, 421);
    assert!(secure(&site, "other.test", "other.test", &wild).await.is_err());

    site.write("shop.yaml", &manifests(secret("shop", &renewed, &shop)));
    site.settle().await;
    let refused = site.run("status").await.expect(0, "shop.yaml:2:1: Secret shop: Envoy refuses this");
    assert!(!refused.err.contains("wild") && !site.log().contains("PRIVATE KEY"));
    assert_eq!(secure(&site, "shop.a.test", "shop.a.test", &shop).await.unwrap().backend(), "a");

    site.write("shop.yaml", &manifests(secret("shop", &renewed, &renewed)));
    assert_eq!(site.settle().await["problems"], serde_json::json!([]));
    crate::support::until("the new certificate serves", async || {
        secure(&site, "shop.a.test", "shop.a.test", &renewed).await.is_ok()
    })
    .await;

    // A refused move to another port must not close the old one even for a moment.
    let base = std::fs::read_to_string(site.manifest("base.yaml")).unwrap();
    site.write("shop.yaml", &(manifests(secret("shop", &renewed, &renewed)) + &secret("odd", &shop, &wild)));
    site.settle().await;
    site.write("base.yaml", &base.replace("8443", "8444").replace("[{name: shop}]", "[{name: odd}]"));
    site.settle().await;
    site.run("status").await.expect(0, "Secret odd: Envoy refuses this");
    assert_eq!(site.envoy_statistic("listener_manager.listener_modified").await, 0);
    assert_eq!(site.envoy_statistic("listener_manager.listener_added").await, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn grpc_routes_rank_by_service_and_method() {
    let rules = "  rules:
  - {matches: [{method: {service: shop.Cart}}], backendRefs: [{name: a, port: 80}]}
  - {matches: [{method: {service: shop.Cart, method: Get}}], backendRefs: [{name: b, port: 80}]}
  - {matches: [{method: {method: Ping}}], backendRefs: [{name: b, port: 80}]}
  - {matches: [{method: {type: RegularExpression, service: '^shop\\.v[0-9]$', method: 'Get|Put'}}], backendRefs: [{name: a, port: 80}]}";
    let (site, _a, _b) =
        Site::serving("{name: http, port: 8080, protocol: HTTP}", &Site::route("GRPCRoute", "rpc", rules)).await;
    let http2 = Http::new(format!("http://{}:8080", site.ip), true);
    for (path, backend, status) in [
        ("/shop.Cart/Get", "b", "0"),
        ("/shop.Cart/GetAll", "a", "0"),
        ("/shop.Cart/Ping", "a", "0"),
        ("/other/Ping", "b", "0"),
        ("/shop.v2/Put", "a", "0"),
        ("/shop.v2/PutAll", "", "12"),
        ("/shop.Carts/Get", "", "12"),
    ] {
        let reply = http2.attempt("POST", path, GRPC, Bytes::from_static(b"\0\0\0\0\x01x")).await.unwrap();
        assert_eq!((reply.backend(), reply.header("grpc-status")), (backend, status), "{path}");
    }
    assert_eq!(http2.get("/shop.Cart/Get").await.status, 404);
}

#[tokio::test(flavor = "multi_thread")]
async fn grpc_calls_on_one_connection_are_split_and_judged_by_their_status() {
    let (site, _v1, v2) = Site::releasing("", "stepWeights: [30]\n  analysis: {compare: {rest: 1s}}").await;
    let grpc = site.at_revision(2).replace("HTTPRoute", "GRPCRoute").replace("timeouts: {request: 5s}", "");
    site.write(
        "shop.yaml",
        &grpc.replace("{path: {type: PathPrefix, value: /checkout}}", "{method: {service: shop.Cart}}"),
    );
    site.reach("Progressing", Some(2)).await;
    let load = Load::start(&Http::new(format!("http://{}:8080", site.ip), true), "POST", "/shop.Cart/Get", GRPC);
    load.reaches("v1").await;
    load.reaches("v2").await;
    assert_eq!(load.failures(), []);
    v2.fails_one_in.store(4, Relaxed);
    site.run("status --wait").await.expect(1, "v2 was aborted: failures ");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_workload_can_ask_for_http2_and_be_named_by_dns() {
    let (site, _v1, _v2) = Site::releasing("", "stepWeights: [100]").await;
    let named = crate::support::Backend::start("named", [127, 0, 0, 1].into(), 0).await;
    assert_eq!(site.http.get("/checkout").await.seen()["version"], "HTTP/1.1");
    site.edit(
        "[\"127.0.0.1:9001\"]",
        &format!("['localhost:{}']\n  appProtocol: kubernetes.io/h2c", named.address.port()),
    );
    site.settle().await;
    crate::support::until("the new endpoint serves", async || site.http.get("/checkout").await.backend() == "named")
        .await;
    assert_eq!(site.http.get("/checkout").await.seen()["version"], "HTTP/2.0");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_websocket_outlives_a_whole_release() {
    let (site, _v1, _v2) = Site::releasing("", "steps: [{setWeight: 50}]").await;
    let mut socket = TcpStream::connect((site.ip, 8080)).await.unwrap();
    socket
        .write_all(b"GET /checkout HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n")
        .await
        .unwrap();
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(socket.read_u8().await.unwrap());
    }
    assert!(head.starts_with(b"HTTP/1.1 101"), "{}", String::from_utf8_lossy(&head));
    let mut echo = async |byte: u8| {
        socket.write_u8(byte).await.unwrap();
        assert_eq!(socket.read_u8().await.unwrap(), byte);
    };
    echo(1).await;
    site.deploy(2);
    site.run("status --wait").await.expect(0, "v2 serves");
    echo(2).await;
}
