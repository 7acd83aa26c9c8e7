//! Leaving a cluster in a safe order: the controller ends every release before anything of its own goes.

use std::time::Duration;

use laneway_api::{
    json::Json,
    kind::Kind,
    meta::{Key, ObjectId},
    problem::Problem,
};
use laneway_routers::Objects;
use serde_json::Value;

use super::Installation;
use crate::{
    cluster::{Cluster, Error},
    names,
    store::Scope,
    watch::Watches,
};

pub enum Uninstalled {
    Done {
        removed: Vec<ObjectId>,
        /// The Deployments whose template was never released.
        left_paused: Vec<Key>,
    },
    /// These Rollouts have not ended, each with its message. Nothing else was removed.
    Waiting(Vec<(Key, String)>),
}

pub async fn uninstall(cluster: &Cluster, patience: Duration) -> Result<Uninstalled, Vec<Problem>> {
    let mut removed = Vec::new();
    if remove(cluster, &Kind::ROLLOUT, "", &mut removed).await? {
        let mut watches = Watches::new(cluster);
        watches.add(Scope::new(Kind::ROLLOUT, None));
        let store = watches.store();
        let left = || store.read().list(&Kind::ROLLOUT, None);
        let _ =
            tokio::time::timeout(patience, store.changes().wait_for(|_| store.is_loaded() && left().is_empty())).await;
        // A watch that is refused shows nothing either.
        let left = list(cluster, &Kind::ROLLOUT, "").await?;
        if !left.is_empty() {
            let why = |rollout: &Value| (rollout.key(), rollout["status"]["message"].text().to_owned());
            return Ok(Uninstalled::Waiting(left.iter().map(why).collect()));
        }
    }
    let everything = Installation { namespace: None, image: None, watched: Vec::new(), networks: Vec::new() }.objects();
    let mut kinds = Vec::from_iter(everything.map_err(|invalid| vec![invalid.at("")])?.iter().map(Kind::of).rev());
    // The namespace may hold more than Laneway.
    kinds.retain(|kind| kind.name != "Namespace");
    // The webhook goes first: without its pods it would refuse writes. The Lease goes when nobody may make it again.
    for (index, kind) in kinds.iter().chain([&Kind::LEASE]).enumerate() {
        if !kinds.iter().take(index).any(|earlier| earlier == kind) {
            remove(cluster, kind, names::INSTALLED, &mut removed).await?;
        }
    }
    let held = list(cluster, &Kind::DEPLOYMENT, names::HELD).await?;
    let left_paused = held.iter().filter(|deployment| deployment["spec"]["paused"] == true).map(Json::key).collect();
    Ok(Uninstalled::Done { removed, left_paused })
}

async fn list(cluster: &Cluster, kind: &Kind, label: &str) -> Result<Vec<Value>, Vec<Problem>> {
    match cluster.list(kind, "", label).await {
        Err(Error::NotFound) => Ok(Vec::new()),
        listed => listed.map_err(|error| error.problems(&format!("list {kind}s"))),
    }
}

/// Returns whether there was any.
async fn remove(
    cluster: &Cluster,
    kind: &Kind,
    label: &str,
    removed: &mut Vec<ObjectId>,
) -> Result<bool, Vec<Problem>> {
    let objects = list(cluster, kind, label).await?;
    for object in &objects {
        let id = ObjectId::new(&kind.name, &object.key());
        let key = Key::new(object["metadata"]["namespace"].text(), &id.key.name);
        cluster.delete(kind, &key, None).await.map_err(|error| error.problems(&format!("delete {id}")))?;
        removed.push(id);
    }
    Ok(!objects.is_empty())
}
