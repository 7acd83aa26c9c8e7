//! The controllers and the gateway, each a plain process beside the lab's API server.

use std::time::Duration;

use laneway_api::json::Json;
use serde_json::{Value, json};

use crate::{
    api::Api,
    eventually,
    process::{Process, command, in_lab, run},
    requests, stand_in, until,
};

pub const GATEWAYS: &str = "gateways";
pub const PORT: u16 = 8081;
const ADMIN: u16 = 9901;
const SYSTEM: &str = "laneway-system";

#[derive(Clone, Copy, PartialEq)]
pub enum Router {
    BuiltIn,
    /// One that is not running, so that Laneway and Kubernetes alone are at work.
    Another,
}

pub struct Plane {
    pub api: Api,
    pub laneway: Option<Process>,
    /// kube-controller-manager with its deployment and replicaset controllers.
    pub workloads: Option<Process>,
    pub envoy: Option<Process>,
    _endpoints: Process,
}

pub fn gateway(namespace: &str, class: &str, port: u16) -> Value {
    let metadata = json!({"name": "edge", "namespace": namespace, "annotations": {"laneway.dev/expose": "External"}});
    let listener =
        json!({"name": "web", "port": port, "protocol": "HTTP", "allowedRoutes": {"namespaces": {"from": "All"}}});
    let spec = json!({"gatewayClassName": class, "listeners": [listener]});
    json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "Gateway", "metadata": metadata, "spec": spec})
}

pub fn class(name: &str, controller: &str) -> Value {
    let (metadata, spec) = (json!({"name": name}), json!({"controllerName": controller}));
    json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "GatewayClass", "metadata": metadata, "spec": spec})
}

pub fn namespace(name: &str) -> [Value; 2] {
    let account =
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": name}});
    [json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}), account]
}

pub fn controller_manager(name: &str, controllers: &str, port: u16) -> Process {
    let line = format!(
        "kube-controller-manager --kubeconfig={} --controllers={controllers} --leader-elect=false --kube-api-qps=1000 \
         --kube-api-burst=2000 --bind-address=127.0.0.1 --secure-port={port} --authorization-always-allow-paths=/metrics",
        in_lab("kubeconfig").display()
    );
    Process::start(name, &mut command(&line))
}

/// The webhook's Service leads to this machine, and the controller gets its own account's token.
pub fn install() {
    let mut list: Value = run("laneway install -o json", "").parse().unwrap();
    let items = list["items"].as_array_mut().unwrap();
    items.retain(|object| object["kind"] != "Deployment");
    let service = items.iter_mut().find(|object| object["kind"] == "Service").unwrap();
    service["spec"] = json!({"type": "ExternalName", "externalName": "localhost"});
    run("kubectl apply --server-side -f -", &list.to_string());
    run("await-definitions --all", "");
    write_kubeconfig("laneway", SYSTEM);
}

/// The lab's file `controller`, for that ServiceAccount.
pub fn write_kubeconfig(account: &str, namespace: &str) {
    let own = in_lab("controller");
    std::fs::copy(in_lab("kubeconfig"), &own).unwrap();
    let token = run(&format!("kubectl create token {account} -n {namespace} --duration 24h"), "");
    run(&format!("kubectl --kubeconfig {} config set-credentials admin --token {token}", own.display()), "");
}

pub fn start_controller() -> Process {
    let mut command = command(&format!("laneway controller -n {SYSTEM} --webhook-port 443"));
    command.env("KUBECONFIG", in_lab("controller")).env("LANEWAY_LOG", "warn,laneway_engine::queue=debug,kube=off");
    Process::start("laneway", &mut command)
}

pub async fn await_webhook() {
    until("the webhook is ready", async || requests::page(8080, "/readyz").await == "ok\n").await;
}

impl Plane {
    pub const WORKLOADS_PORT: u16 = 10257;

    /// With Kubernetes' controllers alone.
    pub async fn without_laneway() -> Self {
        let api = Api(kube::Client::try_default().await.unwrap());
        stand_in::start(&api).await;
        let _endpoints = controller_manager("endpoints", "endpointslice", 0);
        let mut plane = Self { api, laneway: None, workloads: None, envoy: None, _endpoints };
        plane.start_workloads();
        plane
    }

    pub async fn start() -> Self {
        install();
        let mut plane = Self::without_laneway().await;
        for object in namespace(GATEWAYS).into_iter().chain([class("another", "example.com/another")]) {
            plane.api.create(&object).await;
        }
        plane.api.create(&gateway(GATEWAYS, "another", PORT)).await;
        requests::serve().await;
        plane.start_laneway().await;
        plane
    }

    pub fn start_workloads(&mut self) {
        self.workloads = Some(controller_manager("workloads", "deployment,replicaset", Self::WORKLOADS_PORT));
    }

    pub fn laneway(&self) -> &Process {
        self.laneway.as_ref().unwrap()
    }

    /// Returns how long it took to look at every Rollout.
    pub async fn start_laneway(&mut self) -> Duration {
        self.laneway = None;
        let has_rollouts = self.api.count("rollouts").await > 0;
        let laneway = self.laneway.insert(start_controller());
        let has_looked =
            async || (!has_rollouts || laneway.log().contains("looked at")).then(|| laneway.began.elapsed());
        let took = eventually("it has looked at every Rollout", Duration::from_millis(10), has_looked).await;
        await_webhook().await;
        took
    }

    /// The sum of the controller's series whose line has all these parts.
    pub async fn metric(&self, parts: &[&str]) -> usize {
        let page = requests::page(8080, "/metrics").await;
        let lines = page.lines().filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>() as usize
    }

    /// Waits until neither Laneway nor Kubernetes' controllers have anything to do.
    pub async fn rest(&self) {
        let busy = || [&self.laneway, &self.workloads].into_iter().flatten().map(Process::cpu).sum::<Duration>();
        until("all is at rest", async || {
            let before = busy();
            tokio::time::sleep(Duration::from_secs(2)).await;
            busy() - before < Duration::from_millis(60)
        })
        .await;
    }

    pub async fn route_by(&mut self, router: Router) {
        let class = if router == Router::BuiltIn { "laneway" } else { "another" };
        self.api.patch(GATEWAYS, "gateways/edge", &json!({"spec": {"gatewayClassName": class}})).await;
        self.envoy = self.envoy.take().filter(|_| router == Router::BuiltIn);
        if router == Router::BuiltIn && self.envoy.is_none() {
            let is_there = async || !self.api.get(GATEWAYS, "serviceaccounts/edge-laneway").await.is_null();
            until("the Gateway has its account", is_there).await;
            let mut bootstrap = Self::bootstrap();
            bootstrap
                .put(&["admin", "address", "socket_address"], json!({"address": "127.0.0.1", "port_value": ADMIN}));
            let kept = bootstrap.pointer_mut("/stats_config/stats_matcher/inclusion_list/patterns").unwrap();
            kept.as_array_mut().unwrap().push(json!({"prefix": "cluster.laneway."}));
            let mut envoy = command("envoy --disable-hot-restart --log-level warn --config-yaml");
            self.envoy = Some(Process::start("envoy", envoy.arg(bootstrap.to_string())));
            until("Envoy serves", async || requests::page(ADMIN, "/ready").await.contains("LIVE")).await;
        }
        self.rest().await;
    }

    /// It writes the gateway's token too.
    pub fn bootstrap() -> Value {
        let token =
            run(&format!("kubectl create token edge-laneway -n {GATEWAYS} --audience laneway.dev --duration 24h"), "");
        std::fs::write(in_lab("token"), token.trim()).unwrap();
        let file = in_lab("token").display().to_string();
        run(&format!("laneway bootstrap edge -n {GATEWAYS} --address 127.0.0.1:18000 --token-file {file}"), "")
            .parse()
            .unwrap()
    }

    /// All that the gateway has received from the controller.
    pub async fn bytes_sent(&self) -> u64 {
        let line = requests::page(ADMIN, "/stats?usedonly&filter=^cluster.laneway.upstream_cx_rx_bytes_total").await;
        line.trim().rsplit(' ').next().unwrap().parse().unwrap()
    }
}
