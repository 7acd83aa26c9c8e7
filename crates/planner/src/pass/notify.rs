//! Notifications wait in the status, so that a restart loses none. Each receiver gets its own in order.

use laneway_api::{digest::digest, notification::Unsent, span::Span};

use super::Pass;
use crate::{
    checks::{Probe, Probed},
    notices,
};

/// After this, a notice would mislead more than it tells.
const PATIENCE: Span = Span::seconds(3600);
/// A receiver that is down holds a deletion up no longer.
const PATIENCE_IN_DELETION: Span = Span::seconds(15);
/// Over all receivers. With more, the oldest go.
const MOST_UNSENT: usize = 32;

impl Pass<'_> {
    /// Queues what this pass has to tell, and sends each receiver's oldest.
    pub(super) fn notify(&mut self) {
        let mut unsent = std::mem::take(&mut self.status.unsent);
        unsent.retain(|one| !self.is_done_with(one));
        for notice in notices::between(self.intent, self.recorded, &self.status) {
            for (to, receiver) in (0..).zip(&self.intent.notifications) {
                if receiver.events.is_empty() || receiver.events.contains(&notice.event) {
                    let id = digest(&(to, self.now, &notice));
                    unsent.push(Unsent { id, to, at: self.now, notice: notice.clone() });
                }
            }
        }
        unsent.drain(..unsent.len().saturating_sub(MOST_UNSENT));
        for (index, receiver) in (0..).zip(&self.intent.notifications) {
            let Some(oldest) = unsent.iter().find(|one| one.to == index) else { continue };
            if !self.observed.measurements.contains_key(&oldest.id) {
                let deadline = PATIENCE.after(oldest.at);
                let subject = Probed::Notice { to: receiver.clone(), notice: oldest.notice.clone(), deadline };
                self.probes.push(Probe { id: oldest.id.clone(), serial: 0, subject });
            }
        }
        self.status.unsent = unsent;
    }

    fn is_done_with(&mut self, unsent: &Unsent) -> bool {
        let has_result = self.observed.measurements.get(&unsent.id).is_some_and(|(_, result)| result.is_some());
        // A spec that cannot be read may have lost its receivers only for now.
        let is_unwanted = unsent.to as usize >= self.intent.notifications.len() && self.observed.blocker.is_none();
        has_result || is_unwanted || self.intent.deleting && self.is_due(PATIENCE_IN_DELETION.after(unsent.at))
    }
}
