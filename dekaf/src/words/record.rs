use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::headers::Headers;
use super::run::{Contents, Entry, Run};
use super::topic::TopicPartition;

/// Where a record on a retry topic was first read.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub partition: TopicPartition,
    pub offset: i64,
    pub timestamp: i64,
}

/// A record, borrowed for the length of a call.
///
/// On a retry topic, the topic, partition, offset and timestamp are still the source's.
///
/// ```
/// # use dekaf::prelude::*;
/// #[consumer(topics = ["orders"], group = "audit")]
/// async fn audit(record: Record<'_>) {
///     let tenant = record.headers().get_str("tenant");
///     println!("{}[{}]@{} of {tenant:?}", record.topic(), record.partition(), record.offset());
/// }
/// ```
#[derive(Clone, Copy)]
pub struct Record<'r> {
    run: &'r Run,
    entry: &'r Entry,
    origin: Option<&'r Origin>,
    attempt: u32,
}

impl<'r> Record<'r> {
    #[inline]
    pub(crate) fn new(run: &'r Run, entry: &'r Entry) -> Self {
        Self { run, entry, origin: None, attempt: 1 }
    }

    pub(crate) fn with_history(self, origin: Option<&'r Origin>, attempt: u32) -> Self {
        Self { origin, attempt, ..self }
    }

    /// The topic that the record was first read from.
    pub fn topic(&self) -> &'r str {
        self.source().topic()
    }

    /// Its partition in that topic.
    #[inline]
    pub fn partition(&self) -> i32 {
        self.source().partition()
    }

    /// Its offset in that partition.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.origin.map_or(self.entry.offset, |origin| origin.offset)
    }

    /// The time that its producer or the broker gave it, if any.
    pub fn timestamp(&self) -> Option<SystemTime> {
        let millis = u64::try_from(self.timestamp_ms()).ok()?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis))
    }

    /// The key; `None` is null, which differs from empty.
    #[inline]
    pub fn key(&self) -> Option<&'r [u8]> {
        self.run.bytes(self.entry.key)
    }

    /// The value; `None` is a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&'r [u8]> {
        self.run.bytes(self.entry.value)
    }

    /// The headers, in order and with repeats.
    pub fn headers(&self) -> Headers<'r> {
        Headers(self.run.bytes(self.entry.headers).unwrap_or_default())
    }

    /// Which attempt this is, from 1, across in-place retries and retry topics.
    ///
    /// In-place attempts are counted in memory, so a restart or a rebalance forgets them.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// How often a share group has delivered this record, this time included. The broker keeps
    /// no count for a consumer group, where this is always 1.
    pub fn delivery_count(&self) -> u32 {
        self.run.deliveries
    }

    /// A copy that can be kept after the call.
    pub fn detach(&self) -> OwnedRecord {
        let run = Run::single(self.run.partition.clone(), self.contents());
        let run = Arc::new(run.delivered(self.run.deliveries));
        OwnedRecord { run, origin: self.origin.cloned(), attempt: self.attempt }
    }

    #[inline]
    pub(crate) fn source(&self) -> &'r TopicPartition {
        self.origin.map_or(&self.run.partition, |origin| &origin.partition)
    }

    pub(crate) fn timestamp_ms(&self) -> i64 {
        self.origin.map_or(self.entry.timestamp, |origin| origin.timestamp)
    }

    /// The record as it lies in the topic that it was fetched from.
    pub(crate) fn contents(&self) -> Contents<'r> {
        let Entry { offset, timestamp, .. } = *self.entry;
        let (key, value, headers) = (self.key(), self.value(), self.headers().0);
        Contents { offset, timestamp, key, value, headers }
    }
}

/// Locates the record, as `orders[3]@42`.
impl fmt::Display for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.source(), self.offset())
    }
}

/// Locates the record, and never quotes it.
impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Record({self})")
    }
}

/// A record that owns its bytes. Clones share them.
#[derive(Clone)]
pub struct OwnedRecord {
    run: Arc<Run>,
    origin: Option<Origin>,
    attempt: u32,
}

impl OwnedRecord {
    /// The record, with all of its accessors.
    pub fn record(&self) -> Record<'_> {
        Record::new(&self.run, &self.run.entries[0])
            .with_history(self.origin.as_ref(), self.attempt)
    }
}

impl fmt::Debug for OwnedRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.record().fmt(f)
    }
}
