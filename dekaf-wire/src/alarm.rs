//! How a machine that has no clock says when to look at it again.

use std::time::Instant;

/// Remembers the earliest time that was asked about and has not come yet.
pub(crate) struct Alarm {
    pub now: Instant,
    pub next: Option<Instant>,
}

impl Alarm {
    pub(crate) fn is_due(&mut self, at: Instant) -> bool {
        if at > self.now {
            self.next = Some(self.next.map_or(at, |next| next.min(at)));
        }
        at <= self.now
    }
}
