//! Kafka consumers as async functions, with retries, dead letters, share groups and graceful shutdown.
//!
//! ```no_run
//! use dekaf::prelude::*;
//! # struct Db;
//! # impl Db {
//! #     async fn connect() -> anyhow::Result<Self> { Ok(Self) }
//! #     async fn charge(&self, _: u64, _: u64) -> anyhow::Result<()> { Ok(()) }
//! # }
//!
//! #[derive(serde::Deserialize)]
//! struct Order { id: u64, cents: u64 }
//!
//! #[consumer(topics = ["orders"], group = "billing", dlq(max_failures = 3))]
//! async fn bill(Json(order): Json<Order>, State(db): State<Db>) -> anyhow::Result<()> {
//!     db.charge(order.id, order.cents).await
//! }
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<()> {
//!     Ok(dekaf::run().state(Db::connect().await?).await?)
//! }
//! ```
//!
//! An offset is committed only after the handler accepted its record, or the broker confirmed
//! the record's copy in a retry or dead-letter topic, or your code chose to discard it.
//!
//! - [`consumer`] lists the options, and [`run()`] starts the service.
//! - Arguments implement [`FromRecord`], [`Decode`] or [`Scope`]. Answers are [`Ack`]s.
//! - A [`Producer`] publishes, and a [`Reply`] answers a request.
//! - [`testing`] runs consumers on an embedded broker, with delays skipped.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `cli` | a command line for the service: `list`, `doctor`, `lag`, `dlq` and `offsets` |
//! | `tls` | TLS, SCRAM and OAUTHBEARER, on the system's OpenSSL |
//! | `tls-vendored` | the same, on an OpenSSL built from source |
//! | `postgres` | a transaction scope and an idempotency store, on sqlx |
//! | `avro`, `protobuf` | `Avro<T>` on apache-avro and `Proto<T>` on prost, with a schema registry |
//! | `schema-registry` | only the registry, for `Json::with_schema` |
//! | `metrics` | metrics, through the `metrics` facade |
//! | `http` | those, and probes, Prometheus's endpoint and a status page, on axum |
//! | `otel` | OpenTelemetry traces |

mod clients;
mod contracts;
mod decisions;
mod doors;
mod runtime;
mod words;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

pub use contracts::batch::Batch;
pub use contracts::config::options::Options;
pub use contracts::config::value::Value;
pub use contracts::context::{Cancel, Context, MissingState, Needs, State};
pub use contracts::decode::{Decode, Json};
pub use contracts::extract::{FromRecord, Key, Rejection};
pub use contracts::handler::{Handler, IntoOutcome};
pub use contracts::hook::Hook;
pub use contracts::idempotency;
pub use contracts::layer::{BoxFuture, Call, Layer};
pub use contracts::oauth::OAuthToken;
#[cfg(feature = "postgres")]
pub use contracts::postgres;
pub use contracts::publish::encode::Encode;
pub use contracts::publish::message::Message;
pub use contracts::publish::producer::{Delivery, Producer};
pub use contracts::publish::reply::Reply;
#[cfg(feature = "avro")]
pub use contracts::schemas::avro::Avro;
#[cfg(feature = "protobuf")]
pub use contracts::schemas::proto::{Proto, ProtoSchema};
pub use contracts::scope::Scope;
pub use contracts::status::{Blocker, ConsumerStatus, Counts, PartitionStatus, Phase, Status};
#[doc = include_str!("consumer.md")]
pub use dekaf_macros::consumer;
/// It also makes a type of the function's name, for [`Run::consumer`]. See [`Options`].
pub use dekaf_macros::handler;
pub use dekaf_wire::produce::Receipt;
pub use doors::handle::Handle;
pub use doors::run::{Run, run};
pub use doors::testing;
pub use words::error::{BoxError, Error, ErrorKind};
pub use words::failure::{Disposition, Failure, Rebalance, Stage};
pub use words::headers::{Header, Headers};
pub use words::outcome::{Ack, FailureKind, Fault, Outcome};
pub use words::record::{OwnedRecord, Record};
pub use words::topic::TopicPartition;

/// What handlers, hooks and extractors are written with.
pub mod prelude {
    #[cfg(feature = "avro")]
    pub use crate::Avro;
    #[cfg(feature = "protobuf")]
    pub use crate::Proto;
    pub use crate::{
        Ack, Batch, BoxError, Cancel, Context, Decode, Disposition, Encode, Failure, FromRecord,
        Json, Key, Message, Needs, Options, Outcome, Producer, Rebalance, Record, Rejection, Reply,
        Scope, State, consumer,
    };
}
