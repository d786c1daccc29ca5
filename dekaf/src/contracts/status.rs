//! What a running service says of itself.

use std::time::Duration;

use crate::words::topic::TopicPartition;

/// A snapshot of a service, from [`Handle::status`](crate::Handle::status).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Every consumer of the service.
    pub consumers: Vec<ConsumerStatus>,
    /// Whether a shutdown has begun.
    pub shutting_down: bool,
    /// Why only a restart can help, if that is so.
    pub dead: Option<&'static str>,
}

impl Status {
    /// Whether every consumer that should be running has joined its group and has its topics.
    pub fn is_ready(&self) -> bool {
        self.why_unready().is_none()
    }

    pub(crate) fn why_unready(&self) -> Option<String> {
        if self.shutting_down {
            return Some("the service is shutting down".into());
        }
        let starting = self.consumers.iter().find(|consumer| consumer.phase == Phase::Starting)?;
        Some(format!("consumer `{}` waits for Kafka, a topic or its group", starting.name))
    }

    /// Whether a restart would be of no use. A service that waits for Kafka, or is degraded, is live.
    pub fn is_live(&self) -> bool {
        self.dead.is_none()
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
    /// Whether a record is stuck, the breaker is open, it cannot fetch or commit, or `on_failure`
    /// has stopped it.
    pub degraded: bool,
    /// Whether its breaker is open.
    pub breaker_open: bool,
    /// What happens to a record that keeps failing, in a sentence.
    pub failure_path: String,
    /// The partitions that it owns, those of retry topics included.
    pub partitions: Vec<PartitionStatus>,
    /// What it has done since the process began.
    pub counts: Counts,
}

impl ConsumerStatus {
    /// How many offsets its sources' partitions are behind, as far as that is known.
    pub fn lag(&self) -> u64 {
        self.partitions.iter().filter(|it| !it.is_retry).filter_map(|it| it.lag).sum()
    }

    /// Likewise for its retry topics, whose records may not be due yet.
    pub fn retry_lag(&self) -> u64 {
        self.partitions.iter().filter(|it| it.is_retry).filter_map(|it| it.lag).sum()
    }

    /// For how long a partition's oldest unfinished record has been that, at most.
    pub fn oldest_age(&self) -> Duration {
        let ages = self.partitions.iter().filter_map(|it| Some(it.blocker.as_ref()?.age));
        ages.max().unwrap_or_default()
    }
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
    /// Finishing what it has begun, before it leaves its group.
    Stopping,
    /// Out of its group: never started, or stopped by the handle, `on_failure` or a shutdown.
    Stopped,
}

/// How far a consumer has come in one partition.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// The partition.
    pub partition: TopicPartition,
    /// Every record below this offset has finished. It is what the next commit will store, or
    /// what the last transaction did. In a share group only the broker knows that, and this is 0.
    pub finished_below: i64,
    /// Whether it is of a retry topic.
    pub is_retry: bool,
    /// How many offsets lay between that and the end when Kafka last said where that is.
    pub lag: Option<u64>,
    /// Its oldest unfinished record, if that has failed or has been the oldest for a second.
    pub blocker: Option<Blocker>,
}

/// The record that keeps a partition's commit where it is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Blocker {
    /// Its offset.
    pub offset: i64,
    /// For how long it has been the oldest.
    pub age: Duration,
    /// How many of its calls have failed.
    pub failures: u32,
    /// Why it has not finished, unless it is running or waits to.
    pub last_error: Option<String>,
}

/// What a consumer has done. Under `transactional`, what an abort makes it do again counts again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Records that the handler accepted, or that were skipped as duplicates.
    pub accepted: u64,
    /// Failures, each of which `on_error` hears of: of calls, and of what they publish.
    pub failures: u64,
    /// Records that have gone to a retry topic.
    pub retried: u64,
    /// Records that have gone to a dead-letter topic.
    pub dead_letters: u64,
    /// Records dropped on purpose.
    pub discarded: u64,
    /// Records whose idempotency key was already completed.
    pub duplicates: u64,
    /// Offsets that retention deleted before they were read.
    pub expired: u64,
    /// Restarts after its Kafka client failed.
    pub restarts: u64,
    /// Assignments and revocations.
    pub rebalances: u64,
    /// Commits or transactions that Kafka stored.
    pub commits: u64,
    /// Commits that failed, and transactions that were aborted.
    pub failed_commits: u64,
}
