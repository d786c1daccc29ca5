//! Skipping duplicates, by keys that are kept in a store.
//!
//! A key is claimed under a lease before each attempt, renewed while the handler runs,
//! completed when it accepts and freed when it does not. Only a completed key is skipped.
//!
//! ```
//! use dekaf::idempotency::MemoryStore;
//! use dekaf::prelude::*;
//!
//! fn payment_id(record: Record<'_>) -> Option<String> {
//!     record.headers().get_str("payment-id").map(String::from)
//! }
//!
//! #[consumer(topics = ["payments"], group = "bank", idempotent(key = payment_id, store = MemoryStore))]
//! async fn pay(payment: &str) {}
//! # let _ =
//! dekaf::run().state(MemoryStore::new(100_000));
//! ```

mod memory;

use std::sync::Arc;
use std::time::Duration;

pub use memory::MemoryStore;

use super::context::{MissingState, States};
use super::layer::BoxFuture;
use crate::words::error::BoxError;
use crate::words::record::Record;

/// One attempt's hold on one key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Lease {
    /// The consumer group. Keys of different groups never meet.
    pub group: Arc<str>,
    /// What the consumer's key function returned.
    pub key: String,
    /// A random token that tells this attempt from every other.
    pub owner: u64,
    /// How long a claim or a renewal lasts.
    pub duration: Duration,
    /// How long a completed key is remembered.
    pub retention: Duration,
}

impl Lease {
    /// A lease of 30 seconds with a retention of a day and a new owner, for testing a store.
    pub fn new(group: &str, key: &str) -> Self {
        let (duration, retention) = (Duration::from_secs(30), Duration::from_secs(86_400));
        Self { group: group.into(), key: key.into(), owner: fastrand::u64(..), duration, retention }
    }
}

/// A store's answer to a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claimed {
    /// The key is this owner's until the lease runs out.
    Acquired,
    /// Another owner holds it, so the record waits.
    Leased,
    /// It was completed, so the record is skipped.
    Completed,
}

/// Where idempotency keys are kept. Give one to [`Run::state`](crate::Run::state).
///
/// Each method must be atomic. An error makes the record wait; it is never a failure.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an idempotency store",
    label = "this does not implement `idempotency::Store`",
    note = "use `dekaf::idempotency::MemoryStore` or `dekaf::postgres::PostgresStore`, or implement the trait"
)]
pub trait Store: Send + Sync + 'static {
    /// Takes the key if it is unknown, expired or already this owner's.
    fn claim(&self, lease: &Lease) -> impl Future<Output = Result<Claimed, BoxError>> + Send;

    /// Extends the lease, and says whether this owner still had it.
    fn renew(&self, lease: &Lease) -> impl Future<Output = Result<bool, BoxError>> + Send;

    /// Marks the key as completed for the retention, whoever holds it.
    fn complete(&self, lease: &Lease) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Frees the key, if this owner holds it and it is not completed.
    fn release(&self, lease: &Lease) -> impl Future<Output = Result<(), BoxError>> + Send;
}

/// What a key function may return: a `String`, or an `Option` or `Result` of one.
///
/// A record with `None` is handled without the store. An error is a hopeless failure.
#[diagnostic::on_unimplemented(
    message = "an idempotency key cannot be a `{Self}`",
    note = "return a `String`, or an `Option` or `Result` of one"
)]
pub trait IntoKey {
    #[doc(hidden)]
    fn into_key(self) -> Result<Option<String>, BoxError>;
}

impl IntoKey for String {
    fn into_key(self) -> Result<Option<String>, BoxError> {
        Ok(Some(self))
    }
}

impl IntoKey for Option<String> {
    fn into_key(self) -> Result<Option<String>, BoxError> {
        Ok(self)
    }
}

impl<K: IntoKey, E: Into<BoxError>> IntoKey for Result<K, E> {
    fn into_key(self) -> Result<Option<String>, BoxError> {
        self.map_err(Into::into)?.into_key()
    }
}

/// [`Store`] as a trait object.
pub(crate) trait AnyStore: Send + Sync {
    fn claim<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<Claimed, BoxError>>;
    fn renew<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<bool, BoxError>>;
    fn end<'a>(&'a self, lease: &'a Lease, completed: bool) -> BoxFuture<'a, Result<(), BoxError>>;
}

impl<S: Store> AnyStore for S {
    fn claim<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<Claimed, BoxError>> {
        Box::pin(Store::claim(self, lease))
    }

    fn renew<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Result<bool, BoxError>> {
        Box::pin(Store::renew(self, lease))
    }

    fn end<'a>(&'a self, lease: &'a Lease, completed: bool) -> BoxFuture<'a, Result<(), BoxError>> {
        if completed { Box::pin(self.complete(lease)) } else { Box::pin(self.release(lease)) }
    }
}

pub(crate) type KeyFunction =
    Arc<dyn Fn(Record<'_>) -> Result<Option<String>, BoxError> + Send + Sync>;
pub(crate) type FindStore = fn(&States) -> Result<Arc<dyn AnyStore>, MissingState>;
