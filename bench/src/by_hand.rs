//! A hand-written rdkafka loop, tuned, that stores each offset after its record is handled.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message};

use crate::delays;
use crate::meter::{Order, Task, count};

pub(crate) fn run(task: &Task) -> anyhow::Result<()> {
    let security = task.security.iter().map(|(name, value)| (name.to_string(), value.clone()));
    let consumer: BaseConsumer = ClientConfig::from_iter(security)
        .set("bootstrap.servers", &task.brokers)
        .set("group.id", &task.group)
        .set("auto.offset.reset", "earliest")
        .set("enable.auto.offset.store", "false")
        .set("fetch.queue.backoff.ms", "1")
        .create()?;
    consumer.subscribe(&[&task.topic])?;
    let (decodes, clocks) = (task.handler == "json", task.handler == "latency");
    loop {
        let Some(message) = consumer.poll(Duration::from_millis(100)).transpose()? else {
            continue;
        };
        let value = message.payload().unwrap_or_default();
        if decodes {
            count(serde_json::from_str::<Order>(str::from_utf8(value)?)?);
        } else if clocks {
            delays::note(value);
        } else {
            count(value[0]);
        }
        consumer.store_offset_from_message(&message)?;
    }
}
