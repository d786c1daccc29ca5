//! A model of two brokers that keep one share group's locks, and check what they are sent.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{
    self, InvalidRecordState, NotLeaderOrFollower, ShareSessionNotFound,
};
use kafka_protocol::messages::share_acknowledge_response::{self, ShareAcknowledgeTopicResponse};
use kafka_protocol::messages::share_fetch_response::{
    AcquiredRecords, PartitionData, ShareFetchableTopicResponse,
};
use kafka_protocol::messages::{
    ShareAcknowledgeRequest, ShareAcknowledgeResponse, ShareFetchRequest, ShareFetchResponse,
};
use uuid::Uuid;

use super::log::Log;
use crate::share::Verdict;
use crate::share::leases::{Place, RENEW};
use crate::share::machine::{Assigned, Request, Response};

pub(super) const LOCK: Duration = Duration::from_secs(30);
pub(super) const TOPIC_ID: Uuid = Uuid::from_u128(7);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Lock {
    #[default]
    Free,
    Until(Instant),
    Ended(i8),
}

pub(super) struct Partition {
    pub log: Log,
    pub leader: usize,
    pub epoch: i32,
    /// By offset, each with its delivery count.
    pub offsets: Vec<(Lock, i16)>,
}

#[derive(Default)]
pub(super) struct Queue {
    pub partitions: Vec<Partition>,
    /// By broker: the next epoch, and the partitions.
    sessions: [Option<(i32, BTreeSet<i32>)>; 2],
    pub refuses_renewals: bool,
}

/// The first offset, the last and what is said of them.
type Said = Vec<(i64, i64, i8)>;

macro_rules! said {
    ($partition:expr) => {
        $partition
            .acknowledgement_batches
            .iter()
            .map(|one| (one.first_offset, one.last_offset, one.acknowledge_types[0]))
            .collect::<Said>()
    };
}

impl Partition {
    pub(super) fn new(log: Log, leader: usize) -> Self {
        let mut offsets = vec![(Lock::Free, 0); log.end() as usize];
        // The broker itself keeps aborted records from members.
        let aborted = log.batches.iter().filter(|stored| stored.aborted);
        for offset in aborted.flat_map(|stored| stored.draft.offsets.clone()) {
            offsets[offset as usize].0 = Lock::Ended(Verdict::Gap as i8);
        }
        Self { log, leader, epoch: 0, offsets }
    }

    /// Gives the offsets whose locks were ended by `is_it`.
    pub(super) fn unlock(&mut self, is_it: impl Fn(Instant) -> bool) -> Vec<i64> {
        let all = self.offsets.iter_mut().zip(0..);
        let hit = all.filter(|((lock, _), _)| matches!(*lock, Lock::Until(at) if is_it(at)));
        let free = |((lock, _), offset): (&mut (Lock, i16), i64)| {
            *lock = Lock::Free;
            offset
        };
        hit.map(free).collect()
    }
}

impl Queue {
    pub(super) fn assignment(&self) -> BTreeMap<Place, Assigned> {
        let assigned = |(partition, at): (&Partition, i32)| {
            let (leader, leader_epoch) =
                (Some(partition.leader.to_string().into()), partition.epoch);
            ((TOPIC_ID, at), Assigned { topic: "t".into(), leader, leader_epoch })
        };
        self.partitions.iter().zip(0..).map(assigned).collect()
    }

    pub(super) fn disconnect(&mut self, broker: usize) {
        for at in self.sessions[broker].take().into_iter().flat_map(|(_, partitions)| partitions) {
            let partition = &mut self.partitions[at as usize];
            let is_own = partition.leader == broker;
            partition.unlock(|_| is_own);
        }
    }

    pub(super) fn answer(&mut self, broker: usize, request: &Request, now: Instant) -> Response {
        let lock = LOCK.as_millis() as i32;
        match request {
            Request::Fetch(request) => {
                let response = self.fetch(broker, request, now).unwrap_or_else(|error| {
                    ShareFetchResponse::default().with_error_code(error.code())
                });
                Response::Fetch(response.with_acquisition_lock_timeout_ms(lock), 0, true)
            }
            Request::Acknowledge(request) => {
                let response = self.acknowledge(broker, request, now).unwrap_or_else(|error| {
                    ShareAcknowledgeResponse::default().with_error_code(error.code())
                });
                Response::Acknowledge(response.with_acquisition_lock_timeout_ms(lock))
            }
        }
    }

    fn enter(&mut self, broker: usize, epoch: i32) -> Result<&mut BTreeSet<i32>, ResponseError> {
        if epoch == 0 {
            self.sessions[broker] = Some(Default::default());
        }
        let (next, partitions) = self.sessions[broker].as_mut().ok_or(ShareSessionNotFound)?;
        assert!(epoch == *next || epoch == -1, "epoch {epoch} came for {next}");
        *next += 1;
        Ok(partitions)
    }

    fn settle(&mut self, broker: usize, at: i32, said: &Said, now: Instant) -> i16 {
        assert!(said.is_sorted_by(|a, b| a.1 < b.0) && said.iter().all(|one| one.0 <= one.1));
        let partition = &mut self.partitions[at as usize];
        let each = || {
            said.iter().flat_map(|&(first, last, kind)| (first..=last).map(move |at| (at, kind)))
        };
        let is_amiss = |(offset, kind): (i64, i8)| {
            !matches!(partition.offsets[offset as usize].0, Lock::Until(_))
                || (kind == RENEW && self.refuses_renewals)
        };
        if partition.leader != broker {
            return NotLeaderOrFollower.code();
        } else if each().any(is_amiss) {
            return InvalidRecordState.code();
        }
        for (offset, kind) in each() {
            partition.offsets[offset as usize].0 = match kind {
                RENEW => Lock::Until(now + LOCK),
                _ if kind == Verdict::Release as i8 => Lock::Free,
                _ => Lock::Ended(kind),
            };
        }
        0
    }

    fn acknowledge(
        &mut self,
        broker: usize,
        request: &ShareAcknowledgeRequest,
        now: Instant,
    ) -> Result<ShareAcknowledgeResponse, ResponseError> {
        assert_ne!(request.share_session_epoch, 0, "only a fetch can open a session");
        self.enter(broker, request.share_session_epoch)?;
        let mut topic = ShareAcknowledgeTopicResponse::default().with_topic_id(TOPIC_ID);
        for partition in request.topics.iter().flat_map(|topic| &topic.partitions) {
            let (at, said) = (partition.partition_index, said!(partition));
            assert!(said.iter().all(|one| (one.2 == RENEW) == request.is_renew_ack));
            let answer =
                share_acknowledge_response::PartitionData::default().with_partition_index(at);
            topic.partitions.push(answer.with_error_code(self.settle(broker, at, &said, now)));
        }
        if request.share_session_epoch == -1 {
            self.disconnect(broker);
        }
        Ok(ShareAcknowledgeResponse::default().with_responses(vec![topic]))
    }

    fn fetch(
        &mut self,
        broker: usize,
        request: &ShareFetchRequest,
        now: Instant,
    ) -> Result<ShareFetchResponse, ResponseError> {
        let named = request.topics.iter().flat_map(|topic| &topic.partitions);
        let named: BTreeMap<_, _> = named.map(|one| (one.partition_index, said!(one))).collect();
        assert!(request.share_session_epoch > 0 || named.values().all(Vec::is_empty));
        assert!(request.max_bytes < 1 << 20, "it would refuse the answer");
        let session = self.enter(broker, request.share_session_epoch)?;
        session.extend(named.keys());
        for at in request.forgotten_topics_data.iter().flat_map(|topic| &topic.partitions) {
            assert!(session.remove(at) && !named.contains_key(at));
        }
        let mut topic = ShareFetchableTopicResponse::default().with_topic_id(TOPIC_ID);
        let mut room = request.max_records as usize;
        for at in session.clone() {
            let mut data = PartitionData::default().with_partition_index(at);
            if let Some(said) = named.get(&at).filter(|said| !said.is_empty()) {
                data.acknowledge_error_code = self.settle(broker, at, said, now);
            }
            let Partition { log, leader, offsets, .. } = &mut self.partitions[at as usize];
            if *leader != broker {
                topic.partitions.push(data.with_error_code(NotLeaderOrFollower.code()));
                continue;
            }
            let free = offsets.iter_mut().zip(0..).filter(|((lock, _), _)| *lock == Lock::Free);
            for (state, offset) in free.take(room) {
                *state = (Lock::Until(now + LOCK), state.1 + 1);
                let one =
                    AcquiredRecords::default().with_first_offset(offset).with_last_offset(offset);
                data.acquired_records.push(one.with_delivery_count(state.1));
            }
            room -= data.acquired_records.len();
            let from = data.acquired_records.first().map_or(i64::MAX, |one| one.first_offset);
            data.records = Some(log.from(from).flatten().copied().collect());
            topic.partitions.push(data);
        }
        Ok(ShareFetchResponse::default().with_responses(vec![topic]))
    }
}
