//! What users implement and configure, and the seams that the clients stand behind.

pub(crate) mod batch;
pub(crate) mod config;
pub(crate) mod context;
pub(crate) mod copy;
pub(crate) mod decode;
pub(crate) mod extract;
pub(crate) mod fetch;
pub(crate) mod handler;
pub(crate) mod hook;
pub mod idempotency;
pub(crate) mod layer;
#[cfg(feature = "cli")]
pub(crate) mod letter;
pub(crate) mod oauth;
#[cfg(feature = "postgres")]
pub mod postgres;
pub(crate) mod publish;
pub(crate) mod registry;
pub(crate) mod schemas;
pub(crate) mod scope;
pub(crate) mod status;
pub(crate) mod telemetry;
pub(crate) mod wrapped;
