//! Ordinary traffic passes the built-in router, and no caller notices a mirror.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::support::{EXAMPLE, Http, Signer, Site, until};

const HTTP: &str = "{name: http, port: 8080, protocol: HTTP}";

async fn read_head(socket: &mut TcpStream) -> Option<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(socket.read_u8().await.ok()?);
    }
    Some(String::from_utf8_lossy(&head).into_owned())
}

/// Returns the head of the answer, and the connection.
async fn raw(site: &Site, line: &str, headers: &str) -> (String, TcpStream) {
    let mut socket = TcpStream::connect((site.ip, 8080)).await.unwrap();
    socket.write_all(format!("{line} HTTP/1.1\r\nhost: a\r\n{headers}\r\n").as_bytes()).await.unwrap();
    (read_head(&mut socket).await.unwrap(), socket)
}

async fn websocket(site: &Site, headers: &str) -> (String, TcpStream) {
    let (head, socket) =
        raw(site, "GET /checkout", &format!("connection: upgrade\r\nupgrade: websocket\r\n{headers}")).await;
    assert!(head.starts_with("HTTP/1.1 101"), "{head}");
    (head, socket)
}

async fn echoes(socket: &mut TcpStream) -> bool {
    socket.write_u8(7).await.is_ok() && socket.read_u8().await.is_ok_and(|byte| byte == 7)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_examples_mirror_cuts_no_slow_answer_and_copies_no_websocket() {
    let mut site = Site::new();
    site.write("shop.yaml", EXAMPLE);
    let (v1, v2) = (site.backend("v1", 9001).await, site.backend("v2", 9002).await);
    site.start().await;
    site.reach("Healthy", None).await;
    site.deploy(2);
    site.reach("Paused", Some(3)).await;

    let (_, mut socket) = websocket(&site, "").await;
    assert!(echoes(&mut socket).await);
    v1.delay_ms.store(3000, Relaxed);
    assert_eq!(site.http.get("/checkout/noted/slow").await.status, 200);
    until("the copy has arrived", async || !v2.noted.lock().unwrap().is_empty()).await;
    assert_eq!(v2.count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_websocket_to_the_canary_ends_with_an_abort_and_outlives_a_promotion() {
    let steps =
        "steps: [{setHeaderRoute: {name: testers, match: [{headers: [{name: x-tester, value: 'yes'}]}]}}, {pause: {}}]";
    let (site, _v1, _v2) = Site::releasing("managedRoutes: [{name: testers}]", steps).await;
    site.deploy(2);
    site.reach("Paused", Some(2)).await;
    let ((head, mut to_canary), (_, mut to_stable)) =
        (websocket(&site, "x-tester: yes\r\n").await, websocket(&site, "").await);
    assert!(head.contains("x-backend: v2") && echoes(&mut to_canary).await);
    site.run("abort checkout").await.expect(0, "");
    until("the canary's WebSocket has ended", async || !echoes(&mut to_canary).await).await;
    assert!(echoes(&mut to_stable).await);

    site.reach("Aborted", None).await;
    site.run("retry checkout").await.expect(0, "");
    site.reach("Paused", Some(2)).await;
    let (_, mut to_canary) = websocket(&site, "x-tester: yes\r\n").await;
    site.run("promote checkout").await.expect(0, "");
    site.reach("Healthy", None).await;
    until("no listener drains", async || site.envoy_statistic("listener_manager.total_listeners_draining").await == 0)
        .await;
    assert!(echoes(&mut to_canary).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_common_clients_send_is_passed_on() {
    let route = Site::route("HTTPRoute", "all", "  rules: [{backendRefs: [{name: a, port: 80}]}]");
    let (site, _a, _b) = Site::serving(HTTP, &route).await;
    for path in ["/api/v4/projects/group%2Fproject/issues", "/@scope%2fname", "/api/queues/%2F/jobs", "/a%5Cb"] {
        assert_eq!(site.http.get(path).await.seen()["target"], path);
    }
    for hidden in ["/open/..%2Fadmin", "/open%2F%2e%2e/admin", "/open/..%5Cadmin"] {
        assert_eq!(site.http.get(hidden).await.status, 400, "{hidden}");
    }
    assert_eq!(site.http.get("/open/..;/admin").await.seen()["target"], "/admin");
    assert_eq!(site.http.send("QUERY", "/", &[("content-type", "application/sql")]).await.status, 200);
    assert_eq!(site.http.send("FETCH", "/", &[]).await.status, 200);
    let (head, _) = raw(&site, "GET /", "connection: upgrade\r\nupgrade: TLS/1.2\r\n").await;
    assert!(head.starts_with("HTTP/1.1 200"), "{head}");
    let http2 = Http::new(format!("http://{}:8080", site.ip), true);
    assert_eq!(http2.get("/caf\u{e9}").await.seen()["target"], "/caf%C3%A9");

    // This backend takes any number of headers, and answers with as many.
    let many = |count: usize| (0..count).map(|number| format!("x-{number}: a\r\n")).collect::<String>();
    let listener = TcpListener::bind((site.ip, 9003)).await.unwrap();
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            tokio::spawn(async move {
                while read_head(&mut socket).await.is_some() {
                    let answer = format!("HTTP/1.1 200 OK\r\ncontent-length: 0\r\n{}\r\n", many(900));
                    socket.write_all(answer.as_bytes()).await.ok();
                }
            });
        }
    });
    site.write("shop.yaml", &(route.replace("name: a,", "name: c,") + &Site::workload("c", "v1", 9003)));
    until("900 headers pass both ways", async || raw(&site, "GET /", &many(900)).await.0.contains("x-899")).await;
    assert!(raw(&site, "GET /", &many(1100)).await.0.starts_with("HTTP/1.1 431"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_encoded_slash_takes_no_request_past_a_policy() {
    let rules = "  rules:
  - {name: open, backendRefs: [{name: a, port: 80}]}
  - {name: admin, matches: [{path: {type: PathPrefix, value: /admin/users}}], backendRefs: [{name: a, port: 80}]}";
    let signer = Signer::new();
    let policy = serde_json::json!({
        "apiVersion": "laneway.dev/v1alpha1", "kind": "AuthenticationPolicy", "metadata": {"name": "admin"},
        "spec": {
            "targetRefs": [{"kind": "HTTPRoute", "name": "all", "sectionName": "admin"}],
            "jwt": [{"issuer": crate::support::ISSUER, "jwks": {"inline": Signer::keys(&[&signer]).to_string()}}],
        },
    });
    let (site, _a, _b) = Site::serving(HTTP, &format!("{}---\n{policy}", Site::route("HTTPRoute", "all", rules))).await;
    let cases = [
        ("/admin/users/a%2Fb", 401),
        ("/admin%2Fusers", 400),
        ("/admin/users%2f1", 400),
        ("/%2Fadmin/%5Cusers/1", 400),
        ("/admin%2Fusersettings", 200),
        ("/projects/admin%2Fusers", 200),
    ];
    for (path, status) in cases {
        assert_eq!(site.http.get(path).await.status, status, "{path}");
        let explained = site.run(&format!("explain -f manifests -o json GET http://a:8080{path}")).await.json();
        assert_eq!(explained["status"].as_u64().unwrap_or(200), u64::from(status), "{path}: {explained}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_reset_only_what_is_safe_to_repeat_is_sent_again() {
    let rules = "  rules:
  - {backendRefs: [{name: c, port: 80}]}
  - {matches: [{path: {type: PathPrefix, value: /retried}}], retry: {codes: [503]}, backendRefs: [{name: c, port: 80}]}";
    let (site, _a, _b) =
        Site::serving(HTTP, &(Site::route("HTTPRoute", "all", rules) + &Site::workload("c", "v1", 9003))).await;
    // It reads each request whole, and closes the connection unanswered for so many.
    let (resets, seen) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));
    let (listener, counts) = (TcpListener::bind((site.ip, 9003)).await.unwrap(), (resets.clone(), seen.clone()));
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let (resets, seen) = counts.clone();
            tokio::spawn(async move {
                while let Some(head) = read_head(&mut socket).await {
                    assert!(!head.contains("x-envoy-retry-on"), "{head}");
                    seen.fetch_add(1, Relaxed);
                    if resets.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
                        return;
                    }
                    socket.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.ok();
                }
            });
        }
    });
    until("the backend serves", async || site.http.get("/").await.status == 204).await;
    for (method, path, expected) in [("GET", "/", (204, 2)), ("POST", "/", (503, 1)), ("POST", "/retried", (503, 1))] {
        seen.store(0, Relaxed);
        resets.store(1, Relaxed);
        assert_eq!((site.http.send(method, path, &[]).await.status, seen.load(Relaxed)), expected, "{method} {path}");
    }

    // The proxy closes an idle connection itself, so that no POST meets a backend that is closing it.
    assert_eq!(site.http.get("/").await.status, 204);
    let open = "cluster.direct-h1_default_c_0_v1.upstream_cx_active";
    until("the connection is closed", async || site.envoy_statistic(open).await == 0).await;
}
