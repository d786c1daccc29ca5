//! A share group as a whole: its coordinator, its settings and where it begins.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{GroupIdNotFound, NonEmptyGroup, UnsupportedVersion};
use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, DescribeConfigsRequest, DescribeShareGroupOffsetsRequest,
    GroupId, IncrementalAlterConfigsRequest, MetadataRequest, ShareFetchRequest,
    ShareGroupDescribeRequest, TopicName,
};
use tokio::time::{sleep, timeout};

use super::Partition;
use crate::connection::{ANSWER_LIMIT, Connection, Connector, Coordinator, address, text};
use crate::error::Error;

const GROUP_RESOURCE: i8 = 32;
const AT_ONCE: Duration = Duration::ZERO;

/// A share group's settings, under Kafka's names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms(BTreeMap<String, String>);

impl Terms {
    /// After how many deliveries the broker drops a record. Older brokers do not say.
    pub fn delivery_limit(&self) -> Option<u32> {
        self.0.get("share.delivery.count.limit")?.parse().ok()
    }

    /// How far past a partition's oldest unfinished record the broker hands others out.
    pub fn most_locks(&self) -> Option<u32> {
        self.0.get("share.partition.max.record.locks")?.parse().ok()
    }

    /// Whether locks may be renewed.
    pub fn may_renew(&self) -> bool {
        self.0.get("share.renew.acknowledge.enable").is_none_or(|allowed| allowed != "false")
    }

    pub(crate) fn has(&self, settings: &[(&str, &str)]) -> bool {
        settings.iter().all(|(name, value)| self.0.get(*name).is_some_and(|own| own == value))
    }
}

/// A share group, which need not exist yet.
#[derive(Clone, Debug)]
pub struct ShareGroup {
    pub(super) connector: Connector,
    pub(super) id: GroupId,
    /// librdkafka's mock has no settings, and releases the records of a partition that a
    /// session forgets.
    pub(super) is_on_mock: bool,
}

impl ShareGroup {
    /// It connects to nothing yet.
    pub fn new(connector: Connector, name: &str, is_on_mock: bool) -> Self {
        Self { connector, id: GroupId(text(name)), is_on_mock }
    }

    /// Gives the group `settings` unless it has them, and waits until every broker knows.
    ///
    /// # Errors
    /// [`Error::NoShareGroups`], or why a request failed.
    pub async fn configure(&self, settings: &[(&str, &str)]) -> Result<Terms, Error> {
        if self.is_on_mock {
            return Ok(Terms::default());
        }
        let mut connection = self.coordinator(&[]).await?;
        let terms = self.terms(&mut connection).await?;
        if terms.has(settings) {
            return Ok(terms);
        }
        self.alter(&mut connection, settings, false).await?;

        // A partition's leader fixes its start at the first fetch, by the settings that it has.
        let request = MetadataRequest::default().with_topics(Some(Vec::new()));
        for broker in connection.send(&request, 10..=12, AT_ONCE).await?.0.brokers {
            let address = address(&broker.host, broker.port);
            let learning = async {
                let mut connection = self.connector.connect(&address).await?;
                while !self.terms(&mut connection).await?.has(settings) {
                    sleep(Duration::from_millis(10)).await;
                }
                Ok(())
            };
            let late = |_| Error::Timeout(format!("waiting for {address} to learn the settings"));
            timeout(ANSWER_LIMIT, learning).await.map_err(late)??;
        }
        Ok(terms)
    }

    pub(crate) async fn alter(
        &self,
        connection: &mut Connection,
        settings: &[(&str, &str)],
        validate_only: bool,
    ) -> Result<(), Error> {
        let set = |(name, value): &(&str, &str)| {
            AlterableConfig::default().with_name(text(name)).with_value(Some(text(value)))
        };
        let group = AlterConfigsResource::default()
            .with_resource_type(GROUP_RESOURCE)
            .with_resource_name(self.id.0.clone())
            .with_configs(settings.iter().map(set).collect());
        let request = IncrementalAlterConfigsRequest::default()
            .with_resources(vec![group])
            .with_validate_only(validate_only);
        let (response, _) = connection.send(&request, 0..=1, AT_ONCE).await?;
        response.responses.iter().try_for_each(|one| Error::check(one.error_code))
    }

    /// Whether any member has ever joined it, or its offsets have been set.
    ///
    /// # Errors
    /// Why a request failed.
    pub async fn exists(&self) -> Result<bool, Error> {
        let request = ShareGroupDescribeRequest::default().with_group_ids(vec![self.id.clone()]);
        let (response, _) = self.coordinator(&[]).await?.send(&request, 1..=1, AT_ONCE).await?;
        match response.groups.iter().try_for_each(|group| Error::check(group.error_code)) {
            Err(Error::Kafka(GroupIdNotFound)) => Ok(false),
            Err(Error::Kafka(UnsupportedVersion)) => Err(Error::NoShareGroups),
            checked => checked.map(|()| true),
        }
    }

    /// For each partition: an offset below which all has finished, and how many records have
    /// not. Either is negative where it is not known.
    ///
    /// # Errors
    /// Why a request failed.
    pub async fn progress(&self) -> Result<BTreeMap<Partition, (i64, i64)>, Error> {
        let group = DescribeShareGroupOffsetsRequestGroup::default()
            .with_group_id(self.id.clone())
            .with_topics(None);
        let request = DescribeShareGroupOffsetsRequest::default().with_groups(vec![group]);
        let (response, _) = self.coordinator(&[]).await?.send(&request, 0..=1, AT_ONCE).await?;
        let topics = response.groups.iter().flat_map(|group| &group.topics);
        let all = topics.flat_map(|topic| {
            let name = Arc::<str>::from(topic.topic_name.as_str());
            let known = topic.partitions.iter().filter(|one| one.error_code == 0);
            known.map(move |one| ((name.clone(), one.partition_index), (one.start_offset, one.lag)))
        });
        Ok(all.collect())
    }

    /// Sets where partitions begin. Says false if the group has members, which forbids that.
    ///
    /// # Errors
    /// Why a request failed.
    pub async fn begin_at(&self, offsets: &[(Partition, i64)]) -> Result<bool, Error> {
        let mut topics = BTreeMap::<&str, Vec<_>>::new();
        for ((topic, partition), offset) in offsets {
            let start = AlterShareGroupOffsetsRequestPartition::default()
                .with_partition_index(*partition)
                .with_start_offset(*offset);
            topics.entry(topic).or_default().push(start);
        }
        let topic = |(name, partitions)| {
            AlterShareGroupOffsetsRequestTopic::default()
                .with_topic_name(TopicName(text(name)))
                .with_partitions(partitions)
        };
        let request = AlterShareGroupOffsetsRequest::default()
            .with_group_id(self.id.clone())
            .with_topics(topics.into_iter().map(topic).collect());
        let (response, _) = self.coordinator(&[]).await?.send(&request, 0..=0, AT_ONCE).await?;
        if response.error_code == NonEmptyGroup.code() {
            return Ok(false);
        }
        Error::check(response.error_code)?;
        let mut partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
        partitions.try_for_each(|one| Error::check(one.error_code)).map(|()| true)
    }

    pub(crate) async fn terms(&self, connection: &mut Connection) -> Result<Terms, Error> {
        let group = DescribeConfigsResource::default()
            .with_resource_type(GROUP_RESOURCE)
            .with_resource_name(self.id.0.clone())
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![group]);
        let (response, _) = connection.send(&request, 1..=4, AT_ONCE).await?;
        response.results.iter().try_for_each(|one| Error::check(one.error_code))?;
        let all = response.results.iter().flat_map(|group| &group.configs);
        let own = all.filter(|one| one.name.starts_with("share."));
        let pairs =
            own.filter_map(|one| Some((one.name.to_string(), one.value.as_ref()?.to_string())));
        Ok(Terms(pairs.collect()))
    }

    /// Connects to the coordinator, which any of `known` or the bootstrap brokers may name.
    pub(super) async fn coordinator(&self, known: &[Arc<str>]) -> Result<Connection, Error> {
        let connection = self.connector.coordinator(Coordinator::Group, &self.id.0, known).await?;
        connection.version::<ShareFetchRequest>(1..=2).map_err(|_| Error::NoShareGroups)?;
        Ok(connection)
    }
}
