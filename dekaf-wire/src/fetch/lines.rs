//! The fetcher's connections: as many to each broker as it has requests in flight.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tracing::debug;

use super::machine::{Ask, Request, Response, Ticket};
use crate::connection::{Connection, Connector};
use crate::error::Error;

/// Shorter than the idle limits of brokers and of most load balancers.
const IDLE_LIMIT: Duration = Duration::from_secs(200);
/// Any broker can give metadata, so one that is silent is not waited for long.
const METADATA_LIMIT: Duration = Duration::from_secs(10);

struct Line {
    address: Arc<str>,
    connection: Connection,
    used: Instant,
}

pub(super) type Answer = (Ticket, Result<Response, Error>);

pub(super) struct Lines {
    connector: Connector,
    idle: Vec<Line>,
    busy: JoinSet<(Answer, Option<Line>)>,
}

impl Lines {
    pub(super) fn new(connector: Connector) -> Self {
        Self { connector, idle: Vec::new(), busy: JoinSet::new() }
    }

    pub(super) fn send(&mut self, Ask { ticket, address, request }: Ask, now: Instant) {
        let limit = Some(self.connector.config().idle_limit).filter(|limit| !limit.is_zero());
        self.idle.retain(|line| now - line.used < limit.unwrap_or(IDLE_LIMIT));
        let found = self.idle.iter().rposition(|line| line.address == address);
        let (kept, connector) =
            (found.map(|at| self.idle.remove(at).connection), self.connector.clone());
        self.busy.spawn(async move {
            let sending = send_somehow(&connector, &address, kept, &request);
            let sent = match request {
                Request::Metadata(_) => {
                    tokio::time::timeout(METADATA_LIMIT, sending).await.unwrap_or_else(|_| {
                        Err(Error::Timeout(format!("asking {address} for metadata")))
                    })
                }
                _ => sending.await,
            };
            match sent {
                Ok((response, connection)) => (
                    (ticket, Ok(response)),
                    Some(Line { address, connection, used: Instant::now() }),
                ),
                Err(error) => {
                    debug!(error = ?error.to_string(), "a request failed");
                    ((ticket, Err(error)), None)
                }
            }
        });
    }

    /// `None` if no request is in flight. It may be cancelled without loss.
    pub(super) async fn next_answer(&mut self) -> Option<Answer> {
        let (answer, line) = super::driver::unwound(self.busy.join_next().await?)?;
        self.idle.extend(line);
        Some(answer)
    }
}

/// Brokers close idle connections, so the failure of a kept one is no news yet.
async fn send_somehow(
    connector: &Connector,
    address: &str,
    kept: Option<Connection>,
    request: &Request,
) -> Result<(Response, Connection), Error> {
    if let Some(mut connection) = kept {
        match send(&mut connection, request).await {
            Err(Error::Connection(_) | Error::Refused(_)) => {}
            sent => return Ok((sent?, connection)),
        }
    }
    let mut connection = Box::pin(connector.connect(address)).await?;
    Ok((send(&mut connection, request).await?, connection))
}

/// The oldest versions are those of Kafka 2.3, the first with leader epochs, zstd and racks.
async fn send(connection: &mut Connection, request: &Request) -> Result<Response, Error> {
    let at_once = Duration::ZERO;
    Ok(match request {
        Request::Metadata(request) => {
            Response::Metadata(connection.send(request, 7..=12, at_once).await?.0)
        }
        Request::Locate(request) => {
            Response::Locate(connection.send(request, 4..=7, at_once).await?.0)
        }
        Request::Validate(request) => {
            Response::Validate(connection.send(request, 2..=4, at_once).await?.0)
        }
        Request::Fetch(request) => {
            // From version 13 on, a topic is named by its id alone.
            let newest =
                if request.topics.iter().any(|topic| topic.topic_id.is_nil()) { 12 } else { 16 };
            let wait = Duration::from_millis(request.max_wait_ms as u64);
            let (response, size) = connection.send(request, 11..=newest, wait).await?;
            Response::Fetch(response, size)
        }
    })
}
