//! What a broker's answer means for its share session and its leases.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{
    FencedLeaderEpoch, InvalidRecordState, NotLeaderOrFollower, UnknownTopicId,
    UnknownTopicOrPartition,
};
use kafka_protocol::messages::share_fetch_response::PartitionData;
use rangemap::RangeMap;

use super::haul::{self, Haul};
use super::leases::{Lease, Place, Term};
use super::machine::{Flight, Machine, Response, Session};
use super::{Acquired, Loss, ShareEvent};
use crate::alarm::Alarm;
use crate::batch::Checks;
use crate::buffer::Pinned;
use crate::error::Error;

impl Machine {
    /// Says whether the session lives on. If not, its connection must be dropped, which makes
    /// the broker release its records.
    pub(crate) fn answer(
        &mut self,
        broker: &Arc<str>,
        answer: Result<Response, Error>,
        now: Instant,
    ) -> bool {
        // A late renewal must not revive a lease whose records may have been given up.
        self.expire(&mut Alarm { now, next: None });
        let Some(session) = self.sessions.get_mut(broker) else { return false };
        let Some(flight) = session.flight.take() else { return false };
        let checked = answer.and_then(|response| {
            let (code, throttle, lock) = match &response {
                Response::Fetch(it, ..) => {
                    (it.error_code, it.throttle_time_ms, it.acquisition_lock_timeout_ms)
                }
                Response::Acknowledge(it) => {
                    (it.error_code, it.throttle_time_ms, it.acquisition_lock_timeout_ms)
                }
            };
            Error::check(code).map(|()| (response, millis(throttle), millis(lock)))
        });
        let (response, throttle, lock) = match checked {
            Ok(parts) if session.epoch >= 0 => parts,
            Ok(_) => return false,
            Err(error) => {
                *session =
                    Session { rest: std::mem::take(&mut session.rest), ..Session::default() };
                session.rest.fail(error.clone(), &self.config, now);
                let loss = Loss::Failed(error);
                self.leases.lose(|lease| (lease.broker == *broker).then(|| loss.clone()));
                self.wants_metadata = true;
                return false;
            }
        };
        session.epoch = session.epoch.checked_add(1).unwrap_or(1);
        session.rest.until = throttle.map(|pause| now + pause);
        self.lock = lock.unwrap_or(self.lock);
        let renew_after = self.renew_every.min(self.lock / 3);
        let term = Term { began: flight.sent, lasts: self.lock, renew_after };

        match response {
            Response::Acknowledge(response) => {
                let codes = response.responses.iter().flat_map(|topic| {
                    let partitions = topic.partitions.iter();
                    partitions.map(|one| ((topic.topic_id, one.partition_index), one.error_code))
                });
                self.settle(broker, &flight, &codes.collect(), term, now);
            }
            Response::Fetch(response, size, knows_renewals) => {
                session.knows_renewals = knows_renewals;
                let was_fruitful = std::mem::take(&mut session.is_fruitful);
                let partitions = response.responses.into_iter().flat_map(|topic| {
                    let partitions = topic.partitions.into_iter();
                    partitions.map(move |one| ((topic.topic_id, one.partition_index), one))
                });
                let partitions: BTreeMap<_, _> = partitions.collect();
                let codes = partitions.iter().map(|(&at, one)| (at, one.acknowledge_error_code));
                self.settle(broker, &flight, &codes.collect(), term, now);
                for (place, data) in partitions {
                    self.acquire(broker, place, data, size, term, now);
                }
                self.note_success(broker, now);
                if was_fruitful && self.sessions[broker].is_fruitful {
                    self.round_trip = (self.round_trip * 7 + (now - flight.sent)) / 8;
                }
            }
        }
        true
    }

    fn settle(
        &mut self,
        broker: &Arc<str>,
        flight: &Flight,
        codes: &BTreeMap<Place, i16>,
        term: Term,
        now: Instant,
    ) {
        let mut trouble = None;
        for (place, item) in &flight.parcel {
            let unanswered = || Err(Error::Protocol("it passes over an acknowledgement".into()));
            match codes.get(place).map_or_else(unanswered, |&code| Error::check(code)) {
                Ok(()) => self.leases.confirm(item, flight.is_renewal.then_some(term)),
                Err(error) => {
                    self.leases.refuse(item, &error);
                    if !self.has_moved(broker, *place, &error)
                        && error != Error::Kafka(InvalidRecordState)
                    {
                        trouble = Some(error);
                    }
                }
            }
        }
        let rest = &mut self.sessions.entry(broker.clone()).or_default().rest;
        match trouble {
            Some(error) => rest.fail(error, &self.config, now),
            None => rest.recover(),
        }
    }

    /// If `error` says that the broker no longer has the partition, its locks are gone too.
    fn has_moved(&mut self, broker: &Arc<str>, place: Place, error: &Error) -> bool {
        let Error::Kafka(
            NotLeaderOrFollower | FencedLeaderEpoch | UnknownTopicId | UnknownTopicOrPartition,
        ) = error
        else {
            return false;
        };
        let is_hit = |lease: &Lease| lease.place == place && lease.broker == *broker;
        self.leases.lose(|lease| is_hit(lease).then(|| Loss::Failed(error.clone())));
        self.wants_metadata = true;
        true
    }

    fn acquire(
        &mut self,
        broker: &Arc<str>,
        place: Place,
        data: PartitionData,
        size: usize,
        term: Term,
        now: Instant,
    ) {
        let Some(topic) = self.sessions[broker].partitions.get(&place).cloned() else { return };
        if let Err(error) = Error::check(data.error_code) {
            self.has_moved(broker, place, &error);
            if let Some((_, rest)) = self.assigned.get_mut(&place) {
                rest.fail(error, &self.config, now);
            }
            return;
        }
        let ranges = data.acquired_records.iter().filter_map(|one| {
            let range = one.first_offset.max(0)..one.last_offset.checked_add(1)?;
            (!range.is_empty()).then(|| (range, one.delivery_count.max(1) as u32))
        });
        let mut acquired: RangeMap<i64, u32> = ranges.collect();
        self.leases.deduct(place, &mut acquired);
        let batches = Pinned { bytes: data.records.unwrap_or_default(), size };
        for haul in haul::read(batches, &acquired, Checks::of(&self.config)) {
            let Haul { deliveries, offsets, records } = haul;
            self.sessions.entry(broker.clone()).or_default().is_fruitful = true;
            let broker = broker.clone();
            let lease = Lease { place, broker, deliveries, offsets, term, in_doubt: false };
            let (lease, partition) = (self.leases.add(lease), (topic.clone(), place.1));
            let deadline = term.deadline();
            let acquired = Acquired { lease, partition, deliveries, deadline, records };
            self.tell(ShareEvent::Acquired(acquired));
        }
    }

    /// A partition with nothing to give is left out of the answer, and is well all the same.
    fn note_success(&mut self, broker: &Arc<str>, now: Instant) {
        for place in self.sessions[broker].partitions.keys() {
            let rest = self.assigned.get_mut(place).map(|(_, rest)| rest);
            if let Some(rest) = rest.filter(|rest| rest.until.is_some_and(|until| until <= now)) {
                rest.recover();
            }
        }
    }
}

fn millis(count: i32) -> Option<Duration> {
    (count > 0).then(|| Duration::from_millis(count as u64))
}
