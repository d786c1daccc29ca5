//! A record to publish, and what the broker says of it.

use std::sync::Arc;

use tokio::sync::SetOnce;

use super::encode::Encode;
use crate::contracts::copy::Outgoing;
use crate::words::error::Error;
use crate::words::headers::Header;
use crate::words::record::{OwnedRecord, Record};
use crate::words::run::{Contents, Run};
use crate::words::text::Escaped;
use crate::words::topic::TopicPartition;

/// A record for [`Producer::send`](crate::Producer::send). Its parts are encoded as they are
/// given; if one cannot be, the sending fails.
///
/// ```
/// # use dekaf::prelude::*;
/// let receipt = Message::new("receipts", Json([250, 99])).key("order-7").header("tenant", "north");
/// let deletion = Message::tombstone("receipts").key("order-7");
/// ```
#[derive(Clone)]
#[must_use = "a message does nothing until it is sent"]
pub struct Message {
    pub(crate) topic: String,
    pub(crate) key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    pub(crate) headers: Vec<u8>,
    /// Why a part could not be encoded.
    pub(crate) flaw: Option<String>,
}

impl Message {
    /// A record with this value, no key and no headers.
    pub fn new(topic: impl Into<String>, value: impl Encode) -> Self {
        let mut message = Self::tombstone(topic);
        message.value = message.encode("value", &value);
        message
    }

    /// A record whose value is null.
    pub fn tombstone(topic: impl Into<String>) -> Self {
        Self { topic: topic.into(), key: None, value: None, headers: Vec::new(), flaw: None }
    }

    /// Sets the key. It decides the partition, as it would in Java.
    pub fn key(mut self, key: impl Encode) -> Self {
        self.key = self.encode("key", &key);
        self
    }

    /// Adds a header.
    pub fn header(mut self, name: impl AsRef<[u8]>, value: impl Encode) -> Self {
        let value = self.encode("header", &value);
        Header { name: name.as_ref(), value: value.as_deref() }.write(&mut self.headers);
        self
    }

    fn encode(&mut self, part: &str, it: &dyn Encode) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        if let Err(error) = it.encode(&mut bytes) {
            self.flaw.get_or_insert(format!("its {part} cannot be encoded: {}", Escaped(error)));
        }
        (!it.is_null()).then_some(bytes)
    }

    pub(crate) fn outgoing(&self) -> Outgoing<'_> {
        let (key, value) = (self.key.as_deref(), self.value.as_deref());
        Outgoing { topic: &self.topic, key, value, headers: &self.headers }
    }

    /// As a consumer would get it, for a test to look at.
    pub(crate) fn to_record(&self) -> OwnedRecord {
        let Outgoing { topic, key, value, headers } = self.outgoing();
        let contents = Contents { key, value, headers, ..Contents::default() };
        let run = Run::single(TopicPartition::new(topic, 0), contents);
        Record::new(&run, &run.entries[0]).detach()
    }
}

/// Names the topic, and never quotes the record.
impl std::fmt::Debug for Message {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Message").field("topic", &self.topic).finish_non_exhaustive()
    }
}

/// Where the broker has stored a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// Its partition.
    pub partition: i32,
    /// Its offset there.
    pub offset: i64,
}

/// Why a record was not stored.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub error: Error,
    pub blame: Blame,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    /// It is too large, or not valid for its topic.
    Record,
    NoSuchTopic,
    /// The producer's queue is full.
    Backlog,
    Other,
}

/// Set once, by whoever writes the record.
pub(crate) type Confirmation = Arc<SetOnce<Result<Receipt, Refusal>>>;

pub(crate) fn answered(answer: Result<Receipt, Refusal>) -> Confirmation {
    Arc::new(SetOnce::new_with(Some(answer)))
}
