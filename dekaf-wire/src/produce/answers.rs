//! What the writer makes of brokers' answers, and of their silence.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{MetadataResponse, ProduceResponse};

use super::machine::{Machine, Request, Response, Topic};
use super::partition::Partition;
use super::shipment::{Blame, Refusal};
use crate::batch::{Codec, Stamp};
use crate::config::Config;
use crate::connection::address;
use crate::error::Error;

const FIRST_REST: Duration = Duration::from_millis(10);
const LONGEST_REST: Duration = Duration::from_secs(1);

pub(super) fn rest(failures: u32) -> Duration {
    LONGEST_REST.min(FIRST_REST * (1 << failures.min(8)) / 2)
}

/// How long a record waits for this to pass before it is told.
fn patience(cause: &Error, config: &Config) -> Duration {
    match cause {
        Error::Kafka(UnknownTopicOrPartition) => config.topic_patience.min(config.write_timeout),
        _ if cause.is_routine() => config.write_timeout,
        _ => Duration::ZERO,
    }
}

/// Whether the broker gives this only for a batch that it has not stored.
fn is_certain(error: &Error) -> bool {
    Blame::of(error) == Blame::Record
        || matches!(error, Error::Kafka(TopicAuthorizationFailed | NotEnoughReplicas))
}

impl Machine {
    pub(crate) fn answer(
        &mut self,
        (broker, request): &(Arc<str>, Request),
        answer: Result<Response, Error>,
        now: Instant,
    ) {
        let is_produce = matches!(request, Request::Produce(_));
        let is_settled = match answer {
            Ok(Response::Produce(response)) => return self.on_produce(broker, Ok(&response), now),
            Err(error) if is_produce => return self.on_produce(broker, Err(&error), now),
            Ok(Response::Metadata(response)) => self.on_metadata(&response, now),
            Ok(Response::Identity(response)) => Error::check(response.error_code).map(|()| {
                self.identity = Some(Stamp::first(response.producer_id.0, response.producer_epoch));
                true
            }),
            Err(error) => Err(error),
        };
        let lookup = &mut self.lookup;
        lookup.failures = if is_settled == Ok(true) { 0 } else { lookup.failures + 1 };
        lookup.turn += usize::from(lookup.failures > 0);
        lookup.rests_until =
            (lookup.failures > 0).then(|| now + rest(lookup.failures).min(LONGEST_REST / 4));
        (lookup.is_under_way, lookup.cause) = (false, is_settled.err());
    }

    /// Says whether every partition that it names has a leader.
    fn on_metadata(&mut self, response: &MetadataResponse, now: Instant) -> Result<bool, Error> {
        if response.brokers.is_empty() {
            return Err(Error::Connection("a broker knows of no brokers yet".into()));
        }
        let brokers = response.brokers.iter();
        self.brokers = brokers.map(|one| (one.node_id.0, address(&one.host, one.port))).collect();
        let (mut is_settled, mut drops_stamps) = (!response.topics.is_empty(), false);
        for found in &response.topics {
            let name = found.name.as_ref().map_or("", |name| name.as_str());
            let Some(topic) = self.topics.get_mut(name) else { continue };
            let is_another =
                !topic.id.is_nil() && !found.topic_id.is_nil() && topic.id != found.topic_id;
            if is_another && self.transaction.is_none() {
                if topic.partitions.iter().any(|partition| partition.flight.is_some()) {
                    is_settled = false;
                    continue;
                }
                topic.begin_anew();
                drops_stamps = true;
            }
            topic.learn(found, now);
            let is_led =
                |one: &Partition| one.leader.is_some_and(|id| self.brokers.contains_key(&id));
            is_settled &= topic.cause.is_none() && topic.partitions.iter().all(is_led);
        }
        if drops_stamps {
            self.renew_identity();
        }
        Ok(is_settled)
    }

    fn on_produce(
        &mut self,
        broker: &Arc<str>,
        answer: Result<&ProduceResponse, &Error>,
        now: Instant,
    ) {
        self.busy.remove(broker);
        let topics = answer.into_iter().flat_map(|response| &response.responses);
        let results: HashMap<_, _> = topics
            .flat_map(|topic| {
                let all = topic.partition_responses.iter();
                all.map(|one| ((topic.name.as_str(), one.index), (one.error_code, one.base_offset)))
            })
            .collect();
        let (is_transaction, mut drops_stamps) = (self.transaction.is_some(), false);
        for (name, topic) in &mut self.topics {
            for (partition, index) in topic.partitions.iter_mut().zip(0..) {
                if partition.flight.take_if(|with| with == broker).is_none() {
                    continue;
                }
                let result = match (answer, results.get(&(&**name, index))) {
                    (Err(error), _) => Err(error.clone()),
                    (_, None) => Err(Error::Protocol("it leaves out a partition".into())),
                    (_, Some(&(code, _))) if code == DuplicateSequenceNumber.code() => Ok(-1),
                    (_, Some(&(code, offset))) => Error::check(code).map(|()| offset),
                };
                match result {
                    Ok(offset) => partition.note_stored(index, offset),
                    Err(error) => {
                        topic.looked.take_if(|_| error.is_routine());
                        let refusal = Arc::new(Refusal { topic: name.clone(), error });
                        if partition.fail(&refusal, is_transaction, &self.config, now) {
                            (partition.stamp, drops_stamps) = (None, true);
                        }
                    }
                }
            }
        }
        if drops_stamps {
            self.renew_identity();
        }
    }

    pub(super) fn drop_stale_batches(&mut self) {
        let partitions = self.topics.values_mut().flat_map(|topic| &mut topic.partitions);
        let mut drops_stamps = false;
        for partition in partitions.filter(|it| self.transaction.is_none() && it.is_stale()) {
            partition.unseal();
            (partition.stamp, drops_stamps) = (None, true);
        }
        if drops_stamps {
            self.renew_identity();
        }
    }

    /// Outside transactions a client may raise its own epoch, and each partition then begins at 0.
    fn renew_identity(&mut self) {
        self.identity = self.identity.and_then(Stamp::in_next_epoch);
    }

    /// Tells the records that have waited too long, and forgets topics that do not exist.
    pub(super) fn sweep(&mut self, now: Instant) {
        let silence = Error::Timeout("writing".into());
        for (name, topic) in &mut self.topics {
            let usual = topic.cause.as_ref().or(self.lookup.cause.as_ref());
            let refuse =
                |error: &Error| Arc::new(Refusal { topic: name.clone(), error: error.clone() });
            if !topic.unplaced.is_empty() {
                let cause = usual.unwrap_or(&silence);
                topic.unplaced.hinder(&refuse(cause), patience(cause, &self.config), now);
                topic.unplaced.tidy();
            }
            for partition in topic.partitions.iter_mut().filter(|one| one.since().is_some()) {
                // What is final was said when it came. Those that came since get their own try.
                let own = partition.cause.as_ref().filter(|cause| cause.is_routine());
                let is_blocked = partition.leader.is_none() || self.identity.is_none();
                let cause = usual.filter(|_| is_blocked).or(own).unwrap_or(&silence);
                partition.hinder(&refuse(cause), patience(cause, &self.config), now);
            }
        }
        let (before, keeps_stamps) = (self.partition_count(), self.transaction.is_some());
        self.topics.retain(|_, topic| {
            topic.cause.is_none()
                || !topic.is_idle()
                || (keeps_stamps && !topic.partitions.is_empty())
        });
        if self.partition_count() < before {
            self.renew_identity();
        }
    }

    fn partition_count(&self) -> usize {
        self.topics.values().map(|topic| topic.partitions.len()).sum()
    }
}

impl Topic {
    fn learn(&mut self, found: &MetadataResponseTopic, now: Instant) {
        let none = found.partitions.is_empty().then_some(Error::Kafka(LeaderNotAvailable));
        self.cause = Error::check(found.error_code).err().or(none);
        self.partitions.iter_mut().for_each(|partition| partition.leader = None);
        if self.cause.is_some() {
            self.looked = None;
            return;
        }
        let count = self.partitions.len().max(found.partitions.len());
        self.partitions.resize_with(count, Partition::default);
        for one in &found.partitions {
            if let Some(partition) = self.partitions.get_mut(one.partition_index as usize) {
                partition.leader = Some(one.leader_id.0).filter(|&id| id >= 0);
            }
        }
        (self.id, self.looked) = (found.topic_id, Some(now));
        self.place_the_unplaced();
    }

    /// It was deleted and made again, perhaps with fewer partitions.
    fn begin_anew(&mut self) {
        for mut partition in self.partitions.drain(..) {
            partition.unseal();
            self.unplaced.0.extend(partition.waiting.0);
        }
    }
}

impl Partition {
    /// Says whether its sequence numbers can no longer be used.
    fn fail(
        &mut self,
        refusal: &Arc<Refusal>,
        is_transaction: bool,
        config: &Config,
        now: Instant,
    ) -> bool {
        let (error, Some(sealed)) = (&refusal.error, &mut self.sealed) else { return false };
        let is_out_of_step = matches!(
            error,
            Error::Kafka(OutOfOrderSequenceNumber | UnknownProducerId | InvalidProducerEpoch)
        );
        // A broker refuses a whole batch, so a record is blamed only once it has failed alone.
        if refusal.blame() == Blame::Record && !(is_transaction && sealed.is_in_doubt) {
            let may_shrink = *error != Error::Kafka(InvalidRecord) && config.codec != Codec::Zstd;
            self.most = Some(sealed.count.div_ceil(2));
            self.squeezes = sealed.count == 1 && may_shrink && !self.squeezes;
            if sealed.count == 1 && !self.squeezes {
                sealed.lots.hinder(refusal, Duration::ZERO, now);
            }
            return self.unseal();
        }
        self.failures += 1;
        self.rests_until = Some(now + rest(self.failures));
        if is_out_of_step && !is_transaction {
            self.unseal();
            return true;
        }
        sealed.is_in_doubt |= !is_certain(error);
        if !sealed.is_in_doubt {
            self.unseal();
        }
        self.cause = Some(error.clone());
        if refusal.blame() != Blame::Record && !error.is_routine() {
            self.hinder(refusal, Duration::ZERO, now);
        }
        false
    }
}
