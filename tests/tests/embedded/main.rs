//! dekaf through its public API, on the embedded broker. It needs no server.

mod arguments;
mod batches;
mod configuration;
mod evolution;
mod fetchers;
mod handle;
mod hooks;
mod idempotency;
mod ladder;
mod layout;
mod order;
mod publishing;
mod schemas;
mod scopes;
mod share;
mod stored;
mod support;
