use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use sqlx::postgres::{PgArguments, PgQueryResult};
use sqlx::query::Query;
use sqlx::{PgPool, Postgres};

use crate::contracts::idempotency::{Claimed, Lease, Store};
use crate::words::error::BoxError;

/// The table's comment. The layout is stored data, described in `docs/formats.md`.
const VERSION: &str = "dekaf idempotency, version 1";
const CREATE: &str = "
    CREATE TABLE dekaf_idempotency (
        consumer_group text NOT NULL,
        key_sha256 bytea NOT NULL,
        owner bigint,
        expires_at timestamptz NOT NULL,
        PRIMARY KEY (consumer_group, key_sha256)
    );
    CREATE INDEX ON dekaf_idempotency (expires_at);
    COMMENT ON TABLE dekaf_idempotency IS 'dekaf idempotency, version 1'";
/// Each sweep may delete ten times what was added since the last, so it keeps up.
const CLAIMS_BETWEEN_SWEEPS: u64 = 500;
const SWEEP: &str = "
    DELETE FROM dekaf_idempotency WHERE ctid = ANY (ARRAY (
        SELECT ctid FROM dekaf_idempotency WHERE expires_at < now()
        LIMIT 5000 FOR UPDATE SKIP LOCKED))";

/// Idempotency keys in the table `dekaf_idempotency`, shared by every process of a service.
///
/// Leases run on the database's clock. Expired rows are deleted as new keys arrive.
///
/// ```no_run
/// # async fn example() -> Result<(), dekaf::BoxError> {
/// let pool = sqlx::PgPool::connect("postgres://localhost/shop").await?;
/// dekaf::run().state(dekaf::postgres::PostgresStore::new(pool).await?).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct PostgresStore {
    pool: PgPool,
    claims: Arc<AtomicU64>,
}

impl PostgresStore {
    /// Creates the table if it is missing, and refuses one of another version.
    pub async fn new(pool: PgPool) -> Result<Self, sqlx::Error> {
        let mut tx = pool.begin().await?;
        // Processes that start together must not both create it.
        sqlx::raw_sql("SELECT pg_advisory_xact_lock(hashtext('dekaf_idempotency'))")
            .execute(&mut *tx)
            .await?;
        let describe = "SELECT coalesce(obj_description(oid, 'pg_class'), '')
            FROM pg_class WHERE oid = to_regclass('dekaf_idempotency')";
        match sqlx::query_scalar::<_, String>(describe).fetch_optional(&mut *tx).await? {
            None => _ = sqlx::raw_sql(CREATE).execute(&mut *tx).await?,
            Some(found) if found == VERSION => {}
            Some(found) => {
                let text = format!("the table dekaf_idempotency is {found:?}, not {VERSION:?}");
                return Err(sqlx::Error::Configuration(text.into()));
            }
        }
        tx.commit().await?;
        Ok(Self { pool, claims: Arc::default() })
    }

    async fn change(&self, sql: &'static str, lease: &Lease, seconds: f64) -> sqlx::Result<bool> {
        let query = for_key(sql, lease).bind(lease.owner as i64).bind(seconds);
        query.execute(&self.pool).await.map(|done: PgQueryResult| done.rows_affected() > 0)
    }
}

/// Keys are hashed, since an index refuses long ones and `text` refuses a NUL.
fn for_key<'q>(sql: &'static str, lease: &'q Lease) -> Query<'q, Postgres, PgArguments> {
    sqlx::query(sql).bind(&*lease.group).bind(lease.key.as_bytes())
}

impl std::fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PostgresStore").finish_non_exhaustive()
    }
}

impl Store for PostgresStore {
    async fn claim(&self, lease: &Lease) -> Result<Claimed, BoxError> {
        if self.claims.fetch_add(1, Ordering::Relaxed).is_multiple_of(CLAIMS_BETWEEN_SWEEPS) {
            sqlx::query(SWEEP).execute(&self.pool).await?;
        }
        let claim = "
            INSERT INTO dekaf_idempotency AS held
            VALUES ($1, sha256($2), $3, now() + make_interval(secs => $4))
            ON CONFLICT (consumer_group, key_sha256) DO UPDATE
            SET owner = excluded.owner, expires_at = excluded.expires_at
            WHERE held.expires_at < now() OR held.owner = excluded.owner";
        if self.change(claim, lease, lease.duration.as_secs_f64()).await? {
            return Ok(Claimed::Acquired);
        }
        let completed = "SELECT FROM dekaf_idempotency
            WHERE consumer_group = $1 AND key_sha256 = sha256($2) AND owner IS NULL";
        let row = for_key(completed, lease).fetch_optional(&self.pool).await?;
        Ok(if row.is_some() { Claimed::Completed } else { Claimed::Leased })
    }

    async fn renew(&self, lease: &Lease) -> Result<bool, BoxError> {
        let renew = "UPDATE dekaf_idempotency SET expires_at = now() + make_interval(secs => $4)
            WHERE consumer_group = $1 AND key_sha256 = sha256($2) AND owner = $3";
        Ok(self.change(renew, lease, lease.duration.as_secs_f64()).await?)
    }

    async fn complete(&self, lease: &Lease) -> Result<(), BoxError> {
        let complete = "
            INSERT INTO dekaf_idempotency
            VALUES ($1, sha256($2), NULL, now() + make_interval(secs => $3))
            ON CONFLICT (consumer_group, key_sha256) DO UPDATE
            SET owner = NULL, expires_at = excluded.expires_at";
        for_key(complete, lease).bind(lease.retention.as_secs_f64()).execute(&self.pool).await?;
        Ok(())
    }

    async fn release(&self, lease: &Lease) -> Result<(), BoxError> {
        let release = "DELETE FROM dekaf_idempotency
            WHERE consumer_group = $1 AND key_sha256 = sha256($2) AND owner = $3";
        for_key(release, lease).bind(lease.owner as i64).execute(&self.pool).await?;
        Ok(())
    }
}
