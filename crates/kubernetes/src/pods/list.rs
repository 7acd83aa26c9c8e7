//! Listing the pods of one set.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, PodStatus};
use laneway_api::{json::Json, kind::Kind};

use crate::{cluster::Cluster, model::pod, names, workload::PodSet};

pub struct Pod {
    pub name: String,
    pub uid: String,
    pub status: PodStatus,
}

/// Without those that are being deleted, as by an eviction. Nothing, if they cannot be listed.
pub async fn pods_of(cluster: &Cluster, set: &PodSet) -> Option<Vec<Pod>> {
    let pods = cluster.list(&Kind::POD, &set.key.namespace, &format!("{}={}", names::HASH, set.hash)).await.ok()?;
    let own = pods.iter().filter(|pod| names::is_pod_of(&set.key.name, pod.name()) && !pod.is_being_deleted());
    Some(
        own.map(|pod| Pod { name: pod.name().to_owned(), uid: pod.uid().to_owned(), status: pod::status(pod) })
            .collect(),
    )
}

pub fn how_it_ended(container: &ContainerStateTerminated) -> String {
    format!("ended with {}, exit code {}", container.reason.as_deref().unwrap_or(""), container.exit_code)
}
