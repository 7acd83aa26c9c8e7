//! Running programs, reading the cluster, and waiting.

mod controller;
mod customers;
mod proxies;
mod shop;

use std::{
    fmt::Debug,
    io::Write,
    process::{Command, Stdio},
    sync::LazyLock,
    thread::sleep,
    time::{Duration, Instant},
};

pub use controller::*;
pub use customers::*;
pub use laneway_api::json::Json;
pub use proxies::*;
pub use serde_json::{Value, json};
pub use shop::*;
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

static CLUSTER: RwLock<()> = RwLock::const_new(());

/// Held by each test. One that disturbs the whole cluster runs alone, and its name begins with `alone_`.
#[expect(dead_code, reason = "the guards are only held")]
pub enum Turn {
    Shared(RwLockReadGuard<'static, ()>),
    Alone(RwLockWriteGuard<'static, ()>),
    Nested,
}

impl Turn {
    pub fn shared() -> Self {
        Self::Shared(CLUSTER.blocking_read())
    }

    pub fn alone() -> Self {
        Self::Alone(CLUSTER.blocking_write())
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, 0, "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn refused(self, saying: &str) {
        assert!(self.code == 1 && self.err.contains(saying), "expected a refusal with {saying:?}: {self:?}");
    }
}

/// The words of `line` hold no spaces.
pub fn run(line: &str, input: &str) -> Ran {
    // Without this, a stray `cargo test` would disturb whatever cluster the kubeconfig names.
    assert!(std::env::var_os("LANEWAY_TEST_IMAGE").is_some(), "run these tests with `make cluster-test`");
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap_or_else(|error| panic!("{line}: {error}"));
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: output.status.code().unwrap_or(-1), out: text(&output.stdout), err: text(&output.stderr) }
}

pub fn kubectl(line: &str) -> Ran {
    run(&format!("kubectl {line}"), "")
}

pub fn list_of(objects: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

/// Null for what does not exist. It is much cheaper than kubectl.
pub fn fetch_text(path: &str) -> Option<String> {
    static CLIENT: LazyLock<(tokio::runtime::Runtime, kube::Client)> = LazyLock::new(|| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let client = runtime.block_on(kube::Client::try_default()).unwrap();
        (runtime, client)
    });
    let ask = || CLIENT.0.block_on(CLIENT.1.request_text(http::Request::get(path).body(Vec::new()).unwrap()));
    // An API server that restarts is away at first, and then asks for patience.
    let has_answered = |answer: &kube::Result<String>| match answer {
        Err(kube::Error::Api(status)) => path.contains("/proxy/") || ![429, 500, 503].contains(&status.code),
        other => other.is_ok(),
    };
    match until("the API server", ask, has_answered) {
        Ok(text) => Some(text),
        Err(kube::Error::Api(status)) if [404, 503].contains(&status.code) => None,
        Err(error) => panic!("{path}: {error}"),
    }
}

pub fn fetch(path: &str) -> Value {
    fetch_text(path).map_or(Value::Null, |text| serde_json::from_str(&text).unwrap())
}

/// `what` is a plural, perhaps with a name or a query.
pub fn get(namespace: &str, what: &str) -> Value {
    let group = match what.split(['/', '?']).next().unwrap() {
        "deployments" | "replicasets" | "statefulsets" | "daemonsets" => "apis/apps/v1",
        "horizontalpodautoscalers" => "apis/autoscaling/v2",
        "rollouts" | "rolloutlanes" | "rolloutcommands" | "trafficsplits" | "traffictargets" => {
            "apis/laneway.dev/v1alpha1"
        }
        "apispecs" | "authenticationpolicies" | "quotas" => "apis/laneway.dev/v1alpha1",
        "peerauthentications" | "requestauthentications" | "authorizationpolicies" => "apis/security.istio.io/v1",
        "gateways" | "httproutes" | "grpcroutes" => "apis/gateway.networking.k8s.io/v1",
        "referencegrants" => "apis/gateway.networking.k8s.io/v1beta1",
        "virtualservices" | "destinationrules" => "apis/networking.istio.io/v1",
        "poddisruptionbudgets" => "apis/policy/v1",
        "endpointslices" => "apis/discovery.k8s.io/v1",
        "leases" => "apis/coordination.k8s.io/v1",
        _ => "api/v1",
    };
    fetch(&format!("/{group}/namespaces/{namespace}/{what}"))
}

/// Looks until `holds`, and returns what it saw then.
#[track_caller]
pub fn until<T: Debug>(what: &str, look: impl FnMut() -> T, holds: impl Fn(&T) -> bool) -> T {
    within(patience(), what, look, holds)
}

/// How the tests wait.
#[derive(Debug)]
pub struct Pace {
    pub interval: Duration,
    pub extra_patience: Duration,
}

static PACE: std::sync::OnceLock<Pace> = std::sync::OnceLock::new();

impl Pace {
    const USUAL: Self = Self { interval: Duration::from_millis(200), extra_patience: Duration::ZERO };

    /// For the rest of this run, so only for a test that runs last.
    pub fn set(self) {
        PACE.set(self).unwrap();
    }

    fn get() -> &'static Self {
        PACE.get().unwrap_or(&Self::USUAL)
    }
}

fn patience() -> Duration {
    let usual = std::env::var("LANEWAY_TEST_PATIENCE").map_or(150, |seconds| seconds.parse().unwrap());
    Duration::from_secs(usual) + Pace::get().extra_patience
}

#[track_caller]
fn within<T: Debug>(limit: Duration, what: &str, mut look: impl FnMut() -> T, holds: impl Fn(&T) -> bool) -> T {
    let began = Instant::now();
    loop {
        let seen = look();
        if holds(&seen) {
            return seen;
        }
        assert!(began.elapsed() < limit, "waited in vain for {what}; last saw {seen:?}");
        sleep(Pace::get().interval);
    }
}

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    until(what, holds, |held| *held);
}

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// Says, past the test harness, that a check cannot be made on this cluster.
pub fn not_checked(what: &str) {
    let _ = writeln!(std::io::stderr(), "NOT CHECKED: {what}");
}
