//! Keeps the machine's knowledge of brokers, leaders and topic ids fresh.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{LeaderNotAvailable, UnknownTopicId, UnknownTopicOrPartition};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use super::Event;
use super::cursor::Cursor;
use super::machine::{Ask, Flight, Id, Machine, News, Request, Response};
use crate::alarm::Alarm;
use crate::connection::address;
use crate::error::Error;

const LEAST_APART: Duration = Duration::from_millis(50);
/// Errors in a row after which another broker is asked, since this one may be cut off.
const SECOND_OPINION_AFTER: u32 = 3;

pub(super) struct Refresh {
    pub is_wanted: bool,
    /// When the last answer came.
    last: Option<Instant>,
    /// Picks whom to ask among the known brokers and the bootstrap addresses.
    turn: usize,
}

impl Refresh {
    pub(super) fn new(turn: usize) -> Self {
        Self { is_wanted: false, last: None, turn }
    }
}

impl Machine {
    pub(super) fn ask_for_metadata(&mut self, now: Instant, alarm: &mut Alarm) -> Option<Ask> {
        if self.cursors.is_empty() || self.flights.values().any(|flight| flight.broker.is_none()) {
            return None;
        }
        let is_lost = |cursor: &Cursor| cursor.leader.is_none() && cursor.rests_until <= now;
        let pause = match self.config.refresh_interval {
            _ if self.refresh.is_wanted || self.cursors.values().any(is_lost) => LEAST_APART,
            Duration::ZERO => return None,
            interval => interval,
        };
        if self.refresh.last.is_some_and(|last| !alarm.is_due(last + pause)) {
            return None;
        }
        let bootstrap = self.config.bootstrap.iter().map(|address| address.as_str().into());
        let known: Vec<Arc<str>> = self.brokers.values().cloned().chain(bootstrap).collect();
        let address = known.get(self.refresh.turn % known.len().max(1))?.clone();
        let names: BTreeSet<_> = self.cursors.values().map(|cursor| cursor.topic.clone()).collect();
        let topics =
            names.into_iter().map(|name| MetadataRequestTopic::default().with_name(Some(name)));
        let request = MetadataRequest::default()
            .with_topics(Some(topics.collect()))
            .with_allow_auto_topic_creation(false);
        self.refresh.is_wanted = false;
        let flight = Flight {
            broker: None,
            is_poll: false,
            partitions: self.cursors.keys().copied().collect(),
        };
        Some(self.launch(address, flight, Request::Metadata(request)))
    }

    pub(super) fn on_metadata(
        &mut self,
        asked: &[Id],
        answer: Result<Response, Error>,
        now: Instant,
    ) {
        self.refresh.last = Some(now);
        let response = answer.and_then(|answer| match answer {
            Response::Metadata(response) if !response.brokers.is_empty() => Ok(response),
            _ => Err(Error::Connection("a broker knows of no brokers yet".into())),
        });
        let is_doubted =
            self.cursors.values().any(|cursor| cursor.failures >= SECOND_OPINION_AFTER);
        self.refresh.turn += usize::from(response.is_err() || is_doubted);
        let causes = match response {
            Ok(response) => self.learn(asked, &response, now),
            Err(error) => asked.iter().map(|&id| (id, error.clone())).collect(),
        };
        // Those that have a leader go on with it, and those that rest have been counted.
        for (id, error) in causes {
            let cursor = self.cursors.get(&id);
            if cursor.is_some_and(|cursor| cursor.leader.is_none() && cursor.rests_until <= now) {
                self.fail(id, error, now);
            }
        }
    }

    /// Gives for each partition what would be the cause if it has no leader now.
    fn learn(
        &mut self,
        asked: &[Id],
        response: &MetadataResponse,
        now: Instant,
    ) -> Vec<(Id, Error)> {
        let brokers = response.brokers.iter();
        self.brokers = brokers.map(|one| (one.node_id.0, address(&one.host, one.port))).collect();
        let topics = response.topics.iter().filter_map(|topic| {
            let partitions = topic.partitions.iter().map(|one| (one.partition_index, one));
            Some((topic.name.as_ref()?, (topic, partitions.collect::<HashMap<_, _>>())))
        });
        let topics: HashMap<_, _> = topics.collect();
        let mut heed = |id: Id, cursor: &mut Cursor| {
            let unknown = || Error::Kafka(UnknownTopicOrPartition);
            let (topic, partitions) = topics.get(&cursor.topic).ok_or_else(unknown)?;
            Error::check(topic.error_code)?;
            if !topic.topic_id.is_nil()
                && *cursor.topic_id.get_or_insert(topic.topic_id) != topic.topic_id
            {
                cursor.leader = None;
                self.news.push((id, News::AtOnce(Event::MadeAgain)));
                return Err(Error::Kafka(UnknownTopicId));
            }
            let partition = partitions.get(&cursor.partition).ok_or_else(unknown)?;
            let leader =
                Some(partition.leader_id.0).filter(|leader| self.brokers.contains_key(leader));
            cursor.follow(leader, partition.leader_epoch, now);
            Ok(())
        };
        let mut causes = Vec::new();
        for &id in asked {
            let Some(cursor) = self.cursors.get_mut(&id) else { continue };
            causes.push((id, heed(id, cursor).err().unwrap_or(Error::Kafka(LeaderNotAvailable))));
        }
        for cursor in self.cursors.values_mut() {
            cursor.leader.take_if(|leader| !self.brokers.contains_key(leader));
            cursor.follower.take_if(|(follower, _)| !self.brokers.contains_key(follower));
        }
        causes
    }
}
