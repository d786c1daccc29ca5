//! Compiles and runs the Rust in the README and the manual.

#[doc = include_str!("../../README.md")]
struct Readme;

#[doc = include_str!("../../docs/handlers.md")]
struct Handlers;

#[doc = include_str!("../../docs/failures.md")]
struct Failures;

#[doc = include_str!("../../docs/order.md")]
struct Order;

#[doc = include_str!("../../docs/share-groups.md")]
struct ShareGroups;

#[doc = include_str!("../../docs/command-line.md")]
struct CommandLine;

#[doc = include_str!("../../docs/connections.md")]
struct Connections;

#[doc = include_str!("../../docs/testing.md")]
struct Testing;

#[doc = include_str!("../../docs/publishing.md")]
struct Publishing;

#[doc = include_str!("../../docs/getting-started.md")]
struct GettingStarted;
