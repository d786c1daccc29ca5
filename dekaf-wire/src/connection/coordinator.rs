//! Finds the broker that coordinates a group or a transactional id.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::FindCoordinatorRequest;
use kafka_protocol::protocol::StrBytes;
use tokio::time::timeout;

use super::{Connection, Connector, address};
use crate::error::Error;

/// For one broker, when another could answer as well.
pub(crate) const ANSWER_LIMIT: Duration = Duration::from_secs(10);

/// In the order of Kafka's key types.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Coordinator {
    Group,
    Transaction,
}

impl Connector {
    /// Connects to the coordinator, which any of `known` or the bootstrap brokers may name.
    pub(crate) async fn coordinator(
        &self,
        kind: Coordinator,
        key: &StrBytes,
        known: &[Arc<str>],
    ) -> Result<Connection, Error> {
        let request =
            FindCoordinatorRequest::default().with_key(key.clone()).with_key_type(kind as i8);
        let bootstrap = self.config().bootstrap.iter().map(String::as_str);
        let mut brokers: Vec<&str> = known.iter().map(|one| &**one).chain(bootstrap).collect();
        fastrand::shuffle(&mut brokers);
        let mut found = Err(Error::Config("there is no broker to ask".into()));
        for broker in brokers {
            let late = |_| Err(Error::Timeout(format!("asking {broker} for the coordinator")));
            found = timeout(ANSWER_LIMIT, self.follow(broker, &request)).await.unwrap_or_else(late);
            if !matches!(found, Err(Error::Connection(_) | Error::Timeout(_))) {
                break;
            }
        }
        found
    }

    async fn follow(
        &self,
        broker: &str,
        request: &FindCoordinatorRequest,
    ) -> Result<Connection, Error> {
        let mut connection = self.connect(broker).await?;
        let (found, _) = connection.send(request, 1..=3, Duration::ZERO).await?;
        Error::check(found.error_code)?;
        match address(&found.host, found.port) {
            coordinator if *coordinator == *broker => Ok(connection),
            coordinator => self.connect(&coordinator).await,
        }
    }
}
