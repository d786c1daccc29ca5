//! Which client properties the direct fetcher may pass over. It must implement all the others.

use dekaf_wire::{Config, Error};

use crate::contracts::config::properties::{Connection, EMBEDDED_FETCH_WAIT_MS};

/// They concern only the work that librdkafka keeps, or tune its own fetcher. A name that ends
/// in a dot stands for all that begin with it.
const NOT_ABOUT_FETCHING: &[&str] = &[
    // Membership.
    "coordinator.query.interval.ms",
    "group.",
    "heartbeat.interval.ms",
    "max.poll.",
    "partition.assignment.strategy",
    "session.timeout.ms",
    // Producing.
    "batch.",
    "compression.",
    "delivery.timeout.ms",
    "linger.ms",
    "max.in.flight",
    "max.in.flight.requests.per.connection",
    "message.",
    "partitioner",
    "queue.buffering.",
    "request.timeout.ms",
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
    "topic.metadata.propagation.max.ms",
];

pub(super) fn translate(connection: &Connection, address: &str) -> Result<Config, Error> {
    let mut config = Config::default();
    config.set("bootstrap.servers", address)?;
    if connection.is_embedded() {
        config.set("fetch.wait.max.ms", EMBEDDED_FETCH_WAIT_MS)?;
    }
    for (name, value) in &connection.kafka {
        let covers =
            |other: &&str| name == other || (other.ends_with('.') && name.starts_with(other));
        if !NOT_ABOUT_FETCHING.iter().any(covers) {
            config.set(name, value)?;
        }
    }
    Ok(config)
}
