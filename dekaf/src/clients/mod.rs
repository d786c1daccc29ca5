//! What speaks to Kafka. No type of a client library leaves this tier.

pub(crate) mod direct;
pub(crate) mod rdkafka;
pub(crate) mod schema_registry;
