//! Requests to the API server.

use futures::{StreamExt, stream};
use laneway_api::json::Json;
use serde_json::Value;

#[derive(Clone)]
pub struct Api(pub kube::Client);

/// `what` is a plural, perhaps with a name or a query.
fn path(namespace: &str, what: &str) -> String {
    let group = match what.split(['/', '?']).next().unwrap() {
        "deployments" | "replicasets" => "apis/apps/v1",
        "rollouts" | "rolloutcommands" => "apis/laneway.dev/v1alpha1",
        "gatewayclasses" | "gateways" | "httproutes" => "apis/gateway.networking.k8s.io/v1",
        "endpointslices" => "apis/discovery.k8s.io/v1",
        _ => "api/v1",
    };
    if namespace.is_empty() { format!("/{group}/{what}") } else { format!("/{group}/namespaces/{namespace}/{what}") }
}

impl Api {
    /// Null, for what does not exist or exists already.
    async fn send(&self, method: &str, path: &str, body: &Value) -> Value {
        let format = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("content-type", format);
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        match self.0.request(request.body(body).unwrap()).await {
            Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => Value::Null,
            answer => answer.unwrap_or_else(|error| panic!("{method} {path}: {error}")),
        }
    }

    pub async fn get(&self, namespace: &str, what: &str) -> Value {
        self.send("GET", &path(namespace, what), &Value::Null).await
    }

    pub async fn patch(&self, namespace: &str, what: &str, patch: &Value) {
        self.send("PATCH", &path(namespace, what), patch).await;
    }

    pub async fn delete(&self, namespace: &str, what: &str) {
        self.send("DELETE", &path(namespace, what), &Value::Null).await;
    }

    pub async fn create(&self, object: &Value) {
        let kind = object["kind"].text().to_lowercase();
        let plural = if kind.ends_with('s') { kind + "es" } else { kind + "s" };
        self.send("POST", &path(object["metadata"]["namespace"].text(), &plural), object).await;
    }

    pub async fn create_all(&self, objects: impl IntoIterator<Item = Value>) {
        stream::iter(objects).for_each_concurrent(8, async |object| self.create(&object).await).await;
    }

    pub async fn count(&self, plural: &str) -> usize {
        let page = self.get("", &format!("{plural}?limit=1")).await;
        page["items"].items().len() + page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0) as usize
    }
}
