//! Speaking to the pods of a run, by port-forward. That passes meshes and NetworkPolicies, and needs no open port.

use std::{error::Error, time::Duration};

use bytes::Bytes;
use http::{
    Request,
    header::{CONTENT_TYPE, HOST},
};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use laneway_api::{json::Json, kind::Kind, meta::Key};
use laneway_kubernetes::{Cluster, is_pod_ready, pod_trouble, view};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    pod::protocol::{Batch, CONTROL_PORT, Load, Tally, Target},
    poll::poll,
    report::{Checked, Outcome},
    scratch::Scratch,
};

/// It may have to pull its image.
const LONGEST_START: Duration = Duration::from_secs(180);
const LONGEST_CALL: Duration = Duration::from_secs(180);
/// In requests. A port-forward that is silent for long gets closed.
const LARGEST_CALL: u32 = 1000;

pub struct PodClient<'a> {
    cluster: &'a Cluster,
    pod: Key,
}

impl<'a> PodClient<'a> {
    /// Waits for a ready pod of that workload and version.
    pub async fn find(scratch: &'a Scratch, role: &str, version: &str) -> Checked<Self> {
        let cluster = &scratch.cluster;
        let selector = format!("app={}", scratch.name(role));
        let list = async || -> Checked<Vec<Value>> {
            let mut pods = cluster.list(&Kind::POD, &scratch.namespace, &selector).await?;
            pods.retain(|pod| !pod.is_being_deleted() && runs(pod, version));
            Ok(pods)
        };
        let pods = poll(LONGEST_START, list, |pods| pods.iter().any(is_pod_ready)).await?;
        if let Some(pod) = pods.iter().find(|pod| is_pod_ready(pod)) {
            return Ok(Self { cluster, pod: pod.key() });
        }
        let why = match pods.first() {
            Some(pod) => pod_trouble(pod).unwrap_or_else(|| format!("see the Events of the pod {}", pod.name())),
            None => "none was created; see the namespace's quota and admission policies".to_owned(),
        };
        Err(Outcome::Failed.because(format!("no pod of {} became ready: {why}", scratch.key(role))))
    }

    pub async fn send(&self, batch: &Batch) -> Checked<Tally> {
        let mut tally = Tally::default();
        while tally.sent() < batch.count && tally.failed() == 0 {
            let count = (batch.count - tally.sent()).min(LARGEST_CALL);
            tally.merge(&self.call("/batch", &Batch { count, ..batch.clone() }).await?);
        }
        Ok(tally)
    }

    pub async fn start_load(&self, target: &Target) -> Checked<()> {
        self.call("/start", target).await
    }

    pub async fn load(&self) -> Checked<Load> {
        self.call("/load", &()).await
    }

    /// How many requests it has received that asked to be counted.
    pub async fn counted(&self) -> Checked<u32> {
        self.call("/counted", &()).await
    }

    async fn call<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Checked<T> {
        let answer = tokio::time::timeout(LONGEST_CALL, self.exchange(path, body)).await;
        answer.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|error| {
            Outcome::Failed.because(format!("the port-forward to the pod {} failed: {error}", self.pod))
        })
    }

    async fn exchange<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, Box<dyn Error>> {
        let stream = self.cluster.port_forward(&self.pod, CONTROL_PORT).await.map_err(|error| error.to_string())?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let request = Request::post(path).header(HOST, "localhost").header(CONTENT_TYPE, "application/json");
        let response = sender.send_request(request.body(Full::new(Bytes::from(serde_json::to_vec(body)?)))?).await?;
        Ok(serde_json::from_slice(&response.into_body().collect().await?.to_bytes())?)
    }
}

fn runs(pod: &Value, version: &str) -> bool {
    let containers = view::<Pod>(pod).spec.unwrap_or_default().containers;
    let mut variables = containers.into_iter().flat_map(|container| container.env.unwrap_or_default());
    variables.any(|variable| variable.value.as_deref() == Some(version))
}
