//! The restarts and lost readiness of a release's pods. Pods are not watched, so they are listed when the status of their
//! ReplicaSet has changed, and now and then besides.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use laneway_api::{evidence::PodFault, json::Json, meta::Key};
use laneway_engine::Waker;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::sleep;

use crate::{cluster::Cluster, names, troubles::pods_of};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct PodFaults {
    cluster: Cluster,
    waker: Waker,
    /// By ReplicaSet.
    looks: Arc<Mutex<BTreeMap<Key, Look>>>,
}

struct Look {
    /// The ReplicaSet's version, when a release last asked.
    version: String,
    is_wanted: bool,
    /// None until its pods have been listed.
    faults: Option<Vec<PodFault>>,
}

impl PodFaults {
    pub fn new(cluster: Cluster, waker: Waker) -> Self {
        Self { cluster, waker, looks: Arc::default() }
    }

    /// What was last found. The release is woken after each look, and has to ask again for there to be another.
    pub fn of(&self, set: &Value, release: &Key) -> Option<Vec<PodFault>> {
        let mut looks = self.looks.lock();
        let look = looks.entry(set.key()).or_insert_with(|| {
            let hash = set["spec"]["template"]["metadata"]["labels"][names::HASH].text().to_owned();
            tokio::spawn(self.clone().follow(set.key(), hash, release.clone()));
            Look { version: String::new(), is_wanted: true, faults: None }
        });
        (look.version, look.is_wanted) = (set["metadata"]["resourceVersion"].text().to_owned(), true);
        look.faults.clone()
    }

    async fn follow(self, set: Key, hash: String, release: Key) {
        let version = || self.looks.lock().get(&set).map(|look| look.version.clone());
        while self.looks.lock().get(&set).is_some_and(|look| look.is_wanted) {
            let seen = version();
            let began = Instant::now();
            let pods = pods_of(&self.cluster, &set, &hash).await;
            if let Some(look) = self.looks.lock().get_mut(&set) {
                look.faults = pods.map(|pods| pods.iter().filter_map(fault).collect());
                look.is_wanted = false;
            }
            self.waker.wake(&release);
            sleep(SHORTEST_PAUSE).await;
            while version() == seen && began.elapsed() < LONGEST_PAUSE {
                sleep(SHORTEST_PAUSE).await;
            }
        }
        self.looks.lock().remove(&set);
        self.waker.wake(&release);
    }
}

/// A pod's latest. One that is being deleted, as by an eviction, has none.
fn fault(pod: &Value) -> Option<PodFault> {
    if pod["metadata"]["deletionTimestamp"].is_string() {
        return None;
    }
    let name = pod.key().name;
    let time = |value: &Value| value.text().parse::<Timestamp>().ok();
    let containers = pod["status"]["containerStatuses"].items();
    let crash = |container: &Value| {
        let ended = container["state"].get("terminated").unwrap_or(&container["lastState"]["terminated"]);
        let reason = ended["reason"].text();
        let code = &ended["exitCode"];
        let what =
            format!("the container {} of {name} ended with {reason}, exit code {code}", container["name"].text());
        Some(PodFault { at: time(&ended["finishedAt"])?, what })
    };
    let unready = || {
        let conditions = pod["status"]["conditions"].items();
        let ready = conditions.iter().find(|one| one["type"] == "Ready" && one["status"] == "False")?;
        let at = time(&ready["lastTransitionTime"])?;
        // A pod that has yet to become ready has been unready since before its containers started.
        let ran = |container: &Value| time(&container["state"]["running"]["startedAt"]).is_some_and(|start| start < at);
        let has_run = !containers.is_empty() && containers.iter().all(ran);
        has_run.then(|| PodFault { at, what: format!("{name} lost its readiness") })
    };
    containers.iter().filter_map(crash).chain(unready()).max()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_crash_and_lost_readiness_are_faults_and_a_start_or_an_eviction_is_none() {
        let pod = |container: Value, unready_at: &str| {
            let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": unready_at});
            json!({"metadata": {"name": "a"}, "status": {"conditions": [ready], "containerStatuses": [container]}})
        };
        let (before, start, after) = ("2026-01-01T00:00:00Z", "2026-01-01T00:00:02Z", "2026-01-01T00:01:00Z");
        let running = json!({"name": "app", "state": {"running": {"startedAt": start}}});
        assert_eq!(fault(&pod(running.clone(), before)), None);
        assert_eq!(fault(&pod(running.clone(), after)).unwrap().what, "a lost its readiness");
        let mut evicted = pod(running, after);
        evicted.put(&["metadata", "deletionTimestamp"], after);
        assert_eq!(fault(&evicted), None);
        let ended = json!({"reason": "OOMKilled", "exitCode": 137, "finishedAt": after});
        let killed = fault(&pod(json!({"name": "app", "lastState": {"terminated": ended}}), after)).unwrap();
        assert_eq!(killed.what, "the container app of a ended with OOMKilled, exit code 137");
    }
}
