//! The time of this pass, and of the next.

use jiff::Timestamp;

pub struct Clock {
    pub now: Timestamp,
    /// The earliest later time that anything waits for.
    pub wake: Option<Timestamp>,
}

impl Clock {
    /// Whether `time` has come. If not, the planner runs again when it does.
    pub fn is_due(&mut self, time: Timestamp) -> bool {
        self.wake_at(time);
        self.now >= time
    }

    pub fn wake_at(&mut self, time: Timestamp) {
        if self.now < time && self.wake.is_none_or(|wake| time < wake) {
            self.wake = Some(time);
        }
    }
}
