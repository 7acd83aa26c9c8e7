//! What the built-in router makes of Gateway API's filters and settings.

use std::sync::atomic::Ordering::Relaxed;

use serde_json::json;

use crate::support::{Backend, Site, until};

async fn with_rules(rules: &str) -> (Site, Backend, Backend) {
    Site::serving(
        "{name: http, port: 8080, protocol: HTTP}",
        &Site::route("HTTPRoute", "shop", &format!("  rules:{rules}")),
    )
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn headers_are_set_added_and_removed_and_their_values_stay_text() {
    let (site, _a, _b) = with_rules(
        r#"
  - filters:
    - type: RequestHeaderModifier
      requestHeaderModifier:
        set: [{name: X-Set, value: "100% %REQ(x-gone)% \"quoted\""}]
        add: [{name: x-added, value: two}]
        remove: [X-Gone]
    - type: ResponseHeaderModifier
      responseHeaderModifier: {set: [{name: x-served, value: "yes"}], remove: [x-internal]}
    backendRefs:
    - name: a
      port: 80
      filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: x-for, value: a}]}}]"#,
    )
    .await;
    let reply = site
        .http
        .send("GET", "/", &[("x-set", "old"), ("x-added", "one"), ("x-gone", "secret"), ("host", "Shop.test:8080")])
        .await;
    let seen = &reply.seen()["headers"];
    let expected =
        [json!("100% %REQ(x-gone)% \"quoted\""), json!("one,two"), json!(null), json!("a"), json!("Shop.test:8080")];
    assert_eq!(["x-set", "x-added", "x-gone", "x-for", "host"].map(|name| seen[name].clone()), expected);
    assert_eq!((reply.header("x-served"), reply.header("x-internal")), ("yes", ""));
}

#[tokio::test(flavor = "multi_thread")]
async fn prefixes_are_replaced_as_the_specification_tabulates() {
    let table = [
        ("/foo/bar", "/foo", "/xyz", "/xyz/bar"),
        ("/foo/bar", "/foo", "/xyz/", "/xyz/bar"),
        ("/foo/bar", "/foo/", "/xyz", "/xyz/bar"),
        ("/foo", "/foo", "/xyz", "/xyz"),
        ("/foo/", "/foo", "/xyz", "/xyz/"),
        ("/foo/bar", "/foo", "", "/bar"),
        ("/foo/", "/foo", "", "/"),
        ("/foo", "/foo", "/", "/"),
        ("/foo/foo?q=/foo", "/foo", "/", "/foo?q=/foo"),
        ("/bar", "/", "/xyz", "/xyz/bar"),
        ("/a.(b)+/c", "/a.(b)+", "/$1", "/$1/c"),
    ];
    let rule = |(index, (_, prefix, replacement, _)): (usize, &(&str, &str, &str, &str))| {
        let matches = format!("matches: [{{path: {{value: '{prefix}'}}, headers: [{{name: case, value: '{index}'}}]");
        let path = format!("path: {{type: ReplacePrefixMatch, replacePrefixMatch: '{replacement}'}}");
        format!(
            "\n  - {{{matches}, method: GET}}], backendRefs: [{{name: a, port: 80}}], filters: [{{type: URLRewrite, urlRewrite: {{{path}}}}}]}}\
             \n  - {{{matches}, method: PUT}}], filters: [{{type: RequestRedirect, requestRedirect: {{{path}}}}}]}}"
        )
    };
    let (site, _a, _b) = with_rules(&table.iter().enumerate().map(rule).collect::<String>()).await;
    for (index, (path, _, _, expected)) in table.into_iter().enumerate() {
        let headers = [("case", &*index.to_string()), ("host", "shop.test")];
        assert_eq!(site.http.send("GET", path, &headers).await.seen()["target"], expected, "case {index}");
        assert_eq!(
            site.http.send("PUT", path, &headers).await.header("location"),
            format!("http://shop.test:8080{expected}")
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn redirects_and_rewrites_choose_host_port_and_path() {
    let redirect = |path: &str, settings: &str| {
        format!(
            "\n  - {{matches: [{{path: {{value: {path}}}}}], filters: [{{type: RequestRedirect, requestRedirect: {settings}}}]}}"
        )
    };
    let rules = [
        redirect("/secure", "{scheme: https, statusCode: 301}"),
        redirect("/port", "{scheme: https, port: 8443, statusCode: 308}"),
        redirect("/host", "{hostname: other.test}"),
        redirect("/plain", "{hostname: other.test, port: 80, path: {type: ReplaceFullPath, replaceFullPath: /home}}"),
        "\n  - {matches: [{path: {value: /in}}], backendRefs: [{name: a, port: 80}], filters: [{type: URLRewrite, \
         urlRewrite: {hostname: inner.test, path: {type: ReplaceFullPath, replaceFullPath: /whole}}}]}\
         \n  - {matches: [{path: {value: /nowhere}}]}"
            .to_owned(),
    ];
    let (site, _a, _b) = with_rules(&rules.concat()).await;
    let get = async |target: &str| site.http.send("GET", target, &[("host", "shop.test:8080")]).await;
    for (target, status, location) in [
        ("/secure?a=1", 301, "https://shop.test/secure?a=1"),
        ("/port", 308, "https://shop.test:8443/port"),
        ("/host", 302, "http://other.test:8080/host"),
        ("/plain/x?a=1", 302, "http://other.test/home?a=1"),
        ("/nowhere", 500, ""),
    ] {
        let reply = get(target).await;
        assert_eq!((reply.status, reply.header("location")), (status, location));
    }
    let seen = get("/in/x?a=1").await.seen();
    assert_eq!((&seen["target"], &seen["headers"]["host"]), (&json!("/whole?a=1"), &json!("inner.test")));
}

#[tokio::test(flavor = "multi_thread")]
async fn time_outs_retries_and_mirrors_do_what_they_say() {
    let (site, a, b) = with_rules(
        "
  - {matches: [{path: {value: /whole}}], timeouts: {request: 200ms}, backendRefs: [{name: a, port: 80}]}
  - {matches: [{path: {value: /each}}], timeouts: {backendRequest: 200ms}, retry: {attempts: 2}, backendRefs: [{name: a, port: 80}]}
  - {matches: [{path: {value: /retry}}], retry: {codes: [500], attempts: 3}, backendRefs: [{name: a, port: 80}]}
  - matches: [{path: {value: /mirror}}]
    filters: [{type: RequestMirror, requestMirror: {backendRef: {name: b, port: 80}, fraction: {numerator: 1, denominator: 4}}}]
    backendRefs: [{name: a, port: 80}, {name: b, port: 80, weight: 0}]
  - {backendRefs: [{name: a, port: 80}]}",
    )
    .await;
    for _ in 0..400 {
        assert_eq!(site.http.get("/mirror").await.backend(), "a");
    }
    until("a quarter is mirrored", async || (55..=145).contains(&b.count())).await;

    a.fails_one_in.store(1, Relaxed);
    assert_eq!((site.http.get("/").await.status, a.count()), (500, 401));
    assert_eq!((site.http.get("/retry").await.status, a.count()), (500, 405));
    a.fails_one_in.store(2, Relaxed);
    assert_eq!((site.http.get("/retry").await.status, a.count()), (200, 407));

    a.stalls.store(true, Relaxed);
    assert_eq!((site.http.get("/whole").await.status, site.http.get("/each").await.status), (504, 504));
    until("each try has arrived", async || a.count() == 411).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn cors_answers_the_origins_that_it_names_and_no_others() {
    let (site, a, _) = with_rules(
        "
  - backendRefs: [{name: a, port: 80}]
    filters:
    - type: CORS
      cors:
        allowOrigins: ['https://*.shop.test', 'http://partner.test:8000']
        allowMethods: ['*']
        allowHeaders: [x-token, x-other]
        exposeHeaders: [x-backend]
        allowCredentials: true
        maxAge: 600",
    )
    .await;
    let preflight = async |origin: &str| {
        site.http.send("OPTIONS", "/", &[("origin", origin), ("access-control-request-method", "PUT")]).await
    };
    let reply = preflight("https://a.b.shop.test").await;
    let answered = ["allow-origin", "allow-methods", "allow-headers", "allow-credentials", "max-age"];
    let answered = answered.map(|name| reply.header(&format!("access-control-{name}")).to_owned());
    assert_eq!(answered, ["https://a.b.shop.test", "PUT", "x-token, x-other", "true", "600"]);
    for origin in [
        "https://shop.test",
        "https://ashop.test",
        "https://a.shop.test.evil.test",
        "http://partner.test",
        "http://a.shop.test",
    ] {
        assert_eq!(preflight(origin).await.header("access-control-allow-origin"), "", "{origin}");
    }
    assert_eq!(a.count(), 0);
    let reply = site.http.send("GET", "/", &[("origin", "http://partner.test:8000")]).await;
    assert_eq!((reply.backend(), reply.header("access-control-expose-headers")), ("a", "x-backend"));
}

#[tokio::test(flavor = "multi_thread")]
async fn every_expression_that_is_accepted_is_one_that_envoy_takes() {
    let expressions = [
        ("a".repeat(1000), "a".repeat(1000)),
        (r"(?i)(?P<name>[\w.-]{1,255})@\pL+\z".to_owned(), "A.b@Shop".to_owned()),
        (r"(x{10}){100}|\x{e9}|[[:digit:]\]]+\b".to_owned(), "]12".to_owned()),
        (r"(?<n>a)\/\-\ \%(|b)[^\W\d]".to_owned(), "a/- %_".to_owned()),
    ];
    let rule = |(source, _): &(String, String)| {
        format!(
            "\n  - {{matches: [{{headers: [{{name: x, type: RegularExpression, value: '{source}'}}]}}], backendRefs: [{{name: a, port: 80}}]}}"
        )
    };
    let (site, _a, _b) = with_rules(&expressions.iter().map(rule).collect::<String>()).await;
    for (_, value) in &expressions {
        assert_eq!(site.http.send("GET", "/", &[("x", value)]).await.status, 200, "{value}");
        assert_eq!(site.http.send("GET", "/", &[("x", &format!("{value}!"))]).await.status, 404);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_are_shared_evenly_among_envoys_workers() {
    let (site, _a, _b) = with_rules(" [{backendRefs: [{name: a, port: 80}]}]").await;
    let (workers, mut open) = (site.envoy_statistic("server.concurrency").await, Vec::new());
    for _ in 0..8 * workers {
        open.push(tokio::net::TcpStream::connect((site.ip, 8080)).await.unwrap());
    }
    for worker in 0..workers {
        let name = format!("listener.{}_8080.worker_{worker}.downstream_cx_active", site.ip);
        until("the worker has its share", async || site.envoy_statistic(&name).await >= 7).await;
    }
}
