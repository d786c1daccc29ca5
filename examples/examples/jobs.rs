//! A job queue on an embedded broker. Every job is in one partition, and none waits for another.

use std::time::{Duration, Instant};

use dekaf::prelude::*;
use dekaf::testing::TestRecord;

#[derive(serde::Serialize, serde::Deserialize)]
struct Video {
    name: String,
    millis: u64,
}

#[consumer(topics = ["videos"], group = "encoders", share, concurrency = 2, dlq(max_failures = 2))]
async fn encode(Json(video): Json<Video>, cancel: Cancel, State(began): State<Instant>) -> Ack {
    if video.millis == 0 {
        return Ack::retry("the file is empty");
    }
    tokio::select! {
        () = tokio::time::sleep(Duration::from_millis(video.millis)) => {
            println!("{:.1?}: encoded {}", began.elapsed(), video.name);
            Ack::Accept
        }
        // The lock is lost or the drain has overrun, and the job will be delivered again.
        () = cancel.cancelled() => Ack::Release,
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let service = dekaf::run().brokers("embedded").state(Instant::now()).start().await?;
    let broker = service.embedded_broker().expect("the brokers are embedded");
    for (name, millis) in [("feature", 2_000), ("trailer", 300), ("blank", 0), ("teaser", 100)] {
        let video = Video { name: name.into(), millis };
        broker.send("videos", TestRecord::json(&video).key("studio")).await;
    }
    broker.settled().await;
    println!("dead letters: {}", broker.dead_letters().await.len());
    Ok(service.shutdown().await?)
}
