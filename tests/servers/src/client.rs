use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message as _, Offset, TopicPartitionList};

use crate::wait_until;

const TIMEOUT: Duration = Duration::from_secs(60);

/// A record, written or read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are Kafka's own")]
pub struct Message {
    /// For writing, `None` leaves it to the key.
    pub partition: Option<i32>,
    pub offset: i64,
    pub timestamp: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Message {
    /// A record with this value, for this partition.
    pub fn to(partition: i32, value: impl AsRef<[u8]>) -> Self {
        Self { partition: Some(partition), value: Some(value.as_ref().into()), ..Self::default() }
    }

    /// Adds a header.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((name.into(), Some(value.as_ref().into())));
        self
    }

    /// The text of the one header of this name.
    pub fn header(&self, name: &str) -> &str {
        let found: Vec<_> = self.headers.iter().filter(|(own, _)| own == name).collect();
        assert_eq!(found.len(), 1, "headers named {name} in {:?}", self.headers);
        str::from_utf8(found[0].1.as_deref().unwrap()).unwrap()
    }
}

/// A blocking client for setting a scene and looking at it. It shares no code with dekaf.
pub struct Client {
    address: String,
    admin: AdminClient<DefaultClientContext>,
}

#[derive(Default)]
struct Refusals(AtomicUsize);

impl ClientContext for Refusals {}

impl ProducerContext for Refusals {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.0.fetch_add(result.is_err().into(), Ordering::Relaxed);
    }
}

impl Client {
    /// A client for the brokers at `address`.
    pub fn new(address: &str) -> Self {
        Self { address: address.into(), admin: config(address, &[]).create().unwrap() }
    }

    /// The brokers' address.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// How many brokers answer, or none.
    pub fn broker_count(&self) -> usize {
        self.admin
            .inner()
            .fetch_metadata(None, Duration::from_secs(1))
            .map_or(0, |all| all.brokers().len())
    }

    /// For each partition of `topic` that has a leader, how many replicas are in sync.
    pub fn in_sync(&self, topic: &str) -> Vec<usize> {
        let all = self.admin.inner().fetch_metadata(None, Duration::from_secs(5));
        let found = all.iter().flat_map(|all| all.topics()).filter(|found| found.name() == topic);
        let led =
            found.flat_map(|topic| topic.partitions()).filter(|partition| partition.leader() >= 0);
        led.map(|partition| partition.isr().len()).collect()
    }

    /// Creates a topic on up to three brokers, and waits until it is there.
    pub fn create(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let replication = TopicReplication::Fixed(self.broker_count().clamp(1, 3) as i32);
        let request = NewTopic::new(topic, partitions, replication);
        let request =
            settings.iter().fold(request, |request, (name, value)| request.set(name, value));
        block_on(self.admin.create_topics([&request], &options())).unwrap().remove(0).unwrap();
        self.await_partitions(topic, partitions);
    }

    /// Deletes a topic, and waits until it is gone.
    pub fn delete(&self, topic: &str) {
        block_on(self.admin.delete_topics(&[topic], &options())).unwrap().remove(0).unwrap();
        self.await_partitions(topic, 0);
    }

    /// Gives a topic more partitions.
    pub fn grow(&self, topic: &str, partitions: i32) {
        let request = NewPartitions::new(topic, partitions as usize);
        block_on(self.admin.create_partitions([&request], &options())).unwrap().remove(0).unwrap();
        self.await_partitions(topic, partitions);
    }

    fn await_partitions(&self, topic: &str, count: i32) {
        assert!(
            wait_until(60, || self.in_sync(topic).len() == count as usize),
            "{topic} lacks {count} partitions"
        );
    }

    /// Deletes a partition's records below `offset`, as retention would.
    pub fn expire(&self, topic: &str, partition: i32, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition, Offset::Offset(offset)).unwrap();
        block_on(self.admin.delete_records(&list, &options())).unwrap();
    }

    /// One setting of a topic.
    pub fn setting(&self, topic: &str, name: &str) -> String {
        let described =
            block_on(self.admin.describe_configs(&[ResourceSpecifier::Topic(topic)], &options()));
        described.unwrap().remove(0).unwrap().get(name).unwrap().value.clone().unwrap()
    }

    /// Replaces a topic's settings with this one.
    pub fn configure(&self, topic: &str, name: &str, value: &str) {
        let request = AlterConfig::new(ResourceSpecifier::Topic(topic)).set(name, value);
        block_on(self.admin.alter_configs([&request], &options())).unwrap().remove(0).unwrap();
    }

    /// Writes records, and waits until all are confirmed.
    pub fn send(&self, topic: &str, messages: impl IntoIterator<Item = Message>) {
        self.send_with(&[], topic, messages);
    }

    /// Likewise, with these producer properties. A `transactional.id` makes it one transaction,
    /// which is aborted if the id ends in `abort`.
    pub fn send_with(
        &self,
        properties: &[(&str, &str)],
        topic: &str,
        messages: impl IntoIterator<Item = Message>,
    ) {
        let usual = [
            ("enable.idempotence", "true"),
            ("partitioner", "murmur2_random"),
            ("message.max.bytes", "100000000"),
        ];
        let config = config(&self.address, &[&usual, properties].concat());
        let producer: ThreadedProducer<_> =
            config.create_with_context(Refusals::default()).unwrap();
        let transaction = config.get("transactional.id");
        if transaction.is_some() {
            producer
                .init_transactions(TIMEOUT)
                .and_then(|()| producer.begin_transaction())
                .unwrap();
        }
        for message in messages {
            let add = |all: OwnedHeaders, (key, value): &(String, Option<Vec<u8>>)| {
                all.insert(Header { key, value: value.as_ref() })
            };
            let mut record = BaseRecord::<[u8], [u8]>::to(topic);
            (record.key, record.payload) = (message.key.as_deref(), message.value.as_deref());
            (record.partition, record.timestamp) = (message.partition, message.timestamp);
            record.headers = (!message.headers.is_empty())
                .then(|| message.headers.iter().fold(OwnedHeaders::new(), add));
            while let Err((error, unsent)) = producer.send(record) {
                assert_eq!(error.rdkafka_error_code(), Some(RDKafkaErrorCode::QueueFull));
                std::thread::sleep(Duration::from_millis(5));
                record = unsent;
            }
        }
        producer.flush(2 * TIMEOUT).unwrap();
        match transaction {
            Some(id) if id.ends_with("abort") => producer.abort_transaction(TIMEOUT).unwrap(),
            Some(_) => producer.commit_transaction(TIMEOUT).unwrap(),
            None => {}
        }
        assert_eq!(
            producer.context().0.load(Ordering::Relaxed),
            0,
            "records were refused by {topic}"
        );
    }

    /// Every record in a topic, by partition and offset; none if it does not exist.
    pub fn read(&self, topic: &str) -> Vec<Message> {
        let reader = self.consumer("reader");
        let mut list = self.partitions(topic);
        list.set_all_offsets(Offset::Beginning).unwrap();
        reader.assign(&list).unwrap();
        let (mut unread, mut messages) = (list.count(), Vec::new());
        while unread > 0 {
            match reader.poll(TIMEOUT).expect("reading timed out") {
                Err(KafkaError::PartitionEOF(partition)) => {
                    let mut done = TopicPartitionList::new();
                    done.add_partition(topic, partition);
                    reader.pause(&done).unwrap();
                    unread -= 1;
                }
                Err(_) => {}
                Ok(message) => {
                    let headers = message.headers().into_iter().flat_map(|headers| headers.iter());
                    messages.push(Message {
                        partition: Some(message.partition()),
                        offset: message.offset(),
                        timestamp: message.timestamp().to_millis(),
                        key: message.key().map(Vec::from),
                        value: message.payload().map(Vec::from),
                        headers: headers
                            .map(|header| (header.key.into(), header.value.map(Vec::from)))
                            .collect(),
                    });
                }
            }
        }
        messages.sort_by_key(|message| (message.partition, message.offset));
        messages
    }

    /// A group's commits in `topic`: for each partition that has one, its offset and metadata.
    pub fn committed(&self, group: &str, topic: &str) -> BTreeMap<i32, (i64, String)> {
        let (consumer, mut list) = (self.consumer(group), None);
        // The coordinator may be loading or moving.
        let found = wait_until(60, || {
            list = consumer.committed_offsets(self.partitions(topic), TIMEOUT).ok();
            list.is_some()
        });
        assert!(found, "cannot read the commits of {group}");
        let list = list.unwrap();
        let commit =
            |at: &rdkafka::topic_partition_list::TopicPartitionListElem<'_>| match at.offset() {
                Offset::Offset(offset) => Some((at.partition(), (offset, at.metadata().into()))),
                _ => None,
            };
        list.elements().iter().filter_map(commit).collect()
    }

    /// Sets the commit of a group that has no members, as an operator would.
    pub fn commit(&self, group: &str, topic: &str, partition: i32, offset: i64, metadata: &str) {
        let mut list = TopicPartitionList::new();
        let mut element = list.add_partition(topic, partition);
        element.set_offset(Offset::Offset(offset)).unwrap();
        element.set_metadata(metadata);
        let consumer = self.consumer(group);
        assert!(
            wait_until(60, || consumer.commit(&list, CommitMode::Sync).is_ok()),
            "cannot commit for {group}"
        );
    }

    fn partitions(&self, topic: &str) -> TopicPartitionList {
        let (all, mut list) =
            (self.admin.inner().fetch_metadata(None, TIMEOUT).unwrap(), TopicPartitionList::new());
        for partition in all
            .topics()
            .iter()
            .filter(|found| found.name() == topic)
            .flat_map(|found| found.partitions())
        {
            list.add_partition(topic, partition.id());
        }
        list
    }

    fn consumer(&self, group: &str) -> BaseConsumer {
        let properties = [
            ("group.id", group),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("fetch.wait.max.ms", "10"),
            ("fetch.queue.backoff.ms", "5"),
        ];
        config(&self.address, &properties).create().unwrap()
    }
}

fn config(address: &str, properties: &[(&str, &str)]) -> ClientConfig {
    // Left to start itself, OpenSSL frees its state at exit, while clients still use it.
    #[cfg(feature = "tls")]
    openssl_sys::init();
    let usual = [
        ("bootstrap.servers", address),
        ("allow.auto.create.topics", "false"),
        ("reconnect.backoff.max.ms", "500"),
    ];
    usual.iter().chain(properties).map(|&(name, value)| (name.into(), value.into())).collect()
}

fn options() -> AdminOptions {
    AdminOptions::new().operation_timeout(Some(TIMEOUT / 2))
}
