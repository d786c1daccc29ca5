//! The smallest real service: `cargo run --example billing`, with Kafka on localhost:9092 or
//! at `DEKAF_BROKERS`. Write JSON such as `{"id":1,"cents":250}` to the topic `orders`.

use dekaf::prelude::*;

#[derive(serde::Deserialize)]
struct Order {
    id: u64,
    cents: u64,
}

#[consumer(topics = ["orders"], group = "billing", dlq(max_failures = 3))]
async fn bill(Json(order): Json<Order>, State(db): State<Db>) -> anyhow::Result<()> {
    db.charge(order.id, order.cents).await
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    Ok(dekaf::run().state(Db::connect().await?).await?)
}

/// Stands in for your database.
struct Db;

impl Db {
    async fn connect() -> anyhow::Result<Self> {
        Ok(Self)
    }

    async fn charge(&self, id: u64, cents: u64) -> anyhow::Result<()> {
        anyhow::ensure!(cents > 0, "order {id} has nothing to charge");
        println!("charged order {id}: {cents} cents");
        Ok(())
    }
}
