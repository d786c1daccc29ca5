//! Reading a whole topic outside any group, to look at what it holds.

use std::time::Instant;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::Producer;
use rdkafka::{Message, TopicPartitionList};

use super::cluster::{Cluster, REQUEST_TIMEOUT};
use super::{failed, list};
use crate::words::error::Error;
use crate::words::record::{OwnedRecord, Record};
use crate::words::run::{Contents, Run};
use crate::words::topic::TopicPartition;

impl Cluster {
    /// The offset after the last record of each partition of `topics`.
    pub(crate) async fn ends(
        &self,
        topics: Vec<String>,
    ) -> Result<Vec<(TopicPartition, i64)>, Error> {
        let described = self.describe(topics).await?;
        self.ask(move |scout| {
            let all = described
                .iter()
                .flat_map(|(name, info)| (0..info.partitions).map(move |at| (name, at)));
            all.map(|(name, at)| {
                let (_, end) =
                    scout.client().fetch_watermarks(name, at, REQUEST_TIMEOUT).map_err(failed)?;
                Ok((TopicPartition::new(name.as_str(), at), end))
            })
            .collect()
        })
        .await
    }

    /// Every record of `topic`, by partition and offset.
    pub(crate) async fn read(&self, topic: &str) -> Result<Vec<OwnedRecord>, Error> {
        let mut unread = self.ends(vec![topic.into()]).await?;
        unread.retain(|&(_, end)| end > 0);
        let (config, topic) = (self.configs.consumer("dekaf-reader", 0), topic.to_owned());
        super::blocking(move || {
            let (mut list, mut records) = (TopicPartitionList::new(), Vec::new());
            unread.iter().for_each(|(partition, _)| list::add(&mut list, partition, None, None));
            let client: BaseConsumer = config.create().map_err(failed)?;
            // Without the leaders at hand, librdkafka looks for the offsets only half a second later.
            client.fetch_metadata(Some(&topic), REQUEST_TIMEOUT).map_err(failed)?;
            client.assign(&list).map_err(failed)?;
            let deadline = Instant::now() + REQUEST_TIMEOUT;
            while !unread.is_empty() {
                let left = deadline.checked_duration_since(Instant::now());
                match client.poll(left.ok_or_else(|| Error::kafka("reading a topic timed out"))?) {
                    Some(Ok(message)) => records.push(copy(&message)?),
                    Some(Err(KafkaError::PartitionEOF(done))) => {
                        unread.retain(|(at, _)| at.partition != done)
                    }
                    _ => {}
                }
            }
            super::drop_detached(client);
            records.sort_by_key(|owned| (owned.record().partition(), owned.record().offset()));
            Ok(records)
        })
        .await
    }
}

fn copy(message: &rdkafka::message::BorrowedMessage<'_>) -> Result<OwnedRecord, Error> {
    let mut headers = Vec::new();
    // SAFETY: the message is live, and only this thread has it.
    unsafe { super::messages::read_headers(message.ptr(), &mut headers) }.map_err(failed)?;
    let contents = Contents {
        offset: message.offset(),
        timestamp: message.timestamp().to_millis().unwrap_or(-1),
        key: message.key(),
        value: message.payload(),
        headers: &headers,
    };
    let run = Run::single(TopicPartition::new(message.topic(), message.partition()), contents);
    Ok(Record::new(&run, &run.entries[0]).detach())
}
