//! What hooks and policies are told, and what they answer.

use std::error::Error;
use std::sync::Arc;

use super::outcome::{FailureKind, Fault};
use super::record::{OwnedRecord, Record};
use super::topic::TopicPartition;

/// A failed record, as hooks and policies see it.
///
/// ```
/// # use dekaf::prelude::*;
/// fn worth_keeping(failure: &Failure) -> bool {
///     failure.downcast_ref::<std::num::ParseIntError>().is_none()
/// }
///
/// #[consumer(topics = ["n"], group = "sum", dlq(policy = worth_keeping), on_failure = discard)]
/// async fn add(number: &str) -> anyhow::Result<()> {
///     println!("{}", number.parse::<u64>()?);
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Failure {
    pub(crate) consumer: Arc<str>,
    pub(crate) record: OwnedRecord,
    pub(crate) fault: Fault,
    pub(crate) attempt: u32,
    pub(crate) failures: u32,
    pub(crate) stage: Stage,
    pub(crate) routing_error: Option<crate::words::error::Error>,
}

impl Failure {
    /// The name of the consumer.
    pub fn consumer(&self) -> &str {
        &self.consumer
    }

    /// The record that failed.
    pub fn record(&self) -> Record<'_> {
        self.record.record()
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> FailureKind {
        self.fault.kind()
    }

    /// The error, which displays with its whole chain of causes.
    pub fn error(&self) -> &Fault {
        &self.fault
    }

    /// The first error of type `E` among the causes, also inside an `anyhow::Error`.
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        self.fault.downcast_ref()
    }

    /// Which call of this delivery failed, from 1. Each retry topic begins at 1 again.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// How many calls have failed for this record in all, this one included.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// What failed: the call, or the write of its copy.
    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// Why the copy could not be written, at the stages that write one.
    pub fn routing_error(&self) -> Option<&crate::words::error::Error> {
        self.routing_error.as_ref()
    }
}

/// Where on the failure ladder something went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// In the call.
    Handler,
    /// In writing the record to a retry topic.
    RetryTopic,
    /// In writing the record to the dead-letter topic.
    DeadLetter,
    /// In writing what the call published.
    Publish,
}

/// The last word on a record that no retry topic or dead-letter topic took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Disposition {
    /// Keep it uncommitted and try again, after 1 s doubling to 30 s.
    #[default]
    Retry,
    /// Keep it uncommitted and shut the service down; `run()` returns the error.
    Stop,
    /// Keep it uncommitted and stop only this consumer.
    StopConsumer,
    /// Drop it and move on.
    Discard,
}

/// The partitions that a consumer gained or lost, as `on_assign` and `on_revoke` see them.
#[derive(Clone, Debug)]
pub struct Rebalance {
    pub(crate) consumer: Arc<str>,
    pub(crate) partitions: Vec<TopicPartition>,
    pub(crate) lost: bool,
}

impl Rebalance {
    /// The name of the consumer.
    pub fn consumer(&self) -> &str {
        &self.consumer
    }

    /// The partitions, those of retry topics included.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }

    /// Whether they were taken away without a drain, so that another member may have them.
    pub fn is_lost(&self) -> bool {
        self.lost
    }
}
