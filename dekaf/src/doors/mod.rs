//! The ways in: `run()`, the command line, the handle, HTTP, and the test harness.

#[cfg(feature = "cli")]
mod cli;
pub(crate) mod handle;
#[cfg(feature = "http")]
mod http;
mod logging;
#[cfg(feature = "metrics")]
mod metrics;
pub(crate) mod run;
mod signals;
pub mod testing;
#[cfg(feature = "otel")]
mod traces;
