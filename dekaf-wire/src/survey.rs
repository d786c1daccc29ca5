//! Questions about a cluster that change nothing: its brokers, our rights, and a group's state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{
    CoordinatorNotAvailable, GroupAuthorizationFailed, TopicAuthorizationFailed,
    TransactionalIdAuthorizationFailed,
};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, DescribeGroupsRequest, GroupId, ListGroupsRequest,
    ListOffsetsRequest, MetadataRequest, ShareFetchRequest, TopicName,
};
use kafka_protocol::protocol::StrBytes;
use tokio::time::timeout;

use crate::connection::{Connection, Connector, Coordinator, address};
use crate::error::Error;
use crate::share::ShareGroup;

const AT_ONCE: Duration = Duration::ZERO;
const CONNECT_LIMIT: Duration = Duration::from_secs(10);

/// What an ACL allows, under Kafka's names and codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    /// Fetching from a topic; joining a group and committing.
    Read = 3,
    /// Producing to a topic.
    Write = 4,
    /// Creating a topic.
    Create = 5,
    /// Reading a topic's or a group's settings.
    DescribeConfigs = 10,
    /// Changing them.
    AlterConfigs = 11,
}

/// What these credentials may do to one topic or group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rights(i32);

impl Rights {
    /// For what we may not even describe, which reading and writing both imply.
    pub const NONE: Self = Self(0);

    /// `None` if the broker did not say.
    pub fn allow(self, operation: Operation) -> Option<bool> {
        (self.0 != i32::MIN).then_some(self.0 >> operation as i32 & 1 == 1)
    }
}

/// What one broker can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abilities {
    /// The consumer group protocol of KIP-848.
    pub next_generation_groups: bool,
    /// Renewing a share group's locks.
    pub lock_renewal: bool,
}

/// A group of any kind, which need not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// Ours on it.
    pub rights: Rights,
    /// Whether it is a share group, if it exists and the brokers say.
    pub is_share: Option<bool>,
    /// Whether it is known to have members.
    pub is_live: bool,
}

/// How a share group's settings stand to those that are wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// It has them, or we may give them to it.
    Ready,
    /// We may not read its settings.
    Unreadable,
    /// It lacks them, and we may not change that.
    Unalterable,
}

/// Asks one cluster, on a new connection each time.
#[derive(Clone, Debug)]
pub struct Survey(Connector);

impl Survey {
    /// It connects to nothing yet.
    pub fn new(connector: Connector) -> Self {
        Self(connector)
    }

    /// The address that each broker advertises.
    ///
    /// # Errors
    /// Why no broker answered.
    pub async fn brokers(&self) -> Result<Vec<Arc<str>>, Error> {
        let request = MetadataRequest::default().with_topics(Some(Vec::new()));
        let (response, _) = self.any().await?.send(&request, 4..=12, AT_ONCE).await?;
        Ok(response.brokers.iter().map(|broker| address(&broker.host, broker.port)).collect())
    }

    /// What the broker at `address` can do.
    ///
    /// # Errors
    /// Why it could not be reached.
    pub async fn abilities(&self, address: &str) -> Result<Abilities, Error> {
        let broker = self.connect(address).await?;
        Ok(Abilities {
            next_generation_groups: broker.version::<ConsumerGroupHeartbeatRequest>(1..=1).is_ok(),
            lock_renewal: broker.version::<ShareFetchRequest>(2..=2).is_ok(),
        })
    }

    /// Our rights on each of `topics`, whether it exists or not.
    ///
    /// # Errors
    /// Why the request failed.
    pub async fn topics(&self, topics: &[String]) -> Result<BTreeMap<String, Rights>, Error> {
        let named = |topic: &String| {
            let name = TopicName(StrBytes::from_string(topic.clone()));
            MetadataRequestTopic::default().with_name(Some(name))
        };
        let request = MetadataRequest::default()
            .with_topics(Some(topics.iter().map(named).collect()))
            .with_allow_auto_topic_creation(false)
            .with_include_topic_authorized_operations(true);
        let (response, _) = self.any().await?.send(&request, 8..=12, AT_ONCE).await?;
        let rights = response.topics.iter().filter_map(|topic| {
            let is_hidden = topic.error_code == TopicAuthorizationFailed.code();
            let told = Rights(topic.topic_authorized_operations);
            Some((topic.name.as_ref()?.to_string(), if is_hidden { Rights::NONE } else { told }))
        });
        Ok(rights.collect())
    }

    /// The end of each partition of `topic`, counting what open transactions have written.
    ///
    /// # Errors
    /// Why a request failed.
    pub async fn high_watermarks(&self, topic: &str) -> Result<BTreeMap<i32, i64>, Error> {
        let name = TopicName(StrBytes::from_string(topic.into()));
        let request = MetadataRequest::default()
            .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(name.clone()))]))
            .with_allow_auto_topic_creation(false);
        let (metadata, _) = self.any().await?.send(&request, 4..=12, AT_ONCE).await?;
        let mut ends = BTreeMap::new();
        for broker in &metadata.brokers {
            let partitions = metadata.topics.iter().flat_map(|topic| &topic.partitions);
            let led = partitions.filter(|it| it.leader_id == broker.node_id);
            let latest = ListOffsetsPartition::default().with_timestamp(-1);
            let wanted: Vec<_> =
                led.map(|it| latest.clone().with_partition_index(it.partition_index)).collect();
            if wanted.is_empty() {
                continue;
            }
            let wanted =
                ListOffsetsTopic::default().with_name(name.clone()).with_partitions(wanted);
            let request = ListOffsetsRequest::default()
                .with_replica_id((-1).into())
                .with_topics(vec![wanted]);
            let mut leader = self.connect(&address(&broker.host, broker.port)).await?;
            let (response, _) = leader.send(&request, 2..=7, AT_ONCE).await?;
            for found in response.topics.iter().flat_map(|topic| &topic.partitions) {
                Error::check(found.error_code)?;
                ends.insert(found.partition_index, found.offset);
            }
        }
        Ok(ends)
    }

    /// Our rights on a group, and its state.
    ///
    /// # Errors
    /// Why a request failed.
    pub async fn group(&self, name: &str) -> Result<Group, Error> {
        match self.describe(GroupId(StrBytes::from_string(name.into()))).await {
            Err(Error::Kafka(GroupAuthorizationFailed)) => {
                Ok(Group { rights: Rights::NONE, is_share: None, is_live: false })
            }
            described => described,
        }
    }

    /// Whether we may describe a transactional id, which the right to write with it implies.
    ///
    /// # Errors
    /// Why the request failed, other than for want of that right.
    pub async fn may_describe_transactional_id(&self, id: &str) -> Result<bool, Error> {
        let id = StrBytes::from_string(id.into());
        match self.0.coordinator(Coordinator::Transaction, &id, &[]).await {
            Err(Error::Kafka(TransactionalIdAuthorizationFailed)) => Ok(false),
            // Kafka checks the right first.
            Ok(_) | Err(Error::Kafka(CoordinatorNotAvailable)) => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Whether [`ShareGroup::configure`] would succeed.
    ///
    /// # Errors
    /// Why a request failed, other than for want of a right.
    pub async fn rehearse(
        &self,
        group: &ShareGroup,
        settings: &[(&str, &str)],
    ) -> Result<Readiness, Error> {
        let mut broker = self.any().await?;
        match group.terms(&mut broker).await {
            Err(Error::Kafka(GroupAuthorizationFailed)) => return Ok(Readiness::Unreadable),
            Ok(terms) if terms.has(settings) => return Ok(Readiness::Ready),
            other => _ = other?,
        }
        match group.alter(&mut broker, settings, true).await {
            Err(Error::Kafka(GroupAuthorizationFailed)) => Ok(Readiness::Unalterable),
            altered => altered.map(|()| Readiness::Ready),
        }
    }

    async fn describe(&self, id: GroupId) -> Result<Group, Error> {
        let mut coordinator = self.0.coordinator(Coordinator::Group, &id.0, &[]).await?;

        // Up to version 5 this tells our rights also on a group of another kind, or of none.
        let request = DescribeGroupsRequest::default()
            .with_groups(vec![id.clone()])
            .with_include_authorized_operations(true);
        let (response, _) = coordinator.send(&request, 3..=5, AT_ONCE).await?;
        let described = response.groups.first();
        let described =
            described.ok_or_else(|| Error::Protocol("it leaves the group out".into()))?;
        Error::check(described.error_code)?;
        let rights = Rights(described.authorized_operations);
        let mut group = Group { rights, is_share: None, is_live: !described.members.is_empty() };

        // Brokers that lack this version have only classic groups.
        if coordinator.version::<ListGroupsRequest>(5..=5).is_ok() {
            let (listing, _) =
                coordinator.send(&ListGroupsRequest::default(), 5..=5, AT_ONCE).await?;
            Error::check(listing.error_code)?;
            if let Some(listed) = listing.groups.iter().find(|listed| listed.group_id == id) {
                group.is_share = Some(listed.group_type.eq_ignore_ascii_case("share"));
                group.is_live |= !matches!(listed.group_state.as_str(), "Empty" | "Dead");
            }
        }
        Ok(group)
    }

    async fn any(&self) -> Result<Connection, Error> {
        let mut found = Err(Error::Config("there is no broker to ask".into()));
        for broker in &self.0.config().bootstrap {
            found = self.connect(broker).await;
            if found.is_ok() {
                break;
            }
        }
        found
    }

    async fn connect(&self, address: &str) -> Result<Connection, Error> {
        let late = |_| Err(Error::Timeout(format!("connecting to {address}")));
        timeout(CONNECT_LIMIT, self.0.connect(address)).await.unwrap_or_else(late)
    }
}
