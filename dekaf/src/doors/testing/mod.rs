//! Testing handlers: by calling them, or through the whole failure ladder in milliseconds.
//!
//! A handler is an ordinary function, and every argument can be built:
//!
//! ```
//! use dekaf::prelude::*;
//! use dekaf::testing::{self, TestRecord};
//!
//! #[consumer(topics = ["greetings"], group = "greeter")]
//! async fn greet(record: Record<'_>, State(known): State<&'static str>, _: Cancel) -> Ack {
//!     if record.key() == Some(known.as_bytes()) { Ack::Accept } else { Ack::Discard }
//! }
//!
//! # #[tokio::main] async fn main() {
//! let record = TestRecord::new("hello").key("ada").build();
//! let answer = greet(record.record(), State::new("ada"), testing::cancel().0).await;
//! assert!(matches!(answer, Ack::Accept));
//! # }
//! ```
//!
//! [`Harness`] runs consumers on a private broker. Everything here that can fail panics with
//! the reason, as a test wants.

mod broker;
mod harness;
mod producer;
mod record;

pub use broker::Broker;
pub use harness::Harness;
pub use producer::producer;
pub use record::TestRecord;
use tokio_util::sync::CancellationToken;

use crate::contracts::context::Cancel;
use crate::words::error::BoxError;
use crate::words::failure::{Failure, Rebalance, Stage};
use crate::words::outcome::{FailureKind, Fault};
use crate::words::topic::TopicPartition;

/// A [`Cancel`], and the function that fires it.
pub fn cancel() -> (Cancel, impl Fn() + Send + Sync + Clone) {
    let token = CancellationToken::new();
    (Cancel(token.clone()), move || token.cancel())
}

/// What a hook or a policy is given when a handler returns `error` for `record`.
pub fn failure(record: &TestRecord, error: impl Into<BoxError> + 'static) -> Failure {
    let record = record.build();
    let attempt = record.record().attempt();
    let fault = Fault::new(FailureKind::Handler, error);
    let (stage, routing_error) = (Stage::Handler, None);
    Failure {
        consumer: "test".into(),
        record,
        fault,
        attempt,
        failures: attempt,
        stage,
        routing_error,
    }
}

/// What `on_assign` and `on_revoke` are given for these partitions of `topic`.
pub fn rebalance(topic: &str, partitions: impl IntoIterator<Item = i32>) -> Rebalance {
    let partitions = partitions.into_iter().map(|at| TopicPartition::new(topic, at)).collect();
    Rebalance { consumer: "test".into(), partitions, lost: false }
}
