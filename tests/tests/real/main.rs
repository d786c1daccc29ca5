//! dekaf against Apache Kafka and PostgreSQL, which these tests start and share.

mod batches;
mod breaker;
mod commands;
mod dead_letters;
mod delivery;
mod http;
mod logs_and_topics;
mod postgres;
mod publishing;
mod quick_keys;
mod saved_progress;
mod schemas;
mod shutdown;
mod tiers;
mod traces;
mod transactions;

const SERVICE: &str = env!("CARGO_BIN_EXE_service");
