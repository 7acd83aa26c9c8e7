//! Services with one pod, a route and a Rollout each.

use std::time::{Duration, Instant};

use laneway_api::json::Json;
use serde_json::{Value, json};

use crate::{
    api::Api,
    eventually,
    plane::{GATEWAYS, PORT, Plane, namespace},
    requests::{Client, POD_PORT},
    stand_in::NODE,
};

pub const PER_NAMESPACE: usize = 100;
pub const PAUSE: Duration = Duration::from_secs(60);
pub const DRAIN: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Shop {
    pub namespace: String,
    pub name: String,
}

impl Shop {
    pub fn new(namespace: &str, name: impl Into<String>) -> Self {
        Self { namespace: namespace.to_owned(), name: name.into() }
    }

    pub fn numbered(number: usize) -> Self {
        Self::new(&format!("team-{}", number / PER_NAMESPACE), format!("shop-{number}"))
    }

    pub fn host(&self) -> String {
        format!("{}.{}.test", self.name, self.namespace)
    }

    pub fn object(&self, api_version: &str, kind: &str, spec: Value) -> Value {
        let metadata = json!({"name": self.name, "namespace": self.namespace, "labels": {"app": self.name}});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
    }

    fn containers(version: &str) -> Value {
        let resources = json!({"requests": {"cpu": "10m", "memory": "16Mi"}});
        let (ports, probe) =
            (json!([{"containerPort": POD_PORT}]), json!({"httpGet": {"path": "/healthz", "port": POD_PORT}}));
        json!([{"name": "shop", "image": format!("example.com/shop:{version}"), "ports": ports, "resources": resources, "readinessProbe": probe}])
    }

    /// Its Deployment and Service.
    pub fn workload(&self) -> [Value; 2] {
        let labels = json!({"app": self.name});
        let pod = json!({"nodeName": NODE, "terminationGracePeriodSeconds": 0, "automountServiceAccountToken": false, "containers": Self::containers("v1")});
        let deployment =
            json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
        let service = json!({"selector": labels, "ports": [{"name": "http", "port": 80, "targetPort": POD_PORT}]});
        [self.object("apps/v1", "Deployment", deployment), self.object("v1", "Service", service)]
    }

    pub fn rules(&self) -> Value {
        json!([{"backendRefs": [{"name": self.name, "port": 80}]}])
    }

    /// Under the Gateway of that namespace.
    pub fn route(&self, gateways: &str) -> Value {
        let spec = json!({"parentRefs": [{"name": "edge", "namespace": gateways}], "hostnames": [self.host()], "rules": self.rules()});
        self.object("gateway.networking.k8s.io/v1", "HTTPRoute", spec)
    }

    /// `kind` is that of its route.
    pub fn rollout(&self, kind: &str, steps: &Value, drain: Duration) -> Value {
        let (routes, managed) = (json!([{"kind": kind, "name": self.name}]), json!([{"name": "testers"}]));
        let routing = json!({"routeRefs": routes, "managedRoutes": managed, "drain": format!("{}s", drain.as_secs())});
        let spec = json!({"workloadRef": {"kind": "Deployment", "name": self.name}, "trafficRouting": routing, "steps": steps});
        self.object("laneway.dev/v1alpha1", "Rollout", spec)
    }

    /// Returns the address of its stable pod, once it rests at its first gate with a new version.
    pub async fn start_release(&self, api: &Api, steps: &Value) -> String {
        let routing = [self.route(GATEWAYS), self.rollout("HTTPRoute", steps, Duration::from_secs(1))];
        for object in namespace(&self.namespace).into_iter().chain(self.workload()).chain(routing) {
            api.create(&object).await;
        }
        self.reach(api, |status| status["phase"] == "Healthy").await;
        let answering = async || Client::connect(PORT, &self.host()).await.pod().await;
        let stable = eventually("it serves", Duration::from_millis(100), answering).await;
        self.deploy(api).await;
        self.reach(api, |status| status["phase"] == "Paused").await;
        stable
    }

    pub async fn deploy(&self, api: &Api) {
        let version = format!("v{}", jiff::Timestamp::now().as_millisecond());
        let patch = json!({"spec": {"template": {"spec": {"containers": Self::containers(&version)}}}});
        api.patch(&self.namespace, &format!("deployments/{}", self.name), &patch).await;
    }

    pub async fn status(&self, api: &Api) -> Value {
        api.get(&self.namespace, &format!("rollouts/{}", self.name)).await["status"].take()
    }

    pub async fn reach(&self, api: &Api, holds: impl Fn(&Value) -> bool) -> Value {
        let look = async || Some(self.status(api).await).filter(&holds);
        eventually(&format!("{} has come that far", self.name), Duration::from_millis(100), look).await
    }

    /// For the release as it is now. It names its giver, as `laneway` does.
    pub async fn command(&self, api: &Api, action: &str) -> Value {
        let spec = json!({"targetRef": {"name": self.name}, "action": action, "revision": self.status(api).await["release"]["revision"]});
        let mut command = self.object("laneway.dev/v1alpha1", "RolloutCommand", spec);
        let (prefix, giver) = (format!("{}-", self.name), json!({"laneway.dev/given-by": "admin"}));
        command.put(&["metadata"], json!({"generateName": prefix, "namespace": self.namespace, "annotations": giver}));
        command
    }

    /// Its pod stays, since no garbage collector runs.
    pub async fn remove(&self, api: &Api) {
        api.delete(&self.namespace, &format!("rollouts/{}", self.name)).await;
        self.reach(api, Value::is_null).await;
        for plural in ["httproutes", "services", "deployments"] {
            api.delete(&self.namespace, &format!("{plural}/{}", self.name)).await;
        }
    }
}

/// A namespace that no earlier run on this lab has used.
pub fn fresh(stem: &str) -> String {
    format!("{stem}-{}", jiff::Timestamp::now().as_second())
}

/// Makes their workloads and what `routing` gives, and waits until they run.
pub async fn open(plane: &Plane, shops: &[Shop], routing: impl Fn(&Shop) -> Vec<Value>) {
    for neighbours in shops.chunk_by(|one, next| one.namespace == next.namespace) {
        for object in namespace(&neighbours[0].namespace) {
            plane.api.create(&object).await;
        }
        plane.api.create_all(neighbours.iter().flat_map(|shop| shop.workload().into_iter().chain(routing(shop)))).await;
    }
    plane.rest().await;
}

pub async fn grow(plane: &Plane, size: usize) {
    let (began, pause) = (Instant::now(), json!({"pause": {"duration": format!("{}s", PAUSE.as_secs())}}));
    let testers =
        json!({"setHeaderRoute": {"name": "testers", "match": [{"headers": [{"name": "x-tester", "value": "yes"}]}]}});
    let steps = json!([testers, pause, {"setWeight": 10}, pause, {"setWeight": 50}, pause]);
    let mut shops = Vec::new();
    for first in (0..size).step_by(PER_NAMESPACE) {
        if Shop::numbered(first + PER_NAMESPACE - 1).status(&plane.api).await.is_null() {
            shops.extend((first..first + PER_NAMESPACE).map(Shop::numbered));
        }
    }
    open(plane, &shops, |shop| vec![shop.route(GATEWAYS)]).await;
    plane.api.create_all(shops.iter().map(|shop| shop.rollout("HTTPRoute", &steps, DRAIN))).await;
    let are_healthy = async || (plane.metric(&["rollout_phase", "team-", "Healthy"]).await >= size).then_some(());
    eventually("all are healthy", Duration::from_millis(size as u64), are_healthy).await;
    plane.rest().await;
    println!("made in {:.0?}", began.elapsed());
}
