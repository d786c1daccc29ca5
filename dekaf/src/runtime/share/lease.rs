//! A lease as its claims see it: until when it holds, and where verdicts on its records go.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use dekaf_wire::share::{LeaseId, Verdict};
use parking_lot::Mutex;

use crate::runtime::claim::{Claim, Ending};
use crate::runtime::consumer::Consumer;
use crate::runtime::item::Fate;
use crate::words::run::Entry;

/// Verdicts that their member has not collected yet. There is at most one for each record held.
pub(super) type Outbox = Arc<Mutex<Vec<(LeaseId, Range<i64>, Verdict)>>>;

pub(in crate::runtime) struct Lease {
    pub(super) id: LeaseId,
    pub(super) deadline: Mutex<Instant>,
    pub(super) outbox: Outbox,
    pub(super) is_last: AtomicBool,
}

impl Lease {
    /// Whether the broker drops whatever is released of it. The group's limit can change.
    pub(super) fn is_last(&self) -> bool {
        self.is_last.load(Ordering::Relaxed)
    }
}

impl Claim {
    /// Passes on the fate of consecutive records, if they are leased.
    pub(in crate::runtime) fn report(&self, records: &[Entry], fate: Fate) {
        let (Some(lease), Some(first), Some(last)) = (&self.lease, records.first(), records.last())
        else {
            return;
        };
        let verdict = match fate {
            Fate::Accepted | Fate::Retried | Fate::DeadLettered => Verdict::Accept,
            Fate::Discarded => Verdict::Reject,
            Fate::Left if self.is(Ending::Leaving) => Verdict::Release,
            // The broker counts a release as a delivery, so it stays locked until the member leaves.
            Fate::Left => return,
        };
        lease.outbox.lock().push((lease.id, first.offset..last.offset + 1, verdict));
    }

    pub(in crate::runtime) fn is_last_delivery(&self) -> bool {
        self.lease.as_ref().is_some_and(|lease| lease.is_last())
    }

    /// For a log line about one of its records that waits.
    pub(in crate::runtime) fn cost_of_waiting(&self) -> &'static str {
        match self.lease {
            Some(_) => " (2,000 offsets after a held record, its partition stalls for all members)",
            None => "",
        }
    }
}

impl Consumer {
    /// After a suspension a worker may wake before its member does, and must start nothing.
    pub(in crate::runtime) fn heed_deadline(&self, claim: &Claim, now: impl FnOnce() -> Instant) {
        if claim.lease.as_ref().is_some_and(|lease| *lease.deadline.lock() <= now()) {
            self.pool.end(claim, Ending::Cancelled);
        }
    }
}
