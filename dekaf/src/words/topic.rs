use std::fmt;
use std::sync::Arc;

pub(crate) use dekaf_wire::Position;

/// One partition of one topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub(crate) topic: Arc<str>,
    pub(crate) partition: i32,
}

impl TopicPartition {
    pub(crate) fn new(topic: impl Into<Arc<str>>, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }

    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition's number, from 0.
    pub fn partition(&self) -> i32 {
        self.partition
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.topic, self.partition)
    }
}

/// Names partitions briefly, as `orders[0,1,2] refunds[0]`.
pub(crate) fn list(partitions: &[TopicPartition]) -> String {
    let mut sorted = partitions.to_vec();
    sorted.sort();
    let topic = |same: &[TopicPartition]| {
        let numbers: Vec<_> = same.iter().map(|one| one.partition.to_string()).collect();
        format!("{}[{}]", same[0].topic, numbers.join(","))
    };
    sorted.chunk_by(|a, b| a.topic == b.topic).map(topic).collect::<Vec<_>>().join(" ")
}

/// What tells a topic from an earlier one of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TopicId(pub u128);

/// Refuses a name that Kafka would refuse.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let illegal = |c: &char| !c.is_ascii_alphanumeric() && !matches!(c, '.' | '_' | '-');
    let fault = match name.chars().find(illegal) {
        Some(c) => format!("it holds {c:?}, and Kafka allows only a-z, A-Z, 0-9, `.`, `_` and `-`"),
        None if name.len() > 249 => "it is longer than 249 characters".into(),
        None if matches!(name, "" | "." | "..") => "it is empty or only dots".into(),
        None => return Ok(()),
    };
    Err(format!("{name:?} is not a legal topic name: {fault}"))
}
