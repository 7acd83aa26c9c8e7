//! What the commands print, and their exit codes.

use std::io::{BufRead, BufReader};

use serde_json::json;

use crate::support::{EXAMPLE, Ran, Site, laneway};

async fn validate(from: &str, to: &str) -> Ran {
    let site = Site::new();
    assert!(EXAMPLE.contains(from), "{from}");
    site.write("shop.yaml", &EXAMPLE.replace(from, to));
    site.run("validate -f manifests").await
}

#[tokio::test]
async fn validate_refuses_by_name_what_the_router_cannot_carry_or_find() {
    let rule = "timeouts: {request: 5s}";
    for (from, to, complaint) in [
        (
            rule,
            "sessionPersistence: {type: Cookie}",
            "shop.yaml:18:7: HTTPRoute shop: spec.rules[0].sessionPersistence: the built-in router does not carry",
        ),
        (rule, "retry: {backoff: 1s}", "spec.rules[0].retry.backoff: the built-in router does not carry"),
        (
            rule,
            "filters: [{type: ExtensionRef, extensionRef: {name: a}}]",
            "filters[0].extensionRef: the built-in router does not carry",
        ),
        (rule, "filters: [{type: URLRewrite}]", "`urlRewrite` is needed"),
        (
            rule,
            "filters: [{type: RequestHeaderModifier, requestHeaderModifier: {remove: [Host]}}]",
            "use a URLRewrite filter",
        ),
        (rule, "timeout: 5s", "did you mean `timeouts`?"),
        ("protocol: HTTP", "protocol: TCP", "unknown value `TCP`"),
        ("protocol: HTTP", "protocol: HTTPS", "an HTTPS listener needs a certificate"),
        ("protocol: HTTP", "protocol: HTTPS, tls: {certificateRefs: [{name: tls}]}", "there is no Secret tls"),
        ("parentRefs: [{name: edge}]", "parentRefs: [{name: egde}]", "there is no Gateway egde; did you mean `edge`?"),
        (
            "parentRefs: [{name: edge}]",
            "parentRefs: [{name: edge, sectionName: https}]",
            "has no listener of that name",
        ),
        (
            "{name: checkout, port: 80}",
            "{name: checkout, namespace: other, port: 80}",
            "add a ReferenceGrant in `other`",
        ),
        (
            "{name: checkout, port: 80}",
            "{name: checkout, port: 80, weight: 0}",
            "no rule of HTTPRoute shop leads to checkout",
        ),
        ("HTTPRoute, name: shop}", "HTTPRoute, name: shops}", "routeRefs[0].name: there is no HTTPRoute shops"),
        ("HTTPRoute, name: shop}", "HTTPRoute, name: shop, sectionName: pay}", "no rule named `pay`"),
        ("StaticWorkload, name: checkout}", "StaticWorkload, name: cart}", "there is no StaticWorkload cart"),
        ("{request: 2s}", "{requests: 2s}", "managedRoutes[1].routeTemplate.timeouts.requests: unknown field"),
        ("kind: HTTPRoute\n", "kind: TCPRoute\n", "the built-in router does not carry TCPRoute"),
    ] {
        validate(from, to).await.expect(1, complaint).expect(1, "manifests/shop.yaml:");
    }
    validate("[{method: GET}]", "[{path: {value: /cart}}]")
        .await
        .expect(0, "can never match")
        .expect(0, "valid: 4 objects, 1 warning");
    let other = format!("[{{name: checkout, port: 80}}, {{name: b, port: 80}}]\n{}", Site::workload("b", "v1", 9002));
    validate("[{name: checkout, port: 80}]", &other).await.expect(1, "a mirror would copy another backend's requests");
}

#[tokio::test]
async fn validate_and_explain_report_as_json() {
    let site = Site::new();
    site.write("shop.yaml", EXAMPLE);
    let explain =
        async |words: &str| site.run(&format!("explain -f manifests -o json {words}")).await.expect(0, "").json();
    let to = |version: &str, weight: f64| json!({"service": "checkout", "version": version, "weight": serde_json::from_str::<serde_json::Value>(&weight.to_string()).unwrap()});
    let shadowed = explain("--step 2 GET http://shop/checkout").await;
    assert_eq!(
        [&shadowed["route"], &shadowed["backends"], &shadowed["mirrors"]],
        [&json!("shadow"), &json!([to("stable", 100.0)]), &json!([to("canary", 100.0)])]
    );
    assert_eq!(explain("--step 2 -H User-Agent:firefox1 GET http://shop/checkout").await["route"], "testers");
    assert_eq!(
        explain("--step 5 POST http://shop/checkout").await["backends"],
        json!([to("stable", 99.5), to("canary", 0.5)])
    );
    assert_eq!(explain("GET http://shop/checkout").await["route"], "shop");
    assert_eq!(explain("GET http://shop/checkouts").await["backends"], json!([]));
    site.run("explain -f manifests GET https://shop/").await.expect(1, "no listener fits the URL");
    site.run("explain -f manifests --step 9 GET http://shop/").await.expect(2, "from 0 to 8");

    site.edit("setWeight: 25", "setWeight: 101");
    let report = site.run("validate -f manifests -o json").await.expect(1, "").json();
    let problem = &report["problems"][0];
    assert_eq!(
        [&report["valid"], &problem["line"], &problem["remedy"]],
        [&json!(false), &json!(56), &json!("give a number from 0 to 100")]
    );
}

#[tokio::test]
async fn wrong_usage_exits_with_two() {
    let run = async |words: &str| {
        let mut command = laneway();
        command.args(words.split(' '));
        Ran::of(command).await
    };
    run("--version").await.expect(0, concat!("laneway ", env!("CARGO_PKG_VERSION")));
    run("completions bash").await.expect(0, "promote");
    run("up -f a.yaml").await.expect(2, "--state");
    run("status --state a --timeout 1s").await.expect(2, "--wait");
    run("status --state a --wait --image shop:2").await.expect(2, "`--revision`");
    run("status --state absent").await.expect(1, "this is not a state folder");
}

#[tokio::test(flavor = "multi_thread")]
async fn commands_are_bound_to_what_was_seen_and_status_shows_it() {
    let (site, _v1, _v2) = Site::releasing("", "steps: [{setWeight: 20}, {pause: {}}, {pause: {}}]").await;
    site.run("promote checkout").await.expect(1, "no release is under way");
    site.run("undo checkout").await.expect(1, "no earlier revision");
    site.run("abort chekout").await.expect(1, "did you mean `checkout`?");
    let mut watch = site.command("status --watch").stdout(std::process::Stdio::piped()).spawn().unwrap();
    site.deploy(2);
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    assert!(tokio::task::block_in_place(|| lines.any(|line| line.unwrap().contains("▶  2  pause until promoted"))));
    watch.kill().unwrap();
    watch.wait().unwrap();

    site.reach("Paused", Some(2)).await;
    site.run("status").await.expect(0, "checkout  Paused  2/3   20%     v1      v2      waiting for `laneway promote`");
    site.run("status --wait --timeout 300ms").await.expect(3, "still undecided after 300ms");
    site.run("promote checkout --step 3").await.expect(1, "the release is at step 2");
    site.run("promote checkout --revision v3").await.expect(1, "the current one is v2");
    site.run("resume checkout").await.expect(1, "to pass a `pause` step, run `laneway promote`");
    site.run("pause checkout").await.expect(0, "paused");
    site.run("promote checkout").await.expect(1, "`laneway resume` it first");
    site.run("resume checkout").await.expect(0, "resumed");
    assert_eq!(site.run("promote checkout --step 2 --revision v2 -o json").await.expect(0, "").json()["applied"], true);
    let listed = site.run("status -o json").await.json();
    assert_eq!([&listed["kind"], &listed["items"][0]["status"]["step"]], [&json!("List"), &json!(3)]);
}
