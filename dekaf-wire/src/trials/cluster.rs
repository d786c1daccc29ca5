//! A model of three brokers with one topic, which answer as Kafka's do.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, FetchableTopicResponse, LeaderIdAndEpoch, PartitionData,
};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::log::Log;
use crate::fetch::machine::{Ask, Request, Response};

pub(super) const TOPIC: &str = "t";

#[derive(Default)]
pub(super) struct Partition {
    pub log: Log,
    pub leader: i32,
    /// The replica that the leader sends consumers to.
    pub follower: Option<i32>,
    /// Every request for it is answered with this.
    pub error: Option<ResponseError>,
}

pub(super) struct Cluster {
    pub topic_id: Uuid,
    pub partitions: Vec<Partition>,
}

/// A broker's port is its id.
pub(super) fn broker_of(ask: &Ask) -> i32 {
    ask.address.rsplit(':').next().and_then(|port| port.parse().ok()).unwrap_or(0)
}

fn name() -> TopicName {
    TopicName(TOPIC.into())
}

fn code<T>(result: &Result<T, ResponseError>) -> i16 {
    result.as_ref().map_or_else(ResponseError::code, |_| 0)
}

impl Cluster {
    pub(super) fn answer(&self, ask: &Ask) -> Response {
        let broker = broker_of(ask);
        match &ask.request {
            Request::Metadata(request) => {
                assert!(!request.allow_auto_topic_creation);
                Response::Metadata(self.metadata())
            }
            Request::Locate(request) => Response::Locate(self.locate(broker, request)),
            Request::Validate(request) => Response::Validate(self.validate(broker, request)),
            Request::Fetch(request) => Response::Fetch(self.fetch(broker, request), 0),
        }
    }

    pub(super) fn metadata(&self) -> MetadataResponse {
        let broker = |id| {
            MetadataResponseBroker::default()
                .with_node_id(BrokerId(id))
                .with_host("b".into())
                .with_port(id)
        };
        let partition = |(one, at): (&Partition, i32)| {
            MetadataResponsePartition::default()
                .with_partition_index(at)
                .with_leader_id(BrokerId(one.leader))
                .with_leader_epoch(one.log.epoch)
        };
        let topic = MetadataResponseTopic::default()
            .with_name(Some(name()))
            .with_topic_id(self.topic_id)
            .with_partitions(self.partitions.iter().zip(0..).map(partition).collect());
        MetadataResponse::default()
            .with_brokers((0..3).map(broker).collect())
            .with_topics(vec![topic])
    }

    fn serve(
        &self,
        at: i32,
        broker: i32,
        epoch: i32,
        is_fetch: bool,
    ) -> Result<&Partition, ResponseError> {
        let partition = &self.partitions[at as usize];
        let is_replica =
            broker == partition.leader || (is_fetch && partition.follower == Some(broker));
        match partition.error {
            Some(error) => Err(error),
            None if epoch < partition.log.epoch => Err(FencedLeaderEpoch),
            None if epoch > partition.log.epoch => Err(UnknownLeaderEpoch),
            None if !is_replica => Err(NotLeaderOrFollower),
            None => Ok(partition),
        }
    }

    fn locate(&self, broker: i32, request: &ListOffsetsRequest) -> ListOffsetsResponse {
        assert_eq!(request.replica_id, -1);
        let partitions = request.topics[0].partitions.iter().map(|asked| {
            assert_eq!(asked.timestamp, -2, "only the earliest offset is ever asked for");
            let served =
                self.serve(asked.partition_index, broker, asked.current_leader_epoch, false);
            ListOffsetsPartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code(&served))
                .with_offset(served.map_or(-1, |partition| partition.log.start))
        });
        let topic = ListOffsetsTopicResponse::default()
            .with_name(name())
            .with_partitions(partitions.collect());
        ListOffsetsResponse::default().with_topics(vec![topic])
    }

    fn validate(
        &self,
        broker: i32,
        request: &OffsetForLeaderEpochRequest,
    ) -> OffsetForLeaderEpochResponse {
        assert_eq!(request.replica_id, -1);
        let partitions = request.topics[0].partitions.iter().map(|asked| {
            let served = self.serve(asked.partition, broker, asked.current_leader_epoch, false);
            let (epoch, end) =
                served.map_or((-1, -1), |partition| partition.log.end_of(asked.leader_epoch));
            EpochEndOffset::default()
                .with_partition(asked.partition)
                .with_error_code(code(&served))
                .with_leader_epoch(epoch)
                .with_end_offset(end)
        });
        let topic = OffsetForLeaderTopicResult::default()
            .with_topic(name())
            .with_partitions(partitions.collect());
        OffsetForLeaderEpochResponse::default().with_topics(vec![topic])
    }

    fn fetch(&self, broker: i32, request: &FetchRequest) -> FetchResponse {
        assert_eq!((request.replica_id.0, request.isolation_level), (-1, 1));
        assert_eq!((request.session_id, request.session_epoch), (0, -1));
        let (mut left, mut is_first) = (request.max_bytes as usize, true);
        let mut read = |topic_id, asked: &fetch_request::FetchPartition| {
            let from = asked.fetch_offset;
            let Partition { log, leader, follower, .. } = match self.topic_id == topic_id {
                true => self.serve(asked.partition, broker, asked.current_leader_epoch, true)?,
                false => return Err(UnknownTopicId),
            };
            if !(log.start..=log.end()).contains(&from) {
                return Err(OffsetOutOfRange);
            }
            let data = PartitionData::default()
                .with_high_watermark(log.end())
                .with_last_stable_offset(log.end());
            if let Some(follower) =
                follower.filter(|&follower| broker == *leader && follower != broker)
            {
                return Ok(data.with_preferred_read_replica(BrokerId(follower)));
            }
            // Only the first partition that has records may overshoot the limits.
            let least = log.from(from).next().filter(|_| is_first).map_or(0, <[u8]>::len);
            let limit = left.min(asked.partition_max_bytes as usize).max(least);
            let records: Vec<u8> = log.from(from).flatten().take(limit).copied().collect();
            (left, is_first) = (left.saturating_sub(records.len()), is_first && records.is_empty());
            let aborted = log.aborted_from(from).map(|(first, producer)| {
                AbortedTransaction::default()
                    .with_first_offset(first)
                    .with_producer_id(ProducerId(producer))
            });
            Ok(data
                .with_records(Some(records.into()))
                .with_aborted_transactions(Some(aborted.collect())))
        };
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|asked| {
                let Partition { log, leader, .. } = &self.partitions[asked.partition as usize];
                let hint = LeaderIdAndEpoch::default()
                    .with_leader_id(BrokerId(*leader))
                    .with_leader_epoch(log.epoch);
                let data = read(topic.topic_id, asked).unwrap_or_else(|error| {
                    PartitionData::default().with_error_code(error.code()).with_current_leader(hint)
                });
                data.with_partition_index(asked.partition)
            });
            FetchableTopicResponse::default()
                .with_topic_id(topic.topic_id)
                .with_partitions(partitions.collect())
        });
        FetchResponse::default().with_responses(topics.collect())
    }
}
