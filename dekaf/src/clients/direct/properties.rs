//! Which client properties our own client may pass over. It must implement all the others.

use dekaf_wire::{Config, Error};

use crate::contracts::config::properties::{Connection, EMBEDDED_FETCH_WAIT_MS};

/// They concern only the work that librdkafka keeps, or tune its own clients. A name that ends
/// in a dot stands for all that begin with it.
const PASSED_OVER: &[&str] = &[
    // Membership.
    "coordinator.query.interval.ms",
    "group.",
    "heartbeat.interval.ms",
    "max.poll.",
    "partition.assignment.strategy",
    "session.timeout.ms",
    // Its producer.
    "batch.num.messages",
    "compression.level",
    "max.in.flight",
    "max.in.flight.requests.per.connection",
    "message.copy.max.bytes",
    "message.max.bytes",
    "message.send.max.retries",
    "queue.buffering.backpressure.threshold",
    "queue.buffering.max.kbytes",
    "queue.buffering.max.messages",
    "retries",
    "retry.backoff.",
    "sticky.partitioning.linger.ms",
    // Logs and statistics.
    "debug",
    "enable.metrics.push",
    "log.",
    "log_level",
    "statistics.interval.ms",
    // Its own queue and caches.
    "broker.address.ttl",
    "fetch.queue.backoff.ms",
    "metadata.max.age.ms",
    "queued.min.messages",
];

/// What a connection is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Fetching,
    Writing,
}

pub(super) fn translate(
    connection: &Connection,
    address: &str,
    purpose: Purpose,
) -> Result<Config, Error> {
    let mut config = Config::default();
    config.set("bootstrap.servers", address)?;
    if connection.is_embedded() {
        config.set("fetch.wait.max.ms", EMBEDDED_FETCH_WAIT_MS)?;
    }
    let is_writing = purpose == Purpose::Writing;
    for (name, value) in
        connection.kafka.iter().chain(connection.producer.iter().filter(|_| is_writing))
    {
        let covers =
            |other: &&str| name == other || (other.ends_with('.') && name.starts_with(other));
        if !PASSED_OVER.iter().any(covers) && (is_writing || name != "partitioner") {
            config.set(name, value)?;
        }
    }
    Ok(config)
}
