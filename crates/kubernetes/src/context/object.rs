//! The Rollout or RolloutLane object itself.

use laneway_api::{
    decode::decode,
    json::Json,
    problem::Problem,
    rollout::{self, MemberSpec, Rollout},
};
use laneway_manifest::as_declared;
use laneway_planner::intent::Intent;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{names::FINALIZER, store::member_specs, write::Write};

pub struct ReleaseObject {
    pub object: Value,
    /// If the spec cannot be read, the last that could. At rest it is one with no steps, enough to hold the workload.
    pub rollout: Rollout,
    pub intent: Intent,
    /// What is wrong with the object, taken alone.
    pub problems: Vec<Problem>,
}

/// The Deployments that a release object names, whatever else is wrong with it.
pub fn workloads_of(rollout: &Value) -> impl Iterator<Item = &str> {
    member_specs(rollout).map(|member| &member["workloadRef"]).filter_map(|reference| {
        let here = reference["namespace"].as_str().is_none_or(|namespace| namespace == rollout.key().namespace);
        let is_deployment = reference["kind"].text_or(rollout::DEPLOYMENT) == rollout::DEPLOYMENT;
        reference["name"].as_str().filter(|_| here && is_deployment)
    })
}

impl ReleaseObject {
    pub fn read(object: Value) -> Option<Self> {
        Self::read_or(object, || None)
    }

    /// `last_spec` gives the spec to go by if the object's own cannot be read.
    pub fn read_or(object: Value, last_spec: impl FnOnce() -> Option<Value>) -> Option<Self> {
        let mut declared = as_declared(object.clone());
        let (rollout, problems) = match decode::<Rollout>(&declared) {
            Ok(rollout) => (rollout.clone(), rollout.spec.problems(&rollout.kind, &object.key().namespace)),
            Err(problems) => {
                let bare = json!({"workloadRef": {"name": workloads_of(&object).next().unwrap_or("unknown")}});
                let rollout = last_spec().into_iter().chain([bare]).find_map(|spec| {
                    declared.put(&["spec"], spec);
                    decode(&as_declared(declared.clone())).ok()
                });
                (rollout?, problems)
            }
        };
        let read = rollout.spec.members();
        let member = |name: &str| {
            let bare = || MemberSpec::deserialize(json!({"workloadRef": {"name": name}})).ok();
            read.iter().find(|member| member.name().as_str() == name).cloned().or_else(bare)
        };
        let intent = Intent {
            members: workloads_of(&object).filter_map(member).collect(),
            deleting: object["metadata"]["deletionTimestamp"].is_string(),
            counts_itself: false,
            ..Intent::of(&rollout)
        };
        Some(Self { object, rollout, intent, problems })
    }

    pub fn with_status(self) -> Rollout {
        Rollout { status: Deserialize::deserialize(&self.object["status"]).ok(), ..self.rollout }
    }

    /// The write that gives it the finalizer, if it needs one.
    pub fn with_finalizer(&self) -> Option<Write> {
        let finalizers = self.finalizers().iter().cloned().chain([json!(FINALIZER)]);
        (!self.intent.deleting && !self.has_finalizer()).then(|| self.set_finalizers(finalizers.collect()))
    }

    pub fn without_finalizer(&self) -> Option<Write> {
        let others = self.finalizers().iter().filter(|finalizer| *finalizer != FINALIZER);
        self.has_finalizer().then(|| self.set_finalizers(others.cloned().collect()))
    }

    fn finalizers(&self) -> &[Value] {
        self.object["metadata"]["finalizers"].items()
    }

    fn has_finalizer(&self) -> bool {
        self.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
    }

    fn set_finalizers(&self, finalizers: Vec<Value>) -> Write {
        Write::patch(&self.object, json!({"metadata": {"finalizers": finalizers}}))
    }
}
