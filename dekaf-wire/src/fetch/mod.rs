//! Fetches partitions. The [`machine`] decides without any I/O, and the [`driver`] does as told.

mod answers;
mod cursor;
mod driver;
mod lines;
pub(crate) mod machine;
mod metadata;
mod requests;
pub(crate) mod shelf;

use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use tokio::sync::{mpsc, oneshot};

pub(crate) use self::driver::unwound;
use self::driver::{Command, Driver};
use crate::batch::{Chunk, Position, Room};
use crate::connection::Connector;
use crate::error::Error;

/// A partition to fetch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// The topic's name.
    pub topic: Arc<str>,
    /// The partition's number.
    pub partition: i32,
    /// The topic that positions refer to. With `None` it is the first that has the name.
    pub topic_id: Option<u128>,
}

/// What a fetcher tells of one partition. The first four come in the order of its log.
pub enum Event {
    /// The next records.
    Records(Chunk),
    /// The log holds no more records below this position.
    Advanced(Position),
    /// Retention deleted these offsets before they were read.
    Gap(Range<i64>),
    /// The log goes on from here, and what was read beyond it is void. Nothing more comes
    /// until the partition is started anew.
    Rewound(Position),
    /// The topic has another id. Nothing is fetched meanwhile, and this is told now and then.
    MadeAgain,
    /// It cannot be fetched, and is tried again from the same place. This is told at once
    /// unless the cause is routine, and again every 30 seconds.
    Stalled(Error),
    /// The stall is over.
    Resumed,
}

/// Where one partition's records go. Its methods are called on the fetcher's threads, and
/// must not block.
pub trait Sink: Send + Sync + 'static {
    /// How much it will take now. With `None`, it wakes `waker` when that may have changed.
    fn room(&self, waker: &Waker) -> Option<Room>;

    /// Takes the next event.
    fn take(&self, event: Event);
}

/// Fetches the partitions that it is told to. Dropping it ends its driver.
#[derive(Debug)]
pub struct Fetcher {
    commands: mpsc::UnboundedSender<Command>,
}

impl Fetcher {
    /// The future is the driver, which does all the work. It spawns tasks on the tokio runtime
    /// that polls it, so checksums and decompression use as many cores as that has.
    pub fn new(connector: Connector) -> (Self, impl Future<Output = ()> + Send + 'static) {
        let (commands, inbox) = mpsc::unbounded_channel();
        (Self { commands }, Driver::new(connector).run(inbox))
    }

    /// Starts a partition, or moves one that is running. `None` is its earliest record.
    pub fn start(&self, source: Source, from: Option<Position>, sink: impl Sink) {
        _ = self.commands.send(Command::Start(source, from, Arc::new(sink)));
    }

    /// Stops a partition. Records that are just being read may still reach its sink.
    pub fn stop(&self, topic: Arc<str>, partition: i32) {
        _ = self.commands.send(Command::Stop(topic, partition));
    }

    /// For a watchdog: true once the driver has answered, and false if it has died.
    pub async fn is_alive(&self) -> bool {
        let (answer, answered) = oneshot::channel();
        _ = self.commands.send(Command::Ping(answer));
        answered.await.is_ok()
    }
}
