//! What a running service says of itself.

use crate::words::topic::TopicPartition;

/// A snapshot of a service, from [`Handle::status`](crate::Handle::status).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Every consumer of the service.
    pub consumers: Vec<ConsumerStatus>,
    /// Whether a shutdown has begun.
    pub shutting_down: bool,
}

impl Status {
    /// Whether every consumer that should be running has joined its group and has its topics.
    pub fn is_ready(&self) -> bool {
        let ready = |consumer: &ConsumerStatus| consumer.phase != Phase::Starting;
        !self.shutting_down && self.consumers.iter().all(ready)
    }

    /// Whether any consumer is degraded. A degraded service is still ready.
    pub fn is_degraded(&self) -> bool {
        self.consumers.iter().any(|consumer| consumer.degraded)
    }

    /// The consumer of this name.
    pub fn consumer(&self, name: &str) -> Option<&ConsumerStatus> {
        self.consumers.iter().find(|consumer| consumer.name == name)
    }
}

/// A snapshot of one consumer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConsumerStatus {
    /// Its name.
    pub name: String,
    /// Its consumer group.
    pub group: String,
    /// What it is doing.
    pub phase: Phase,
    /// Whether a record is stuck or the breaker is open.
    pub degraded: bool,
    /// The partitions that it owns, those of retry topics included.
    pub partitions: Vec<PartitionStatus>,
    /// What it has done since the process began.
    pub counts: Counts,
}

/// What a consumer is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Waiting for the brokers, a topic or its group, or restarting after a failure.
    Starting,
    /// In its group and handling records.
    Running,
    /// In its group, but starting no calls.
    Paused,
    /// Out of its group: never started, stopped by the handle, or stopped by `on_failure`.
    Stopped,
}

/// How far a consumer has come in one partition.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// The partition.
    pub partition: TopicPartition,
    /// Every record below this offset has finished. It is what the next commit will store.
    /// In a share group only the broker knows that, and this is 0.
    pub finished_below: i64,
}

/// What a consumer has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Records that the handler accepted, or that were skipped as duplicates.
    pub accepted: u64,
    /// Calls that failed.
    pub failures: u64,
    /// Copies confirmed in a retry topic.
    pub retried: u64,
    /// Copies confirmed in a dead-letter topic.
    pub dead_letters: u64,
    /// Records dropped on purpose.
    pub discarded: u64,
    /// Records whose idempotency key was already completed.
    pub duplicates: u64,
    /// Offsets that retention deleted before they were read.
    pub expired: u64,
    /// Restarts after its Kafka client failed.
    pub restarts: u64,
}
