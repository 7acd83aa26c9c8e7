//! Carrying out writes, each on condition that its object is as it was seen.

use std::{sync::Arc, time::Duration};

use itertools::Itertools;
use kube::core::Status;
use laneway_api::{
    json::Json,
    kind::Kind,
    meta::{Key, ObjectId},
};
use laneway_planner::{observed::Blocker, stall::StallReason};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, Error, MANAGER},
    config::content::{self, Copying},
    edit::{Edit, Record},
    field_managers::replace_unowned,
    lease::LeaseDeadline,
    metrics::Metrics,
    model::{
        config::{self, CopyRecord, Renames, Role},
        deployment,
        owners::controller_of,
        template::Template,
    },
    names::{self, STABLE_REVISION, STABLE_SET},
    replace,
    store::Store,
    write::{CopyRequest, Lost, Rewrite, Seen, Write},
};

pub enum Written {
    Done,
    /// The object had changed. The store now has it as it is.
    Outdated,
    /// There is more to do, once Kubernetes has caught up.
    Waiting,
}

/// Writes for the holder of the lease, and tells the store what came of it.
#[derive(Clone)]
pub struct Writer {
    pub cluster: Cluster,
    pub store: Arc<Store>,
    pub lease_deadline: LeaseDeadline,
    pub metrics: Arc<Metrics>,
}

impl Writer {
    /// For a process that needs no lease, since there is no controller. It writes for no longer than `time`.
    pub fn without_lease(cluster: Cluster, store: Arc<Store>, time: Duration) -> Self {
        Self { cluster, store, lease_deadline: LeaseDeadline::lasting(time), metrics: Arc::default() }
    }

    pub async fn write(&self, write: &Write) -> Result<Written, Blocker> {
        let Some((kind, key)) = write.target() else { return Ok(Written::Waiting) };
        let id = ObjectId::new(&kind.name, &key);
        let blocked = |error: Error| match write {
            Write::Copy(request) => copy_blocker(request, &id, &error),
            _ => blocker(&id, &error),
        };
        if let Write::ReplacePods(replacement) = write {
            let pods = self.cluster.list(&Kind::POD, &key.namespace, &replace::selector(replacement)).await;
            let mut written = Written::Waiting;
            for write in replace::next_writes(replacement, &pods.map_err(blocked)?) {
                written = Box::pin(self.write(&write)).await?;
            }
            return Ok(written);
        }
        if let Write::IfLost(lost, write) = write {
            let is_lost = self.is_lost(lost).await.map_err(blocked)?;
            return if is_lost { Box::pin(self.write(write)).await } else { Ok(Written::Waiting) };
        }
        let outcome = self.send(write).await;
        self.metrics.wrote(&kind, outcome.as_ref().err());
        tracing::debug!(object = %id, ?write, error = ?outcome.as_ref().err(), "wrote");
        let (mut object, written) = match outcome {
            Ok(object) => (object, Written::Done),
            Err(Error::NotFound) if matches!(write, Write::Create(_)) => return Err(blocked(Error::NotFound)),
            Err(Error::Conflict | Error::NotFound) => {
                (self.cluster.get(&kind, &key).await.map_err(blocked)?, Written::Outdated)
            }
            Err(error) => return Err(blocked(error)),
        };
        if let (Write::Create(ours), Some(theirs)) = (write, &object)
            && maker(ours) != maker(theirs)
        {
            if !is_restored(ours, theirs) {
                let message = format!("{id} exists, and Laneway needs that name; rename it");
                return Err(Blocker { reason: StallReason::NameTaken, message });
            }
            let owners = json!({"metadata": {"ownerReferences": ours["metadata"]["ownerReferences"]}});
            object = Some(self.patch(&Seen::of(theirs), owners).await.map_err(blocked)?);
        }
        // The store has only the pods of proxies, and learns of those by its watch.
        if kind != Kind::POD {
            self.store.learn(&kind, &key, object);
        }
        Ok(written)
    }

    /// In place of a write that would change nothing: a read proves as well that the object is still as it was seen.
    pub async fn confirm(&self, seen: &Seen) -> Result<Written, Blocker> {
        let Seen { kind, key, .. } = seen;
        let read = async { self.fenced()?.get(kind, key).await }.await;
        let object = read.map_err(|error| blocker(&ObjectId::new(&kind.name, key), &error))?;
        if object.as_ref().is_some_and(|object| Seen::of(object) == *seen) {
            return Ok(Written::Done);
        }
        self.store.learn(kind, key, object);
        Ok(Written::Outdated)
    }

    /// Asks the API server whether it would take a route or its overlay, field for field.
    pub async fn dry_run(&self, object: &Value, exists: bool) -> Result<(), Blocker> {
        let cluster = self.cluster.dry();
        let outcome = if exists {
            cluster.patch(&Kind::of(object), &object.key(), &json!({"spec": object["spec"]})).await
        } else {
            cluster.create(object).await
        };
        match outcome {
            Ok(_) | Err(Error::Conflict) => Ok(()),
            Err(error) => Err(blocker(&object.id(), &error)),
        }
    }

    /// No request outlives the lease.
    pub fn fenced(&self) -> Result<Cluster, Error> {
        let left = self.lease_deadline.left().ok_or_else(|| Error::Unavailable("the lease has run out".to_owned()))?;
        Ok(self.cluster.within(left))
    }

    async fn send(&self, write: &Write) -> Result<Option<Value>, Error> {
        Ok(Some(match write {
            Write::Create(object) => self.fenced()?.create(object).await?,
            Write::Patch(seen, patch) => self.patch(seen, patch.clone()).await?,
            Write::Status(seen, status) => {
                self.fenced()?.patch_status(&seen.kind, &seen.key, &replacing(&seen.version, "/status", status)).await?
            }
            Write::Delete(seen) => {
                return self.fenced()?.delete(&seen.kind, &seen.key, Some(&seen.version)).await.map(|()| None);
            }
            Write::Edit { object, workload, edit } => self.edit(object, workload, edit.as_deref()).await?,
            Write::Revert { deployment, set, renames } => self.revert(deployment, set, renames).await?,
            Write::Rewrite(seen, rewrite) => self.rewrite(seen, rewrite).await?,
            Write::KeepStable { config_map, set, renames } => self.keep_stable(config_map, set, renames).await?,
            Write::Configure { set, renames, copies } => self.configure(set, renames, copies.as_deref()).await?,
            Write::Copy(request) => self.copy(request).await?,
            Write::ReplacePods(_) | Write::IfLost(..) | Write::Wait => return Ok(None),
        }))
    }

    /// Whether the cluster has no ReplicaSet of the Deployment, and no copy of stable's template, that the store lacks.
    async fn is_lost(&self, lost: &Lost) -> Result<bool, Error> {
        let key = lost.deployment.key();
        let is_unseen = |set: &Value| {
            let is_anothers =
                controller_of(set).is_some_and(|owner| owner.kind == "Deployment" && owner.name != key.name);
            let is_selected = deployment::selects_pods(&lost.deployment, &deployment::pod_labels(set));
            is_selected && !is_anothers && !lost.known_sets.iter().any(|known| known == set.name())
        };
        let sets = self.cluster.list(&Kind::REPLICA_SET, &key.namespace, "").await?;
        let config_map = self.cluster.get(&Kind::CONFIG_MAP, &key.sibling(&names::config_map(&key.name))).await?;
        let has_template = config_map.is_some_and(|found| found["data"][STABLE_REVISION].is_string());
        Ok(!sets.iter().any(is_unseen) && (lost.has_config_map || !has_template))
    }

    async fn patch(&self, seen: &Seen, mut patch: Value) -> Result<Value, Error> {
        patch.put(&["metadata", "resourceVersion"], seen.version.as_str());
        self.fenced()?.patch(&seen.kind, &seen.key, &patch).await
    }

    /// The controller writes only the record. The webhook then changes the spec, which so stays the user's.
    async fn edit(&self, seen: &Seen, workload: &str, edit: Option<&Edit>) -> Result<Value, Error> {
        let known = laneway_routers::Objects::get(&self.store.read(), &seen.kind, &seen.key).ok_or(Error::NotFound)?;
        let mut object =
            self.patch(&Seen::of(&known), Record::of(&known).wanting(workload, edit.cloned()).patch()).await?;
        if !Record::of(&object).is_settled_in(&object) {
            tracing::warn!(object = %object.id(), "the webhook did not make an edit, so it is written directly");
            let mut settled = object.clone();
            Record::of(&object).settle(&mut settled);
            object = replace_unowned(self, &object, settled).await?;
            if !Record::of(&object).is_settled_in(&object) {
                return Err(Error::Refused("the API server, or another webhook, changes what was written".to_owned()));
            }
        }
        if edit.is_some() {
            return Ok(object);
        }
        let record = Record::of(&object).without(workload);
        let object = self.patch(&Seen::of(&object), record.patch()).await?;
        // Whoever made a map of labels or annotations is remembered for as long as it has entries.
        let owners = object["metadata"]["managedFields"].items();
        let others = Vec::from_iter(owners.iter().filter(|owner| owner["manager"] != MANAGER));
        if record != Record::default() || others.len() == owners.len() || others.is_empty() {
            return Ok(object);
        }
        self.patch(&Seen::of(&object), json!({"metadata": {"managedFields": others}})).await
    }

    /// A ReplicaSet's template, with other ConfigMaps and Secrets.
    async fn template_of(&self, set: &Key, renames: &Renames) -> Result<Value, Error> {
        let object = self.cluster.get(&Kind::REPLICA_SET, set).await?.ok_or(Error::NotFound)?;
        let mut template = deployment::template(&object).clone();
        config::rename(&mut template, renames);
        Ok(template)
    }

    async fn keep_stable(&self, config_map: &Seen, set: &Key, renames: &Renames) -> Result<Value, Error> {
        let template = self.template_of(set, renames).await?;
        let kept = json!({"metadata": {"name": set.name}, "spec": {"template": template}});
        let data = json!({STABLE_REVISION: Template::read(&template).revision().name, STABLE_SET: kept.to_string()});
        self.patch(config_map, json!({"data": data})).await
    }

    async fn configure(&self, set: &Seen, renames: &Renames, copies: Option<&str>) -> Result<Value, Error> {
        let mut patch = json!({"metadata": {"annotations": {names::COPIES: copies}}});
        if !renames.is_empty() {
            patch.put(&["spec", "template"], self.template_of(&set.key, renames).await?);
        }
        self.patch(set, patch).await
    }

    /// Returns the original as it was copied.
    async fn copy(&self, request: &CopyRequest) -> Result<Value, Error> {
        let Seen { kind, key, .. } = &request.source;
        let source = self.cluster.get(kind, key).await?.ok_or(Error::NotFound)?;
        let mut copies = Vec::new();
        for name in request.candidates.iter().cloned().chain([content::new_name(request, &source)]).unique() {
            let Some(copy) = self.cluster.get(kind, &key.sibling(&name)).await? else { continue };
            if CopyRecord::of(&copy).is_none() {
                return Err(Error::Refused(format!("{} exists, and is not Laneway's", copy.id())));
            }
            self.store.learn(kind, &copy.key(), Some(copy.clone()));
            copies.push(copy);
        }
        let copy = match content::copy(request, &source, &copies) {
            Copying::Create(object) => self.fenced()?.create(&object).await?,
            Copying::Patch(name, patch) => self.fenced()?.patch(kind, &key.sibling(&name), &patch).await?,
        };
        self.store.learn(kind, &copy.key(), Some(copy));
        Ok(source)
    }

    async fn revert(&self, seen: &Seen, set: &Key, renames: &Renames) -> Result<Value, Error> {
        let mut template = self.template_of(set, renames).await?;
        template.remove(&["metadata", "labels", names::HASH]);
        self.rewrite(seen, &Rewrite::Revert(template)).await
    }

    async fn rewrite(&self, seen: &Seen, rewrite: &Rewrite) -> Result<Value, Error> {
        let before = self.cluster.get(&seen.kind, &seen.key).await?.ok_or(Error::NotFound)?;
        if Seen::of(&before) != *seen {
            return Err(Error::Conflict);
        }
        let mut after = before.clone();
        rewrite.apply(&mut after);
        replace_unowned(self, &before, after).await
    }
}

/// Whether an object was generated, and under which ConfigMap.
fn maker(object: &Value) -> (Option<&str>, &Value) {
    (object.label(names::GENERATED), &object["metadata"]["ownerReferences"][0]["name"])
}

/// Whether `theirs` is a generated object that a restore has left without its owner.
fn is_restored(ours: &Value, theirs: &Value) -> bool {
    let (label, owner) = maker(theirs);
    label.is_some() && label == ours.label(names::GENERATED) && owner.is_null()
}

/// A JSON patch, so that what `value` lacks is removed.
fn replacing(version: &str, path: &str, value: &Value) -> Value {
    json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
        {"op": "add", "path": path, "value": value},
    ])
}

fn blocker(id: &ObjectId, error: &Error) -> Blocker {
    const ALLOW: &str = "; allow it, as the roles of `laneway install` do";
    let (reason, remedy) = match error {
        Error::Forbidden(status) if own_refusal_says(status, "exceeded quota") => {
            (StallReason::OverQuota, "; raise that ResourceQuota")
        }
        // Admission answers 403 too, and no role would help there.
        Error::Forbidden(status) if own_refusal_says(status, "cannot ") => (StallReason::Forbidden, ALLOW),
        Error::Unauthorized(_) => (StallReason::Forbidden, ALLOW),
        Error::Forbidden(_) | Error::Refused(_) => (StallReason::WriteRefused, "; correct what it names"),
        Error::NotFound | Error::Conflict | Error::Unavailable(_) => (StallReason::Retrying, ""),
    };
    Blocker { reason, message: format!("{id} cannot be written: {error}{remedy}") }
}

/// Only an edit's copy is something that a release cannot do without.
fn copy_blocker(request: &CopyRequest, id: &ObjectId, error: &Error) -> Blocker {
    let Blocker { reason, message } = blocker(id, error);
    let reason = if request.role == Role::Edit { reason } else { StallReason::NotCopied };
    let message = message.replacen("cannot be written", "cannot be copied", 1);
    Blocker { reason, message: format!("{message}, or set `configTracking: None`") }
}

/// Whether a 403 is in the API server's own words, and has these among them. A webhook's has no details, and an
/// admission policy's has causes. A missing right and a full quota differ in nothing but their text.
fn own_refusal_says(status: &Status, words: &str) -> bool {
    status.details.as_ref().is_some_and(|details| details.causes.is_empty()) && status.message.contains(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_by_admission_is_no_missing_right_whatever_its_words() {
        let own = json!({"name": "shop", "kind": "services"});
        let of_policy = json!({"name": "shop", "kind": "services", "causes": [{"message": "cannot be public"}]});
        let cases = [
            (r#"User "laneway" cannot create resource "services""#, &own, StallReason::Forbidden),
            ("exceeded quota: tight, requested: services=1", &own, StallReason::OverQuota),
            ("failed quota: tight: must specify limits.cpu", &own, StallReason::WriteRefused),
            ("ValidatingAdmissionPolicy 'a' denied request: cannot be public", &of_policy, StallReason::WriteRefused),
            (r#"admission webhook "a" denied the request: cannot be public"#, &Value::Null, StallReason::WriteRefused),
        ];
        for (message, details, expected) in cases {
            let status = serde_json::from_value(json!({"code": 403, "message": message, "details": details})).unwrap();
            let blocker = blocker(&ObjectId::new("Service", &Key::new("a", "shop")), &kube::Error::Api(status).into());
            assert!(blocker.reason == expected && blocker.message.contains(message), "{blocker:?}");
        }
    }
}
