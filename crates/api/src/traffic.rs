//! Traffic between callers and Services, in the shape of SMI's TrafficMetrics. This is a stable interface.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{meta::ObjectId, span::Span};

pub const API_VERSION: &str = "metrics.smi-spec.io/v1alpha1";
pub const USUAL_WINDOW: Span = Span::seconds(30);
pub const SHORTEST_WINDOW: Span = Span::seconds(5);
pub const LONGEST_WINDOW: Span = Span::seconds(300);
/// The gRPC statuses that HTTP would call 5xx: Unknown, DeadlineExceeded, Unimplemented, Internal, Unavailable, DataLoss.
pub const GRPC_FAILURES: [u8; 6] = [2, 4, 12, 13, 14, 15];
/// Those that it would call 4xx: all the others but OK and Cancelled.
pub const GRPC_CLIENT_ERRORS: [u8; 9] = [3, 5, 6, 7, 8, 9, 10, 11, 16];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TrafficMetrics {
    pub api_version: String,
    pub kind: String,
    /// The Service that was called.
    pub resource: Resource,
    /// Its revision; empty where Laneway knows of none.
    pub version: String,
    /// In a report by operation, that of the Service's ApiSpec.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    pub edge: Edge,
    pub timestamp: Timestamp,
    pub window: Span,
    pub metrics: Vec<Metric>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resource {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl From<&ObjectId> for Resource {
    fn from(id: &ObjectId) -> Self {
        Self { kind: id.kind.clone(), namespace: id.key.namespace.clone(), name: id.key.name.clone() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edge {
    pub direction: String,
    pub side: String,
    /// The caller.
    pub resource: Resource,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Metric {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    pub value: serde_json::Number,
}

impl TrafficMetrics {
    pub fn value(&self, name: &str) -> Option<f64> {
        self.metrics.iter().find(|metric| metric.name == name)?.value.as_f64()
    }
}

/// What the command asks of an instance or a controller.
#[derive(Deserialize)]
pub struct Asked {
    pub window: Span,
    /// Whether the same traffic is to be reported by operation too.
    #[serde(default)]
    pub operations: bool,
}
