//! What the cluster says of some topics. The `rdkafka` crate's metadata lacks their ids.

use std::collections::HashMap;
use std::ffi::CString;

use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::Producer;
use rdkafka::types::RDKafkaAdminOp;
use rdkafka_sys as sys;

use super::Owned;
use super::cluster::{Cluster, REQUEST_TIMEOUT};
use super::producer::Client;
use crate::words::error::Error;
use crate::words::topic::TopicId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TopicInfo {
    /// Brokers before 2.8 give none.
    pub id: Option<TopicId>,
    pub partitions: i32,
    pub replication: i32,
}

type Described = Vec<(String, Result<TopicInfo, RDKafkaErrorCode>)>;

impl Cluster {
    /// Describes those of `topics` that exist.
    pub(crate) async fn describe(
        &self,
        mut topics: Vec<String>,
    ) -> Result<HashMap<String, TopicInfo>, Error> {
        topics.sort();
        topics.dedup();
        let mut found = HashMap::new();
        if topics.is_empty() {
            return Ok(found);
        }
        let embedded = self.mock.is_some();
        for (name, result) in self.ask(move |scout| describe(scout, &topics, embedded)).await? {
            match result {
                Ok(info) => _ = found.insert(name, info),
                Err(RDKafkaErrorCode::UnknownTopicOrPartition) => {}
                Err(RDKafkaErrorCode::TopicAuthorizationFailed) => {
                    return Err(Error::refused(format!(
                        "these credentials have no access to topic {name}"
                    )));
                }
                Err(code) => return Err(Error::kafka(format!("topic {name}: {code}"))),
            }
        }
        Ok(found)
    }
}

fn describe(scout: &Client, topics: &[String], embedded: bool) -> Result<Described, Error> {
    let names: Vec<_> = topics.iter().filter_map(|name| CString::new(name.as_str()).ok()).collect();
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let (client, millis) = (scout.client().native_ptr(), REQUEST_TIMEOUT.as_millis() as i32);
    // SAFETY: the client outlives the call, and the request copies its arguments. The result
    // belongs to the event, which is destroyed after the last read of it.
    unsafe {
        let wanted =
            sys::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let wanted = Owned(wanted, sys::rd_kafka_TopicCollection_destroy);
        let options = sys::rd_kafka_AdminOptions_new(
            client,
            RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
        );
        let options = Owned(options, sys::rd_kafka_AdminOptions_destroy);
        let mut why = [0; 128];
        sys::rd_kafka_AdminOptions_set_request_timeout(
            options.0,
            millis,
            why.as_mut_ptr(),
            why.len(),
        );
        if embedded {
            // The request goes to the controller otherwise, and the mock has none.
            sys::rd_kafka_AdminOptions_set_broker(options.0, 1, why.as_mut_ptr(), why.len());
        }
        let queue = Owned(sys::rd_kafka_queue_new(client), sys::rd_kafka_queue_destroy);

        sys::rd_kafka_DescribeTopics(client, wanted.0, options.0, queue.0);
        let event =
            Owned(sys::rd_kafka_queue_poll(queue.0, 2 * millis), sys::rd_kafka_event_destroy);
        let result = sys::rd_kafka_event_DescribeTopics_result(event.0);
        if result.is_null() {
            return Err(Error::kafka("no answer"));
        }
        super::check(sys::rd_kafka_event_error(event.0)).map_err(super::failed)?;
        let mut count = 0;
        let all = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        let named =
            |&topic| (super::string(sys::rd_kafka_TopicDescription_name(topic)), read(topic));
        Ok(super::slice(all, count).unwrap_or_default().iter().map(named).collect())
    }
}

/// # Safety
/// `topic` must be a live description.
unsafe fn read(
    topic: *const sys::rd_kafka_TopicDescription_t,
) -> Result<TopicInfo, RDKafkaErrorCode> {
    // SAFETY: everything that is read belongs to the description.
    unsafe {
        super::check(sys::rd_kafka_error_code(sys::rd_kafka_TopicDescription_error(topic)))?;
        let uuid = sys::rd_kafka_TopicDescription_topic_id(topic);
        let high = u128::from(sys::rd_kafka_Uuid_most_significant_bits(uuid) as u64);
        let id = high << 64 | u128::from(sys::rd_kafka_Uuid_least_significant_bits(uuid) as u64);
        let (mut count, mut replicas) = (0, 1);
        let partitions = sys::rd_kafka_TopicDescription_partitions(topic, &mut count);
        if let Some([first, ..]) = super::slice(partitions, count) {
            sys::rd_kafka_TopicPartitionInfo_replicas(*first, &mut replicas);
        }
        Ok(TopicInfo {
            id: (id != 0).then_some(TopicId(id)),
            partitions: count as i32,
            replication: replicas as i32,
        })
    }
}
