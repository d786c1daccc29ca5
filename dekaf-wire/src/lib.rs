//! Kafka connections, an in-place record-batch reader, a fetcher, a writer and share groups, for dekaf.
//!
//! It knows nothing of consumer groups, commits or handlers. A [`Fetcher`] is told which partitions to
//! read and from where, and hands [`Chunk`]s of records to each partition's [`Sink`].
//!
//! ```no_run
//! use std::task::Waker;
//! use dekaf_wire::{Config, Connector, Event, Fetcher, Room, Sink, Source};
//!
//! struct Print;
//!
//! impl Sink for Print {
//!     fn room(&self, _: &Waker) -> Option<Room> {
//!         Some(Room { records: 10_000, bytes: 1 << 20 })
//!     }
//!
//!     fn take(&self, event: Event) {
//!         if let Event::Records(chunk) = event {
//!             println!("{} records", chunk.entries.len());
//!         }
//!     }
//! }
//!
//! # async fn read() -> Result<(), dekaf_wire::Error> {
//! let mut config = Config::default();
//! config.set("bootstrap.servers", "localhost:9092")?;
//! let (fetcher, driver) = Fetcher::new(Connector::new(config, None)?);
//! fetcher.start(Source { topic: "orders".into(), partition: 0, topic_id: None }, None, Print);
//! driver.await;
//! # Ok(())
//! # }
//! ```
#![forbid(unsafe_code)]

mod alarm;
mod batch;
mod buffer;
mod config;
mod connection;
mod error;
mod fetch;
pub mod produce;
pub mod share;
pub mod survey;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod trials;

pub use batch::{Chunk, Entry, Position, Room, Span};
pub use config::Config;
pub use connection::{Connection, Connector, Token};
pub use error::{Error, Flaw};
pub use fetch::{Event, Fetcher, Sink, Source};
