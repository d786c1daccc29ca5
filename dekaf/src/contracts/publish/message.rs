//! A record to publish.

use std::ops::Range;

use super::encode::Encode;
use crate::contracts::copy::Outgoing;
use crate::contracts::schemas::Schema;
use crate::words::headers::{Header, Headers};
use crate::words::record::{OwnedRecord, Record};
use crate::words::run::{Contents, Run};
use crate::words::text::Escaped;
use crate::words::topic::TopicPartition;

/// Most records fit, and then a message is one allocation.
const USUAL_BYTES: usize = 384;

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
    bytes: Vec<u8>,
    topic: Range<usize>,
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
    headers: Vec<u8>,
    /// Of the key, and of the value.
    pub(super) schemas: [Option<&'static Schema>; 2],
    /// Why a part could not be encoded.
    pub(super) flaw: Option<Box<str>>,
}

impl Message {
    /// A record with this value, no key and no headers.
    #[inline]
    pub fn new(topic: impl AsRef<str>, value: impl Encode) -> Self {
        let mut message = Self::tombstone(topic);
        (message.value, message.schemas[1]) = (message.encode("value", &value), value.schema());
        message
    }

    /// A record whose value is null.
    #[inline]
    pub fn tombstone(topic: impl AsRef<str>) -> Self {
        let (key, value, headers, schemas, flaw) = Default::default();
        let bytes = Vec::with_capacity(USUAL_BYTES);
        Self { bytes, topic: 0..0, key, value, headers, schemas, flaw }.to(topic.as_ref())
    }

    /// Sets the key. It decides the partition, as it would in Java.
    #[inline]
    pub fn key(mut self, key: impl Encode) -> Self {
        (self.key, self.schemas[0]) = (self.encode("key", &key), key.schema());
        self
    }

    /// Adds a header.
    pub fn header(mut self, name: impl AsRef<[u8]>, value: impl Encode) -> Self {
        if value.schema().is_some() {
            self.flaw = Some("a header cannot have a schema".into());
        }
        let value = self.encode("header", &value).and_then(|span| self.bytes.get(span));
        Header { name: name.as_ref(), value }.write(&mut self.headers);
        self
    }

    #[inline]
    fn encode(&mut self, part: &str, it: &impl Encode) -> Option<Range<usize>> {
        let start = self.bytes.len();
        let encoded = it.encode(&mut self.bytes);
        let shrunk = || (self.bytes.len() < start).then(|| "its encoder must only append".into());
        if let Some(error) = encoded.err().or_else(shrunk) {
            self.flaw = Some(format!("its {part} cannot be encoded: {}", Escaped(error)).into());
        }
        (!it.is_null()).then_some(start..self.bytes.len())
    }

    #[inline]
    pub(super) fn to(mut self, topic: &str) -> Self {
        self.topic = self.bytes.len()..self.bytes.len() + topic.len();
        self.bytes.extend_from_slice(topic.as_bytes());
        self
    }

    /// Makes it part of the current trace, unless it names one.
    #[inline]
    #[cfg_attr(not(feature = "otel"), expect(unused_mut))]
    pub(super) fn traced(mut self) -> Self {
        #[cfg(feature = "otel")]
        crate::contracts::telemetry::otel::carry(&tracing::Span::current(), &mut self.headers);
        self
    }

    /// Takes the key of `request`, and the headers with these names, unless it has its own.
    pub(super) fn inherit(mut self, request: Record<'_>, names: &[&str]) -> Self {
        for name in names {
            let value = request.headers().get(name);
            if value.is_some() && Headers(&self.headers).get(name).is_none() {
                Header { name: name.as_bytes(), value }.write(&mut self.headers);
            }
        }
        if self.key.is_none() { self.key(request.key()) } else { self }
    }

    #[inline]
    pub(crate) fn outgoing(&self) -> Outgoing<'_> {
        let part = |span: &Range<usize>| self.bytes.get(span.clone());
        let topic =
            part(&self.topic).and_then(|name| str::from_utf8(name).ok()).unwrap_or_default();
        let (key, value) = (self.key.as_ref().and_then(part), self.value.as_ref().and_then(part));
        Outgoing { topic, key, value, headers: &self.headers }
    }
}

/// As a consumer would get it, for a test to look at.
pub(crate) fn to_record(Outgoing { topic, key, value, headers }: Outgoing<'_>) -> OwnedRecord {
    let contents = Contents { key, value, headers, ..Contents::default() };
    let run = Run::single(TopicPartition::new(topic, 0), contents);
    Record::new(&run, &run.entries[0]).detach()
}

/// Names the topic, and never quotes the record.
impl std::fmt::Debug for Message {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Message").field("topic", &self.outgoing().topic).finish_non_exhaustive()
    }
}
