//! librdkafka's partition lists, with leader epochs and with metadata as bytes.

use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};
use rdkafka_sys as sys;

use crate::words::topic::{Position, TopicPartition};

/// One element of a list that librdkafka filled in.
pub(super) struct Element {
    pub partition: TopicPartition,
    /// `None` where there is no real offset.
    pub position: Option<Position>,
    pub metadata: Vec<u8>,
    pub result: Result<(), RDKafkaErrorCode>,
}

pub(super) fn of<'a>(
    partitions: impl IntoIterator<Item = &'a TopicPartition>,
) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for partition in partitions {
        list.add_partition(partition.topic(), partition.partition());
    }
    list
}

/// Adds a partition at a position; `None` is its earliest record.
pub(super) fn add(
    list: &mut TopicPartitionList,
    partition: &TopicPartition,
    position: Option<Position>,
    metadata: Option<String>,
) {
    let mut element = list.add_partition(partition.topic(), partition.partition());
    // It fails only for a negative offset, which then stays unset.
    _ = element.set_offset(position.map_or(Offset::Beginning, |at| Offset::Offset(at.offset)));
    if let Some(metadata) = metadata {
        element.set_metadata(metadata);
    }
    if let Some(epoch) = position.and_then(|at| at.epoch) {
        // SAFETY: the element that was just added is the list's last.
        unsafe {
            let last = (*list.ptr()).elems.add(list.count() - 1);
            sys::rd_kafka_topic_partition_set_leader_epoch(last, epoch);
        }
    }
}

pub(super) fn read(list: &TopicPartitionList) -> Vec<Element> {
    // SAFETY: the list is borrowed, so it is alive.
    unsafe { read_raw(list.ptr()) }
}

/// # Safety
/// `list` must be null or point to a live list.
pub(super) unsafe fn read_raw(list: *const sys::rd_kafka_topic_partition_list_t) -> Vec<Element> {
    // SAFETY: a live list has `cnt` elements, each with a name and `metadata_size` bytes.
    unsafe {
        let elements = list.as_ref().and_then(|list| super::slice(list.elems, list.cnt as usize));
        let read = |element: &sys::rd_kafka_topic_partition_t| {
            let epoch =
                Some(sys::rd_kafka_topic_partition_get_leader_epoch(element)).filter(|&e| e >= 0);
            let metadata = super::slice(element.metadata.cast::<u8>(), element.metadata_size);
            Element {
                partition: TopicPartition::new(super::string(element.topic), element.partition),
                position: (element.offset >= 0)
                    .then_some(Position { offset: element.offset, epoch }),
                metadata: metadata.unwrap_or_default().to_vec(),
                result: super::check(element.err),
            }
        };
        elements.unwrap_or_default().iter().map(read).collect()
    }
}
