//! Starts real servers on loopback for tests and benchmarks, and talks to them without dekaf.
//!
//! A server ends with its value, or with this process however that ends. Whatever fails here
//! panics with the reason: no test may pass because its server is absent.

mod batches;
mod client;
mod java;
mod jvm;
mod kafka;
mod postgres;
mod process;
mod proxy;
pub mod raw;
mod registry;
mod setup;
pub mod web;

pub use batches::StoredBatch;
pub use client::{Client, Message};
pub use java::{Java, JavaProducer};
pub use kafka::Kafka;
pub use postgres::Postgres;
pub use process::{free_port, signal, wait_until};
pub use proxy::Proxy;
pub use registry::Registry;
pub use setup::Setup;
