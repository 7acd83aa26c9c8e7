//! How quickly hostile files are refused under a cap on memory, and how the time grows with ordinary ones.

#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

use std::{
    path::Path,
    process::{Command, ExitCode},
    time::{Duration, Instant},
};

const CAP: usize = 256 << 20;
const TARGET: Duration = Duration::from_secs(1);
const MOST_GROWTH: f64 = 13.0;

const WORKLOAD: &str = "apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout}
spec:
  selector: {matchLabels: {app: checkout}}
  template: {metadata: {labels: {app: checkout}}, spec: {containers: [{name: app, image: a}]}}
---
";
const RELEASE: &str = "{apiVersion: v1, kind: Service, metadata: {name: checkout}, spec: {selector: {app: checkout}, ports: [{port: 80}]}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: checkout}
spec: {parentRefs: [{name: edge}], hostnames: [checkout.test], rules: [{backendRefs: [{name: checkout, port: 80}]}]}
---
apiVersion: laneway.dev/v1alpha1
kind: Rollout
metadata: {name: checkout}
spec:
  workloadRef: {kind: Deployment, name: checkout}
  trafficRouting: {routeRefs: [{name: checkout}], managedRoutes: [{name: testers}], router: GatewayAPI}
  steps: [{setHeaderRoute: {name: testers, match: [{method: GET}]}}, {setWeight: 10}, {pause: {}}]
";
const CANARY: &str = "apiVersion: flagger.app/v1beta1
kind: Canary
metadata: {name: checkout}
spec:
  provider: gatewayapi:v1
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: checkout}
  service: {port: 80, hosts: [checkout.test], gatewayRefs: [{name: edge}]}
  analysis: {interval: 1m, stepWeight: 10, maxWeight: 30}
";

/// For so many services.
type Text<'a> = &'a dyn Fn(usize) -> String;

/// The shortest of three runs, each of which must end with `code`.
fn time(folder: &Path, verb: &str, text: &str, code: i32) -> Duration {
    let file = folder.join("input.yaml");
    std::fs::write(&file, text).unwrap();
    let run = |_| {
        let (began, mut command) = (Instant::now(), Command::new("prlimit"));
        command
            .arg(format!("--data={CAP}"))
            .arg(env!("CARGO_BIN_EXE_laneway"))
            .args(verb.split(' '))
            .arg("-f")
            .arg(&file);
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{}", String::from_utf8_lossy(&output.stderr));
        began.elapsed()
    };
    (0..3).map(run).min().unwrap()
}

fn api_spec(field: &str, text: &str) -> String {
    let head = "apiVersion: laneway.dev/v1alpha1\nkind: ApiSpec\nmetadata: {name: a}\nspec:\n  targetRefs: [{name: a}]";
    format!("{head}\n  {field}:\n    inline: |\n      {}\n", text.replace('\n', "\n      "))
}

/// Copies of some objects, in which each of those words is numbered.
fn copies(text: &str, words: &[&str], count: usize) -> String {
    let copy = |number: usize| {
        words.iter().fold(format!("---\n{text}"), |text, word| text.replace(word, &format!("{word}{number}")))
    };
    (0..count).map(copy).collect()
}

fn main() -> ExitCode {
    let (folder, mut is_met) = (tempfile::tempdir().unwrap(), true);
    let level = |level: usize| format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(", "));
    let bomb = format!("a0: &a0 [x, x, x]\n{}", String::from_iter((1..12).map(level)));
    let long = format!("a: &a {}\nb: [{}]\n", "x".repeat(1 << 20), "*a, ".repeat(100_000));
    for (name, text) in [
        ("an alias bomb", bomb.clone()),
        ("a long text with many aliases", long),
        ("5 million levels", "[".repeat(5_000_000)),
        ("2 million objects in 14 MB", "- a: 1\n".repeat(2_000_000)),
        ("a file of 300 MiB", "#".repeat(300 << 20)),
        ("an alias bomb in OpenAPI", api_spec("openApi", &bomb)),
        ("5 million levels in OpenAPI", api_spec("openApi", &"[".repeat(5_000_000))),
        ("400,000 levels in a .proto", api_spec("grpc", &"message a {".repeat(400_000))),
    ] {
        let took = time(folder.path(), "validate", &text, 1);
        println!("{name:32} is refused in {} ms (target {TARGET:?})", took.as_millis());
        is_met &= took <= TARGET;
    }

    let (gateway, service) = include_str!("../../../examples/local.yaml").split_once("---\n").unwrap();
    let local = |count| gateway.to_owned() + &copies(service, &["checkout", "shop"], count);
    let on_cluster = |count| copies(&format!("{WORKLOAD}{RELEASE}"), &["checkout"], count);
    let open_api = |count| {
        let paths =
            copies("  /things/{id}: {get: {operationId: things}}\n", &["things"], 10 * count).replace("---\n", "");
        api_spec("openApi", &format!("openapi: 3.0.0\npaths:\n{paths}"))
    };
    let flagger = |count| copies(&format!("{WORKLOAD}{CANARY}"), &["checkout"], count);
    let ordinary: [(&str, &str, Text<'_>); 4] = [
        ("local services", "validate", &local),
        ("services on a cluster", "validate", &on_cluster),
        ("tens of operations", "validate", &open_api),
        ("Flagger's canaries", "import --allow-lossy", &flagger),
    ];
    for (name, verb, text) in ordinary {
        let [few, many] = [100, 1000].map(|count| time(folder.path(), verb, &text(count), 0));
        let growth = many.as_secs_f64() / few.as_secs_f64();
        println!("1,000 {name} take {many:.1?}, {growth:.1} times as long as 100");
        is_met &= growth <= MOST_GROWTH;
    }
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
