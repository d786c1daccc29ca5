//! `dekaf-wire`: the direct fetcher behind the fetch seam, the writer, and the way to a
//! share group.

mod properties;

use std::task::Waker;
use std::time::Duration;

use dekaf_wire::produce::{Transactor, Writer};
use dekaf_wire::share::ShareGroup;
use dekaf_wire::{Connector, Event, Room, Sink, Source};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::properties::Purpose;
use super::rdkafka::Cluster;
use crate::contracts::config::properties::Connection;
use crate::contracts::fetch::{Feed, Fetched, Fetcher};
use crate::contracts::oauth::Tokens;
use crate::words::credit::Load;
use crate::words::error::Error;
use crate::words::run::Run;
use crate::words::text::Escaped;
use crate::words::topic::{Position, TopicPartition};

const MOST_THREADS: usize = 8;
const WATCH_EVERY: Duration = Duration::from_secs(5);
/// Looks are counted, not time, so that a process which was suspended is not taken for stuck.
const SILENT_LOOKS: usize = 12;

pub(crate) struct Direct {
    fetcher: dekaf_wire::Fetcher,
    /// The mock does not keep leader epochs as Kafka does, so it is never sent any.
    embedded: bool,
}

impl Direct {
    /// Fails if a property is set that only librdkafka implements.
    pub(crate) fn new(
        connection: &Connection,
        address: &str,
        tokens: Option<&Tokens>,
    ) -> Result<Self, Error> {
        let (fetcher, driver) =
            dekaf_wire::Fetcher::new(connector(connection, address, tokens, Purpose::Fetching)?);
        threads()?.spawn(driver);
        Ok(Self { fetcher, embedded: connection.is_embedded() })
    }

    /// The watchdog. A member keeps its partitions whether or not anything fetches them.
    pub(crate) async fn failure(&self) -> Error {
        let mut silent = 0;
        while silent < SILENT_LOOKS {
            match timeout(WATCH_EVERY, self.fetcher.is_alive()).await {
                Ok(false) => return Error::kafka("the fetcher has died"),
                Ok(true) => {
                    silent = 0;
                    sleep(WATCH_EVERY).await;
                }
                Err(_) => silent += 1,
            }
        }
        Error::kafka("the fetcher has been stuck for a minute")
    }
}

fn connector(
    connection: &Connection,
    address: &str,
    tokens: Option<&Tokens>,
    purpose: Purpose,
) -> Result<Connector, Error> {
    properties::translate(connection, address, purpose)
        .and_then(|config| Connector::new(config, tokens.map(Tokens::watch)))
        .map_err(|error| Error::config(Escaped(error).to_string()))
}

/// Why one of the brokers at `addresses` and we refuse each other, if that shows soon.
pub(crate) async fn refusal(
    connection: &Connection,
    addresses: &str,
    tokens: Option<&Tokens>,
) -> Option<String> {
    let connector = connector(connection, addresses, tokens, Purpose::Fetching).ok()?;
    for address in addresses.split(',') {
        let connected = timeout(WATCH_EVERY, connector.connect(address)).await;
        if let Ok(Err(dekaf_wire::Error::Refused(cause))) = connected {
            return Some(cause);
        }
    }
    None
}

/// All of a process's fetchers share threads of their own. Handlers cannot starve them, and
/// decompression uses every core whatever runtime the handlers have.
fn threads() -> Result<Handle, Error> {
    static RUNTIME: Mutex<Option<Runtime>> = Mutex::new(None);
    let mut slot = RUNTIME.lock();
    let runtime = match &mut *slot {
        Some(runtime) => runtime,
        None => {
            let threads =
                std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
            slot.insert(
                Builder::new_multi_thread()
                    .worker_threads(threads)
                    .thread_name("dekaf-fetch")
                    .enable_all()
                    .build()
                    .map_err(|error| Error::system("start the fetching threads", &error))?,
            )
        }
    };
    Ok(runtime.handle().clone())
}

/// Runs `work` on the fetchers' threads, until it ends or this future is dropped.
pub(crate) async fn beside_fetchers<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> Result<T, Error> {
    let ended = AbortOnDropHandle::new(threads()?.spawn(work)).await;
    ended.map_err(|error| Error::kafka(format!("the Kafka client has died: {error}")))
}

/// Fails if a property is set that only librdkafka implements.
pub(crate) fn share_group(cluster: &Cluster, name: &str) -> Result<ShareGroup, Error> {
    let connector = connector_of(cluster, Purpose::Fetching)
        .map_err(|error| error.within("a share consumer needs the direct fetcher"))?;
    Ok(ShareGroup::new(connector, name, cluster.connection().is_embedded()))
}

/// Likewise. It connects only once it has something to write.
pub(crate) fn writer(cluster: &Cluster) -> Result<Writer, Error> {
    let (writer, driver) = Writer::new(connector_of(cluster, Purpose::Writing)?);
    threads()?.spawn(driver);
    Ok(writer)
}

pub(crate) fn transactor(cluster: &Cluster, id: &str, group: &str) -> Result<Transactor, Error> {
    Ok(Transactor::new(connector_of(cluster, Purpose::Writing)?, id, group))
}

fn connector_of(cluster: &Cluster, purpose: Purpose) -> Result<Connector, Error> {
    connector(cluster.connection(), cluster.address(), cluster.tokens.as_deref(), purpose)
}

/// Fails if a property is set that only librdkafka implements.
#[cfg(feature = "cli")]
pub(crate) fn survey(cluster: &Cluster) -> Result<dekaf_wire::survey::Survey, Error> {
    connector_of(cluster, Purpose::Fetching).map(dekaf_wire::survey::Survey::new)
}

impl Fetcher for Direct {
    fn start(&self, partition: TopicPartition, from: Option<Position>, feed: Feed) {
        let topic_id = feed.topic_id.map(|id| id.0);
        let source =
            Source { topic: partition.topic.clone(), partition: partition.partition, topic_id };
        let from = from.map(|at| Position { epoch: at.epoch.filter(|_| !self.embedded), ..at });
        self.fetcher.start(source, from, Inlet { partition, feed });
    }

    fn stop(&self, partition: &TopicPartition) {
        self.fetcher.stop(partition.topic.clone(), partition.partition);
    }
}

struct Inlet {
    partition: TopicPartition,
    feed: Feed,
}

impl Sink for Inlet {
    fn room(&self, waker: &Waker) -> Option<Room> {
        let account = &self.feed.account;
        // The second look finds credit that came back before the waker was known.
        let Load { records, bytes } = account.refill().or_else(|| {
            account.wake_on_credit(waker);
            account.refill()
        })?;
        Some(Room { records, bytes })
    }

    fn take(&self, event: Event) {
        (self.feed.deliver)(match event {
            Event::Records(chunk) => Fetched::Run(
                Run::in_place(self.partition.clone(), chunk).charged_to(&self.feed.account),
            ),
            Event::Advanced(position) => Fetched::Advanced(position),
            Event::Gap(offsets) => Fetched::Gap(offsets),
            Event::Rewound(to) => Fetched::Rewound(to),
            Event::MadeAgain => Fetched::MadeAgain,
            Event::Stalled(error) => {
                Fetched::Stalled { too_old: error.is_too_old(), cause: error.to_string() }
            }
            Event::Resumed => Fetched::Resumed,
        });
    }
}
