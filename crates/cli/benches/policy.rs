//! How long a specification of 2,000 operations takes to compile, and what each policy adds to a request.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a benchmark fails by panicking")]

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/real/support/mod.rs"]
mod support;

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use laneway_envoy::Config;
use laneway_manifest::Source;
use laneway_validate::Setup;
use serde_json::{Value, json};
use support::{EXAMPLE, ISSUER, Signer, Site};

const OPERATIONS: usize = 2000;
const TARGET: Duration = Duration::from_secs(1);
const ROUNDS: usize = 5;
const REQUESTS: u32 = 2000;

fn policy(kind: &str, mut spec: Value) -> String {
    spec["targetRefs"] = json!([{"name": "checkout"}]);
    format!(
        "---\n{}\n",
        json!({"apiVersion": "laneway.dev/v1alpha1", "kind": kind, "metadata": {"name": "a"}, "spec": spec})
    )
}

/// In YAML, with parameters and responses as a real one has them.
fn api() -> String {
    let operation = |name: String| {
        let parameter = json!({"name": "id", "in": "path", "required": true, "schema": {"type": "string"}});
        let content = json!({"application/json": {"schema": {"$ref": "#/components/schemas/Thing"}}});
        json!({"operationId": name, "parameters": [parameter], "responses": {"200": {"description": "The thing.", "content": content}}})
    };
    let items = (0..OPERATIONS / 4).flat_map(|at| {
        let item = |one: &str, another: &str| json!({"get": operation(format!("{one}{at}")), "put": operation(format!("{another}{at}"))});
        [(format!("/things{at}/{{id}}"), item("get", "put")), (format!("/things{at}/all"), item("list", "fill"))]
    });
    let document = json!({"openapi": "3.0.3", "servers": [{"url": "/checkout"}], "paths": Value::from_iter(items)});
    policy(
        "ApiSpec",
        json!({"unknownOperations": "Reject", "openApi": {"inline": serde_saphyr::to_string(&document).unwrap()}}),
    )
}

fn tokens(signer: &Signer, mut issuer: Value, except: &[String]) -> String {
    (issuer["issuer"], issuer["jwks"]) = (ISSUER.into(), json!({"inline": Signer::keys(&[signer]).to_string()}));
    policy("AuthenticationPolicy", json!({"jwt": [issuer], "exceptOperations": except}))
}

fn quota(mut limit: Value) -> String {
    (limit["requests"], limit["per"]) = (100_000_000.into(), "1s".into());
    policy("Quota", json!({"limits": [limit]}))
}

/// From the text to what Envoy is sent, in mid-release.
fn compile(policies: &str) -> Duration {
    let (began, text) = (Instant::now(), format!("{EXAMPLE}{policies}"));
    let (setup, problems) = Setup::read(&[Source { name: "all.yaml".into(), text, ..Source::default() }]);
    assert_eq!(problems, []);
    let proxies = setup.proxies(&setup.overlays_after(5), &mut Vec::new());
    std::hint::black_box(Config::new(&proxies[0], &Default::default(), &Default::default(), false, None));
    began.elapsed()
}

fn median(mut all: Vec<Duration>) -> Duration {
    all.sort();
    all[all.len() / 2]
}

#[tokio::main]
async fn main() -> ExitCode {
    let signer = Signer::new();
    let claims =
        json!({"requiredClaims": [{"claim": "sub"}], "claimsToHeaders": [{"claim": "sub", "header": "x-user"}]});
    let every_tenth = |name: &str| Vec::from_iter((0..OPERATIONS / 4).step_by(10).map(|at| format!("{name}{at}")));
    let limit = json!({"operations": every_tenth("get"), "by": {"claim": "sub"}, "scope": "Global"});
    let all = api() + &tokens(&signer, claims.clone(), &every_tenth("put")) + &quota(limit);
    let compiled = median((0..ROUNDS).map(|_| compile(&all)).collect());
    println!(
        "{OPERATIONS} operations ({} KiB) with all policies compile in {compiled:.2?} (target {TARGET:?})",
        all.len() >> 10
    );

    let cases = [
        ("no policy", String::new()),
        ("ApiSpec, Reject", api()),
        ("JWT", tokens(&signer, json!({}), &[])),
        ("JWT, with claims", tokens(&signer, claims, &[])),
        ("Proxy quota", quota(json!({}))),
        ("Proxy quota, by header", quota(json!({"by": {"header": "authorization"}}))),
        ("Global quota", quota(json!({"scope": "Global"}))),
        ("Strict mutual TLS", policy("AuthenticationPolicy", json!({"peers": {"mtls": "Strict"}}))),
        ("ApiSpec, JWT and Global quota", all),
    ];
    let (site, _v1, _v2) = Site::releasing("", "steps: [{pause: {}}]").await;
    let (bearer, mut times) = (signer.bearer(json!({})), vec![Vec::new(); cases.len()]);
    // The cases take turns, so that a change in the machine's speed falls on all of them.
    for (index, (_, text)) in (0..ROUNDS).flat_map(|_| cases.iter().enumerate()) {
        site.write("policy.yaml", text);
        assert_eq!(site.settle().await["problems"], json!([]));
        let status =
            async || site.http.send("GET", "/checkout/things490/7?quiet", &[("authorization", &bearer)]).await.status;
        let mut each = Vec::new();
        for _ in 0..REQUESTS {
            let began = Instant::now();
            assert_eq!(status().await, 200);
            each.push(began.elapsed());
        }
        times[index].push(median(each));
    }
    let times = Vec::from_iter(times.into_iter().map(median));
    println!("one request at a time through a gateway; the median of {ROUNDS} medians of {REQUESTS}:");
    for ((name, _), time) in cases.iter().zip(&times) {
        println!("{name:32}{time:>8.0?}{:>7.2}x", time.as_secs_f64() / times[0].as_secs_f64());
    }
    if compiled <= TARGET { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
