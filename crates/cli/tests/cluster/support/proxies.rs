//! Laneway's own gateways and sidecars.

use super::*;

pub const SIDECAR: &str = "laneway.dev/sidecar";

pub fn laneway_object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "laneway.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn gateway(exposure: &str, listeners: Value) -> Value {
    let metadata = json!({"name": "edge", "annotations": {"laneway.dev/expose": exposure}});
    let spec = json!({"gatewayClassName": "laneway", "listeners": listeners});
    json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "Gateway", "metadata": metadata, "spec": spec})
}

/// As `True Accepted: …`, once it speaks of this generation. `status` is the part of `object` that has it.
pub fn condition(object: &Value, status: &str, name: &str) -> String {
    let all = object.pointer(&format!("/status{status}/conditions")).unwrap_or(&Value::Null).items().iter();
    let current =
        all.filter(|one| one["type"] == name && one["observedGeneration"] == object["metadata"]["generation"]);
    current.map(|one| format!("{} {}: {}", one["status"].text(), one["reason"].text(), one["message"].text())).collect()
}

impl Shop {
    /// Puts its route behind a Gateway of its own.
    pub fn add_gateway(&mut self) {
        self.others.push(gateway("ClusterIP", json!([{"name": "web", "port": 80, "protocol": "HTTP"}])));
        self.route["spec"]["parentRefs"][0].put(&["name"], "edge");
        self.route["spec"]["parentRefs"][0].put(&["namespace"], self.namespace.as_str());
    }

    pub fn at_gateway(&self, path: &str) -> String {
        format!("url=http://edge-laneway.{0}{path}&host={0}.test", self.namespace)
    }

    /// Adds customers that have a sidecar, an account and a Service, all of that name.
    pub fn add_caller(&mut self, name: &str) {
        let mut pods = deployment(name, "v1", 1);
        pods.put(&["spec", "template", "metadata", "labels", SIDECAR], "true");
        pods.put(&["spec", "template", "metadata", "annotations", "laneway.dev/calls"], "shop");
        pods.put(&["spec", "template", "spec", "serviceAccountName"], name);
        pods["spec"]["template"]["spec"]["containers"][0].put(&["args"], json!(["customers"]));
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}});
        self.others.extend([account, pods, service(name, name)]);
    }

    pub fn called_by(&self, caller: &str, path: &str, more: &str) -> String {
        format!("url=http://shop:80{path}{more}&from={}/{caller}", self.namespace)
    }

    #[track_caller]
    pub fn await_available(&self) {
        let is_available = |one: &Value| one["status"]["availableReplicas"] == one["spec"]["replicas"];
        eventually("every pod", || self.list("deployments").iter().all(is_available));
    }

    #[track_caller]
    pub fn await_condition(&self, what: &str, status: &str, name: &str, saying: &[&str]) {
        let holds = |said: &String| saying.iter().all(|part| said.contains(part));
        until(&format!("{name} of {what} to say {saying:?}"), || condition(&self.get(what), status, name), holds);
    }

    /// The names of the ready pods that have a proxy.
    pub fn proxies(&self) -> Vec<String> {
        let pods = self.list("pods?labelSelector=laneway.dev%2Fproxy");
        pods.iter().filter(|pod| is_ready(pod)).map(|pod| pod.key().name).collect()
    }

    pub fn proxy_page(&self, pod: &str, page: &str) -> String {
        fetch_text(&format!("/api/v1/namespaces/{}/pods/{pod}:15021/proxy/{page}", self.namespace)).unwrap()
    }

    /// The lines of a proxy's statistics that match.
    pub fn statistics(&self, pod: &str, pattern: &str) -> String {
        Some(self.proxy_page(pod, &format!("stats?filter={pattern}"))).filter(|lines| !lines.is_empty()).unwrap()
    }

    #[track_caller]
    pub fn assert_no_listener_was_drained(&self) {
        for pod in self.proxies() {
            let lines = self.statistics(&pod, "listener_(modified|removed|in_place_updated)$");
            assert!(lines.lines().all(|line| line.ends_with(": 0")), "{pod}: {lines}");
        }
    }
}
