//! What runs: supervisors and group sessions on dekaf's own thread, and workers on the user's
//! runtime. Handlers therefore cannot starve commits, rebalances or a shutdown.

mod adoption;
mod attempt;
mod claim;
mod climb;
mod commits;
pub(crate) mod consumer;
mod destinations;
#[cfg(feature = "cli")]
pub(crate) mod doctor;
mod drain;
mod fetchers;
mod gates;
mod halving;
mod hooks;
#[cfg(feature = "cli")]
pub(crate) mod inspect;
mod item;
mod leases;
pub(crate) mod plan;
mod pool;
pub(crate) mod publish;
pub(crate) mod pulse;
#[cfg(feature = "cli")]
pub(crate) mod replay;
mod route;
pub(crate) mod service;
mod session;
pub(crate) mod share;
mod starts;
mod status;
mod supervisor;
pub(crate) mod telemetry;
mod tier;
mod vigil;
mod worker;
