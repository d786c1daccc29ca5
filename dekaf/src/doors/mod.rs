//! The ways in: `run()`, the handle, and the test harness.

pub(crate) mod handle;
mod logging;
pub(crate) mod run;
mod signals;
pub mod testing;
