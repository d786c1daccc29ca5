//! ruststream as a contender, at least once and with its best settings.

#[path = "../../../src/meter.rs"]
mod meter;

use std::sync::LazyLock;

use meter::{Order, Task, WAIT, count};
use ruststream_rdkafka::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
static TASK: LazyLock<Task> = LazyLock::new(|| Task::from_arguments(&mut std::env::args().skip(1)));

#[derive(Deserialized)]
struct Bytes<'a>(&'a [u8]);

#[subscriber(KafkaTopic::new(&TASK.topic).commit(Commit::Tracked))]
async fn raw(value: &Bytes<'_>) -> HandlerOutcome {
    count(value.0[0]);
    HandlerOutcome::ack()
}

#[subscriber(KafkaTopic::new(&TASK.topic).commit(Commit::Tracked))]
async fn json(order: &Order) -> HandlerOutcome {
    count(order);
    HandlerOutcome::ack()
}

#[subscriber(KafkaTopic::new(&TASK.topic).commit(Commit::Tracked))]
async fn batch(orders: &[Order]) -> HandlerOutcome {
    orders.iter().for_each(count);
    HandlerOutcome::ack()
}

#[subscriber(KafkaTopic::new(&TASK.topic).commit(Commit::Tracked).lane_key(LaneKey::RecordKey), workers(64, by_key))]
async fn keyed(value: &Bytes<'_>) -> HandlerOutcome {
    count(value.0[0]);
    HandlerOutcome::ack()
}

#[subscriber(KafkaTopic::new(&TASK.topic).commit(Commit::Tracked).lane_key(LaneKey::RecordKey), workers(10000, by_key))]
async fn io(value: &Bytes<'_>) -> HandlerOutcome {
    tokio::time::sleep(WAIT).await;
    count(value.0[0]);
    HandlerOutcome::ack()
}

#[derive(serde::Serialize, Outgoing)]
#[outgoing(name = "receipts")]
struct Receipt {
    id: u64,
    cents: u64,
    tax: u64,
    customer: String,
    note: String,
}

fn receipt(order: &Order) -> Receipt {
    let Order { id, cents, customer, note } = order.clone();
    count(id);
    Receipt { id, cents, tax: cents / 5, customer, note }
}

// A worker waits for the confirmation of its reply, so it takes many to fill a batch.
#[subscriber(KafkaTopic::new(&TASK.topic).commit(Commit::Tracked).lane_key(LaneKey::RecordKey), reply, workers(4000, by_key))]
async fn pipeline(order: &Order) -> Receipt {
    receipt(order)
}

#[subscriber(KafkaTopic::new(&TASK.topic).commit(Commit::Transactional(TASK.group.clone())).lane_key(LaneKey::RecordKey), reply, workers(4000, by_key))]
async fn transactional(order: &Order) -> Receipt {
    receipt(order)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let broker = KafkaBroker::new([&TASK.brokers])
        .default_group(&TASK.group)
        .config("auto.offset.reset", "earliest")
        .config("fetch.queue.backoff.ms", "1")
        .producer_config("enable.idempotence", "true")
        .producer_config("linger.ms", "1");
    let broker = TASK.security.iter().fold(broker, |all, (name, value)| all.config(*name, value));
    let app = RustStream::new(AppInfo::new("peer", "0")).with_broker(broker, |scope| {
        match TASK.handler.as_str() {
            "raw" => _ = scope.include(raw),
            "json" => _ = scope.include(json),
            "batch" => _ = scope.include(batch.batch(nonzero!(500))),
            "pipeline" => _ = scope.include(pipeline),
            "transactional" => {
                let window = EosPublish::new(&TASK.group);
                scope.include(transactional).out_reply(window).transform(EosReplies);
            }
            "keyed" => _ = scope.include(keyed),
            "io" => _ = scope.include(io),
            other => panic!("no handler named {other}"),
        }
    });
    Ok(app.run().await?)
}
