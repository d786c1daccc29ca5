//! Keeps two consumers busy on an embedded broker, for a look at the status page.
//!
//! Run it with `--features http`, and open <http://127.0.0.1:9464/>.

use std::time::{Duration, Instant};

use dekaf::prelude::*;
use dekaf::testing::TestRecord;

#[consumer(topics = ["orders"], group = "billing", order = key, retry_topics = ["2s", "10s"], dlq)]
async fn bill(Json(order): Json<u64>, record: Record<'_>) -> Ack {
    tokio::time::sleep(Duration::from_millis(order % 20)).await;
    match order % 97 {
        0 => Ack::dead_letter("the card has expired"),
        1..4 if record.attempt() < 3 => Ack::retry("the bank did not answer"),
        _ => Ack::Accept,
    }
}

// With no `dlq`, a record that keeps failing holds its partition.
#[consumer(topics = ["orders"], group = "shipping", retry(attempts = 3, delay = "200ms"))]
async fn ship(Json(order): Json<u64>) -> anyhow::Result<()> {
    anyhow::ensure!(order != 40, "the carrier answered 502: <h1>Bad Gateway</h1>");
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:9464".into());
    let run = dekaf::run().brokers("embedded").set("http.listen", address).only(["bill", "ship"]);
    let (service, began) = (run.start().await?, Instant::now());
    let broker = service.embedded_broker().expect("the brokers are embedded");
    let ordering = async {
        for order in 0_u64.. {
            broker.send("orders", TestRecord::json(&order).key((order % 50).to_string())).await;
            let tide = (began.elapsed().as_secs_f64() / 6.0).sin();
            tokio::time::sleep(Duration::from_secs_f64(0.015 + 0.01 * tide)).await;
        }
    };
    tokio::select! {
        () = ordering => {}
        interrupted = tokio::signal::ctrl_c() => interrupted?,
    }
    Ok(service.shutdown().await?)
}
