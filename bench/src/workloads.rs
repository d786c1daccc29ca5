//! The work that is measured, and who takes part in it.

use crate::clusters::Cluster;
use crate::contenders::Contender::{
    self, ByHand, Dekaf, JavaShare, OnLibrdkafka, ParallelConsumer, Plain, Ruststream, Spring,
    SpringByRecord,
};
use crate::framed::Format;
use crate::topics::{HOT, LARGE, LIVE, SHAPED, SINGLES, SMALL, Topic, ZSTD};

#[derive(Clone, Copy)]
pub(crate) struct Workload {
    pub name: &'static str,
    pub cluster: Cluster,
    pub topic: Topic,
    pub handler: &'static str,
    /// How many records are handled, of which the last three quarters are timed.
    pub records: u64,
    /// What dekaf is configured with.
    pub settings: &'static str,
    /// The first is dekaf.
    pub contenders: &'static [Contender],
}

const RAW: Workload = Workload {
    name: "raw",
    cluster: Cluster::Usual,
    topic: SMALL,
    handler: "raw",
    records: 40_000_000,
    settings: "",
    contenders: &[Dekaf, OnLibrdkafka, ByHand, Ruststream, Spring, SpringByRecord],
};
const AMONG_FRAMEWORKS: Workload = Workload { contenders: &[Dekaf, Ruststream, Spring], ..RAW };
const JSON: Workload = Workload { name: "json", handler: "json", records: 20_000_000, ..RAW };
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
const NARROW: Topic = Topic { name: "narrow", partitions: 1, ..SHAPED };
const SHAPE: Workload = Workload { records: 8_000_000, contenders: &[Dekaf], ..KEYED };
const DECODING: Workload = Workload { records: 8_000_000, contenders: &[Dekaf, Plain], ..RAW };
const FEATURE: Workload = Workload { records: 10_000_000, contenders: &[Dekaf], ..JSON };
const FAILING: Workload = Workload { handler: "failing", contenders: &[Dekaf], ..RAW };

pub(crate) const TIMED: &[Workload] = &[
    RAW,
    JSON,
    Workload {
        name: "large",
        topic: LARGE,
        records: 5_000_000,
        contenders: &[Dekaf, OnLibrdkafka, ByHand, Ruststream, Spring],
        ..JSON
    },
    Workload {
        name: "zstd",
        topic: ZSTD,
        records: 5_000_000,
        contenders: &[Dekaf, ByHand, Ruststream, Spring],
        ..JSON
    },
    Workload { name: "batch", handler: "batch", records: JSON.records, ..AMONG_FRAMEWORKS },
    Workload { name: "pipeline", handler: "pipeline", records: 8_000_000, ..AMONG_FRAMEWORKS },
    Workload {
        name: "transactional",
        handler: "transactional",
        records: 8_000_000,
        settings: "transactional=true",
        ..AMONG_FRAMEWORKS
    },
    Workload {
        name: "avro",
        topic: Topic { name: "avro", format: Format::Avro, ..SHAPED },
        handler: "avro",
        ..DECODING
    },
    Workload {
        name: "protobuf",
        topic: Topic { name: "protobuf", format: Format::Protobuf, records: 21_000_000, ..SMALL },
        handler: "protobuf",
        records: 20_000_000,
        ..DECODING
    },
    KEYED,
    IO,
    Workload { name: "hot", topic: HOT, records: 400_000, ..IO },
    Workload {
        name: "share",
        settings: "share=true",
        contenders: &[
            Dekaf,
            JavaShare("batch_optimized", "500"),
            JavaShare("batch_optimized", "50000"),
        ],
        ..RAW
    },
    Workload {
        name: "share-500",
        settings: "share=true prefetch=500",
        contenders: &[Dekaf, JavaShare("record_limit", "500")],
        ..RAW
    },
    Workload {
        name: "share-jobs",
        topic: NARROW,
        settings: "share=true concurrency=500",
        contenders: &[Dekaf],
        ..IO
    },
    #[cfg(feature = "tls")]
    Workload { name: "tls", cluster: Cluster::Tls, ..AMONG_FRAMEWORKS },
    Workload {
        name: "3-brokers",
        cluster: Cluster::ThreeBrokers,
        topic: Topic { records: 21_000_000, ..SMALL },
        records: 20_000_000,
        ..AMONG_FRAMEWORKS
    },
    Workload { name: "1-record-batches", topic: SINGLES, records: 6_000_000, ..AMONG_FRAMEWORKS },
    Workload { name: "no-option", ..FEATURE },
    Workload { name: "extractors", handler: "extractors", ..FEATURE },
    Workload { name: "state", handler: "state", ..FEATURE },
    Workload { name: "cancel", handler: "cancel", ..FEATURE },
    Workload { name: "scope", handler: "scope", ..FEATURE },
    Workload { name: "layer", settings: "layer=one", ..FEATURE },
    Workload { name: "timeout", settings: "timeout=30s", ..FEATURE },
    Workload { name: "ladder", settings: "retry.attempts=3 retry_topics=5s dlq=true", ..FEATURE },
    Workload { name: "breaker", settings: "breaker=true", ..FEATURE },
    Workload { name: "idempotent", settings: "store=memory", records: 2_000_000, ..FEATURE },
    Workload { name: "own-subscriber", settings: "subscriber=own", records: 5_000_000, ..FEATURE },
    #[cfg(feature = "http")]
    Workload { name: "metrics", settings: "http.listen=127.0.0.1:0", ..FEATURE },
    #[cfg(feature = "otel")]
    Workload { name: "traces", settings: "traces", records: 500_000, ..FEATURE },
    Workload { name: "current-thread", settings: "current-thread", ..FEATURE },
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
    Workload { name: "10-bytes", topic: Topic { name: "tiny", bytes: 10, ..SHAPED }, ..SHAPE },
    Workload {
        name: "900-kB",
        topic: Topic { name: "huge", bytes: 900_000, records: 1_300, ..SMALL },
        records: 1_200,
        ..SHAPE
    },
    Workload {
        name: "30-headers",
        topic: Topic { name: "headed", headers: 30, records: 1_600_000, ..SMALL },
        handler: "extractors",
        records: 1_500_000,
        ..SHAPE
    },
    Workload { name: "1-partition", topic: NARROW, ..SHAPE },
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

pub(crate) const LATENCY: Workload = Workload {
    name: "latency",
    topic: LIVE,
    handler: "latency",
    contenders: &[Dekaf, ByHand],
    ..RAW
};
pub(crate) const FIRST_RECORD: Workload = Workload {
    name: "first-record",
    topic: Topic { records: 1_000_000, ..SMALL },
    ..AMONG_FRAMEWORKS
};
pub(crate) const SOAK: Workload =
    Workload { name: "soak", handler: "soak", contenders: &[Dekaf], ..LATENCY };
