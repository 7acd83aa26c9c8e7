//! Requests to the API server.

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Resource,
    core::{ApiResource, DynamicObject, GroupVersion},
    runtime::{WatchStreamExt, watcher},
};
use laneway_api::json::Json;
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Api(pub kube::Client);

fn resource(object: &Value) -> ApiResource {
    let version: GroupVersion = object["apiVersion"].text().parse().unwrap();
    ApiResource::from_gvk(&version.with_kind(object["kind"].text()))
}

fn collection(object: &Value) -> String {
    DynamicObject::url_path(&resource(object), object["metadata"]["namespace"].as_str())
}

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
        self.send("POST", &collection(object), object).await;
    }

    pub async fn patch_status(&self, object: &Value, status: Value) {
        self.send("PATCH", &format!("{}/{}/status", collection(object), object.name()), &json!({"status": status}))
            .await;
    }

    /// Each state of the objects that are of the same kind as `like`, and have these fields.
    pub fn watch(&self, like: &Value, fields: &str) -> BoxStream<'static, Value> {
        let api = kube::Api::<DynamicObject>::all_with(self.0.clone(), &resource(like));
        let states = watcher(api, watcher::Config::default().fields(fields)).default_backoff().applied_objects();
        states.filter_map(async |state| Some(json!(state.ok()?))).boxed()
    }

    /// The same for that object alone.
    pub fn follow(&self, object: &Value) -> BoxStream<'static, Value> {
        self.watch(object, &format!("metadata.namespace={},metadata.name={}", object.namespace(), object.name()))
    }

    pub async fn create_all(&self, objects: impl IntoIterator<Item = Value>) {
        stream::iter(objects).for_each_concurrent(8, async |object| self.create(&object).await).await;
    }

    pub async fn count(&self, plural: &str) -> usize {
        let page = self.get("", &format!("{plural}?limit=1")).await;
        page["items"].items().len() + page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0) as usize
    }
}
