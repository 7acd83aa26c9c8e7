//! What people are told of a change in a release's status.

use laneway_api::{
    notification::Occasion,
    rollout::{Pause, Step},
    status::{Outcome, Phase, ReleaseStatus},
};
use serde::Serialize;

use crate::intent::Intent;

/// Its JSON is the body of a generic webhook, and so a stable interface.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Notice {
    pub event: Occasion,
    pub namespace: String,
    pub rollout: String,
    pub revision: String,
    pub images: Vec<String>,
    pub reason: String,
}

pub fn between(intent: &Intent, before: &ReleaseStatus, after: &ReleaseStatus) -> Vec<Notice> {
    let Some(release) = &after.release else { return Vec::new() };
    let earlier = before.release.as_ref().filter(|earlier| earlier.started_at == release.started_at);
    let waits = |status: &ReleaseStatus| {
        let release = status.release.as_ref()?;
        let at_gate =
            matches!(intent.steps.get(release.passed_steps as usize), Some(Step::Pause(Pause { duration: None })));
        let asks = status.phase == Phase::Paused
            && !release.paused
            && (at_gate || release.held.is_some() || release.doubt.is_some());
        (asks || status.phase == Phase::Blocked).then_some((status.phase, status.step))
    };
    let ending = release.ending.as_ref().filter(|_| earlier.is_none_or(|earlier| earlier.ending.is_none()));
    let occasions = [
        earlier.is_none().then_some((Occasion::Started, &after.message)),
        waits(after).filter(|now| waits(before) != Some(*now)).map(|_| (Occasion::Waiting, &after.message)),
        ending.map(|ending| {
            (if ending.result == Outcome::Promoted { Occasion::Promoted } else { Occasion::Aborted }, &ending.reason)
        }),
    ];
    let notice = |(event, reason): (Occasion, &String)| Notice {
        event,
        namespace: intent.key.namespace.clone(),
        rollout: intent.key.name.clone(),
        revision: release.revision.clone(),
        images: after
            .members
            .iter()
            .flat_map(|member| &member.canary)
            .flat_map(|canary| canary.images.clone())
            .collect(),
        reason: reason.clone(),
    };
    occasions.into_iter().flatten().map(notice).collect()
}
