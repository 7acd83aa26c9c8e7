//! Kubernetes Events: one for each turn that a release takes.

use jiff::Timestamp;
use laneway_api::{
    evidence::{CheckState, Finding},
    json::Json,
    kind::Kind,
    status::{Phase, ReleaseStatus},
};
use serde_json::{Value, json};

use crate::{cluster::MANAGER, writer::Writer};

const LONGEST_MESSAGE: usize = 1000;

pub struct Event {
    reason: String,
    message: String,
    warning: bool,
}

pub fn between(before: &ReleaseStatus, after: &ReleaseStatus) -> Vec<Event> {
    let new = after.commands.iter().filter(|command| before.commands.iter().all(|known| known.id != command.id));
    let mut events = Vec::from_iter(new.map(|command| Event {
        reason: if command.applied { "CommandApplied" } else { "CommandRefused" }.to_owned(),
        message: format!("{} by {}: {}", command.action, command.by, command.message),
        warning: !command.applied,
    }));
    if (before.phase, before.step, before.stalled()) != (after.phase, after.step, after.stalled()) {
        let step = after.step.map(|step| format!("step {step}: ")).unwrap_or_default();
        events.push(Event {
            reason: after.stalled().map_or_else(|| after.phase.to_string(), str::to_owned),
            message: format!("{step}{}", after.message),
            warning: after.stalled().is_some() || after.phase == Phase::Aborting,
        });
    }
    let state = |status: &ReleaseStatus| status.withdrawal().map(|withdrawal| withdrawal.retesting);
    let restored_at = |status: &ReleaseStatus| status.release.as_ref()?.restored_at;
    if let Some(retesting) = state(after)
        && state(before) != state(after)
    {
        let message = &after.message;
        events.push(if retesting { Event::normal("Retesting", message) } else { Event::warning("Withdrawn", message) });
    } else if restored_at(after) > restored_at(before) {
        events.push(Event::normal("Restored", "the retest is over, and the canary has the step's traffic again"));
    }
    let without_data = |state: &&CheckState| state.latest == Some(Finding::NoData);
    for state in after.checks().iter().filter(without_data) {
        if before.checks().iter().filter(without_data).all(|old| old.id != state.id) {
            events.push(Event::warning("NoData", &format!("{} has no data: {}", state.name, state.message)));
        }
    }
    events
}

impl Event {
    fn normal(reason: &str, message: &str) -> Self {
        Self { warning: false, ..Self::warning(reason, message) }
    }

    pub fn warning(reason: &str, message: &str) -> Self {
        Self { reason: reason.to_owned(), message: message.to_owned(), warning: true }
    }

    /// Nothing waits for it, and it is not tried again.
    pub fn post(self, writer: &Writer, about: &Value) {
        let key = about.key();
        let now = Timestamp::now().strftime("%FT%TZ").to_string();
        let stem = key.name[..key.name.floor_char_boundary(50)].trim_end_matches(['.', '-']);
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": format!("{stem}.{:x}", Timestamp::now().as_nanosecond()), "namespace": key.namespace},
            "involvedObject": {
                "apiVersion": about["apiVersion"],
                "kind": about["kind"],
                "name": key.name,
                "namespace": key.namespace,
                "uid": about["metadata"]["uid"],
            },
            "type": if self.warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": self.message[..self.message.floor_char_boundary(LONGEST_MESSAGE)],
            "source": {"component": MANAGER},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let writer = writer.clone();
        tokio::spawn(async move {
            let posted = async { writer.fenced()?.create(&event).await }.await;
            writer.metrics.wrote(&Kind::EVENT, posted.as_ref().err());
        });
    }
}
