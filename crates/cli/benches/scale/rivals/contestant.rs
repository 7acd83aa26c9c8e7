//! How each of the three controllers is started and told what to do.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc, time::Duration};

use axum::{Router, extract::Path, http::StatusCode, routing::post};
use derive_more::{Display, FromStr};
use laneway_api::json::Json;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    api::Api,
    plane,
    process::{Process, command, in_lab, run},
    requests::POD_PORT,
    shops::Shop,
};

const GATES_PORT: u16 = 8099;

#[derive(Clone, Copy, Display, FromStr, PartialEq)]
pub enum Contestant {
    Laneway,
    Argo,
    Flagger,
}

/// What a service's release does.
#[derive(Clone, Copy, PartialEq)]
pub enum Course {
    /// The same five steps, for the services that are never released. Flagger looks at those at its default interval.
    Unused,
    /// 20%, a short pause, 40%, a short pause and 60%.
    FiveSteps,
    /// 20%, until it is aborted.
    Waits,
}

/// The Canaries that are to be rolled back. Flagger has no command for that, and asks a webhook at each interval.
#[derive(Clone, Default)]
pub struct Gates(Arc<Mutex<BTreeSet<String>>>);

impl Gates {
    pub async fn serve() -> Self {
        let gates = Self::default();
        let open = gates.0.clone();
        let answer = async move |Path(name): Path<String>| {
            if open.lock().contains(&name) { StatusCode::OK } else { StatusCode::FORBIDDEN }
        };
        let listener = tokio::net::TcpListener::bind(("127.0.0.1", GATES_PORT)).await.unwrap();
        tokio::spawn(axum::serve(listener, Router::new().route("/{name}", post(answer))).into_future());
        gates
    }
}

/// It accepts any field, which costs the API server less than the real one would.
fn definition(group: &str, version: &str, kind: &str, plural: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": version, "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema});
    let scope = if kind.starts_with("Cluster") { "Cluster" } else { "Namespaced" };
    let spec =
        json!({"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]});
    let metadata = json!({"name": format!("{plural}.{group}")});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})
}

impl Contestant {
    pub const ALL: [Self; 3] = [Self::Laneway, Self::Argo, Self::Flagger];

    pub fn program(self) -> Option<PathBuf> {
        let given = |name: &str| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        match self {
            Self::Laneway => Some("laneway".into()),
            Self::Argo => given("ARGO_ROLLOUTS"),
            Self::Flagger => given("FLAGGER"),
        }
    }

    pub async fn install(self, api: &Api) {
        let definitions = match self {
            Self::Laneway => return plane::install(),
            Self::Argo => ["Rollout", "Experiment", "AnalysisRun", "AnalysisTemplate", "ClusterAnalysisTemplate"]
                .map(|kind| definition("argoproj.io", "v1alpha1", kind, &(kind.to_lowercase() + "s")))
                .to_vec(),
            Self::Flagger => {
                [("Canary", "canaries"), ("MetricTemplate", "metrictemplates"), ("AlertProvider", "alertproviders")]
                    .map(|(kind, plural)| definition("flagger.app", "v1beta1", kind, plural))
                    .to_vec()
            }
        };
        api.create_all(definitions).await;
        run("await-definitions --all", "");
        run("kubectl create serviceaccount rival", "");
        run("kubectl create clusterrolebinding rival --clusterrole cluster-admin --serviceaccount default:rival", "");
        plane::write_kubeconfig("rival", "default");
    }

    /// The others run without their limits on requests and without leader election, which would both slow them down.
    pub fn start(self) -> Process {
        let options = match self {
            Self::Laneway => return plane::start_controller(),
            Self::Argo => "--qps=1000 --burst=2000 --leader-elect=false --istio-api-version=v1",
            Self::Flagger => {
                "--kubeconfig-qps=1000 --kubeconfig-burst=2000 --log-level=info --metrics-server=http://127.0.0.1:1"
            }
        };
        let mut command = command("env POD_NAMESPACE=default");
        command.arg(self.program().unwrap()).args(options.split(' ')).arg("--kubeconfig").arg(in_lab("controller"));
        Process::start("rival", &mut command)
    }

    /// The VirtualService comes first. Argo needs the canary's Service and destination to be there already.
    pub fn routing(self, shop: &Shop) -> Vec<Value> {
        let mut destinations = vec![json!({"destination": {"host": shop.name}, "weight": 100})];
        let [_, mut canary] = shop.workload();
        canary.put(&["metadata", "name"], format!("{}-canary", shop.name));
        if self == Self::Argo {
            destinations.push(json!({"destination": {"host": canary.name()}, "weight": 0}));
        }
        let spec = json!({"hosts": [shop.name], "http": [{"route": destinations}]});
        let route = shop.object("networking.istio.io/v1", "VirtualService", spec);
        [route].into_iter().chain((self == Self::Argo).then_some(canary)).collect()
    }

    /// Its Rollout or Canary.
    pub fn release_object(self, shop: &Shop, course: Course) -> Value {
        let pause = json!({"pause": {"duration": "2s"}});
        let steps = if course == Course::Waits {
            json!([{"setWeight": 20}, {"pause": {}}])
        } else {
            json!([{"setWeight": 20}, pause, {"setWeight": 40}, pause, {"setWeight": 60}])
        };
        let mut workload = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": shop.name});
        match self {
            Self::Laneway => {
                let mut rollout = shop.rollout("VirtualService", &steps, Duration::from_secs(1));
                rollout.put(&["spec", "trafficRouting", "settle"], "1s");
                rollout
            }
            Self::Argo => {
                workload.put(&["scaleDown"], "onsuccess");
                let canary = json!({
                    "stableService": shop.name,
                    "canaryService": format!("{}-canary", shop.name),
                    "trafficRouting": {"istio": {"virtualService": {"name": shop.name}}},
                    "scaleDownDelaySeconds": 1,
                    "steps": steps,
                });
                let spec = json!({"replicas": 1, "workloadRef": workload, "strategy": {"canary": canary}});
                shop.object("argoproj.io/v1alpha1", "Rollout", spec)
            }
            Self::Flagger => {
                let hook = |kind: &str, gate: &str| json!({"name": kind, "type": kind, "url": format!("http://127.0.0.1:{GATES_PORT}/{gate}")});
                let hooks = [hook("rollback", &shop.name), hook("confirm-promotion", "never")];
                // Ten seconds is its shortest interval.
                let analysis = match course {
                    Course::Unused => json!({"threshold": 5, "stepWeights": [20, 40, 60]}),
                    Course::FiveSteps => json!({"threshold": 5, "stepWeights": [20, 40, 60], "interval": "10s"}),
                    Course::Waits => json!({"threshold": 5, "stepWeights": [20], "interval": "10s", "webhooks": hooks}),
                };
                let service = json!({"port": 80, "targetPort": POD_PORT});
                let spec = json!({"targetRef": workload, "service": service, "analysis": analysis});
                shop.object("flagger.app/v1beta1", "Canary", spec)
            }
        }
    }

    /// Does what can be done beforehand, and returns the abort itself.
    pub async fn prepare_abort(self, api: &Api, gates: &Gates, shop: &Shop) -> impl Future<Output = ()> {
        let command = if self == Self::Laneway { shop.command(api, "Abort").await } else { Value::Null };
        async move {
            match self {
                Self::Laneway => api.create(&command).await,
                Self::Argo => api.patch_status(&self.release_object(shop, Course::Waits), json!({"abort": true})).await,
                Self::Flagger => _ = gates.0.lock().insert(shop.name.clone()),
            }
        }
    }
}

/// Whether a Rollout or Canary has no release under way.
pub fn is_at_rest(object: &Value) -> bool {
    ["Healthy", "Initialized", "Succeeded"].contains(&object["status"]["phase"].text())
}

pub fn is_waiting(object: &Value) -> bool {
    ["Paused", "WaitingPromotion"].contains(&object["status"]["phase"].text())
}
