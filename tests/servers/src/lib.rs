//! Starts real servers on loopback for tests and benchmarks, and talks to them without dekaf.
//!
//! A server ends with its value, or with this process however that ends. Whatever fails here
//! panics with the reason: no test may pass because its server is absent.

mod client;
mod kafka;
mod postgres;
mod process;
pub mod raw;

pub use client::{Client, Message};
pub use kafka::{Kafka, SASL_PASSWORD, SASL_USER};
pub use postgres::Postgres;
pub use process::{free_port, signal, wait_until};
