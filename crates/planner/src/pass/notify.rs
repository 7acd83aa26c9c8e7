//! Notifications wait in the status, so that a restart loses none. Each receiver gets its own in order.

use laneway_api::{digest::digest, notification::Unsent, span::Span};

use super::Pass;
use crate::{
    checks::{Probe, Probed},
    notices,
};

/// After this, a notice would mislead more than it tells.
const TIMEOUT: Span = Span::seconds(3600);
/// The longest that a receiver which is down can delay a deletion.
const TIMEOUT_IN_DELETION: Span = Span::seconds(15);
/// Over all receivers. With more, the oldest go.
const MOST_UNSENT: usize = 32;

/// The notifications that are still to be delivered, with those that this pass adds.
pub fn queue(pass: &Pass) -> Vec<Unsent> {
    let mut queue = pass.status.unsent.clone();
    queue.retain(|unsent| !is_done(pass, unsent));
    for notice in notices::between(pass.intent, pass.recorded, &pass.status) {
        for (to, receiver) in (0..).zip(&pass.intent.notifications) {
            if receiver.events.is_empty() || receiver.events.contains(&notice.event) {
                let id = digest(&(to, pass.clock.now, &notice));
                queue.push(Unsent { id, to, at: pass.clock.now, notice: notice.clone() });
            }
        }
    }
    queue.split_off(queue.len().saturating_sub(MOST_UNSENT))
}

fn is_done(Pass { intent, observed, clock, .. }: &Pass, unsent: &Unsent) -> bool {
    let has_result = observed.measurements.get(&unsent.id).is_some_and(|(_, result)| result.is_some());
    // A spec that cannot be read may have lost its receivers only for now.
    let is_unwanted = unsent.to as usize >= intent.notifications.len() && observed.blocker.is_none();
    has_result || is_unwanted || intent.deleting && clock.is_due(TIMEOUT_IN_DELETION.after(unsent.at))
}

/// Sends each receiver its oldest notification, unless that is on its way.
pub fn deliveries(pass: &Pass) -> Vec<Probe> {
    let mut probes = Vec::new();
    for (index, receiver) in (0..).zip(&pass.intent.notifications) {
        let Some(oldest) = pass.status.unsent.iter().find(|unsent| unsent.to == index) else { continue };
        if !pass.observed.measurements.contains_key(&oldest.id) {
            let deadline = TIMEOUT.after(oldest.at);
            let subject = Probed::Notice { to: receiver.clone(), notice: oldest.notice.clone(), deadline };
            probes.push(Probe { id: oldest.id.clone(), serial: 0, subject });
        }
    }
    probes
}
