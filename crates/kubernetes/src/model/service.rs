//! Services.

use k8s_openapi::api::core::v1::ServiceSpec;
use laneway_api::json::{Json, Labels};
use serde_json::Value;

use super::view;

pub fn spec(service: &Value) -> ServiceSpec {
    view(&service["spec"])
}

pub fn selector(service: &Value) -> Labels {
    service["spec"]["selector"].labels()
}

/// Whether a Service takes in pods with these labels.
pub fn selects(service: &Value, labels: &Labels) -> bool {
    let selector = selector(service);
    !selector.is_empty() && selector.iter().all(|(name, value)| labels.get(name) == Some(value))
}
