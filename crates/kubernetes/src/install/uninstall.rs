//! Leaving a cluster in a safe order: the controller ends every release before anything of its own goes.

use std::{sync::Arc, time::Duration};

use itertools::Itertools;
use laneway_api::{
    gateway,
    json::Json,
    kind::Kind,
    meta::{Key, ObjectId},
    problem::Problem,
};
use serde_json::Value;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{Installation, put_back::put_back, stand_in::stand_in};
use crate::{
    cluster::{Cluster, Error},
    edit::Record,
    field_managers,
    model::{
        deployment::status,
        hold::{is_held, letting_go},
    },
    names,
    write::Seen,
    writer::Writer,
};

pub enum Uninstalled {
    Done {
        removed: Vec<ObjectId>,
        /// The held workloads that have stable's template again, each with the policy that refuses the other.
        put_back: Vec<(ObjectId, String)>,
        /// The held workloads for which that failed, each with the reason.
        left_paused: Vec<(ObjectId, String)>,
    },
    /// These are not done with, each with its message. Nothing else was removed.
    Waiting(Vec<(ObjectId, String)>),
}

pub async fn uninstall(cluster: &Cluster, patience: Duration) -> Result<Uninstalled, Vec<Problem>> {
    let mut gateways = list(cluster, &Kind::GATEWAY, "").await?;
    gateways.retain(gateway::has_our_class);
    let sidecars = list(cluster, &Kind::POD, &format!("{}={}", names::PROXY, names::INJECTED)).await?;
    let mut problems = Vec::new();
    for proxy in gateways.iter().chain(&sidecars).filter(|object| !object.is_being_deleted()).take(20) {
        let message = "its Envoy would go on with endpoints and certificates that nobody renews";
        let remedy = "move its traffic elsewhere, and delete it or take its sidecar away";
        problems.push(Problem::general(message, remedy).of(&proxy.id()));
    }
    for kind in [Kind::AUTHORIZATION_POLICY, Kind::PEER_AUTHENTICATION] {
        for policy in list(cluster, &kind, names::GENERATED).await?.iter().take(20) {
            let message = "it would go with Laneway, and leave its Service open";
            let remedy = "give Istio a policy of your own, and delete the AuthenticationPolicy that this was made from";
            problems.push(Problem::general(message, remedy).of(&policy.id()));
        }
    }
    if !problems.is_empty() {
        return Err(problems);
    }
    let mut removed = Vec::new();
    let controllers = list(cluster, &Kind::DEPLOYMENT, names::INSTALLED).await?;
    let mut controllers = controllers.iter().filter(|own| own.name() == names::INSTALLATION);
    let has_controller = controllers.any(|own| !own.is_being_deleted() && status(own).available_replicas > 0);
    if !has_controller {
        // The webhook would refuse the writes, and a controller that came back would compete for them.
        remove(cluster, &Kind::WEBHOOKS, names::INSTALLED, &mut removed).await?;
        remove(cluster, &Kind::DEPLOYMENT, names::INSTALLED, &mut removed).await?;
    }
    for kind in [Kind::ROLLOUT, Kind::LANE, Kind::SPLIT] {
        remove(cluster, &kind, "", &mut removed).await?;
    }
    let mut standing_in = JoinSet::new();
    if !has_controller && !unfinished(cluster).await?.is_empty() {
        standing_in.spawn(stand_in(cluster.clone(), patience));
    }
    let left = timeout(patience, async {
        while !unfinished(cluster).await?.is_empty() {
            sleep(Duration::from_millis(500)).await;
        }
        Ok::<(), Vec<Problem>>(())
    });
    left.await.unwrap_or(Ok(()))?;
    standing_in.shutdown().await;
    let left = unfinished(cluster).await?;
    if !left.is_empty() {
        return Ok(Uninstalled::Waiting(left));
    }
    // The webhook goes first: without its pods it would refuse writes.
    remove(cluster, &Kind::WEBHOOKS, names::INSTALLED, &mut removed).await?;
    let mut resumed = Vec::new();
    let mut left_paused = Vec::new();
    for kind in &Kind::WORKLOADS {
        for workload in list(cluster, kind, names::HELD).await? {
            if is_held(&workload) && !workload.is_being_deleted() {
                match put_back(cluster, &workload).await {
                    Ok(policy) => resumed.push((workload.id(), policy)),
                    Err(error) => left_paused.push((workload.id(), error.to_string())),
                }
            }
        }
        for workload in list(cluster, kind, names::MANAGED).await? {
            match cluster.patch(kind, &workload.key(), &letting_go(&workload)).await {
                Ok(_) | Err(Error::NotFound) => {}
                Err(error) => return Err(error.problems(&format!("take the labels off {}", workload.id()))),
            }
        }
    }
    give_fields_back(cluster).await?;
    let installed = Installation::default().objects().map_err(|invalid| invalid.at(""))?;
    // The namespace may hold more than Laneway.
    let kinds = installed.iter().rev().map(Kind::of).filter(|kind| *kind != Kind::NAMESPACE);
    // The Lease goes when nobody may make it again.
    for kind in kinds.chain([Kind::LEASE, Kind::GATEWAY_CLASS]).unique() {
        remove(cluster, &kind, names::INSTALLED, &mut removed).await?;
    }
    Ok(Uninstalled::Done { removed, put_back: resumed, left_paused })
}

/// No controller will be there to finish what was interrupted.
async fn give_fields_back(cluster: &Cluster) -> Result<(), Vec<Problem>> {
    for kind in field_managers::kinds() {
        for object in list(cluster, &kind, names::RESTORING_MANAGERS).await? {
            let writer = Writer::without_lease(cluster.clone(), Arc::default(), Duration::from_secs(60));
            let finished = field_managers::finish(&writer, Seen::of(&object)).await;
            finished.map_err(|error| error.problems(&format!("give back the fields of {}", object.id())))?;
        }
    }
    Ok(())
}

/// The Rollouts that have not ended, and the routes that still carry a split.
async fn unfinished(cluster: &Cluster) -> Result<Vec<(ObjectId, String)>, Vec<Problem>> {
    let rollouts = [list(cluster, &Kind::ROLLOUT, "").await?, list(cluster, &Kind::LANE, "").await?].concat();
    let routes = list(cluster, &Kind::VIRTUAL_SERVICE, names::EDITED).await?;
    let routes = routes.iter().filter(|route| Record::of(route).splits().next().is_some());
    let why =
        |object: &Value| (object.id(), object["status"]["message"].text_or("Laneway has not let go of it").to_owned());
    Ok(rollouts.iter().chain(routes).map(why).collect())
}

async fn list(cluster: &Cluster, kind: &Kind, label: &str) -> Result<Vec<Value>, Vec<Problem>> {
    match cluster.list(kind, "", label).await {
        Err(Error::NotFound) => Ok(Vec::new()),
        listed => listed.map_err(|error| error.problems(&format!("list {kind}s"))),
    }
}

async fn remove(cluster: &Cluster, kind: &Kind, label: &str, removed: &mut Vec<ObjectId>) -> Result<(), Vec<Problem>> {
    for object in list(cluster, kind, label).await? {
        let id = object.id();
        let key = Key::new(object["metadata"]["namespace"].text(), &id.key.name);
        cluster.delete(kind, &key, None).await.map_err(|error| error.problems(&format!("delete {id}")))?;
        removed.push(id);
    }
    Ok(())
}
