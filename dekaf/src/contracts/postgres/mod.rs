//! PostgreSQL through sqlx: a transaction for each record, and an idempotency store.

mod store;

use std::ops::{Deref, DerefMut};

use sqlx::{PgConnection, PgPool, Postgres};
pub use store::PostgresStore;

use super::context::{Context, Needs};
use super::scope::Scope;
use crate::words::error::BoxError;
use crate::words::outcome::Outcome;

/// A transaction for each attempt, on the `PgPool` in state. It commits if the handler accepts
/// the record and rolls back otherwise, before the record's offset can be committed.
///
/// ```
/// use dekaf::postgres::Transaction;
/// use dekaf::prelude::*;
///
/// #[consumer(topics = ["notes"], group = "archive")]
/// async fn store(note: &str, tx: &mut Transaction) -> sqlx::Result<()> {
///     sqlx::query("INSERT INTO notes VALUES ($1)").bind(note).execute(&mut **tx).await?;
///     Ok(())
/// }
/// ```
#[derive(Debug)]
pub struct Transaction(sqlx::Transaction<'static, Postgres>);

/// For calling a handler in a test.
impl From<sqlx::Transaction<'static, Postgres>> for Transaction {
    fn from(transaction: sqlx::Transaction<'static, Postgres>) -> Self {
        Self(transaction)
    }
}

impl Scope for Transaction {
    async fn open(context: Context<'_>) -> Result<Self, BoxError> {
        Ok(Self(context.state::<PgPool>()?.begin().await?))
    }

    async fn finish(mut self, outcome: &Outcome) -> Result<(), BoxError> {
        if !outcome.is_accepted() {
            // Dropping rolls back, without waiting for a statement that timed out.
            return Ok(());
        }
        // After an error that the handler swallowed, COMMIT would roll back and report success.
        sqlx::raw_sql("SELECT 1").execute(&mut *self.0).await?;
        Ok(self.0.commit().await?)
    }

    fn needs(needs: &mut Needs) {
        needs.state::<PgPool>();
    }
}

impl Deref for Transaction {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        &self.0
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut PgConnection {
        &mut self.0
    }
}
