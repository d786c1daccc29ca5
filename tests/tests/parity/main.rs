//! Both fetchers yield exactly what Kafka's own Java consumer yields.

mod batches;
mod flaws;
mod stage;
mod transactions;
