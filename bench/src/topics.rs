//! The topics, and how they are filled.

use std::time::Duration;

use anyhow::Context;
use dekaf_servers::{Client, Message, wait_until};
use fastrand::Rng;
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::framed::{self, Format};
use crate::singles;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Topic {
    pub name: &'static str,
    pub partitions: i32,
    pub records: u64,
    pub bytes: usize,
    pub keys: u32,
    /// Whether one record in a hundred has the same key.
    pub hot: bool,
    pub batches: Batches,
    pub format: Format,
    pub headers: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Batches {
    /// 256 KiB before compression.
    Full {
        codec: &'static str,
    },
    OfOneRecord,
}

pub(crate) const SMALL: Topic = Topic {
    name: "small",
    partitions: 12,
    records: 42_000_000,
    bytes: 100,
    keys: 10_000,
    hot: false,
    batches: Batches::Full { codec: "none" },
    format: Format::Json,
    headers: 0,
};
pub(crate) const LARGE: Topic = Topic { name: "large", records: 5_300_000, bytes: 1_000, ..SMALL };
pub(crate) const ZSTD: Topic =
    Topic { name: "zstd", batches: Batches::Full { codec: "zstd" }, ..LARGE };
pub(crate) const SINGLES: Topic =
    Topic { name: "singles", records: 6_300_000, batches: Batches::OfOneRecord, ..SMALL };
pub(crate) const HOT: Topic = Topic { name: "hot", records: 1_000_000, hot: true, ..SMALL };
pub(crate) const SHAPED: Topic = Topic { records: 8_400_000, ..SMALL };
/// What pipelines write to.
pub(crate) const RECEIPTS: Topic = Topic { name: "receipts", ..LIVE };
/// Written while its contenders run.
pub(crate) const LIVE: Topic = Topic { name: "live", records: 0, ..SMALL };

impl Topic {
    /// Creates the topic if it is new, and writes the records that it lacks.
    pub(crate) fn fill(&self, kafka: &Client) -> anyhow::Result<()> {
        if kafka.in_sync(self.name).is_empty() {
            kafka.create(self.name, self.partitions, &[]);
        }
        if self.format != Format::Json {
            framed::start_registry(kafka);
        }
        let held = self.held(kafka.address())?;
        if held >= self.records {
            return Ok(());
        }
        eprintln!("writing {} records to {}", self.records - held, self.name);
        let mut rng = Rng::with_seed(7 + held);
        let orders = (held..self.records).map(|id| self.order(id, &mut rng));
        match self.batches {
            Batches::OfOneRecord => singles::send(kafka.address(), self, orders)?,
            Batches::Full { codec } => {
                let batching = [
                    ("batch.size", "262144"),
                    ("linger.ms", "500"),
                    ("queue.buffering.max.messages", "500000"),
                    ("compression.codec", codec),
                ];
                kafka.send_with(&batching, self.name, orders);
            }
        }
        Ok(())
    }

    pub(crate) fn order(&self, id: u64, rng: &mut Rng) -> Message {
        let key = if self.hot && id.is_multiple_of(100) { 0 } else { rng.u32(..self.keys) };
        let cents = rng.u32(..100_000);
        let mut value =
            format!(r#"{{"id":{id},"cents":{cents},"customer":"customer-{key}","note":""#)
                .into_bytes();
        value.resize_with(self.bytes - 2, || rng.alphanumeric() as u8);
        value.extend(b"\"}");
        let header = |at| (format!("header-{at}"), Some(id.to_string().into_bytes()));
        Message {
            headers: (0..self.headers).map(header).collect(),
            key: Some(key.to_string().into()),
            value: Some(self.format.convert(value)),
            ..Message::default()
        }
    }

    fn held(&self, brokers: &str) -> anyhow::Result<u64> {
        let client: BaseConsumer =
            ClientConfig::new().set("bootstrap.servers", brokers).create()?;
        let held = |partition| {
            let marks = client.fetch_watermarks(self.name, partition, Duration::from_secs(5));
            marks.ok().map(|(low, high)| (high - low) as u64)
        };
        let mut total = None;
        // The leaders of a new topic are named a moment before they answer.
        _ = wait_until(60, || {
            total = (0..self.partitions).map(held).sum();
            total.is_some()
        });
        total.with_context(|| format!("cannot read the offsets of {}", self.name))
    }
}
