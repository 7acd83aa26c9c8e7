//! What people are told of a change in a release's status.

use laneway_api::{
    notification::{Notice, Occasion},
    rollout::{Pause, Step},
    status::{Outcome, Phase, ReleaseStatus},
};

use crate::intent::Intent;

pub fn between(intent: &Intent, before: &ReleaseStatus, after: &ReleaseStatus) -> Vec<Notice> {
    let notice = |revision: &String, (event, reason): (Occasion, &String)| Notice {
        event,
        namespace: intent.key.namespace.clone(),
        rollout: intent.key.name.clone(),
        revision: revision.clone(),
        images: after.members.iter().flat_map(|member| &member.canary).flat_map(|one| one.images.clone()).collect(),
        reason: reason.clone(),
    };
    let Some(release) = &after.release else {
        // A new Rollout is often blocked for a moment, while the objects that it names arrive.
        let is_news = after.phase != before.phase && before.stable_revision.is_some();
        let revision = after.pending.as_ref().map(|pending| &pending.revision).or(after.stable_revision.as_ref());
        let revision = revision.filter(|_| is_news && matches!(after.phase, Phase::Blocked | Phase::Paused));
        return Vec::from_iter(revision.map(|revision| notice(revision, (Occasion::Waiting, &after.message))));
    };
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
        (release.withdrawal.as_ref())
            .filter(|withdrawal| before.withdrawal().is_none_or(|earlier| earlier.at != withdrawal.at))
            .map(|_| (Occasion::Withdrawn, &after.message)),
        ending.map(|ending| {
            (if ending.result == Outcome::Promoted { Occasion::Promoted } else { Occasion::Aborted }, &ending.reason)
        }),
    ];
    occasions.into_iter().flatten().map(|occasion| notice(&release.revision, occasion)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_that_cannot_start_is_told_of_once() {
        let spec = serde_json::json!({"workloadRef": {"name": "a"}});
        let rollout =
            serde_json::json!({"apiVersion": "a", "kind": "Rollout", "metadata": {"name": "a"}, "spec": spec});
        let intent = Intent::of(&serde_json::from_value(rollout).unwrap());
        let status = |phase| ReleaseStatus { phase, stable_revision: Some("v1".into()), ..ReleaseStatus::default() };
        let told =
            |before| Vec::from_iter(between(&intent, &before, &status(Phase::Blocked)).iter().map(|one| one.event));
        assert_eq!(told(status(Phase::Healthy)), [Occasion::Waiting]);
        assert_eq!(told(status(Phase::Blocked)), []);
        assert_eq!(told(ReleaseStatus::default()), []);
    }
}
