//! The admission webhook.

mod check;
mod edit;
mod hold;
mod inject;
mod namespace;
mod restore;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use axum::{
    Json as Body, Router,
    extract::{DefaultBodyLimit, Path, State},
    http::StatusCode,
    routing::post,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use laneway_api::{json::Json, kind::Kind, text::Name};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{built_in::Settings, cluster::Cluster, metrics::Metrics, store::Store};

/// Twice the largest object that an API server takes, and some.
const LARGEST_REVIEW: usize = 8 << 20;

/// What becomes of a write.
struct Answer {
    object: Value,
    warnings: Vec<String>,
    refusal: Option<String>,
}

impl Answer {
    fn unchanged(request: &Value) -> Self {
        Self { object: request["object"].clone(), warnings: Vec::new(), refusal: None }
    }

    fn review(self, request: &Value) -> Value {
        let mut response = json!({"uid": request["uid"], "allowed": self.refusal.is_none(), "warnings": self.warnings});
        let patch = json_patch::diff(&request["object"], &self.object);
        if let Some(message) = self.refusal {
            response.put(&["status"], json!({"code": 400, "reason": "BadRequest", "message": message}));
        } else if !patch.is_empty() {
            response.put(&["patchType"], "JSONPatch");
            response.put(&["patch"], STANDARD.encode(json!(patch).to_string()));
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}

#[derive(Clone)]
struct Shared {
    cluster: Cluster,
    store: Arc<Store>,
    metrics: Arc<Metrics>,
    settings: Arc<Settings>,
}

pub fn router(cluster: &Cluster, store: Arc<Store>, metrics: Arc<Metrics>, settings: Arc<Settings>) -> Router {
    let shared = Shared { cluster: cluster.within(Duration::from_secs(3)), store, metrics, settings };
    Router::new().route("/{hook}", post(admit)).layer(DefaultBodyLimit::max(LARGEST_REVIEW)).with_state(shared)
}

async fn admit(
    State(Shared { cluster, store, metrics, settings }): State<Shared>,
    Path(hook): Path<String>,
    Body(review): Body<Value>,
) -> Result<Body<Value>, StatusCode> {
    let began = Instant::now();
    let request = &review["request"];
    let answer = match hook.as_str() {
        "hold" => hold::hold(request, is_managed(&cluster, request).await),
        "restore" => restore::restore(request, &store.read()),
        "namespace" => namespace::deletion(request, &store.read()),
        "edit" => edit::users(request),
        "own-edit" => edit::controllers(request),
        "check" => check::check_with_templates(&cluster, request).await,
        "inject" => inject::inject(request, settings.envoy().ok_or(StatusCode::SERVICE_UNAVAILABLE)?.sidecar()),
        _ => return Err(StatusCode::NOT_FOUND),
    };
    metrics.admitted(&hook, began.elapsed());
    Ok(Body(answer.review(request)))
}

/// The object as the hooks leave it that the chart registers for this write.
#[cfg(test)]
pub fn admitted(request: &Value, is_controller: bool, reader: &crate::store::Reader<'_>) -> Value {
    use crate::names::{EDITED, GENERATED, MANAGED};
    let kind = Kind::of(&request["object"]);
    let is_new = request["oldObject"].is_null();
    let has = |label: &str| request["object"].label(label).or(request["oldObject"].label(label)).is_some();
    let answer = match (is_controller, is_new) {
        (true, false) if has(EDITED) => edit::controllers(request),
        (false, _) if has(EDITED) => edit::users(request),
        (false, false) if kind == Kind::DEPLOYMENT => hold::hold(request, has(MANAGED)),
        (false, true) if kind == Kind::DEPLOYMENT || kind == Kind::REPLICA_SET && has(GENERATED) => {
            restore::restore(request, reader)
        }
        _ => Answer::unchanged(request),
    };
    answer.object
}

/// A label can outlive its Rollout, in a copied manifest. In doubt, the template is held.
async fn is_managed(cluster: &Cluster, request: &Value) -> bool {
    let key = request["oldObject"].key();
    // Both go into a URL.
    let are_names = |name: &&str| [name, key.namespace.as_str()].iter().all(|text| text.parse::<Name>().is_ok());
    let Some(name) = hold::rollout_of(request).filter(are_names) else { return false };
    for kind in Kind::RELEASES {
        let found = cluster.get(&kind, &key.sibling(name)).await;
        if found.map_or(true, |found| found.is_some_and(|rollout| hold::manages(&rollout, &key.name))) {
            return true;
        }
    }
    false
}
