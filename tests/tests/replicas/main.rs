//! Both fetchers on three brokers, whose partitions move, lose leaders and lose records.

mod cluster;
mod leaders;
mod rewinds;
mod traffic;
