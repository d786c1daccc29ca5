//! The seam between whoever fetches records and the runtime that handles them.

use std::sync::Arc;

use crate::words::credit::Account;
use crate::words::run::Run;
use crate::words::topic::{Position, TopicPartition};

/// What a fetcher tells of one partition, in the order of its log.
pub(crate) enum Fetched {
    /// The next records, charged to the feed's account.
    Run(Run),
    /// The log holds no more records below this offset.
    Advanced(i64),
    /// Retention deleted these offsets before they were read.
    Gap(std::ops::Range<i64>),
    /// The log was truncated or made again, and goes on from this offset. The fetcher has
    /// stopped the partition, since what was read beyond that offset is void.
    Rewound(i64),
}

/// Where one partition's records go, and how many may go there.
pub(crate) struct Feed {
    /// A fetcher delivers no more than this has credit for.
    pub account: Arc<Account>,
    /// Whether records are held until they are due, so that credit will not come back soon.
    pub waits: bool,
    /// Never blocks.
    pub deliver: Box<dyn Fn(Fetched) + Send>,
}

/// Fetches the partitions that it is told to. It knows nothing of groups or commits.
pub(crate) trait Fetcher: Send + Sync {
    /// Starts a partition, or moves one that is running. `None` is its earliest record.
    fn start(&self, partition: TopicPartition, from: Option<Position>, feed: Feed);

    fn stop(&self, partition: &TopicPartition);
}
