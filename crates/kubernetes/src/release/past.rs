//! What outlives a Rollout's status: labels on the Deployment, and stable's template in the ConfigMap.
//!
//! A backup keeps both, and the ConfigMap also outlives the Deployment.

use jiff::{SignedDuration, Timestamp};
use laneway_api::{json::Json, kind::Kind, status::Revision};
use laneway_planner::{intent::joint_revision, observed::Past};
use serde_json::{Value, json};

use super::{
    ReleaseView,
    deployment::{Deployment, DeploymentView, ReplicaSet, as_controller, pod_labels},
    selects_pods,
};
use crate::{
    names,
    write::{Seen, Write},
};

/// The ConfigMap's entry for the release object's last spec that could be read.
pub const SPEC: &str = "spec";
/// The ConfigMap's entries for stable: its revision, and its ReplicaSet's name and template.
pub const STABLE_REVISION: &str = "stableRevision";
pub const STABLE_SET: &str = "stableReplicaSet";

/// An update this shortly before a Rollout was made is taken to have come with it, as in one `helm upgrade`.
const SAME_CHANGE: SignedDuration = SignedDuration::from_mins(5);

fn created(object: &Value) -> Option<Timestamp> {
    object["metadata"]["creationTimestamp"].text().parse().ok()
}

/// Stable's ReplicaSet as the ConfigMap keeps it, if this Deployment could own it.
pub fn kept_stable(config_map: &Value, deployment: &Value) -> Option<Value> {
    let set: Value = serde_json::from_str(config_map["data"][STABLE_SET].as_str()?).ok()?;
    selects_pods(deployment, &pod_labels(&set)).then_some(set)
}

/// The merge patch that lets go of a Deployment. One that stays held keeps its past, for the next Rollout.
pub fn letting_go(deployment: &Value) -> Value {
    let mut patch = json!({"metadata": {"labels": {names::MANAGED: null}}});
    if deployment["spec"]["paused"] == true && deployment.label(names::HELD).is_some() {
        patch.put(&["metadata", "annotations", names::NOTE], names::LEFT_PAUSED);
    } else {
        names::PAST.iter().for_each(|label| patch.put(&["metadata", "labels", label], Value::Null));
    }
    patch
}

impl<'a> ReleaseView<'a> {
    /// The revision that is known to be stable: by the status, or else by the Deployment's label.
    pub(super) fn known_stable<'f>(&self, workload: &'f DeploymentView) -> Option<&'f str>
    where
        'a: 'f,
    {
        let recorded = self.member(workload).and_then(|member| member.stable.as_ref());
        let labelled = || workload.deployment.as_ref()?.object.label(names::STABLE);
        recorded.map(|revision| revision.name.as_str()).or_else(labelled)
    }

    /// The ReplicaSet that the Deployment's own rolling update is replacing, while it can still take the traffic.
    pub(super) fn being_replaced<'f>(&self, workload: &'f DeploymentView) -> Option<&'f ReplicaSet> {
        let deployment = workload.deployment.as_ref().filter(|one| !one.paused && !one.recreates())?;
        let is_new = |set: &&ReplicaSet| set.revision.name == deployment.desired.name;
        let new_pods: u32 = workload.own.iter().filter(is_new).map(|set| set.available).sum();
        let old =
            workload.own.iter().filter(|set| !is_new(set) && set.available > 0).max_by_key(|set| set.available)?;
        let is_stable = self.known_stable(workload).is_none_or(|stable| stable == old.revision.name);
        let is_enough = old.available >= deployment.replicas.div_ceil(2).min(new_pods);
        (is_stable && is_enough).then_some(old)
    }

    /// `running` is what the Deployment's pods run, unless that is a mixture.
    pub(super) fn past(&self, workload: &DeploymentView, deployment: &Deployment, running: Option<&Revision>) -> Past {
        let label = |name: &str| deployment.object.label(name);
        let revision = |label: Option<&str>| Some(workload.set_of(label?)?.revision.clone());
        let running = running.unwrap_or(&deployment.desired);
        let replaced = match label(names::STABLE) {
            Some(_) => revision(label(names::STABLE)).filter(|stable| stable.name != running.name),
            None if label(names::MANAGED).is_none() => self.replaced_with_the_rollout(workload, running),
            None => None,
        };
        Past {
            unchecked: replaced.is_some() || label(names::UNCHECKED).is_some(),
            previous: replaced.or_else(|| revision(label(names::PREVIOUS))),
            aborted: label(names::ABORTED) == Some(&deployment.desired.name),
        }
    }

    /// What ran before an update that came with the Rollout, and was too far along to be held.
    fn replaced_with_the_rollout(&self, workload: &DeploymentView, running: &Revision) -> Option<Revision> {
        let new = workload.set_of(&running.name);
        let older = workload.sets().filter(|set| set.revision.name != running.name);
        let older = older.filter(|set| set.wanted > 0 || new.is_none_or(|new| set.number() < new.number()));
        let old = older.max_by_key(|set| set.number())?;
        let began = new.and_then(|set| created(&set.object));
        let adopted = created(&self.release_object.object)?;
        let is_recent = began.is_none_or(|began| adopted.duration_since(began) < SAME_CHANGE);
        let is_replaced = new.is_none_or(|new| old.number() < new.number());
        (is_replaced && (is_recent || old.wanted > 0)).then(|| old.revision.clone())
    }

    /// Labels the Deployment as this Rollout's, with what the status knows of it.
    pub(super) fn label(&self, workload: &DeploymentView, deployment: &Deployment) -> Option<Write> {
        let mut labels = vec![(names::MANAGED, Some(self.release_object.intent.key.name.as_str()))];
        if let Some(member) = self.own_member(workload)
            && let Some(stable) = &member.stable
        {
            // Deleting the Rollout finds nothing against the revision, so the next Rollout may release it.
            let is_verdict = !self.release_object.intent.deleting || deployment.object.label(names::ABORTED).is_some();
            let is_aborted = is_verdict && self.is_asking_for_aborted() && deployment.desired.name != stable.name;
            labels.extend([
                (names::STABLE, Some(stable.name.as_str())),
                (names::PREVIOUS, member.previous.as_ref().map(|previous| previous.name.as_str())),
                (names::ABORTED, is_aborted.then_some(deployment.desired.name.as_str())),
                (names::UNCHECKED, member.unchecked.then_some("true")),
            ]);
        }
        if labels.iter().all(|(name, value)| deployment.object.label(name) == *value) {
            return None;
        }
        let mut patch = json!({"metadata": {"labels": Value::from_iter(labels)}});
        if deployment.object["metadata"]["annotations"].get(names::NOTE).is_some() {
            patch.put(&["metadata", "annotations", names::NOTE], Value::Null);
        }
        Some(Write::patch(&deployment.object, patch))
    }

    fn is_asking_for_aborted(&self) -> bool {
        let desired = |name: &str| Some(self.workload(name)?.deployment.as_ref()?.desired.name.as_str());
        let asked = joint_revision(self.status.members.iter().map(|member| desired(&member.name)));
        self.status.aborted.as_ref().is_some_and(|aborted| Some(&aborted.revision) == asked.as_ref())
    }

    /// The release object's spec as JSON, if it can be read.
    pub(super) fn sound_spec(&self) -> Option<String> {
        self.release_object.problems.is_empty().then(|| self.release_object.object["spec"].to_string())
    }

    pub(super) fn keep_spec(&self, workload: &DeploymentView) -> Option<Write> {
        let config_map = workload.config_map.as_ref()?;
        let spec = self.sound_spec()?;
        (config_map["data"][SPEC] != spec).then(|| Write::patch(config_map, json!({"data": {SPEC: spec}})))
    }

    /// Whether stable's template is in its ReplicaSet alone, and no longer in the Deployment.
    pub(super) fn needs_stable_kept(&self, workload: &DeploymentView) -> bool {
        let is_released = !self.release_object.intent.deleting && self.spec(workload).is_some();
        let Some(stable) = self.known_stable(workload).filter(|_| is_released) else { return false };
        workload.deployment.as_ref().is_none_or(|deployment| deployment.desired.name != stable)
    }

    pub(super) fn keep_stable(&self, workload: &DeploymentView) -> Option<Write> {
        let stable = self.known_stable(workload).filter(|_| self.needs_stable_kept(workload))?;
        let set = workload.set_of(stable)?;
        if workload.config_map.as_ref().is_some_and(|config_map| config_map["data"][STABLE_REVISION] == stable) {
            return None;
        }
        Some(self.with_config_map(workload, |config_map| Write::KeepStable {
            config_map: Seen::of(config_map),
            set: set.object.key(),
        }))
    }

    /// Makes stable's ReplicaSet again, after it was deleted by hand or with its Deployment, or left out of a backup.
    pub(super) fn recreate_stable(&self, workload: &DeploymentView, deployment: &Deployment) -> Option<Write> {
        let stable =
            self.known_stable(workload).filter(|_| deployment.is_held() && self.needs_stable_kept(workload))?;
        let config_map =
            workload.config_map.as_ref().filter(|config_map| config_map["data"][STABLE_REVISION] == stable)?;
        let kept = kept_stable(config_map, &deployment.object).filter(|_| workload.set_of(stable).is_none())?;
        let template = &kept["spec"]["template"];
        let spec = &deployment.object["spec"];
        let mut selector = spec["selector"].clone();
        selector.put(&["matchLabels", names::HASH], template["metadata"]["labels"][names::HASH].clone());
        Some(Write::Create(json!({
            "apiVersion": "apps/v1",
            "kind": Kind::REPLICA_SET.name,
            "metadata": {
                "name": kept["metadata"]["name"],
                "namespace": workload.key.namespace,
                "labels": template["metadata"]["labels"],
                "annotations": {names::NUMBER: "1"},
                "ownerReferences": [as_controller(&deployment.object)],
            },
            "spec": {
                "replicas": deployment.replicas,
                "minReadySeconds": spec["minReadySeconds"].as_u64().unwrap_or(0),
                "selector": selector,
                "template": template,
            },
        })))
    }
}
