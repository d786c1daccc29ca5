use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::record::TestRecord;
use crate::clients::rdkafka::Cluster;
use crate::contracts::decode::Decode;
use crate::contracts::publish::message::Message;
use crate::contracts::publish::producer::Producer;
use crate::contracts::status::{ConsumerStatus, Phase};
use crate::runtime::consumer::Consumer;
use crate::runtime::plan::EMBEDDED_PARTITIONS;
use crate::runtime::service::Service;
use crate::words::error::Error;
use crate::words::record::OwnedRecord;
use crate::words::topic::{TopicPartition, check_name};

const SETTLE_LIMIT: Duration = Duration::from_secs(20);

/// The embedded broker of a running service, from
/// [`Handle::embedded_broker`](crate::Handle::embedded_broker) or inside a [`Harness`](super::Harness).
///
/// Its topics have four partitions. Each keeps only its last 5 MiB, and nothing is saved.
#[derive(Clone)]
pub struct Broker {
    pub(in crate::doors) cluster: Arc<Cluster>,
    pub(in crate::doors) service: Arc<Service>,
}

impl Broker {
    /// Its loopback address, for other Kafka clients.
    pub fn address(&self) -> &str {
        self.cluster.address()
    }

    /// Writes a record to `topic`, which is created if need be.
    pub async fn send(&self, topic: &str, record: impl Into<TestRecord>) {
        check_name(topic).unwrap_or_else(|why| panic!("{why}"));
        if self.cluster.create_embedded(topic, EMBEDDED_PARTITIONS) {
            self.service.consumers.iter().for_each(|consumer| consumer.replan.notify_one());
        }
        expect(self.cluster.write(record.into().to(topic)).await);
    }

    /// Writes a message, which may have a schema, to its topic.
    pub async fn publish(&self, message: Message) {
        expect(self.producer().send(message).await);
        self.service.consumers.iter().for_each(|consumer| consumer.replan.notify_one());
    }

    /// The value of every record in `topic`, decoded as a handler's argument would be.
    pub async fn values<T: for<'r> Decode<'r>>(&self, topic: &str) -> Vec<T> {
        let (producer, mut values) = (self.producer(), Vec::new());
        for record in self.published(topic).await {
            values.push(expect(producer.decode(&record).await));
        }
        values
    }

    fn producer(&self) -> Producer {
        let own = self.service.consumers.iter().find(|it| Arc::ptr_eq(&it.cluster, &self.cluster));
        Producer::new(own.expect("the cluster is a consumer's").outlet.clone())
    }

    /// Waits until every running consumer has finished every record, retries included.
    ///
    /// It panics after 20 s and names a record that has not: one that keeps failing never
    /// finishes unless the consumer has a `dlq` or an `on_failure`.
    pub async fn settled(&self) {
        let began = Instant::now();
        while let Some(unfinished) = expect(self.unfinished().await) {
            assert!(began.elapsed() < SETTLE_LIMIT, "the records did not settle: {unfinished}");
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    /// Every record in `topic`, by partition and then by offset.
    pub async fn published(&self, topic: &str) -> Vec<OwnedRecord> {
        expect(self.cluster.read(topic).await)
    }

    /// Every record in the dead-letter topics of the service's consumers.
    pub async fn dead_letters(&self) -> Vec<OwnedRecord> {
        let listing = expect(self.cluster.topics().await);
        let of_consumer = |consumer: &Arc<Consumer>| {
            let sources = consumer.sources(&listing);
            sources
                .iter()
                .filter_map(|source| consumer.settings.dead_letter_topic(source))
                .collect::<Vec<_>>()
        };
        let topics: std::collections::BTreeSet<_> =
            self.service.consumers.iter().flat_map(of_consumer).collect();
        let mut records = Vec::new();
        for topic in topics {
            records.extend(self.published(&topic).await);
        }
        records
    }

    /// Progress is read before the logs' ends, so a record that moves between topics meanwhile
    /// is seen in one of them.
    async fn unfinished(&self) -> Result<Option<String>, Error> {
        let embedded = self
            .service
            .consumers
            .iter()
            .filter(|consumer| consumer.settings.connection.is_embedded());
        let progress: Vec<_> = embedded.map(|consumer| (consumer, consumer.status())).collect();
        // Each offset is finished by one member of a share group, and logs begin at 0.
        let mut shared = HashMap::new();
        for (consumer, status) in &progress {
            for (partition, count) in consumer.sharing.lock().finished.clone() {
                *shared.entry((&status.group, partition)).or_insert(0) += count;
            }
        }
        let listing = self.cluster.topics().await?;
        for (consumer, status) in
            progress.iter().filter(|(_, status)| status.phase != Phase::Stopped)
        {
            let mut topics = consumer.sources(&listing);
            topics.extend(
                topics
                    .clone()
                    .iter()
                    .flat_map(|source| consumer.tiers(source, &listing).into_keys()),
            );
            for (partition, end) in self.cluster.ends(topics).await? {
                let (name, next) = (&status.name, finished_below(status, &partition));
                let left = end - shared.get(&(&status.group, partition.clone())).unwrap_or(&0);
                let what = match consumer.settings.is_share() {
                    true if left > 0 => format!("{left} of the records in {partition}"),
                    false if next < end => format!("{partition}@{next}"),
                    _ => continue,
                };
                return Ok(Some(format!("consumer `{name}` has not finished {what}")));
            }
        }
        Ok(None)
    }
}

fn finished_below(status: &ConsumerStatus, partition: &TopicPartition) -> i64 {
    status
        .partitions
        .iter()
        .find(|own| own.partition == *partition)
        .map_or(0, |own| own.finished_below)
}

pub(super) fn expect<T>(result: Result<T, Error>) -> T {
    result.unwrap_or_else(|error| panic!("{error}"))
}

impl std::fmt::Debug for Broker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Broker({})", self.address())
    }
}
