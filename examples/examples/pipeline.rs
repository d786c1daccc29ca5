//! An enriching pipeline, exactly once, on an embedded broker.

use std::collections::HashMap;

use dekaf::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct Order {
    id: u64,
    customer: String,
}

#[derive(Debug, Serialize, Deserialize)]
struct Shipment {
    order: u64,
    city: String,
}

type Cities = HashMap<&'static str, &'static str>;

#[consumer(topics = ["orders"], group = "enricher", transactional, dlq)]
async fn enrich(Json(order): Json<Order>, cities: State<Cities>, producer: Producer) -> Ack {
    let Some(city) = cities.get(&*order.customer) else {
        return Ack::dead_letter("no such customer");
    };
    let shipment = Shipment { order: order.id, city: city.to_string() };
    producer.send(Message::new("shipments", Json(shipment)).key(order.customer));
    Ack::Accept
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cities = Cities::from([("c1", "Oslo"), ("c2", "Lima")]);
    let service = dekaf::run().brokers("embedded").state(cities).start().await?;
    let broker = service.embedded_broker().expect("the brokers are embedded");
    for (id, customer) in [(1, "c1"), (2, "c9"), (3, "c2")] {
        broker.send("orders", format!(r#"{{"id": {id}, "customer": "{customer}"}}"#)).await;
    }
    broker.settled().await;
    for Json(shipment) in broker.values::<Json<Shipment>>("shipments").await {
        println!("{shipment:?}");
    }
    println!("dead letters: {}", broker.dead_letters().await.len());
    Ok(service.shutdown().await?)
}
