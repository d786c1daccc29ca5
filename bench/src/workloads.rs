//! The topics that are filled, and the work that is timed on each.

use dekaf_servers::{Client, Message};

use crate::contenders::Contender::{self, ByHand, Dekaf, ParallelConsumer, Plain, Ruststream};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Topic {
    pub name: &'static str,
    partitions: i32,
    pub records: u64,
    bytes: usize,
    keys: u32,
    /// Whether one record in a hundred has the same key.
    hot: bool,
}

const SMALL: Topic = Topic {
    name: "small",
    partitions: 12,
    records: 10_500_000,
    bytes: 100,
    keys: 10_000,
    hot: false,
};
const LARGE: Topic = Topic { name: "large", records: 3_200_000, bytes: 1_000, ..SMALL };
const HOT: Topic = Topic { name: "hot", records: 1_000_000, hot: true, ..SMALL };
const SHAPED: Topic = Topic { records: 4_200_000, ..SMALL };

pub(crate) struct Workload {
    pub name: &'static str,
    pub topic: Topic,
    pub handler: &'static str,
    /// How many records are handled, of which the last three quarters are timed.
    pub records: u64,
    /// What dekaf is configured with.
    pub settings: &'static str,
    pub contenders: &'static [Contender],
}

const RAW: Workload = Workload {
    name: "raw",
    topic: SMALL,
    handler: "raw",
    records: 10_000_000,
    settings: "",
    contenders: &[Dekaf, ByHand, Ruststream],
};
const KEYED: Workload = Workload {
    name: "keyed",
    handler: "keyed",
    settings: "order=key",
    contenders: &[Dekaf, Ruststream, ParallelConsumer],
    ..RAW
};
const IO: Workload = Workload {
    name: "io",
    handler: "io",
    records: 3_000_000,
    settings: "order=key concurrency=10000",
    ..KEYED
};
const SHAPE: Workload = Workload { records: 4_000_000, contenders: &[Dekaf], ..KEYED };
const FAILING: Workload =
    Workload { handler: "failing", records: 4_000_000, contenders: &[Dekaf], ..RAW };

pub(crate) const TIMED: &[Workload] = &[
    RAW,
    Workload { name: "json", handler: "json", ..RAW },
    Workload { name: "large", topic: LARGE, handler: "json", records: 3_000_000, ..RAW },
    Workload { name: "batch", handler: "batch", contenders: &[Dekaf, Ruststream], ..RAW },
    KEYED,
    IO,
    Workload { name: "hot", topic: HOT, records: 400_000, ..IO },
    Workload {
        name: "raw-with-ladder",
        settings: "retry.attempts=3 retry_topics=5s dlq=true",
        contenders: &[Dekaf, Plain],
        ..RAW
    },
    Workload {
        name: "raw-with-timeout",
        settings: "timeout=30s",
        contenders: &[Dekaf, Plain],
        ..RAW
    },
    Workload { name: "dlq-1%", settings: "one_in=100 dlq=true", ..FAILING },
    Workload { name: "dlq-100%", records: 300_000, settings: "one_in=1 dlq=true", ..FAILING },
    Workload {
        name: "dlq-100%-keyed",
        records: 600_000,
        settings: "one_in=1 dlq=true order=key",
        ..FAILING
    },
    Workload { name: "tier-1%", settings: "one_in=100 retry_topics=100ms", ..FAILING },
    Workload {
        name: "tier-100%",
        records: 600_000,
        settings: "one_in=1 retry_topics=100ms",
        ..FAILING
    },
    Workload { name: "one-key", topic: Topic { name: "one-key", keys: 1, ..SHAPED }, ..SHAPE },
    Workload {
        name: "million-keys",
        topic: Topic { name: "million-keys", keys: 1_000_000, ..SHAPED },
        ..SHAPE
    },
    Workload {
        name: "1-partition",
        topic: Topic { name: "narrow", partitions: 1, ..SHAPED },
        ..SHAPE
    },
    Workload {
        name: "1000-partitions",
        topic: Topic { name: "wide", partitions: 1_000, ..SHAPED },
        ..SHAPE
    },
    Workload {
        name: "100-consumers",
        topic: Topic { name: "shared", records: 105_000, ..SMALL },
        records: 10_000_000,
        settings: "order=key consumers=100",
        ..SHAPE
    },
];

/// Workloads that handle nothing, and are watched for their memory and CPU.
pub(crate) const WATCHED: &[Workload] = &[
    Workload { name: "stuck", handler: "stuck", ..RAW },
    Workload { name: "stuck-large", topic: LARGE, handler: "stuck", ..RAW },
    Workload { name: "stuck-keyed", handler: "stuck", ..KEYED },
    Workload { name: "idle", settings: "start=latest retry_topics=5s dlq=true", ..RAW },
];

impl Topic {
    pub(crate) fn fill(&self, kafka: &Client) {
        kafka.create(self.name, self.partitions, &[]);
        let mut rng = fastrand::Rng::with_seed(7);
        let order = |id: u64| {
            let key = if self.hot && id.is_multiple_of(100) { 0 } else { rng.u32(..self.keys) };
            let mut value = format!(
                r#"{{"id":{id},"cents":{},"customer":"customer-{key}","note":""#,
                rng.u32(..100_000)
            );
            value.extend(
                std::iter::repeat_with(|| rng.alphanumeric()).take(self.bytes - 2 - value.len()),
            );
            value.push_str("\"}");
            Message {
                key: Some(key.to_string().into()),
                value: Some(value.into()),
                ..Message::default()
            }
        };
        let batching = [
            ("batch.size", "262144"),
            ("linger.ms", "500"),
            ("queue.buffering.max.messages", "500000"),
        ];
        kafka.send_with(&batching, self.name, (0..self.records).map(order));
    }
}
