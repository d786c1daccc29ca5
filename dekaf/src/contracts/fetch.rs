//! The seam between whoever fetches records and the runtime that handles them.

use std::sync::Arc;

use crate::words::credit::Account;
use crate::words::run::Run;
use crate::words::topic::{Position, TopicId, TopicPartition};

/// What a fetcher tells of one partition, in the order of its log.
pub(crate) enum Fetched {
    /// The next records, charged to the feed's account.
    Run(Run),
    /// The log holds no more records below this position.
    Advanced(Position),
    /// Retention deleted these offsets before they were read.
    Gap(std::ops::Range<i64>),
    /// The log was truncated or made again, and goes on from here. The fetcher has stopped
    /// the partition, since what was read beyond that is void.
    Rewound(Position),
    /// The topic has another id than the feed's. Nothing is fetched while that is so.
    MadeAgain,
    /// It cannot be fetched, and is tried again from the same place.
    Stalled {
        cause: String,
        /// Whether only the age of the broker or of its log is at fault.
        too_old: bool,
    },
    /// The stall is over.
    Resumed,
}

/// Where one partition's records go, and how many may go there.
pub(crate) struct Feed {
    /// A fetcher delivers no more than this has credit for.
    pub account: Arc<Account>,
    /// Whether records are held until they are due, so that credit will not come back soon.
    pub waits: bool,
    /// The topic that the position refers to.
    pub topic_id: Option<TopicId>,
    /// Never blocks.
    pub deliver: Box<dyn Fn(Fetched) + Send + Sync>,
}

/// Fetches the partitions that it is told to. It knows nothing of groups or commits.
pub(crate) trait Fetcher: Send + Sync {
    /// Starts a partition, or moves one that is running. `None` is its earliest record.
    fn start(&self, partition: TopicPartition, from: Option<Position>, feed: Feed);

    fn stop(&self, partition: &TopicPartition);
}
