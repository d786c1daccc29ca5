//! Reading a topic's configuration, and creating topics.

use std::collections::HashMap;
use std::sync::Arc;

use rdkafka::admin::{self, AdminClient, AdminOptions, ResourceSpecifier, TopicReplication};
use rdkafka::error::RDKafkaErrorCode;

use super::cluster::{Cluster, REQUEST_TIMEOUT};
use super::failed;
use super::reach::Reach;
use crate::words::error::Error;

pub(crate) struct NewTopic {
    pub name: String,
    pub partitions: i32,
    pub replication: i32,
    pub config: Vec<(&'static str, String)>,
}

/// It lives for one piece of work, because nothing polls its errors.
pub(crate) struct Admin<'c> {
    cluster: &'c Cluster,
    /// `None` for embedded brokers, which serve no administration.
    client: Option<Arc<AdminClient<Reach>>>,
}

impl Cluster {
    pub(crate) fn admin(&self) -> Result<Admin<'_>, Error> {
        let client = self
            .mock
            .is_none()
            .then(|| self.configs.plain().create_with_context(self.reach.clone()));
        let client = client.transpose().map_err(|error| self.configs.creation_error(&error))?;
        let client =
            client.map(|made| self.supply(made, |made: &AdminClient<_>| made.inner().native_ptr()));
        Ok(Admin { cluster: self, client })
    }
}

impl Admin<'_> {
    /// The topic's effective configuration. It is empty where we may not read it.
    pub(crate) async fn config(&self, topic: &str) -> Result<HashMap<String, String>, Error> {
        let Some(client) = &self.client else { return Ok(HashMap::new()) };
        let described =
            client.describe_configs(&[ResourceSpecifier::Topic(topic)], &options()).await;
        let entries =
            described.map_err(failed)?.into_iter().flatten().flat_map(|topic| topic.entries);
        Ok(entries.filter_map(|entry| Some((entry.name, entry.value?))).collect())
    }

    /// Says whether it was this call that made the topic.
    pub(crate) async fn create(&self, topic: &NewTopic) -> Result<bool, Error> {
        use RDKafkaErrorCode::*;
        let Some(client) = &self.client else {
            return Ok(self.cluster.create_embedded(&topic.name, topic.partitions));
        };
        let Some((name, code)) = request_creation(client, topic, false).await? else {
            return Ok(true);
        };
        let text = format!("cannot create topic {name}: {code}");
        match code {
            TopicAlreadyExists => Ok(false),
            TopicAuthorizationFailed
            | ClusterAuthorizationFailed
            | PolicyViolation
            | InvalidConfig
            | InvalidTopic => {
                Err(Error::refused(format!("{text}; allow that, or create it yourself")))
            }
            _ => Err(Error::kafka(text)),
        }
    }

    /// Whether we have the right to create the topic. It fails if Kafka would refuse for another
    /// reason, and creates nothing.
    #[cfg(feature = "cli")]
    pub(crate) async fn may_create(&self, topic: &NewTopic) -> Result<bool, Error> {
        use RDKafkaErrorCode::*;
        let Some(client) = &self.client else { return Ok(true) };
        match request_creation(client, topic, true).await? {
            None | Some((_, TopicAlreadyExists)) => Ok(true),
            Some((_, TopicAuthorizationFailed | ClusterAuthorizationFailed)) => Ok(false),
            Some((name, code)) => Err(Error::kafka(format!("cannot create topic {name}: {code}"))),
        }
    }
}

impl Drop for Admin<'_> {
    fn drop(&mut self) {
        if let Some(client) = self.client.take() {
            super::drop_detached(client);
        }
    }
}

/// Gives the refusal, if there is one.
async fn request_creation(
    client: &AdminClient<Reach>,
    topic: &NewTopic,
    validate_only: bool,
) -> Result<Option<(String, RDKafkaErrorCode)>, Error> {
    let plain = admin::NewTopic::new(
        &topic.name,
        topic.partitions,
        TopicReplication::Fixed(topic.replication),
    );
    let request =
        topic.config.iter().fold(plain, |request, (name, value)| request.set(name, value));
    let results = client.create_topics([&request], &options().validate_only(validate_only)).await;
    Ok(results.map_err(failed)?.into_iter().find_map(Result::err))
}

fn options() -> AdminOptions {
    AdminOptions::new()
        .request_timeout(Some(2 * REQUEST_TIMEOUT))
        .operation_timeout(Some(REQUEST_TIMEOUT))
}
