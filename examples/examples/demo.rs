//! Orders arrive on an embedded broker. One recovers on a retry, and one is dead-lettered.

use dekaf::prelude::*;
use dekaf::testing::TestRecord;

#[derive(serde::Serialize, serde::Deserialize)]
struct Order {
    id: u64,
    cents: u64,
}

#[consumer(topics = ["orders"], group = "billing", dlq(max_failures = 3))]
async fn bill(Json(order): Json<Order>, record: Record<'_>) -> anyhow::Result<()> {
    match (order.id, record.attempt()) {
        (2, 1) => anyhow::bail!("the bank timed out"),
        (4, _) => anyhow::bail!("the card has expired"),
        (id, attempt) => println!("charged order {id} {} cents on attempt {attempt}", order.cents),
    }
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let service = dekaf::run().brokers("embedded").start().await?;
    let broker = service.embedded_broker().expect("the brokers are embedded");
    for id in 1..=5 {
        broker.send("orders", TestRecord::json(&Order { id, cents: 250 * id }).key("ada")).await;
    }
    broker.settled().await;

    for letter in broker.dead_letters().await {
        let letter = letter.record();
        println!(
            "dead letter in {}: {}",
            letter.topic(),
            str::from_utf8(letter.value().unwrap_or_default())?
        );
        for header in letter.headers() {
            let value = str::from_utf8(header.value.unwrap_or_default())?;
            println!("  {} = {value}", str::from_utf8(header.name)?);
        }
    }
    Ok(service.shutdown().await?)
}
