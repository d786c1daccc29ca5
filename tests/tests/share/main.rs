//! Share groups on Apache Kafka. The embedded broker cannot renew locks, and has no settings.

mod deliveries;
mod groups;
mod ladder;
mod locks;
mod stage;
