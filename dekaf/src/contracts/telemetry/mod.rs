//! Tells what a handler logs which record it is about, and makes its calls into spans.
//!
//! A span for each call costs more than a quick call does. So dekaf's own logger takes none, and
//! reads the record's place from the task instead.

#[cfg(feature = "otel")]
pub(crate) mod otel;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use tracing::{Level, Span};

use crate::words::record::Record;
use crate::words::topic::TopicPartition;

/// The target of the calls' spans.
pub(crate) const CALLS: &str = "dekaf::call";

tokio::task_local! {
    pub(crate) static PLACE: Arc<Place>;
}

/// The record that is being handled, or the first of the batch.
pub(crate) struct Place {
    consumer: Arc<str>,
    partition: TopicPartition,
    pub offset: AtomicI64,
}

impl Place {
    pub(crate) fn of(consumer: &Arc<str>, record: Record<'_>) -> Arc<Self> {
        let (consumer, partition) = (consumer.clone(), record.source().clone());
        Arc::new(Self { consumer, partition, offset: record.offset().into() })
    }
}

/// As the fields of a span would be.
impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (TopicPartition { topic, partition }, offset) =
            (&self.partition, self.offset.load(Ordering::Relaxed));
        write!(
            f,
            "consumer={:?} topic={topic:?} partition={partition} offset={offset}",
            self.consumer
        )
    }
}

pub(crate) fn are_spans_wanted() -> bool {
    tracing::span_enabled!(target: CALLS, Level::ERROR)
}

/// Its level is the highest, so that whatever is logged at all has its fields.
pub(crate) fn span(consumer: &str, record: Record<'_>) -> Span {
    let (topic, partition, offset) = (record.topic(), record.partition(), record.offset());
    tracing::error_span!(target: CALLS, parent: None, "call", consumer, topic, partition, offset)
}
