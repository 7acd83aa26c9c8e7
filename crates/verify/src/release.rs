//! Steering the Rollout or lane of a run, as a user would.

use std::time::Duration;

use laneway_api::{
    API_VERSION,
    command::Verb,
    json::Json,
    kind::Kind,
    meta::Key,
    status::{Phase, ReleaseStatus},
};
use laneway_kubernetes::{ClusterError, view};
use laneway_planner::stall::StallReason;
use serde_json::{Value, json};

use crate::{
    poll::poll,
    report::{Checked, Outcome},
    scratch::Scratch,
};

pub struct Release<'a> {
    scratch: &'a Scratch,
    kind: Kind,
    key: Key,
    /// How long one wait may take.
    patience: Duration,
}

impl<'a> Release<'a> {
    /// Creates it, and waits until it is at rest.
    pub async fn create(scratch: &'a Scratch, kind: Kind, spec: Value, patience: Duration) -> Checked<Self> {
        let key = scratch.key(&kind.name.to_lowercase());
        let object =
            json!({"apiVersion": API_VERSION, "kind": kind.name, "metadata": {"name": key.name}, "spec": spec});
        match scratch.create(object).await {
            Err(ClusterError::Refused(why)) => return Err(Outcome::Unsupported.because(cause(&why))),
            created => created?,
        };
        let release = Self { scratch, kind, key, patience };
        release.reach(Phase::Healthy).await?;
        Ok(release)
    }

    /// Replaces the steps, which starts them again. `routing` is merged into `trafficRouting`.
    pub async fn set_steps(&self, mut steps: Vec<Value>, routing: Value) -> Checked<()> {
        steps.push(json!({"pause": {}}));
        let mut spec = json!({"steps": steps, "trafficRouting": {"managedRoutes": null, "sticky": null}});
        for (field, value) in routing.as_object().into_iter().flatten() {
            spec.put(&["trafficRouting", field], value.clone());
        }
        self.scratch.cluster.patch(&self.kind, &self.key, &json!({"spec": spec})).await?;
        Ok(())
    }

    /// The same, and waits until Laneway takes the steps to be in force.
    pub async fn take_steps(&self, steps: Vec<Value>, routing: Value) -> Checked<()> {
        self.set_steps(steps, routing).await?;
        self.reach(Phase::Paused).await
    }

    pub async fn command(&self, action: Verb) -> Checked<()> {
        let status = self.wait("a status", |_| true).await?;
        let target = json!({"kind": self.kind.name, "name": self.key.name});
        let spec = json!({"targetRef": target, "action": action, "revision": status.revision_for(action, false)});
        let metadata = json!({"name": self.scratch.name(&action.to_string())});
        let command =
            json!({"apiVersion": API_VERSION, "kind": Kind::COMMAND.name, "metadata": metadata, "spec": spec});
        self.scratch.create(command).await?;
        Ok(())
    }

    pub async fn reach(&self, phase: Phase) -> Checked<()> {
        self.wait(&format!("the phase {phase}"), |status| status.phase == phase).await.map(drop)
    }

    /// Waits for a status of the present spec. It ends early if Laneway or the router refuses that spec.
    pub async fn wait(&self, what: &str, holds: impl Fn(&ReleaseStatus) -> bool) -> Checked<ReleaseStatus> {
        let is_done = |(status, is_current): &(ReleaseStatus, bool)| *is_current && holds(status);
        let seen = poll(self.patience, async || self.status().await, is_done).await?;
        if is_done(&seen) {
            return Ok(seen.0);
        }
        let said = if seen.0.message.is_empty() { "no controller has answered" } else { &seen.0.message };
        Err(Outcome::Failed.because(format!("waited in vain for {what}: {said}")))
    }

    /// The status, and whether it is of the present spec.
    async fn status(&self) -> Checked<(ReleaseStatus, bool)> {
        let object = self.scratch.cluster.get(&self.kind, &self.key).await?.unwrap_or_default();
        let status: ReleaseStatus = view(&object["status"]);
        let is_current = Some(status.observed_generation) == object.generation();
        let is_stalled = |reason: StallReason| status.conditions.iter().any(|own| own.reason == reason.to_string());
        if is_current && is_stalled(StallReason::RouteRefused) {
            return Err(Outcome::Failed.because(cause(&status.message)));
        }
        if is_current && is_stalled(StallReason::Unsupported) {
            return Err(Outcome::Unsupported.because(cause(&status.message)));
        }
        Ok((status, is_current))
    }

    pub async fn delete(self) -> Checked<()> {
        self.scratch.cluster.delete(&self.kind, &self.key, None).await?;
        if self.scratch.await_removal(&self.kind, &self.key, self.patience).await? {
            return Ok(());
        }
        Err(Outcome::Failed.because(format!("{} {} was not removed", self.kind, self.key)))
    }
}

/// A refusal without its field and its remedy, which concern the run's own Rollout.
fn cause(refusal: &str) -> &str {
    let without_remedy = refusal.rsplit_once("; ").map_or(refusal, |(rest, _)| rest);
    without_remedy
        .split_once("spec.")
        .and_then(|(_, rest)| rest.split_once(": "))
        .map_or(without_remedy, |(_, rest)| rest)
}
