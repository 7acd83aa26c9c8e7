//! Sidecars, identity, splits by caller and access rules, on real Envoy.

use std::{collections::BTreeSet, sync::atomic::Ordering::Relaxed};

use bytes::Bytes;
use http_body_util::Full;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::{Http, Load, Ran, Reply, Site, eventually, laneway, until};

const SPLIT: &str = include_str!("../../../../examples/split.yaml");
const MOBILE: u16 = 15001;
const WEB: u16 = 15002;

fn sidecar(site: &Site, port: u16) -> Http {
    Http::new(format!("http://{}:{port}", site.ip), false)
}

/// Sends `head` to a sidecar, and reads the head of its answer.
async fn ask(site: &Site, port: u16, head: &str) -> (TcpStream, String) {
    let (mut stream, mut answer) = (TcpStream::connect((site.ip, port)).await.unwrap(), String::new());
    stream.write_all(format!("{head}\r\n\r\n").as_bytes()).await.unwrap();
    while !answer.ends_with("\r\n\r\n") {
        answer.push(stream.read_u8().await.unwrap().into());
    }
    (stream, answer)
}

/// Who answers some calls on one connection, which is made as gRPC makes it through `http_proxy`.
async fn grpc(site: &Site, port: u16, host: &str, path: &str) -> BTreeSet<String> {
    let (stream, answer) = ask(site, port, &format!("CONNECT {host} HTTP/1.1\r\nhost: {host}")).await;
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    let mut seen = BTreeSet::new();
    for _ in 0..40 {
        let request = http::Request::post(format!("http://{host}{path}")).header("content-type", "application/grpc");
        let reply = Reply::read(sender.send_request(request.body(Full::new(Bytes::new())).unwrap()).await.unwrap())
            .await
            .unwrap();
        seen.insert(format!("{}:{}", reply.backend(), reply.header("grpc-status")));
    }
    seen
}

async fn backends(http: &Http, method: &str, path: &str, more: &[(&str, &str)]) -> BTreeSet<String> {
    let mut seen = BTreeSet::new();
    for _ in 0..40 {
        let reply = http.send(method, path, &[&[("host", "catalog")], more].concat()).await;
        seen.insert(if reply.status == 200 { reply.backend().to_owned() } else { reply.status.to_string() });
    }
    seen
}

fn set(names: &[&str]) -> BTreeSet<String> {
    names.iter().map(ToString::to_string).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn callers_get_their_own_splits_and_only_what_a_target_allows() {
    let mut site = Site::new();
    site.options = format!("--metrics-address {}:9900", site.ip);
    let even = SPLIT.replace("weight: 90", "weight: 10");
    let (open, guard) = even.rsplit_once("---").unwrap();
    site.write("shop.yaml", open);
    let _backends =
        [site.backend("catalog", 9001).await, site.backend("v1", 9002).await, site.backend("v2", 9003).await];
    site.start().await;
    let (mobile, web) = (sidecar(&site, MOBILE), sidecar(&site, WEB));

    assert_eq!(backends(&mobile, "GET", "/items/1", &[]).await, set(&["v1", "v2"]));
    assert_eq!(backends(&mobile, "PUT", "/items/1", &[]).await, set(&["catalog"]));
    assert_eq!(backends(&web, "GET", "/items/1", &[]).await, set(&["catalog"]));
    assert_eq!(grpc(&site, MOBILE, "catalog:50051", "/shop.Catalog/Get").await, set(&["v1:0", "v2:0"]));
    assert_eq!(grpc(&site, WEB, "catalog:50051", "/shop.Catalog/Get").await, set(&["catalog:0"]));
    let (_, absolute) =
        ask(&site, MOBILE, "GET http://catalog.default.svc/items HTTP/1.1\r\nhost: catalog.default.svc").await;
    assert!(absolute.contains("x-backend: v"), "{absolute}");

    // What Laneway does not know passes through as it was written, and the sidecar is no way to itself.
    let (_outside, unknown) = (site.backend("outside", 9004).await, format!("{}:9004", site.ip));
    assert_eq!(web.send("GET", "/a//b%2Fc", &[("host", &unknown)]).await.seen()["target"], "/a//b%2Fc");
    assert_eq!(grpc(&site, WEB, &unknown, "/a.B/C").await, set(&["outside:0"]));
    assert_eq!(web.get("/").await.status, 404);

    site.write("shop.yaml", &format!("{open}---{guard}"));
    assert_eq!(site.settle().await["problems"], json!([]));
    assert_eq!(web.send("GET", "/items", &[("host", "catalog")]).await.status, 403);
    let claims =
        ["x-laneway-peer", "x-forwarded-client-cert"].map(|name| (name, "spiffe://laneway.local/ns/default/sa/mobile"));
    assert_eq!(backends(&web, "GET", "/orders", &claims).await, set(&["403"]));
    assert_eq!(grpc(&site, WEB, "catalog:50051", "/shop.Catalog/Get").await, set(&[":7"]));
    for (method, path, expected) in [
        ("GET", "/offers", "catalog"),
        ("PUT", "/offers", "403"),
        ("GET", "/offers/../admin", "403"),
        ("GET", "/admin/../%6fffers", "catalog"),
        ("GET", "//offers", "403"),
        ("GET", "/offers/..%2Fadmin", "403"),
    ] {
        assert_eq!(backends(&mobile, method, path, &[]).await, set(&[expected]), "{method} {path}");
        let explained =
            site.run(&format!("explain -f manifests -o json --from mobile {method} http://catalog{path}")).await.json();
        assert_eq!(explained["status"] == 403, expected == "403", "{explained}");
    }
    let seen = mobile.send("GET", "/offers", &[("host", "catalog")]).await.seen();
    assert!(!seen["headers"].to_string().contains("laneway"), "{seen}");

    let has_all = |report: &Value| report["items"].as_array().unwrap().len() == 2;
    let report = eventually("both callers are counted", async || {
        Some(site.run("metrics catalog -o json").await.json()).filter(has_all)
    })
    .await;
    let item = &report["items"][0];
    assert_eq!(
        json!([item["resource"]["name"], item["version"], item["edge"]["resource"]["name"]]),
        json!(["catalog", "v1", "mobile"])
    );
    let names =
        Vec::from_iter(item["metrics"].as_array().unwrap().iter().map(|metric| metric["name"].as_str().unwrap()));
    assert_eq!(
        names,
        ["p50_response_latency", "p90_response_latency", "p99_response_latency", "success_count", "failure_count"]
    );
    site.run("metrics").await.expect(0, "StaticWorkload web");
    let page = Http::new(format!("http://{}:9900", site.ip), false).get("/metrics").await.body;
    assert!(
        String::from_utf8_lossy(&page)
            .contains(r#"laneway_requests_total{namespace="default",service="catalog-v2",version="v2",caller_kind="#)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_moves_calls_through_sidecars_while_certificates_rotate() {
    let mut site = Site::new();
    site.options = "--certificate-lifetime 6s".to_owned();
    let steps = "steps: [{setHeaderRoute: {name: early, match: [{sourceRefs: [{name: mobile}]}]}}, {pause: {}}, {removeRoute: {name: early}}, {setWeight: 50}, {analysis: {minDuration: 10m, compare: {rest: 1s}}}]";
    site.write_release("managedRoutes: [{name: early}]", steps);
    let caller = |name: &str, sidecar: &str| {
        Site::workload(name, "v1", 9010).replace("readiness:", &format!("sidecar: {sidecar}, readiness:"))
    };
    let callers = caller("mobile", "{outbound: '127.0.0.1:15001'}")
        + &caller("web", "{outbound: '127.0.0.1:15002', calls: [checkout]}");
    site.write("callers.yaml", &callers);
    let (_v1, v2) = (site.backend("v1", 9001).await, site.backend("v2", 9002).await);
    site.start().await;
    site.reach("Healthy", None).await;
    let [mobile, web] =
        [MOBILE, WEB].map(|port| Load::start(&sidecar(&site, port), "GET", "/", &[("host", "checkout")]));
    let edge = Load::start(&site.http, "GET", "/checkout?quiet", &[]);

    site.edit("  revision: v1", "  sidecar: {}\n  revision: v1");
    site.settle().await;
    until("the workload's own sidecar serves", async || {
        site.statistic("sidecar-checkout", "http.port_inbound.downstream_rq_2xx").await > 100
    })
    .await;

    site.deploy(2);
    site.reach("Paused", Some(2)).await;
    mobile.reaches("v2").await;
    assert_eq!((web.answered_by("v2"), edge.answered_by("v2")), (0, 0));

    let sent = async |proxy: &str| site.statistic(proxy, "cluster_manager.cluster_added").await;
    let before = [sent("envoy").await, sent("sidecar-web").await, sent("sidecar-mobile").await];
    site.write("callers.yaml", &(callers + &Site::workload("search", "v1", 9011)));
    site.settle().await;
    assert_eq!(
        [sent("envoy").await, sent("sidecar-web").await, sent("sidecar-mobile").await],
        [before[0], before[1], before[2] + 1]
    );

    // Each certificate that was there at first has expired by then.
    until("certificates have rotated", async || {
        site.statistic("sidecar-checkout", "sds.identity.update_success").await >= 5
    })
    .await;
    site.run("promote checkout").await.expect(0, "");
    web.reaches("v2").await;
    edge.reaches("v2").await;
    assert_eq!([mobile.failures(), web.failures(), edge.failures()], [[], [], []]);

    // The sidecars' counts are enough for the judge.
    drop(edge);
    v2.fails_one_in.store(2, Relaxed);
    assert!(site.reach("Aborted", None).await["message"].as_str().unwrap().contains("failures"));
    for proxy in ["envoy", "sidecar-mobile", "sidecar-checkout"] {
        assert_eq!(site.statistic(proxy, "listener_manager.listener_modified").await, 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sidecar_comes_and_goes_with_strict_and_no_request_fails() {
    let (site, _v1, _v2) = Site::releasing("", "steps: [{pause: {}}]").await;
    let load = Load::start(&site.http, "GET", "/checkout?quiet", &[]);
    let policy = |mtls: &str| {
        let spec = json!({"targetRefs": [{"name": "checkout"}], "peers": {"mtls": mtls}});
        json!({"apiVersion": "laneway.dev/v1alpha1", "kind": "AuthenticationPolicy", "metadata": {"name": "a"}, "spec": spec})
    };
    site.write("policy.yaml", &policy("Strict").to_string());
    assert_eq!(site.settle().await["problems"], json!([]));
    assert_eq!(site.http.get("/checkout").await.status, 200);
    assert!(site.statistic("sidecar-checkout", "http.port_inbound.downstream_rq_total").await > 0);
    site.write("policy.yaml", &policy("Permissive").to_string());
    let pid = std::fs::read_to_string(site.proxy_file("sidecar-checkout", "pid")).unwrap();
    until("the sidecar has ended", async || !std::fs::exists(format!("/proc/{pid}")).unwrap()).await;
    load.reaches("v1").await;
    assert_eq!(load.failures(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_envoy_that_runs_elsewhere_gets_its_configuration_only_with_its_own_token() {
    let mut site = Site::new();
    site.options = format!("--xds-address {}:18000", site.ip);
    site.write_release("settle: 1s", "steps: [{pause: {}}]");
    site.edit("metadata: {name: edge}", "metadata: {name: edge, annotations: {laneway.dev/expose: External}}");
    site.write("more.yaml", &Site::workload("mobile", "v1", 9010).replace("readiness:", "sidecar: {}, readiness:"));
    let _v1 = site.backend("v1", 9001).await;
    site.start().await;
    site.run("bootstrap other").await.expect(1, "has no Gateway other");
    let (token, source) = (site.path("token"), site.path("token.json"));
    let printed = site
        .run(&format!(
            "bootstrap edge --address {}:18000 --token-file {} --token-source {}",
            site.ip,
            token.display(),
            source.display()
        ))
        .await;
    std::fs::write(site.path("envoy.json"), printed.expect(0, "copy").out).unwrap();
    let give = |text: &str| {
        std::fs::write(site.path("draft"), text).unwrap();
        std::fs::rename(site.path("draft"), &token).unwrap();
    };
    give(" ");
    let tools = laneway().get_envs().find(|(name, _)| *name == "PATH").unwrap().1.unwrap().to_owned();
    let mut envoy = tokio::process::Command::new("envoy");
    envoy
        .env("PATH", tools)
        .args(["--disable-hot-restart", "-l", "warn", "--component-log-level", "config:debug", "-c"])
        .arg(site.path("envoy.json"));
    let _envoy =
        envoy.stderr(std::fs::File::create(site.path("envoy.log")).unwrap()).kill_on_drop(true).spawn().unwrap();
    let read = |proxy: &str| std::fs::read_to_string(site.proxy_file(proxy, "token")).unwrap();
    let forged = read("sidecar-mobile").replace("mobile", "edge-laneway");
    for (text, refusal) in [
        ("Bearer ", "no token was sent"),
        (&forged, "not from this state folder"),
        (&read("sidecar-mobile"), "sa/mobile is not the proxy"),
    ] {
        give(text);
        until(refusal, async || {
            std::fs::read_to_string(site.path("envoy.log")).unwrap().replace("%20", " ").contains(refusal)
        })
        .await;
        assert!(TcpStream::connect((site.ip, 8080)).await.is_err());
    }
    give(&read("envoy"));
    until("it serves", async || {
        site.http.attempt("GET", "/checkout", &[], Bytes::new()).await.is_ok_and(|reply| reply.backend() == "v1")
    })
    .await;
}

#[tokio::test]
async fn a_split_that_cannot_work_is_refused_by_its_field() {
    let back = "---\n{apiVersion: laneway.dev/v1alpha1, kind: TrafficSplit, metadata: {name: z}, spec: {destinationRef: {name: catalog-v1}, backendRefs: [{name: catalog}]}}";
    let cases = [
        (
            SPLIT.replace("weight: 90", "weight: 0").replace("weight: 10", "weight: 0"),
            "spec.backendRefs: the weights sum to zero",
        ),
        (SPLIT.replace("{name: catalog-v2, ", "{name: catalog, "), "spec.backendRefs[1].name: the split loops back"),
        (format!("{SPLIT}{back}"), "TrafficSplit z: spec.backendRefs[0].name: other splits lead from catalog back"),
        (SPLIT.replace("name: reads}]", "name: reads, sectionName: offer}]"), "did you mean `offers`?"),
        (SPLIT.replace("kind: ServiceAccount", "kind: Service"), "use ServiceAccount or Namespace or Gateway"),
        (
            SPLIT.replace("127.0.0.1:15002", "127.0.0.1:15001"),
            "spec.sidecar.outbound: the StaticWorkload mobile has port 15001 too",
        ),
        (SPLIT.replace("127.0.0.1:15002", "192.0.2.1:15001"), "use a loopback address"),
    ];
    let site = Site::new();
    let validate = async |text: &str| {
        std::fs::write(site.manifest("a.yaml"), text).unwrap();
        Ran::of(site.command("validate -f manifests -o json")).await
    };
    assert_eq!(validate(SPLIT).await.json()["problems"], json!([]));
    for (text, expected) in cases {
        let problems: Vec<laneway_api::problem::Problem> =
            serde_json::from_value(validate(&text).await.expect(1, "").json()["problems"].take()).unwrap();
        assert!(problems.iter().any(|problem| problem.to_string().contains(expected)), "{expected}: {problems:?}");
    }
}
