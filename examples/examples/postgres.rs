//! Orders into PostgreSQL, with a transaction for each record, from an embedded broker.
//!
//! `DATABASE_URL=postgres://.. cargo run -p dekaf-examples --features postgres --example postgres`

use anyhow::Context as _;
use dekaf::postgres::Transaction;
use dekaf::prelude::*;
use dekaf::testing::TestRecord;

#[derive(serde::Serialize, serde::Deserialize)]
struct Order {
    id: i64,
    items: Vec<String>,
}

/// A record can be delivered again after a crash, so the first insert is what decides.
#[consumer(topics = ["orders"], group = "archive", retry(attempts = 2), breaker, dlq)]
async fn store(Json(order): Json<Order>, tx: &mut Transaction) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO example_orders VALUES ($1) ON CONFLICT DO NOTHING");
    if insert.bind(order.id).execute(&mut **tx).await?.rows_affected() == 0 {
        return Ok(());
    }
    for item in order.items {
        let insert = sqlx::query("INSERT INTO example_items VALUES ($1, $2)");
        insert.bind(order.id).bind(item).execute(&mut **tx).await?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = std::env::var("DATABASE_URL").context("set DATABASE_URL to a PostgreSQL database")?;
    let pool = sqlx::PgPool::connect(&url).await?;
    let tables = "CREATE TABLE IF NOT EXISTS example_orders (id bigint PRIMARY KEY);
        CREATE TABLE IF NOT EXISTS example_items (order_id bigint, name text CHECK (name <> ''))";
    sqlx::raw_sql(tables).execute(&pool).await?;

    let service = dekaf::run().brokers("embedded").state(pool.clone()).start().await?;
    let broker = service.embedded_broker().expect("the brokers are embedded");
    // The second order's last item is refused, so none of that order is kept.
    for (id, items) in [(1, ["tea", "milk"]), (2, ["jam", ""]), (3, ["oats", "salt"])] {
        let order = Order { id, items: items.map(String::from).into() };
        broker.send("orders", TestRecord::json(&order)).await;
    }
    broker.settled().await;

    let stored = sqlx::query_scalar::<_, i64>("SELECT id FROM example_orders ORDER BY id");
    println!("stored orders: {:?}", stored.fetch_all(&pool).await?);
    println!("dead letters: {}", broker.dead_letters().await.len());
    Ok(service.shutdown().await?)
}
