//! Why a ReplicaSet's pods are not ready, in Kubernetes' own words. Pods are not watched, so those of a ReplicaSet are
//! listed now and then for as long as it is short.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use laneway_api::{json::Json, kind::Kind, meta::Key};
use laneway_engine::Waker;
use laneway_routers::Objects;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::sleep;

use crate::{cluster::Cluster, names, write::Writer};

/// Most pods are ready before the first look.
const FIRST_LOOK: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_CAUSE: usize = 300;

#[derive(Clone)]
pub struct Troubles {
    writer: Writer,
    waker: Waker,
    /// By the ReplicaSets that are being looked at.
    causes: Arc<Mutex<BTreeMap<Key, Option<String>>>>,
}

impl Troubles {
    pub fn new(writer: Writer, waker: Waker) -> Self {
        Self { writer, waker, causes: Arc::default() }
    }

    /// The cause that was last found. The release is woken when that changes.
    pub fn of(&self, set: &Key, release: &Key) -> Option<String> {
        let start = || {
            tokio::spawn(self.clone().follow(set.clone(), release.clone()));
            None
        };
        self.causes.lock().entry(set.clone()).or_insert_with(start).clone()
    }

    async fn follow(self, set: Key, release: Key) {
        let mut pause = FIRST_LOOK;
        loop {
            sleep(pause).await;
            pause = pause.mul_f32(1.5).min(LONGEST_PAUSE);
            let Some(hash) = self.hash_while_short(&set) else { break };
            let cause = look(&self.writer.cluster, &set, &hash).await;
            if self.causes.lock().insert(set.clone(), cause.clone()) != Some(cause) {
                self.waker.wake(&release);
            }
        }
        self.causes.lock().remove(&set);
    }

    fn hash_while_short(&self, set: &Key) -> Option<String> {
        self.writer.lease_deadline.left()?;
        let set = self.writer.store.read().get(&Kind::REPLICA_SET, set)?;
        let available = set["status"]["availableReplicas"].as_u64().unwrap_or(0);
        let hash = set["spec"]["template"]["metadata"]["labels"][names::HASH].text();
        (available < set["spec"]["replicas"].as_u64()?).then(|| hash.to_owned())
    }
}

pub async fn pods_of(cluster: &Cluster, set: &Key, hash: &str) -> Option<Vec<Value>> {
    let mut pods = cluster.list(&Kind::POD, &set.namespace, &format!("{}%3D{hash}", names::HASH)).await.ok()?;
    pods.retain(|pod| names::is_pod_of(&set.name, &pod.key().name));
    Some(pods)
}

async fn look(cluster: &Cluster, set: &Key, hash: &str) -> Option<String> {
    let pods = pods_of(cluster, set, hash).await?;
    let is_late = |pod: &&Value| {
        let is_ready = condition(pod, "Ready")["status"] == "True";
        !is_ready && pod["metadata"]["deletionTimestamp"].is_null()
    };
    let mut cause = pods.iter().filter(is_late).find_map(cause_in_status);
    if cause.is_none() {
        let pod = pods.iter().find(is_late)?;
        let fields = format!("type%3DWarning,involvedObject.uid%3D{}", pod["metadata"]["uid"].text());
        let events = cluster.list_where(&Kind::EVENT, &set.namespace, &fields).await.ok()?;
        let last = events.iter().max_by_key(|event| event["lastTimestamp"].text())?;
        cause = Some(said(last));
    }
    cause.map(|cause| cause[..cause.floor_char_boundary(LONGEST_CAUSE)].to_owned())
}

fn condition<'a>(pod: &'a Value, name: &str) -> &'a Value {
    pod["status"]["conditions"].items().iter().find(|one| one["type"] == name).unwrap_or(&Value::Null)
}

fn cause_in_status(pod: &Value) -> Option<String> {
    let scheduled = condition(pod, "PodScheduled");
    if scheduled["status"] == "False" {
        return Some(said(scheduled));
    }
    let containers = ["initContainerStatuses", "containerStatuses"].map(|field| pod["status"][field].items());
    containers.into_iter().flatten().filter(|container| container["ready"] != true).find_map(|container| {
        let waiting = &container["state"]["waiting"];
        let ended = &container["lastState"]["terminated"];
        if ended.is_object() {
            let name = container["name"].text();
            let reason = ended["reason"].text();
            return Some(format!("the container {name} ended with {reason}, exit code {}", ended["exitCode"]));
        }
        let is_starting = ["", "ContainerCreating", "PodInitializing"].contains(&waiting["reason"].text());
        (!is_starting).then(|| said(waiting))
    })
}

/// Conditions, container states and Events all have a reason and a message.
fn said(what: &Value) -> String {
    let parts = [what["reason"].text(), what["message"].text().trim()];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(": ")
}
