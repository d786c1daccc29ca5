//! The writer against a model of brokers that lose answers, move leaders and refuse records.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{InitProducerIdResponse, MetadataResponse, ProduceResponse};
use kafka_protocol::records::RecordBatchDecoder;

use crate::config::Config;
use crate::error::Error;
use crate::produce::machine::{Machine, Request, Response};
use crate::produce::{Blame, Outgoing, Records, Shipment};

const PARTITIONS: usize = 3;

#[derive(Default)]
struct Log {
    leader: i32,
    numbers: Vec<u32>,
    /// The producer and its epoch, and its last five batches as Kafka keeps them.
    producer: (i64, i16),
    recent: VecDeque<(i32, usize, i64)>,
}

struct Brokers {
    rng: Rng,
    logs: [Log; PARTITIONS],
    /// In a hundred.
    fault_rate: u8,
    forgets: bool,
    producers: i64,
}

fn number(value: &[u8]) -> u32 {
    u32::from_be_bytes(value.try_into().unwrap())
}

fn is_invalid(number: u32) -> bool {
    number % 41 == 7
}

/// By another decoder than ours, which lacks zstd.
fn decode(batch: &[u8]) -> Vec<kafka_protocol::records::Record> {
    let mut plain = batch.to_vec();
    if batch[22] != 0 {
        let mut body = Vec::with_capacity(1_000);
        zstd_safe::decompress(&mut body, &batch[61..]).unwrap();
        let length = (49 + body.len() as i32).to_be_bytes();
        plain = [&batch[..8], &length, &batch[12..22], &[0], &batch[23..61], &body].concat();
        super::writer::seal(&mut plain);
    }
    RecordBatchDecoder::decode(&mut &plain[..]).unwrap().records
}

impl Brokers {
    fn fails(&mut self) -> bool {
        self.rng.u8(..100) < self.fault_rate
    }

    fn append(
        &mut self,
        broker: &str,
        index: usize,
        batch: bytes::Bytes,
    ) -> Result<i64, ResponseError> {
        if self.fails() {
            return Err(
                [NotEnoughReplicas, TopicAuthorizationFailed, MessageTooLarge][self.rng.usize(..3)]
            );
        }
        let (moves, forgets, dithers) = (self.fails(), self.fails() && self.forgets, self.fails());
        let (log, records) = (&mut self.logs[index], decode(&batch));
        log.leader ^= i32::from(moves);
        if broker != format!("broker:{}", log.leader) {
            return Err(NotLeaderOrFollower);
        }
        let numbers: Vec<_> =
            records.iter().map(|one| number(one.value.as_ref().unwrap())).collect();
        if numbers.iter().copied().any(is_invalid) {
            return Err(InvalidRecord);
        }
        let (producer, first) =
            ((records[0].producer_id, records[0].producer_epoch), records[0].sequence);
        if producer < log.producer {
            return Err(InvalidProducerEpoch);
        }
        if producer > log.producer || forgets {
            (log.producer, log.recent) = (producer, VecDeque::new());
        }
        if let Some(&(.., offset)) =
            log.recent.iter().find(|it| (it.0, it.1) == (first, numbers.len()))
        {
            return Ok(offset);
        }
        if first != log.recent.back().map_or(0, |&(first, count, _)| first + count as i32) {
            return Err(OutOfOrderSequenceNumber);
        }
        let offset = log.numbers.len() as i64;
        log.recent.push_back((first, numbers.len(), offset));
        log.recent.drain(..log.recent.len().saturating_sub(5));
        log.numbers.extend(numbers);
        if dithers { Err(NotEnoughReplicasAfterAppend) } else { Ok(offset) }
    }

    fn serve(&mut self, (broker, request): &(Arc<str>, Request)) -> Result<Response, Error> {
        let response = match request {
            Request::Identity(_) => {
                self.producers += 1;
                let given =
                    InitProducerIdResponse::default().with_producer_id(self.producers.into());
                // So that the epochs run out.
                Response::Identity(given.with_producer_epoch(i16::MAX - 3))
            }
            Request::Metadata(request) => {
                let partition = |(log, index): (&Log, i32)| {
                    let found = MetadataResponsePartition::default().with_partition_index(index);
                    found.with_leader_id(log.leader.into())
                };
                let topic = MetadataResponseTopic::default()
                    .with_name(request.topics.as_ref().unwrap()[0].name.clone())
                    .with_partitions(self.logs.iter().zip(0..).map(partition).collect())
                    .with_error_code(if self.fails() { UnknownTopicOrPartition.code() } else { 0 });
                let broker = |id: i32| {
                    let found = MetadataResponseBroker::default().with_host("broker".into());
                    found.with_node_id(id.into()).with_port(id)
                };
                let response = MetadataResponse::default().with_brokers([0, 1].map(broker).into());
                Response::Metadata(response.with_topics(vec![topic]))
            }
            Request::Produce(request) => {
                let topic = &request.topic_data[0];
                let results = topic.partition_data.iter().map(|one| {
                    let result =
                        self.append(broker, one.index as usize, one.records.clone().unwrap());
                    PartitionProduceResponse::default()
                        .with_index(one.index)
                        .with_base_offset(result.unwrap_or(-1))
                        .with_error_code(result.err().map_or(0, |error| error.code()))
                });
                let results =
                    TopicProduceResponse::default().with_partition_responses(results.collect());
                let topics = vec![results.with_name(topic.name.clone())];
                Response::Produce(ProduceResponse::default().with_responses(topics))
            }
        };
        if self.fails() { Err(Error::Connection("it broke".into())) } else { Ok(response) }
    }
}

#[test]
fn a_record_that_is_confirmed_lies_where_its_receipt_says_and_none_overtakes_another() {
    let (mut stalled, mut repeated) = (0, 0);
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let mut config = Config::default();
        config.set("bootstrap.servers", "broker:0").unwrap();
        config.set("batch.size", ["80", "200", "100000"][rng.usize(..3)]).unwrap();
        let (fault_rate, forgets, logs) = (rng.u8(..3) * 12, rng.bool(), Default::default());
        let mut brokers = Brokers { rng: rng.fork(), logs, fault_rate, forgets, producers: 0 };
        let (mut machine, mut now) = (Machine::new(config), Instant::now());
        let (mut flights, mut sent) = (Vec::new(), Vec::<(Arc<Shipment>, usize, bool)>::new());

        for step in 0..1_500 {
            brokers.fault_rate *= u8::from(step < 300);
            if step < 300 && rng.u8(..6) == 0 {
                let (mut records, is_patient) = (Records::default(), rng.u8(..4) > 0);
                for number in sent.len() as u32..(sent.len() + rng.usize(1..6)) as u32 {
                    let (key, value) =
                        (Some(&[number as u8 % 5][..]), Some(&number.to_be_bytes()[..]));
                    records.push(Outgoing { topic: "t", key, value, headers: &[] });
                }
                let (count, shipment) = (records.len(), Shipment::new(records, is_patient));
                machine.take(&shipment, None, now);
                sent.extend((0..count).map(|index| (shipment.clone(), index, is_patient)));
            }
            if step < 300
                && rng.u8(..40) == 0
                && let Some((shipment, index, is_patient)) = sent.last_mut()
            {
                shipment.withdraw(*index..*index + 1);
                *is_patient = false;
            }
            for ask in machine.poll(now).0 {
                let Request::Produce(request) = &ask.1 else {
                    flights.push(ask);
                    continue;
                };
                let batches = request.topic_data[0].partition_data.iter();
                for record in batches.flat_map(|one| decode(one.records.as_ref().unwrap())) {
                    let (shipment, index, _) = &sent[number(&record.value.unwrap()) as usize];
                    assert_eq!(
                        shipment.open_among(&[*index]),
                        [*index],
                        "seed {seed}: it was given up"
                    );
                }
                flights.push(ask);
            }
            now += Duration::from_millis([1, 30, 900][rng.usize(..3)]);
            if !flights.is_empty() && rng.bool() {
                let ask = flights.swap_remove(rng.usize(..flights.len()));
                machine.answer(&ask, brokers.serve(&ask), now);
            }
            let is_stalled = |(it, at, _): &(Arc<Shipment>, usize, bool)| {
                !it.has_ended() && matches!(it.result(*at..at + 1), Some(Err(_)))
            };
            stalled += usize::from(sent.last().is_some_and(is_stalled));
        }

        let mut last = BTreeMap::new();
        for ((shipment, index, is_patient), number) in sent.iter().zip(0..) {
            let result =
                shipment.result(*index..index + 1).unwrap_or_else(|| panic!("seed {seed}"));
            if let Err((_, refusal)) = result {
                assert!(!is_patient || refusal.blame() == Blame::Record, "seed {seed}: {refusal}");
                assert!(fault_rate > 0 || !is_patient || is_invalid(number), "seed {seed}");
                continue;
            }
            let receipt = shipment.receipt(*index).unwrap();
            let log = &brokers.logs[receipt.partition as usize].numbers;
            assert_eq!(log.get(receipt.offset as usize), Some(&number), "seed {seed}");
            assert!(
                last.insert(receipt.partition, receipt.offset) < Some(receipt.offset),
                "seed {seed}"
            );
            let copies = log.iter().filter(|&&other| other == number).count();
            assert!(copies == 1 || fault_rate > 0, "seed {seed}");
            repeated += copies - 1;
        }
    }
    assert!(stalled > 100 && repeated > 0, "{stalled} stalls and {repeated} repeats");
}
