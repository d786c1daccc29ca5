//! Decides what to ask of which broker. It has no I/O and no clock, so it can be simulated.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    InitProducerIdRequest, InitProducerIdResponse, MetadataRequest, MetadataResponse,
    ProduceRequest, ProduceResponse, TopicName, TransactionalId,
};
use uuid::Uuid;

use super::line::{Line, Lot};
use super::partition::Partition;
use super::shipment::{Refusal, Shipment};
use crate::alarm::Alarm;
use crate::batch::Stamp;
use crate::config::Config;
use crate::connection::text;
use crate::error::Error;

const REQUEST_BYTES: usize = 4 << 20;
/// Records without a key go to one partition for this many bytes, as in Java.
const STICKY_BYTES: usize = 16 << 10;
/// By default a broker hangs up on a request that is much larger, and a reader refuses a batch
/// that inflates to more.
const LARGEST_BATCH: usize = 100_000_000;
const FRAMING: usize = 64 << 10;
const SWEEP_EVERY: Duration = Duration::from_millis(500);

pub(crate) enum Request {
    Metadata(MetadataRequest),
    Identity(InitProducerIdRequest),
    Produce(ProduceRequest),
}

pub(crate) enum Response {
    Metadata(MetadataResponse),
    Identity(InitProducerIdResponse),
    Produce(ProduceResponse),
}

#[derive(Default)]
pub(super) struct Topic {
    pub id: Uuid,
    pub partitions: Vec<Partition>,
    /// Records that wait until the number of partitions is known.
    pub unplaced: Line,
    /// Why it has no partitions, or they no leaders.
    pub cause: Option<Error>,
    /// `None` while a look at its metadata is wanted.
    pub looked: Option<Instant>,
    /// The partition for records without a key, and how many bytes it still gets.
    sticky: (usize, usize),
}

/// Asking for metadata or an identity, one request at a time.
#[derive(Default)]
pub(super) struct Lookup {
    pub is_under_way: bool,
    pub rests_until: Option<Instant>,
    pub failures: u32,
    /// Picks whom to ask among the known brokers and the bootstrap addresses.
    pub turn: usize,
    pub cause: Option<Error>,
}

pub(crate) struct Machine {
    pub(super) config: Config,
    pub(super) transaction: Option<TransactionalId>,
    /// What a partition that has no stamp begins with. No partition has used and dropped it.
    pub(super) identity: Option<Stamp>,
    /// A transaction writes nothing until its coordinator knows the partitions.
    pub(super) is_held: bool,
    pub(super) topics: BTreeMap<Arc<str>, Topic>,
    pub(super) brokers: BTreeMap<i32, Arc<str>>,
    /// The brokers that have a request to produce.
    pub(super) busy: HashSet<Arc<str>>,
    pub(super) lookup: Lookup,
    next_sweep: Option<Instant>,
}

impl Topic {
    pub(super) fn is_idle(&self) -> bool {
        self.unplaced.is_empty() && self.partitions.iter().all(|one| one.since().is_none())
    }

    #[inline]
    fn line_for(&mut self, hash: Option<u32>, bytes: usize) -> &mut Line {
        let count = self.partitions.len();
        let at = match hash {
            _ if count == 0 => return &mut self.unplaced,
            Some(hash) => hash as usize % count,
            None => {
                if self.sticky.1 == 0 {
                    let (start, all) = (fastrand::usize(..count), &self.partitions);
                    let is_well = |&at: &usize| all[at].leader.is_some() && all[at].failures == 0;
                    let mut round = (start..count).chain(0..start);
                    self.sticky = (round.find(is_well).unwrap_or(start), STICKY_BYTES);
                }
                self.sticky.1 = self.sticky.1.saturating_sub(bytes);
                self.sticky.0 % count
            }
        };
        &mut self.partitions[at].waiting
    }

    pub(super) fn place_the_unplaced(&mut self) {
        for Lot { shipment, indices, since } in std::mem::take(&mut self.unplaced).0 {
            let records = &shipment.lock().records;
            for index in indices {
                let line = self.line_for(records.address(index).1, records.body(index).len());
                line.push(&shipment, index, since);
            }
        }
    }
}

impl Machine {
    pub(crate) fn new(config: Config) -> Self {
        let (transaction, identity, is_held, topics, brokers, busy, next_sweep) =
            Default::default();
        let lookup = Lookup { turn: fastrand::usize(..1_000), ..Lookup::default() };
        Self { config, transaction, identity, is_held, topics, brokers, busy, lookup, next_sweep }
    }

    /// Puts these records of a shipment in line; `None` is all of them.
    pub(crate) fn take(
        &mut self,
        shipment: &Arc<Shipment>,
        some: Option<Vec<usize>>,
        now: Instant,
    ) {
        let (cargo, mut oversized) = (shipment.lock(), Vec::new());
        let (records, limit) =
            (&cargo.records, LARGEST_BATCH.max(self.config.size_limit) - FRAMING);
        // Out of the map for the time being, so that each record finds its topic by index.
        let take_out = |name: &str| {
            self.topics.remove_entry(name).unwrap_or_else(|| (name.into(), Topic::default()))
        };
        let mut topics: Vec<_> = records.topics().map(take_out).collect();
        let all = if some.is_none() { 0..records.len() } else { 0..0 };
        for index in all.chain(some.into_iter().flatten()) {
            let ((topic, hash), bytes) = (records.address(index), records.body(index).len());
            if bytes > limit {
                oversized.push((index, topics[topic].0.clone()));
            } else {
                topics[topic].1.line_for(hash, bytes).push(shipment, index, now);
            }
        }
        self.topics.extend(topics);
        drop(cargo);
        for (index, topic) in oversized {
            let refusal = Refusal { topic, error: Error::Kafka(ResponseError::RecordListTooLarge) };
            shipment.change(|cargo| cargo.hinder(index, &refusal.into()));
        }
    }

    /// The requests to send now, each with its broker, and when to ask again.
    pub(crate) fn poll(&mut self, now: Instant) -> (Vec<(Arc<str>, Request)>, Option<Instant>) {
        let alarm = &mut Alarm { now, next: None };
        if self.next_sweep.take_if(|at| *at <= now).is_some() {
            self.sweep(now);
        }
        self.drop_stale_batches();
        if self.topics.values().all(Topic::is_idle) {
            return (Vec::new(), None);
        }
        alarm.is_due(*self.next_sweep.get_or_insert(now + SWEEP_EVERY));
        let mut requests = self.produce(alarm);
        requests.extend(self.look_up(alarm));
        (requests, alarm.next)
    }

    /// The bootstrap addresses, and those that they have named.
    pub(super) fn addresses(&self) -> Vec<Arc<str>> {
        let bootstrap = self.config.bootstrap.iter().map(|address| address.as_str().into());
        self.brokers.values().cloned().chain(bootstrap).collect()
    }

    fn look_up(&mut self, alarm: &mut Alarm) -> Option<(Arc<str>, Request)> {
        let (every, now) = (self.config.refresh_interval, alarm.now);
        let is_stale = |topic: &Topic| {
            topic.looked.is_none_or(|at| !every.is_zero() && at + every <= now) && !topic.is_idle()
        };
        let stale: Vec<_> = self.topics.iter().filter(|(_, topic)| is_stale(topic)).collect();
        if self.lookup.is_under_way
            || (stale.is_empty() && self.identity.is_some())
            || self.lookup.rests_until.is_some_and(|at| !alarm.is_due(at))
        {
            return None;
        }
        let request = if self.identity.is_none() && (stale.is_empty() || !self.brokers.is_empty()) {
            Request::Identity(InitProducerIdRequest::default().with_transactional_id(None))
        } else {
            let named = |(name, _): (&Arc<str>, _)| {
                MetadataRequestTopic::default().with_name(Some(TopicName(text(name))))
            };
            let request = MetadataRequest::default().with_allow_auto_topic_creation(false);
            Request::Metadata(request.with_topics(Some(stale.into_iter().map(named).collect())))
        };
        let known = self.addresses();
        let address = known.get(self.lookup.turn % known.len().max(1))?.clone();
        self.lookup.is_under_way = true;
        Some((address, request))
    }

    /// One request for each broker that has none, with the partitions that have waited longest.
    fn produce(&mut self, alarm: &mut Alarm) -> Vec<(Arc<str>, Request)> {
        let Some(identity) = self.identity.filter(|_| !self.is_held) else { return Vec::new() };
        let mut ready = Vec::new();
        for (name, topic) in &mut self.topics {
            for (index, partition) in topic.partitions.iter_mut().enumerate() {
                let Some(since) = partition.since() else { continue };
                let Some(broker) = partition.leader.and_then(|id| self.brokers.get(&id)) else {
                    topic.looked = None;
                    continue;
                };
                if partition.flight.is_none()
                    && !self.busy.contains(broker)
                    && alarm.is_due(
                        (since + self.config.linger).max(partition.rests_until.unwrap_or(since)),
                    )
                {
                    ready.push((since, broker, name, index, partition));
                }
            }
        }
        ready.sort_by_key(|&(since, ..)| since);
        let mut loads = BTreeMap::<_, (usize, BTreeMap<_, Vec<_>>)>::new();
        for (_, broker, name, index, partition) in ready {
            let (size, topics) = loads.entry(broker).or_default();
            if *size < REQUEST_BYTES
                && let Some(batch) = partition.seal(identity, &self.config)
            {
                (*size, partition.flight) = (*size + batch.len(), Some(broker.clone()));
                let data = PartitionProduceData::default().with_index(index as i32);
                topics.entry(name).or_default().push(data.with_records(Some(batch)));
            }
        }
        let request = |(broker, (_, topics)): (&Arc<str>, (_, BTreeMap<&Arc<str>, _>))| {
            let data = |(name, batches): (&Arc<str>, _)| {
                TopicProduceData::default()
                    .with_name(TopicName(text(name)))
                    .with_partition_data(batches)
            };
            let request = ProduceRequest::default()
                .with_transactional_id(self.transaction.clone())
                .with_acks(-1)
                .with_timeout_ms(self.config.replication_timeout.as_millis() as i32)
                .with_topic_data(topics.into_iter().map(data).collect());
            self.busy.insert(broker.clone());
            (broker.clone(), Request::Produce(request))
        };
        loads.into_iter().filter(|(_, (size, _))| *size > 0).map(request).collect()
    }
}
