//! Request and reply, on an embedded broker.

use std::time::Duration;

use dekaf::prelude::*;

#[consumer(topics = ["quotes"], group = "pricing", order = none, reply_to(header, allow = "replies-.*"), dlq)]
async fn quote(article: &str) -> anyhow::Result<Reply<Json<u32>>> {
    anyhow::ensure!(article == "tea", "we sell only tea");
    Ok(Reply::new(Json(250)))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let service = dekaf::run().brokers("embedded").start().await?;
    let producer = service.producer()?;
    for article in ["tea", "coffee"] {
        let asking = producer.request(
            Message::new("quotes", article),
            "replies-shop",
            Duration::from_secs(30),
        );
        match asking.await {
            Ok(reply) => {
                println!("{article}: {} cents", producer.decode::<Json<u32>>(&reply).await?.0)
            }
            Err(error) => println!("{article}: {error}"),
        }
    }
    Ok(service.shutdown().await?)
}
