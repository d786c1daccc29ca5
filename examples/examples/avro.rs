//! Avro, on an embedded broker and its registry in memory: a reader with a newer schema.
//!
//! Run it with `--features avro`. With real brokers, set `DEKAF_SCHEMA_REGISTRY__URL`.

use apache_avro::AvroSchema;
use dekaf::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Serialize, AvroSchema)]
#[serde(rename = "Order")]
struct FirstOrder {
    id: i32,
}

#[derive(Deserialize, AvroSchema)]
struct Order {
    id: i64,
    #[avro(default = r#""EUR""#)]
    currency: String,
}

#[consumer(topics = ["orders"], group = "billing", dlq)]
async fn bill(Avro(order): Avro<Order>) {
    println!("order {} is in {}", order.id, order.currency);
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let service = dekaf::run().brokers("embedded").start().await?;
    service.producer()?.send(Message::new("orders", Avro(FirstOrder { id: 7 }))).await?;
    service.embedded_broker().expect("the brokers are embedded").settled().await;
    Ok(service.shutdown().await?)
}
