//! The workloads that `verify` releases, and those that call them.

use laneway_api::json::Json;
use serde_json::{Value, json};

use crate::pod::{LINGER, protocol::PORT};

/// The workload that is released.
pub const FRONT: &str = "front";
/// In a mesh, [`FRONT`] calls these two, one through the other.
pub const MIDDLE: &str = "middle";
pub const BACK: &str = "back";
/// It sends the requests.
pub const CLIENT: &str = "client";
/// In a mesh, a second caller.
pub const OTHER_CLIENT: &str = "other";

pub const FIRST_VERSION: &str = "v1";

pub struct Workload<'a> {
    pub name: String,
    pub image: &'a str,
    /// For `laneway echo`.
    pub arguments: Vec<String>,
    pub pod_metadata: Value,
}

impl Workload<'_> {
    /// A Deployment that the `restricted` Pod Security Standard allows, and its Service.
    pub fn objects(mut self) -> [Value; 2] {
        let labels = json!({"app": self.name});
        self.pod_metadata.put(&["labels", "app"], self.name.as_str());
        let container = json!({
            "name": "echo",
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "args": self.arguments,
            "env": [{"name": "LANEWAY_ECHO_VERSION", "value": FIRST_VERSION}],
            "ports": [{"name": "http", "containerPort": PORT}],
            "readinessProbe": {
                "httpGet": {"path": "/healthz", "port": PORT},
                "periodSeconds": 1,
                "timeoutSeconds": 10,
                "failureThreshold": 10,
            },
            "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"cpu": "1", "memory": "128Mi"}},
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "runAsNonRoot": true,
                "runAsUser": 65532,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        });
        let pod = json!({
            "containers": [container],
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 3 * LINGER.as_secs(),
        });
        let metadata = json!({"name": self.name});
        let template = json!({"metadata": self.pod_metadata, "spec": pod});
        let deployment = json!({"replicas": 1, "selector": {"matchLabels": labels}, "template": template});
        let service = json!({"selector": labels, "ports": [{"name": "http", "port": 80, "targetPort": PORT}]});
        [
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment}),
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service}),
        ]
    }
}

/// The JSON patch that gives such a Deployment another version.
pub fn set_version(version: &str) -> Value {
    json!([{"op": "replace", "path": "/spec/template/spec/containers/0/env/0/value", "value": version}])
}
