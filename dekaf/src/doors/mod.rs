//! The ways in: `run()`, the command line, the handle, and the test harness.

#[cfg(feature = "cli")]
mod cli;
pub(crate) mod handle;
mod logging;
pub(crate) mod run;
mod signals;
pub mod testing;
