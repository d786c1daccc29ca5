//! Share groups: a [`Worker`] acquires records, keeps their locks, and tells the verdicts on them.

mod answers;
mod group;
mod haul;
pub(crate) mod leases;
pub(crate) mod machine;
mod membership;
mod requests;
mod worker;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use group::{ShareGroup, Terms};
pub use worker::Worker;

use crate::batch::Chunk;
use crate::error::Error;

/// Names one lease: offsets of one partition that were acquired together, and are locked
/// until the same time. A worker never uses an id twice.
pub type LeaseId = u64;

/// A topic's name and a partition's number.
pub type Partition = (Arc<str>, i32);

/// What becomes of acquired offsets. The numbers are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// They hold no record.
    Gap = 0,
    /// They are done.
    Accept = 1,
    /// They may be delivered again, unless this was their last delivery.
    Release = 2,
    /// They are dropped.
    Reject = 3,
}

/// How much to acquire, counting what is being asked for already.
#[derive(Clone, Copy, Debug, Default)]
pub struct Appetite {
    /// With none, only acknowledgements are sent.
    pub records: usize,
    /// One batch is acquired even if it is larger.
    pub bytes: usize,
    /// Whether to keep to `records`. It costs the broker far less to give whole batches.
    pub is_exact: bool,
    /// Whether verdicts are coming quickly, and must not wait long behind a fetch.
    pub is_brisk: bool,
}

/// A new lease. Each of its records must get a verdict, or it is renewed for ever.
pub struct Acquired {
    /// Its id.
    pub lease: LeaseId,
    /// Where its records are from.
    pub partition: Partition,
    /// How often they have been delivered, this time included.
    pub deliveries: u32,
    /// The broker keeps the lock at least until then.
    pub deadline: Instant,
    /// Its records by rising offset, or why they cannot be read.
    pub records: Result<Vec<Chunk>, Error>,
}

/// What a [`Worker`] tells.
pub enum ShareEvent {
    /// All the partitions that it is assigned now. Leases outlive an assignment.
    Assigned(Vec<Partition>),
    /// There are new records.
    Acquired(Acquired),
    /// The lease has this deadline now.
    Renewed(LeaseId, Instant),
    /// The broker has confirmed verdicts.
    Confirmed {
        /// The lease that they were for.
        lease: LeaseId,
        /// How many offsets they ended for good.
        finished: u64,
        /// Whether they were its last.
        is_over: bool,
    },
    /// The lease is over, and whatever was not confirmed will be delivered again.
    Lost(LeaseId, Loss),
    /// The group's settings have changed.
    Terms(Terms),
    /// The group refuses this member, and trying again will not help.
    Failed(Error),
}

/// Why a lock is no longer ours.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Loss {
    /// Its time is up.
    #[error("it was not renewed within {0:?}")]
    Expired(Duration),
    /// Likewise, and it could not have been renewed.
    #[error(
        "it lasts {0:?} and cannot be renewed: that needs Kafka 4.2 and `share.renew.acknowledge.enable` on the group"
    )]
    Unrenewable(Duration),
    /// Locks live in the leader's memory.
    #[error("the partition has another leader")]
    Moved,
    /// The broker gave the records out again.
    #[error("its records were delivered again")]
    Redelivered,
    /// A request about it failed.
    #[error(transparent)]
    Failed(Error),
}
