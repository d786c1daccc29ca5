//! One Kafka cluster, and the clients that all of its consumers share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::producer::Producer;

use super::config::Configs;
use super::mock::Mock;
use super::producer::{Client, OnDemand};
use super::reach::Reach;
use crate::clients::direct;
use crate::contracts::config::properties::Connection;
use crate::contracts::oauth::Tokens;
use crate::words::error::{Error, ErrorKind};
use crate::words::text::Escaped;

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Consumers that start together share one listing of the topics.
const LISTING_LIFE: Duration = Duration::from_secs(1);

pub(crate) struct Cluster {
    /// The service's, if this cluster takes them.
    pub tokens: Option<Arc<Tokens>>,
    pub(super) configs: Configs,
    pub(super) reach: Reach,
    /// The usual one, and the one for records that were refused as too large.
    pub(super) producers: [OnDemand; 2],
    /// Reads metadata. It is not idempotent, so it needs no right to write.
    scout: OnDemand,
    listing: tokio::sync::Mutex<Option<(Instant, Arc<[String]>)>>,
    pub(super) mock: Option<Arc<Mock>>,
}

impl Cluster {
    /// Connects to nothing yet. Embedded brokers are shared with `others`, if they have them.
    pub(crate) fn new(
        connection: Connection,
        tokens: Option<Arc<Tokens>>,
        others: &[Arc<Self>],
    ) -> Result<Self, Error> {
        let mock = match others.iter().find_map(|other| other.mock.clone()) {
            _ if !connection.is_embedded() => None,
            Some(mock) => Some(mock),
            None => Some(Arc::new(Mock::start()?)),
        };
        let address =
            mock.as_ref().map_or_else(|| connection.brokers.clone(), |mock| mock.address());
        let (reach, configs) = (Reach::new(address.clone()), Configs { connection, address });
        let (producers, scout, listing) = Default::default();
        Ok(Self { tokens, configs, reach, producers, scout, listing, mock })
    }

    pub(crate) fn connection(&self) -> &Connection {
        &self.configs.connection
    }

    pub(crate) fn address(&self) -> &str {
        &self.configs.address
    }

    pub(super) fn scout(&self) -> Result<Arc<Client>, Error> {
        self.scout.get(self, || self.configs.plain())
    }

    /// The names of all the topics that we may see.
    pub(crate) async fn topics(&self) -> Result<Arc<[String]>, Error> {
        let mut listing = self.listing.lock().await;
        if let Some((at, names)) = &*listing
            && at.elapsed() < LISTING_LIFE
            && self.mock.is_none()
        {
            return Ok(names.clone());
        }
        let names = self.ask(|scout| {
            let metadata = scout.client().fetch_metadata(None, REQUEST_TIMEOUT);
            let metadata = metadata.map_err(super::failed)?;
            Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
        });
        Ok(listing.insert((Instant::now(), names.await?)).1.clone())
    }

    /// Makes a request that shows whether the cluster can be reached.
    pub(super) async fn ask<T: Send + 'static>(
        &self,
        request: impl FnOnce(&Client) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let scout = self.scout()?;
        let answer = tokio::select! {
            biased;
            answer = super::blocking(move || request(&scout)) => answer,
            refusal = self.reach.refusal() => return Err(self.refused(refusal).await),
        };
        answer.inspect(|_| self.reach.note_up()).map_err(|error| {
            self.reach.note_down();
            Error::new(ErrorKind::Unreachable, error.to_string())
        })
    }

    /// librdkafka does not say why a certificate failed, so one connection of our own finds out.
    async fn refused(&self, mut cause: String) -> Error {
        if cause.contains("certificate verify failed") {
            let asking = direct::refusal(self.connection(), self.address(), self.tokens.as_deref());
            cause = asking.await.unwrap_or(cause);
        }
        let (brokers, cause) = (self.address(), Escaped(cause));
        Error::refused(format!("Kafka at {brokers} refused the connection: {cause}"))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.reach.note_closing();
    }
}
