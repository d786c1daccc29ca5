//! Committing offsets, and looking them up.

use std::collections::HashMap;
use std::ffi::c_void;
use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::types::{RDKafka, RDKafkaRespErr};
use rdkafka::{Offset, TopicPartitionList};
use rdkafka_sys as sys;

use super::list::{self, Element};
use super::member::Member;
use crate::decisions::checkpoint::Checkpoint;
use crate::words::error::Error;
use crate::words::topic::TopicPartition;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(15);
const DELETED: [RDKafkaErrorCode; 2] =
    [RDKafkaErrorCode::UnknownTopicOrPartition, RDKafkaErrorCode::UnknownTopicId];

/// Why a commit was not stored, or not all of it.
pub(crate) enum CommitError {
    /// The group is rebalancing, which passes by itself.
    Rebalancing,
    /// The brokers allow less metadata than Kafka's default.
    MetadataTooLarge,
    Other(Error),
}

impl std::fmt::Display for CommitError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Rebalancing => f.write_str("the group is rebalancing"),
            Self::MetadataTooLarge => f.write_str("its metadata is too large"),
            Self::Other(error) => error.fmt(f),
        }
    }
}

/// A place that can be looked up in any partition.
#[derive(Clone, Copy)]
pub(crate) enum Landmark {
    Earliest,
    Latest,
    /// The first record at or after this many milliseconds since 1970.
    Time(i64),
}

impl Member {
    pub(crate) async fn commit(
        &self,
        checkpoints: Vec<(TopicPartition, Checkpoint)>,
    ) -> Result<(), CommitError> {
        unsafe extern "C" fn keep(
            _: *mut RDKafka,
            _: RDKafkaRespErr,
            list: *mut sys::rd_kafka_topic_partition_list_t,
            results: *mut c_void,
        ) {
            // SAFETY: the list is live during the callback, and `results` is the vector below.
            unsafe { *results.cast::<Vec<Element>>() = list::read_raw(list) };
        }
        let committed = self.call(move |client| {
            let (mut list, mut results) = (TopicPartitionList::new(), Vec::<Element>::new());
            for (partition, checkpoint) in &checkpoints {
                let position = client.context().adapt(Some(checkpoint.position));
                list::add(&mut list, partition, position, Some(checkpoint.metadata()));
            }
            let (native, no_queue) = (client.client().native_ptr(), std::ptr::null_mut());
            // SAFETY: with no queue the call blocks, and runs the callback before it returns.
            let overall = unsafe {
                sys::rd_kafka_commit_queue(
                    native,
                    list.ptr(),
                    no_queue,
                    Some(keep),
                    (&raw mut results).cast(),
                )
            };
            // The overall code is a success as long as any one partition was stored. A deleted
            // topic needs no commit.
            let codes = results.iter().map(|element| element.result).chain([super::check(overall)]);

            Ok(codes.filter_map(Result::err).find(|code| !DELETED.contains(code)))
        });
        Err(match committed.await.map_err(CommitError::Other)? {
            None => return Ok(()),
            Some(RDKafkaErrorCode::OffsetMetadataTooLarge) => CommitError::MetadataTooLarge,
            Some(
                RDKafkaErrorCode::RebalanceInProgress
                | RDKafkaErrorCode::IllegalGeneration
                | RDKafkaErrorCode::StaleMemberEpoch,
            ) => CommitError::Rebalancing,
            Some(code) => CommitError::Other(Error::kafka(code.to_string())),
        })
    }

    /// The group's commits. A partition is left out only if it is known to have none.
    pub(crate) async fn committed(
        &self,
        partitions: Vec<TopicPartition>,
    ) -> Result<HashMap<TopicPartition, Checkpoint>, Error> {
        self.call(move |client| {
            if partitions.is_empty() {
                return Ok(HashMap::new());
            }
            let found = read_all(client.committed_offsets(list::of(&partitions), LOOKUP_TIMEOUT))?;
            let read = |element: Element| {
                Some((element.partition, Checkpoint::read(element.position?, &element.metadata)))
            };
            Ok(found.into_iter().filter_map(read).collect())
        })
        .await
    }

    /// The offset of `landmark` in each partition that has it: a time may be after the last record.
    pub(crate) async fn locate(
        &self,
        partitions: Vec<TopicPartition>,
        landmark: Landmark,
    ) -> Result<HashMap<TopicPartition, i64>, Error> {
        self.call(move |client| {
            let mut list = list::of(&partitions);
            let wanted = list.set_all_offsets(match landmark {
                Landmark::Earliest => Offset::Beginning,
                Landmark::Latest => Offset::End,
                Landmark::Time(millis) => Offset::Offset(millis.max(0)),
            });
            let found =
                read_all(wanted.and_then(|()| client.offsets_for_times(list, LOOKUP_TIMEOUT)))?;
            Ok(found
                .into_iter()
                .filter_map(|element| Some((element.partition, element.position?.offset)))
                .collect())
        })
        .await
    }
}

/// Fails if any partition did, unless it is deleted: a failure never means that there is no offset.
fn read_all(list: rdkafka::error::KafkaResult<TopicPartitionList>) -> Result<Vec<Element>, Error> {
    let elements = list::read(&list.map_err(super::failed)?);
    let mut failures =
        elements.iter().filter_map(|element| Some((&element.partition, element.result.err()?)));
    match failures.find(|(_, code)| !DELETED.contains(code)) {
        Some((partition, code)) => Err(Error::kafka(format!("{partition}: {code}"))),
        None => Ok(elements),
    }
}
