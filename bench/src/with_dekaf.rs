//! dekaf as a contender, with its default settings but for those that the workload names.

use dekaf::idempotency::MemoryStore;
use dekaf::prelude::*;

use crate::features::{self, Shared};
use crate::meter::{Order, Task, WAIT, count};
use crate::topics::RECEIPTS;
use crate::{delays, framed, tally};

#[dekaf::handler]
async fn raw(value: &[u8]) {
    count(value[0]);
}

#[dekaf::handler]
async fn json(Json(order): Json<Order>) {
    count(order);
}

#[dekaf::handler]
async fn batch(orders: Batch<Json<Order>>) {
    orders.into_iter().for_each(count);
}

#[derive(serde::Serialize)]
struct Receipt {
    id: u64,
    cents: u64,
    tax: u64,
    customer: String,
    note: String,
}

#[dekaf::handler]
async fn pipeline(Key(key): Key<&[u8]>, Json(order): Json<Order>, producer: Producer) {
    let Order { id, cents, customer, note } = order;
    let receipt = Receipt { id, cents, tax: cents / 5, customer, note };
    producer.send(Message::new(RECEIPTS.name, Json(receipt)).key(key));
    count(id);
}

#[dekaf::handler]
async fn io(value: &[u8]) {
    tokio::time::sleep(WAIT).await;
    count(value[0]);
}

#[dekaf::handler]
async fn latency(value: &[u8]) {
    delays::note(value);
}

#[dekaf::handler]
async fn soak(record: Record<'_>, Json(order): Json<Order>) {
    std::hint::black_box(order);
    tally::note(record.partition(), record.offset());
}

#[dekaf::handler]
async fn stuck() {
    std::future::pending().await
}

/// Which records fail their first attempt, and whether they will get another.
struct Failing {
    one_in: i64,
    come_back: bool,
}

#[dekaf::handler]
async fn failing(record: Record<'_>, failing: State<Failing>) -> Ack {
    let fails = record.attempt() == 1 && record.offset() % failing.one_in == 0;
    if !(fails && failing.come_back) {
        count(record.value());
    }
    if fails { Ack::retry("it was told to fail") } else { Ack::Accept }
}

/// Each of `settings` is `key=value`. Some are the benchmark's own.
pub(crate) fn run(task: Task, settings: Vec<String>) -> anyhow::Result<()> {
    let mut runtime = match settings.iter().any(|setting| setting == "current-thread") {
        true => tokio::runtime::Builder::new_current_thread(),
        false => tokio::runtime::Builder::new_multi_thread(),
    };
    Ok(runtime.enable_all().build()?.block_on(serve(task, settings))?)
}

async fn serve(task: Task, settings: Vec<String>) -> Result<(), dekaf::Error> {
    let (mut options, mut consumers, mut one_in) = (Options::new().topics([&task.topic]), 1, 1);
    let mut run = dekaf::run().brokers(task.brokers);
    for (key, value) in settings.iter().filter_map(|setting| setting.split_once('=')) {
        match key {
            "consumers" => consumers = value.parse().expect("a number"),
            "one_in" => one_in = value.parse().expect("a number"),
            "subscriber" => tracing_subscriber::fmt().with_writer(std::io::stderr).init(),
            "layer" => run = run.layer(Shared),
            "store" => options = options.idempotent::<MemoryStore, _>(|record| record.to_string()),
            "http.listen" => run = run.set(key, value),
            _ => options = options.set(key, value),
        }
    }
    let come_back = settings.iter().any(|setting| setting.starts_with("retry_topics"));
    let has_registry = settings.iter().any(|setting| setting.starts_with("schema_registry"));
    run = run.state(Shared).state(MemoryStore::new(100_000)).state(Failing { one_in, come_back });
    for (name, value) in task.security {
        run = run.set(&format!("kafka.{name}"), value);
    }
    for at in 0..consumers {
        let name = format!("{}-{at}", task.group);
        let options = options.clone().group(&name);
        run = match task.handler.as_str() {
            "raw" | "keyed" => run.consumer::<raw>(name, options),
            "json" => run.consumer::<json>(name, options),
            "batch" => run.consumer::<batch>(name, options),
            "pipeline" | "transactional" => run.consumer::<pipeline>(name, options),
            "avro" if has_registry => run.consumer::<framed::avro>(name, options),
            "avro" => run.consumer::<framed::bare_avro>(name, options),
            "protobuf" if has_registry => run.consumer::<framed::protobuf>(name, options),
            "protobuf" => run.consumer::<framed::bare_protobuf>(name, options),
            "extractors" => run.consumer::<features::extractors>(name, options),
            "state" => run.consumer::<features::state>(name, options),
            "cancel" => run.consumer::<features::cancel>(name, options),
            "scope" => run.consumer::<features::scope>(name, options),
            "io" => run.consumer::<io>(name, options),
            "latency" => run.consumer::<latency>(name, options),
            "soak" => run.consumer::<soak>(name, options),
            "stuck" => run.consumer::<stuck>(name, options),
            "failing" => run.consumer::<failing>(name, options),
            other => panic!("no handler named {other}"),
        };
    }
    run.await
}
