use crate::contracts::copy::Outgoing;
use crate::words::headers::Header;
use crate::words::record::{OwnedRecord, Record};
use crate::words::run::{Contents, Run};
use crate::words::topic::TopicPartition;

/// A record to send to a [`Harness`](super::Harness), or to [`build`](Self::build) for a call.
///
/// Text and bytes convert into one with that value.
#[derive(Clone, Debug)]
#[must_use]
pub struct TestRecord {
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<u8>,
    place: (TopicPartition, i64),
    attempt: u32,
    deliveries: u32,
}

impl TestRecord {
    /// A record with this value, no key and no headers.
    pub fn new(value: impl AsRef<[u8]>) -> Self {
        Self { value: Some(value.as_ref().into()), ..Self::tombstone() }
    }

    /// A record whose value is `value` in JSON.
    pub fn json(value: &impl serde::Serialize) -> Self {
        Self::new(serde_json::to_vec(value).expect("the value cannot be written as JSON"))
    }

    /// A record whose value is null.
    pub fn tombstone() -> Self {
        let place = (TopicPartition::new("test", 0), 0);
        Self { key: None, value: None, headers: Vec::new(), place, attempt: 1, deliveries: 1 }
    }

    /// Sets the key.
    pub fn key(self, key: impl AsRef<[u8]>) -> Self {
        Self { key: Some(key.as_ref().into()), ..self }
    }

    /// Adds a header.
    pub fn header(mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        Header { name: name.as_ref(), value: Some(value.as_ref()) }.write(&mut self.headers);
        self
    }

    /// Sets where a built record says that it is from. A broker decides that for itself.
    pub fn at(self, topic: &str, partition: i32, offset: i64) -> Self {
        Self { place: (TopicPartition::new(topic, partition), offset), ..self }
    }

    /// Sets which attempt a built record says that it is on.
    pub fn attempt(self, attempt: u32) -> Self {
        Self { attempt, ..self }
    }

    /// Sets how often a built record says that a share group has delivered it.
    pub fn delivery_count(self, deliveries: u32) -> Self {
        Self { deliveries, ..self }
    }

    /// The record, to call a handler with.
    pub fn build(&self) -> OwnedRecord {
        let Outgoing { key, value, headers, .. } = self.to("");
        let (offset, timestamp) = (self.place.1, jiff::Timestamp::now().as_millisecond());
        let run =
            Run::single(self.place.0.clone(), Contents { offset, timestamp, key, value, headers });
        let run = run.delivered(self.deliveries);
        Record::new(&run, &run.entries[0]).with_history(None, self.attempt).detach()
    }

    pub(super) fn to<'a>(&'a self, topic: &'a str) -> Outgoing<'a> {
        Outgoing {
            topic,
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers: &self.headers,
        }
    }
}

impl<V: AsRef<[u8]>> From<V> for TestRecord {
    fn from(value: V) -> Self {
        Self::new(value)
    }
}
