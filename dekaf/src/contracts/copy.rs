//! The copies that go to retry and dead-letter topics, and the headers that we add to them.
//!
//! These headers are stored data, described in `docs/formats.md`.

use std::fmt::Display;
use std::time::Duration;

pub(crate) use dekaf_wire::produce::Outgoing;

use crate::words::failure::Failure;
use crate::words::headers::{Header, Headers};
use crate::words::record::{Origin, Record};
use crate::words::topic::TopicPartition;

const SOURCE: [&str; 6] = [
    "source.topic",
    "source.partition",
    "source.offset",
    "source.timestamp.ms",
    "source.group",
    "failure.count",
];
const RETRY: (&str, [&str; 3]) = ("retry.", ["delay.ms", "due.timestamp.ms", "tier"]);
const DEAD_LETTER: (&str, [&str; 3]) = ("dlq.", ["timestamp", "error.type", "error.message"]);
const MESSAGE_BYTES: usize = 1024;

/// Writes the headers of one failed record's copy.
pub(crate) struct Stamp<'a> {
    pub failure: &'a Failure,
    pub group: &'a str,
    /// Whether the record came from a retry topic, so that its `retry.*` headers are ours.
    pub from_tier: bool,
    pub now: jiff::Timestamp,
}

impl Stamp<'_> {
    /// `tier` counts from 0.
    pub(crate) fn retry(&self, tier: usize, delay: Duration) -> Vec<u8> {
        // Rounded up, so that the record is never due early.
        let due = self.now.as_millisecond().saturating_add(delay.as_millis() as i64 + 1);
        self.headers(RETRY, &[&delay.as_millis(), &due, &(tier + 1)])
    }

    pub(crate) fn dead_letter(&self, with_message: bool) -> Vec<u8> {
        let mut message = self.failure.error().to_string();
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
        let values: [&dyn Display; 3] =
            [&format!("{:.3}", self.now), &self.failure.kind(), &message];
        self.headers(DEAD_LETTER, &values[..if with_message { 3 } else { 2 }])
    }

    fn headers(&self, family: (&str, [&str; 3]), own: &[&dyn Display]) -> Vec<u8> {
        let (record, mut out) = (self.failure.record(), Vec::new());
        let replaced = |name| belongs(family, name) || (self.from_tier && belongs(RETRY, name));
        record.headers().filter(|header| !replaced(header.name)).for_each(|h| h.write(&mut out));

        let source: [&dyn Display; 6] = [
            &record.topic(),
            &record.partition(),
            &record.offset(),
            &record.timestamp_ms(),
            &self.group,
            &self.failure.failures(),
        ];
        let (prefix, names) = family;
        for (name, value) in SOURCE.iter().chain(&names).zip(source.iter().chain(own)) {
            let (name, value) = (format!("{prefix}{name}"), value.to_string());
            Header { name: name.as_bytes(), value: Some(value.as_bytes()) }.write(&mut out);
        }
        out
    }
}

fn belongs((prefix, names): (&str, [&str; 3]), name: &[u8]) -> bool {
    let rest = name.strip_prefix(prefix.as_bytes());
    rest.is_some_and(|rest| SOURCE.iter().chain(&names).any(|ours| ours.as_bytes() == rest))
}

/// What a record on one of our retry topics says of its past. What is garbled counts as absent.
pub(crate) struct History {
    pub origin: Origin,
    pub failures: u32,
    /// Counted from 0.
    pub tier: Option<usize>,
}

impl History {
    /// Fails, naming the owner, if the record is a copy of another topic or group.
    pub(crate) fn read(
        record: Record<'_>,
        source: &TopicPartition,
        group: &str,
    ) -> Result<Self, String> {
        let headers = record.headers();
        let topic = headers.get_str("retry.source.topic").unwrap_or(source.topic());
        let owner = headers.get_str("retry.source.group").unwrap_or(group);
        if topic != source.topic() || owner != group {
            return Err(format!("topic {topic:.249} and group {owner:.249}"));
        }
        let partition = number(&headers, "retry.source.partition").unwrap_or(source.partition);
        let origin = Origin {
            partition: TopicPartition::new(source.topic.clone(), partition),
            offset: number(&headers, "retry.source.offset").unwrap_or(record.offset()),
            timestamp: number(&headers, "retry.source.timestamp.ms")
                .unwrap_or(record.timestamp_ms()),
        };
        let tier = number::<usize>(&headers, "retry.tier").and_then(|tier| tier.checked_sub(1));
        Ok(Self { origin, failures: number(&headers, "retry.failure.count").unwrap_or(0), tier })
    }
}

/// When a record on a retry topic says that it is due, in milliseconds since 1970.
pub(crate) fn due(record: Record<'_>) -> Option<i64> {
    number(&record.headers(), "retry.due.timestamp.ms")
}

fn number<T: std::str::FromStr>(headers: &Headers<'_>, name: &str) -> Option<T> {
    headers.get_str(name)?.parse().ok()
}
