//! Retry topics, on an embedded broker: a failed record waits elsewhere while the next ones flow.

use std::time::Instant;

use dekaf::prelude::*;

#[consumer(
    topics = ["webhooks"],
    group = "sender",
    retry_topics = ["1s", "2s"],
    dlq,
    on_error = note_failure
)]
async fn deliver(url: &str, record: Record<'_>, State(began): State<Instant>) -> Ack {
    if url.contains("gone") || (url.contains("flaky") && record.attempt() < 2) {
        return Ack::retry("503 Service Unavailable");
    }
    println!("{:.1?}: delivered to {url}", began.elapsed());
    Ack::Accept
}

async fn note_failure(failure: Failure, State(began): State<Instant>) {
    println!("{:.1?}: failure {} of {}", began.elapsed(), failure.failures(), failure.record());
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let service = dekaf::run().brokers("embedded").state(Instant::now()).start().await?;
    let broker = service.embedded_broker().expect("the brokers are embedded");
    for url in ["https://flaky.example", "https://gone.example", "https://fine.example"] {
        broker.send("webhooks", url).await;
    }
    broker.settled().await;
    println!("dead letters: {}", broker.dead_letters().await.len());
    Ok(service.shutdown().await?)
}
