//! An AdmissionReview's request and answer. The objects stay raw, so that the patch touches no unknown field.

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::authentication::v1::UserInfo;
use laneway_api::json::Json;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Request {
    pub uid: String,
    pub namespace: String,
    pub object: Value,
    /// Null for a new object.
    pub old_object: Value,
    pub user_info: UserInfo,
    pub options: Option<WriteOptions>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WriteOptions {
    pub field_manager: String,
}

/// What becomes of a write.
pub struct Answer {
    pub object: Value,
    pub warnings: Vec<String>,
    pub refusal: Option<String>,
}

impl Answer {
    pub fn unchanged(request: &Request) -> Self {
        Self { object: request.object.clone(), warnings: Vec::new(), refusal: None }
    }

    pub fn review(self, request: &Request) -> Value {
        let mut response = json!({"uid": request.uid, "allowed": self.refusal.is_none(), "warnings": self.warnings});
        let patch = json_patch::diff(&request.object, &self.object);
        if let Some(message) = self.refusal {
            response.put(&["status"], json!({"code": 400, "reason": "BadRequest", "message": message}));
        } else if !patch.is_empty() {
            response.put(&["patchType"], "JSONPatch");
            response.put(&["patch"], STANDARD.encode(json!(patch).to_string()));
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}
