//! Listing the pods of one set.

use k8s_openapi::api::core::v1::ContainerStateTerminated;
use laneway_api::{json::Json, kind::Kind};
use serde_json::Value;

use crate::{cluster::Cluster, names, workload::PodSet};

/// Without those that are being deleted, as by an eviction. Nothing, if they cannot be listed.
pub async fn pods_of(cluster: &Cluster, set: &PodSet) -> Option<Vec<Value>> {
    let mut pods = cluster.list(&Kind::POD, &set.key.namespace, &format!("{}={}", names::HASH, set.hash)).await.ok()?;
    pods.retain(|pod| names::is_pod_of(&set.key.name, pod.name()) && !pod.is_being_deleted());
    Some(pods)
}

pub fn how_it_ended(container: &ContainerStateTerminated) -> String {
    format!("ended with {}, exit code {}", container.reason.as_deref().unwrap_or(""), container.exit_code)
}
