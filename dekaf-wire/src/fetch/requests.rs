//! Decides what to ask of each broker next.
//!
//! A broker serves one request at a time on a connection. So partitions that have caught up
//! share one long poll, and backlogs and look-ups go on other connections and never wait.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{
    BrokerId, FetchRequest, ListOffsetsRequest, OffsetForLeaderEpochRequest, TopicName,
};
use kafka_protocol::protocol::StrBytes;

use super::cursor::{Cursor, Step};
use super::machine::{Ask, Flight, Id, Machine, Request};
use crate::alarm::Alarm;
use crate::batch::Room;

/// Requests at once to one broker, besides the poll: it fills one response while we read another.
const QUICK_LINES: usize = 2;
/// How long a partition that missed the poll waits for the next, before it is asked for alone.
const STRAGGLING: Duration = Duration::from_millis(10);
const CONSUMER: BrokerId = BrokerId(-1);
const EARLIEST: i64 = -2;

/// A partition that can be fetched, and the most bytes to fetch of it.
type Hungry = (Id, usize);

#[derive(Default)]
struct Needs {
    locate: Vec<Id>,
    validate: Vec<Id>,
    fetch: Vec<Id>,
}

impl Machine {
    /// The requests to send now, and when to plan again if nothing else happens.
    pub(crate) fn plan(
        &mut self,
        now: Instant,
        mut room: impl FnMut(Id) -> Option<Room>,
    ) -> (Vec<Ask>, Option<Instant>) {
        let mut alarm = Alarm { now, next: None };
        let mut asks = Vec::from_iter(self.ask_for_metadata(now, &mut alarm));
        self.throttled.retain(|_, until| !alarm.is_due(*until));
        let mut by_broker = BTreeMap::<i32, Needs>::new();
        for (&id, cursor) in &self.cursors {
            let is_ready = cursor.asked.is_none() && alarm.is_due(cursor.rests_until);
            let Some(broker) = cursor.broker(now).filter(|_| is_ready) else { continue };
            let needs = by_broker.entry(broker).or_default();
            match cursor.step {
                Step::Locate => needs.locate.push(id),
                Step::Validate => needs.validate.push(id),
                Step::Fetch => needs.fetch.push(id),
                Step::Stopped => {}
            }
        }
        by_broker.retain(|broker, _| !self.throttled.contains_key(broker));
        for (broker, needs) in by_broker {
            let Some(address) = self.brokers.get(&broker).cloned() else { continue };
            for (partitions, is_poll, request) in
                self.plan_for(broker, needs, &mut room, &mut alarm)
            {
                let flight = Flight { broker: Some(broker), is_poll, partitions };
                asks.push(self.launch(address.clone(), flight, request));
            }
        }
        (asks, alarm.next)
    }

    /// Each request with its partitions, and whether it is the poll.
    fn plan_for(
        &self,
        broker: i32,
        Needs { locate, validate, fetch }: Needs,
        room: &mut impl FnMut(Id) -> Option<Room>,
        alarm: &mut Alarm,
    ) -> Vec<(Vec<Id>, bool, Request)> {
        let flights = || self.flights.values().filter(|flight| flight.broker == Some(broker));
        let is_polling = flights().any(|flight| flight.is_poll);
        let mut lines =
            QUICK_LINES.saturating_sub(flights().filter(|flight| !flight.is_poll).count());
        let mut planned = Vec::new();
        for (ids, make) in [(locate, Self::locate as fn(_, &[_]) -> _), (validate, Self::validate)]
        {
            if !ids.is_empty() && lines > 0 {
                let request = make(self, &ids);
                planned.push((ids, false, request));
                lines -= 1;
            }
        }

        let one_fetch = self.config.fetch_max_bytes.min(self.config.partition_max_bytes);
        let (mut polled, mut quick) = (Vec::new(), Vec::new());
        for id in fetch {
            let cursor = &self.cursors[&id];
            let joins_poll = !is_polling && cursor.backlog <= one_fetch / 2;
            let mut is_urgent = || cursor.backlog > 0 || alarm.is_due(cursor.answered + STRAGGLING);
            if (joins_poll || (lines > 0 && is_urgent()))
                && let Some(room) = room(id)
            {
                let hungry = (id, self.appetite(cursor, room));
                if joins_poll { &mut polled } else { &mut quick }.push(hungry);
            }
        }
        // The limit is spent in order, and only the first with records may overshoot it.
        for queue in [&mut polled, &mut quick] {
            queue.sort_by_key(|(id, _)| self.cursors[id].served);
        }
        let mut plan = |hungry: &[Hungry], is_poll, may_wait| {
            planned.push((
                hungry.iter().map(|&(id, _)| id).collect(),
                is_poll,
                self.fetch(hungry, may_wait),
            ));
        };
        if !polled.is_empty() {
            let enough = self.enough(&polled);
            plan(enough, true, enough.len() == polled.len());
        }
        let mut quick = &quick[..];
        while lines > 0 && !quick.is_empty() {
            let enough = self.enough(quick);
            plan(enough, false, false);
            (quick, lines) = (&quick[enough.len()..], lines - 1);
        }
        planned
    }

    fn appetite(&self, cursor: &Cursor, room: Room) -> usize {
        let by_count = room.records.saturating_mul(cursor.record_size.max(self.record_size));
        by_count.min(room.bytes).min(self.config.partition_max_bytes)
    }

    /// As many from the front as will fill a response: each costs the broker a look-up.
    fn enough<'a>(&self, hungry: &'a [Hungry]) -> &'a [Hungry] {
        let mut expected = 0;
        let fills = |(id, appetite): &Hungry| {
            expected += self.cursors[id].backlog.min(*appetite);
            expected >= self.config.fetch_max_bytes
        };
        hungry.iter().position(fills).map_or(hungry, |last| &hungry[..=last])
    }

    fn fetch(&self, hungry: &[Hungry], may_wait: bool) -> Request {
        let partition = |&(id, appetite): &Hungry| {
            let cursor = &self.cursors[&id];
            FetchPartition::default()
                .with_partition(cursor.partition)
                .with_current_leader_epoch(cursor.leader_epoch)
                .with_fetch_offset(cursor.position.map_or(0, |position| position.offset))
                .with_partition_max_bytes(appetite as i32)
        };
        let topic = |same: &[Hungry]| {
            let cursor = &self.cursors[&same[0].0];
            FetchTopic::default()
                .with_topic(cursor.topic.clone())
                .with_topic_id(cursor.topic_id.unwrap_or_default())
                .with_partitions(same.iter().map(partition).collect())
        };
        let topic_of = |(id, _): &Hungry| (&self.cursors[id].topic, self.cursors[id].topic_id);
        let config = &self.config;
        Request::Fetch(
            FetchRequest::default()
                .with_replica_id(CONSUMER)
                .with_max_wait_ms(if may_wait { config.fetch_wait.as_millis() as i32 } else { 0 })
                .with_min_bytes(config.fetch_min_bytes)
                .with_max_bytes(config.fetch_max_bytes as i32)
                .with_isolation_level(config.read_committed.into())
                .with_session_epoch(-1)
                .with_rack_id(StrBytes::from_string(config.rack.clone()))
                .with_topics(
                    hungry.chunk_by(|a, b| topic_of(a) == topic_of(b)).map(topic).collect(),
                ),
        )
    }

    fn locate(&self, ids: &[Id]) -> Request {
        let partition = |cursor: &Cursor| {
            ListOffsetsPartition::default()
                .with_partition_index(cursor.partition)
                .with_current_leader_epoch(cursor.leader_epoch)
                .with_timestamp(EARLIEST)
        };
        let topics = self.by_topic(ids, partition).into_iter().map(|(name, partitions)| {
            ListOffsetsTopic::default().with_name(name).with_partitions(partitions)
        });
        Request::Locate(
            ListOffsetsRequest::default()
                .with_replica_id(CONSUMER)
                .with_isolation_level(self.config.read_committed.into())
                .with_topics(topics.collect()),
        )
    }

    fn validate(&self, ids: &[Id]) -> Request {
        let partition = |cursor: &Cursor| {
            OffsetForLeaderPartition::default()
                .with_partition(cursor.partition)
                .with_current_leader_epoch(cursor.leader_epoch)
                .with_leader_epoch(
                    cursor.position.and_then(|position| position.epoch).unwrap_or(-1),
                )
        };
        let topics = self.by_topic(ids, partition).into_iter().map(|(name, partitions)| {
            OffsetForLeaderTopic::default().with_topic(name).with_partitions(partitions)
        });
        let request = OffsetForLeaderEpochRequest::default().with_replica_id(CONSUMER);
        Request::Validate(request.with_topics(topics.collect()))
    }

    fn by_topic<T>(&self, ids: &[Id], item: impl Fn(&Cursor) -> T) -> BTreeMap<TopicName, Vec<T>> {
        let mut topics = BTreeMap::<_, Vec<T>>::new();
        for cursor in ids.iter().map(|id| &self.cursors[id]) {
            topics.entry(cursor.topic.clone()).or_default().push(item(cursor));
        }
        topics
    }
}
