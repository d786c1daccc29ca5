//! What a dead letter's headers say, whether dekaf, Spring Kafka or Kafka Connect wrote them.

use std::borrow::Cow;

use crate::words::headers::Header;
use crate::words::record::Record;

/// What is absent or garbled is `None`, or empty.
pub(crate) struct Letter<'r> {
    /// As it lies in the dead-letter topic.
    pub record: Record<'r>,
    pub writer: Option<&'static str>,
    pub group: Option<Cow<'r, str>>,
    pub topic: Option<Cow<'r, str>>,
    /// Its partition and offset in `topic`.
    pub place: Option<(i32, i64)>,
    /// Its timestamp there.
    pub timestamp: i64,
    pub failures: u32,
    pub kind: Cow<'r, str>,
    pub message: Cow<'r, str>,
    /// When it was dead-lettered, in milliseconds since 1970. Kafka Connect keeps the source's time.
    pub time: i64,
}

#[derive(Clone, Copy)]
enum Format {
    Dekaf,
    /// With the prefix of its headers, and whether the first of several counts.
    Spring(&'static str, bool),
    Connect,
}

/// Each format by the header that names the source topic.
const FORMATS: [(&str, Format); 4] = [
    ("dlq.source.topic", Format::Dekaf),
    ("kafka_dlt-original-topic", Format::Spring("kafka_dlt-", false)),
    // `@RetryableTopic`, where later headers would name its retry topics.
    ("kafka_original-topic", Format::Spring("kafka_", true)),
    ("__connect.errors.topic", Format::Connect),
];

struct Fields<'r>(Vec<Header<'r>>);

impl<'r> Letter<'r> {
    pub(crate) fn read(record: Record<'r>) -> Self {
        let fields = Fields(record.headers().collect());
        let time = record.timestamp_ms();
        let (writer, group, topic, place, kind, message) = Default::default();
        let bare = Self {
            record,
            writer,
            group,
            topic,
            place,
            timestamp: time,
            failures: 0,
            kind,
            message,
            time,
        };
        // A record that was sent round again keeps its old headers, and every writer appends.
        let format = fields.0.iter().rev().find_map(|header| {
            FORMATS
                .iter()
                .find(|(name, _)| name.as_bytes() == header.name)
                .map(|&(_, format)| format)
        });
        let letter = match format {
            Some(Format::Dekaf) => bare.by_dekaf(&fields),
            Some(Format::Spring(prefix, first)) => bare.by_spring(&fields, prefix, first),
            Some(Format::Connect) => bare.by_connect(&fields),
            None => bare,
        };
        let is_real = |&(partition, offset): &(i32, i64)| partition >= 0 && offset >= 0;
        Self { place: letter.place.filter(is_real), ..letter }
    }

    /// Where the record was first read, if that is known in full.
    pub(crate) fn source(&self) -> Option<(&str, i32, i64)> {
        let (partition, offset) = self.place?;
        Some((self.topic.as_deref()?, partition, offset))
    }

    fn by_dekaf(self, fields: &Fields<'r>) -> Self {
        let text = |name| fields.text("dlq.", name);
        let partition = fields.decimal("dlq.", "source.partition");
        let time = fields.decimal::<jiff::Timestamp>("dlq.", "timestamp");
        Self {
            writer: Some("dekaf"),
            group: text("source.group"),
            topic: text("source.topic"),
            place: partition.zip(fields.decimal("dlq.", "source.offset")),
            timestamp: fields.decimal("dlq.", "source.timestamp.ms").unwrap_or(self.timestamp),
            failures: fields.decimal("dlq.", "failure.count").unwrap_or(0),
            kind: text("error.type").unwrap_or_default(),
            message: text("error.message").unwrap_or_default(),
            time: time.map_or(self.time, |time| time.as_millisecond()),
            ..self
        }
    }

    /// Its numbers are big-endian.
    fn by_spring(self, fields: &Fields<'r>, prefix: &str, first: bool) -> Self {
        let original = |prefix, name| {
            let mut all = fields.named(prefix, name);
            if first { all.next() } else { all.next_back() }?.value
        };
        let long = |name| Some(i64::from_be_bytes(original(prefix, name)?.try_into().ok()?));
        let partition =
            original(prefix, "original-partition").and_then(|bytes| bytes.try_into().ok());
        let any = |names: &[&str]| names.iter().find_map(|name| fields.text(prefix, name));
        Self {
            writer: Some("Spring Kafka"),
            group: original("kafka_dlt-", "original-consumer-group").map(String::from_utf8_lossy),
            topic: original(prefix, "original-topic").map(String::from_utf8_lossy),
            place: partition.map(i32::from_be_bytes).zip(long("original-offset")),
            timestamp: long("original-timestamp").unwrap_or(self.timestamp),
            // The outermost exception is nearly always Spring's own wrapper.
            kind: any(&["exception-cause-fqcn", "exception-fqcn", "key-exception-fqcn"])
                .unwrap_or_default(),
            message: any(&["exception-message", "key-exception-message"]).unwrap_or_default(),
            ..self
        }
    }

    fn by_connect(self, fields: &Fields<'r>) -> Self {
        const PREFIX: &str = "__connect.errors.";
        let text = |name| fields.text(PREFIX, name);
        Self {
            writer: Some("Kafka Connect"),
            // The group that a sink connector consumes in.
            group: text("connector.name").map(|name| format!("connect-{name}").into()),
            topic: text("topic"),
            place: fields.decimal(PREFIX, "partition").zip(fields.decimal(PREFIX, "offset")),
            kind: text("exception.class.name").unwrap_or_default(),
            message: text("exception.message").unwrap_or_default(),
            ..self
        }
    }
}

impl<'r> Fields<'r> {
    fn named(&self, prefix: &str, name: &str) -> impl DoubleEndedIterator<Item = &Header<'r>> {
        self.0.iter().filter(move |header| {
            header.name.len() == prefix.len() + name.len()
                && header.name.strip_prefix(prefix.as_bytes()) == Some(name.as_bytes())
        })
    }

    fn text(&self, prefix: &str, name: &str) -> Option<Cow<'r, str>> {
        self.named(prefix, name).next_back()?.value.map(String::from_utf8_lossy)
    }

    fn decimal<T: std::str::FromStr>(&self, prefix: &str, name: &str) -> Option<T> {
        self.text(prefix, name)?.parse().ok()
    }
}
