//! Plain state machines. They know no runtime, client or clock, so tests need no broker.

pub(crate) mod appetite;
pub(crate) mod breaker;
pub(crate) mod checkpoint;
pub(crate) mod hush;
pub(crate) mod ladder;
pub(crate) mod lanes;
#[cfg(feature = "cli")]
pub(crate) mod ledger;
pub(crate) mod names;
mod partition;
pub(crate) mod rate;
#[cfg(test)]
mod simulation;
#[cfg(feature = "cli")]
pub(crate) mod tally;
pub(crate) mod ward;
pub(crate) mod window;
