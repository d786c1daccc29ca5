//! A handler that writes a row for each record, in a transaction.

use dekaf::postgres::Transaction;
use dekaf::prelude::*;

use crate::journal::Journal;
use crate::script::obey;

/// The table that [`insert`] writes to. It allows duplicates, so that they can be counted.
pub const TABLE: &str = "CREATE TABLE IF NOT EXISTS handled (topic text, part int, off bigint)";

/// Inserts the record's place, and then obeys it.
#[dekaf::handler]
pub async fn insert(
    order: &str,
    record: Record<'_>,
    journal: State<Journal>,
    cancel: Cancel,
    tx: &mut Transaction,
) -> sqlx::Result<Ack> {
    let insert = sqlx::query("INSERT INTO handled VALUES ($1, $2, $3)").bind(record.topic());
    insert.bind(record.partition()).bind(record.offset()).execute(&mut **tx).await?;
    Ok(obey(order, record, journal, cancel).await)
}

/// The record's key, as its idempotency key.
pub fn key(record: Record<'_>) -> Option<String> {
    record.key().map(|key| String::from_utf8_lossy(key).into_owned())
}
