//! What each answer means for the partitions that it was asked for.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{
    FencedLeaderEpoch, NotLeaderOrFollower, OffsetNotAvailable, OffsetOutOfRange,
    ReplicaNotAvailable, UnknownLeaderEpoch,
};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchResponse, TopicName};

use super::Event;
use super::cursor::Step;
use super::machine::{Id, Machine, News, Response, Ticket};
use crate::batch::{Aborted, Batches, Checks, Position, Reader};
use crate::buffer::Pinned;
use crate::connection::address;
use crate::error::{Error, Flaw};

const LONGEST_THROTTLE: Duration = Duration::from_secs(300);
/// The leader is asked again this often whether a follower should still serve us.
const FOLLOWER_LEASE: Duration = Duration::from_secs(300);
/// A leader that has never heard of our epoch may be a former one, so it is doubted this often.
const DOUBTS: u32 = 4;

/// The partitions that an answer still owes. Any other that it names is ignored.
type Owed = HashMap<(TopicName, i32), Id>;

impl Machine {
    /// An error is every partition's.
    pub(super) fn on_response(
        &mut self,
        ticket: Ticket,
        broker: i32,
        asked: &[Id],
        response: Response,
        now: Instant,
    ) -> Result<(), Error> {
        let key = |&id: &Id| ((self.cursors[&id].topic.clone(), self.cursors[&id].partition), id);
        let mut owed: Owed = asked.iter().map(key).collect();
        let throttle = match &response {
            Response::Metadata(response) => response.throttle_time_ms,
            Response::Locate(response) => response.throttle_time_ms,
            Response::Validate(response) => response.throttle_time_ms,
            Response::Fetch(response, _) => response.throttle_time_ms,
        };
        if throttle > 0 {
            let until = now + Duration::from_millis(throttle as u64).min(LONGEST_THROTTLE);
            self.throttled
                .entry(broker)
                .and_modify(|known| *known = until.max(*known))
                .or_insert(until);
        }
        match response {
            Response::Metadata(_) => {}
            Response::Locate(response) => {
                for (topic, one) in response
                    .topics
                    .iter()
                    .flat_map(|topic| topic.partitions.iter().map(move |one| (topic, one)))
                {
                    let Some(id) = owed.remove(&(topic.name.clone(), one.partition_index)) else {
                        continue;
                    };
                    let located = Error::check(one.error_code)
                        .and_then(|()| self.on_earliest(id, one.offset, now));
                    located.unwrap_or_else(|error| self.fail(id, error, now));
                }
            }
            Response::Validate(response) => {
                for (topic, one) in response
                    .topics
                    .iter()
                    .flat_map(|topic| topic.partitions.iter().map(move |one| (topic, one)))
                {
                    let Some(id) = owed.remove(&(topic.topic.clone(), one.partition)) else {
                        continue;
                    };
                    let valid = Error::check(one.error_code)
                        .and_then(|()| self.on_epoch_end(id, one.leader_epoch, one.end_offset));
                    valid.unwrap_or_else(|error| self.fail(id, error, now));
                }
            }
            Response::Fetch(response, size) => {
                Error::check(response.error_code)?;
                self.on_fetch(ticket, broker, &mut owed, response, size, now);
            }
        }
        // A throttled fetch is answered with no partitions at all.
        for id in owed.into_values().filter(|_| throttle <= 0) {
            self.fail(id, Error::Protocol("it leaves the partition out".into()), now);
        }
        Ok(())
    }

    fn on_earliest(&mut self, id: Id, earliest: i64, now: Instant) -> Result<(), Error> {
        let cursor = self.cursors.get_mut(&id).filter(|_| earliest >= 0);
        let cursor = cursor.ok_or(Error::Kafka(OffsetNotAvailable))?;
        let start = Position { offset: earliest, epoch: None };
        let event = match cursor.position {
            None => Event::Advanced(start),
            Some(position) if position.offset < earliest => Event::Gap(position.offset..earliest),
            // It lay beyond the end, so the log may have been truncated.
            Some(position @ Position { epoch: Some(_), .. }) => {
                cursor.seek(position);
                self.fail(id, Error::Kafka(OffsetOutOfRange), now);
                return Ok(());
            }
            Some(_) => Event::Rewound(start),
        };
        cursor.seek(start);
        if matches!(event, Event::Rewound(_)) {
            cursor.step = Step::Stopped;
        }
        self.news.push((id, News::InTurn(event)));
        Ok(())
    }

    fn on_epoch_end(&mut self, id: Id, epoch: i32, end: i64) -> Result<(), Error> {
        let Some(cursor) = self.cursors.get_mut(&id) else { return Ok(()) };
        let (offset, divergence) =
            (cursor.position.map_or(0, |at| at.offset), cursor.divergence(epoch, end));
        if end < 0 && cursor.failures < DOUBTS {
            return Err(Error::Kafka(UnknownLeaderEpoch));
        } else if end < 0 {
            (cursor.step, cursor.position) = (Step::Locate, Some(Position { offset, epoch: None }));
        } else if divergence < offset {
            cursor.step = Step::Stopped;
            let to = Position {
                offset: divergence.max(0),
                epoch: Some(epoch).filter(|&epoch| epoch >= 0),
            };
            self.news.push((id, News::InTurn(Event::Rewound(to))));
        } else {
            cursor.step = Step::Fetch;
        }
        Ok(())
    }

    fn on_fetch(
        &mut self,
        ticket: Ticket,
        broker: i32,
        owed: &mut Owed,
        response: FetchResponse,
        size: usize,
        now: Instant,
    ) {
        let endpoints = response.node_endpoints.iter();
        self.brokers.extend(endpoints.map(|one| (one.node_id.0, address(&one.host, one.port))));
        let names = owed
            .iter()
            .filter_map(|((name, _), id)| Some((self.cursors[id].topic_id?, name.clone())));
        let names: HashMap<_, _> = names.collect();
        // Also for partitions that no longer count, since they used up the limit all the same.
        let is_whole = |data: &PartitionData| {
            !matches!(Batches(data.records.as_deref().unwrap_or_default()).peek(), Ok(None))
        };
        let had_room = !response.responses.iter().flat_map(|topic| &topic.partitions).any(is_whole);
        for topic in response.responses {
            let name = names.get(&topic.topic_id).unwrap_or(&topic.topic);
            for data in topic.partitions {
                let Some(id) = owed.remove(&(name.clone(), data.partition_index)) else { continue };
                let served = match Error::check(data.error_code) {
                    Ok(()) => self.on_records(id, broker, data, size, had_room, now),
                    Err(error) => self.on_refusal(id, broker, &data, error, now).map(|()| true),
                };
                if served != Ok(false) {
                    self.cursors.entry(id).and_modify(|cursor| cursor.served = ticket);
                }
                served.map(drop).unwrap_or_else(|error| self.fail(id, error, now));
            }
        }
    }

    fn on_refusal(
        &mut self,
        id: Id,
        broker: i32,
        data: &PartitionData,
        error: Error,
        now: Instant,
    ) -> Result<(), Error> {
        let Some(cursor) = self.cursors.get_mut(&id) else { return Ok(()) };
        let (leader, epoch) = (data.current_leader.leader_id.0, data.current_leader.leader_epoch);
        match error {
            // A follower may merely lag.
            Error::Kafka(OffsetOutOfRange) if cursor.leader == Some(broker) => {
                cursor.step = Step::Locate
            }
            Error::Kafka(NotLeaderOrFollower | FencedLeaderEpoch)
                if epoch > cursor.leader_epoch && self.brokers.contains_key(&leader) =>
            {
                cursor.follow(Some(leader), epoch, now);
            }
            _ => return Err(error),
        }
        Ok(())
    }

    /// Says whether the partition got anything. `had_room` is whether nobody got a batch, so
    /// that no limit can have kept one back.
    fn on_records(
        &mut self,
        id: Id,
        broker: i32,
        data: PartitionData,
        size: usize,
        had_room: bool,
        now: Instant,
    ) -> Result<bool, Error> {
        let Some(cursor) = self.cursors.get_mut(&id) else { return Ok(false) };
        let Some(from) = cursor.position else { return Ok(false) };
        let replica = data.preferred_read_replica.0;
        if replica >= 0 && replica != broker {
            if cursor.leader != Some(broker) || !self.brokers.contains_key(&replica) {
                return Err(Error::Kafka(ReplicaNotAvailable));
            }
            cursor.follower = Some((replica, now + FOLLOWER_LEASE));
            return Ok(true);
        }

        let mut bytes = data.records.unwrap_or_default();
        let (mut batches, mut reached) = (Batches(&bytes), from.offset);
        let walked = loop {
            let batch = match batches.peek() {
                Ok(Some(batch)) => batch,
                other => break other.map(drop),
            };
            if batch.end.offset > reached {
                reached = batch.end.offset;
                cursor.pass(batch.base_offset, batch.end);
            }
            batches.pass(&batch);
        };
        let (whole, passed) = (bytes.len() - batches.0.len(), reached.abs_diff(from.offset));
        // A flaw behind good batches is met again when it comes first.
        if passed == 0 {
            walked?;
            if whole > 0 || (had_room && !bytes.is_empty()) {
                let flaw = Flaw::Corrupt("the broker does not send the whole of it");
                return Err(Error::Batch { offset: from.offset, flaw });
            }
        } else {
            cursor.record_size = (whole as u64).div_ceil(passed) as usize;
            self.record_size = cursor.record_size;
        }
        let is_stable = self.config.read_committed && data.last_stable_offset >= 0;
        let end = if is_stable { data.last_stable_offset } else { data.high_watermark };
        let ahead = usize::try_from(end.saturating_sub(reached)).unwrap_or(0);
        let record_size =
            if cursor.record_size > 0 { cursor.record_size } else { self.record_size };
        cursor.backlog = if had_room { 0 } else { ahead.saturating_mul(record_size) };
        if !cursor.unreadable || (had_room && passed == 0) {
            self.recover(id);
        }
        if passed > 0 {
            bytes.truncate(whole);
            let aborted = data.aborted_transactions.into_iter().flatten();
            let aborted = aborted.filter(|_| self.config.read_committed);
            let aborted = Aborted::new(aborted.map(|one| (one.first_offset, one.producer_id.0)));
            let checks = Checks::of(&self.config);
            let reader = Reader::new(Pinned { bytes, size }, from, aborted, checks);
            self.news.push((id, News::Batches(Box::new(reader))));
        }
        Ok(passed > 0)
    }
}
