//! Odd but legal consumers, in a crate with the strictest lints that a user might have.
#![forbid(unsafe_code)]
#![warn(clippy::pedantic, clippy::nursery, rust_2018_idioms, unused_qualifications, unused_results)]
#![warn(missing_debug_implementations)]
#![expect(clippy::unused_async, reason = "these handlers have nothing to wait for")]

#[cfg(doctest)]
mod manual;

use std::time::Duration;

use dekaf::idempotency::MemoryStore;
use dekaf::prelude::*;

const TOPICS: [&str; 2] = ["a", "b"];
const NAME: &str = "named";
const WIDTH: usize = 4;

async fn on_failure_event(_: Failure, _: State<u8>) {}

async fn on_rebalance(_: Rebalance) {}

async fn last_word(_: Failure) -> Disposition {
    Disposition::Retry
}

const fn never_again(_: &Failure) -> Option<Duration> {
    None
}

const fn always(_: &Failure) -> bool {
    true
}

fn place(record: Record<'_>) -> String {
    record.to_string()
}

#[consumer(
    topics = ["all"],
    group = "all",
    order = key,
    concurrency = 8,
    instances = 2,
    prefetch = 1_000,
    batch(size = 10, linger = "0s"),
    timeout = "1m 30s",
    retry(policy = never_again),
    retry_topics = ["5s", "1h"],
    dlq(max_failures = 2, suffix = "-dead", policy = always, error_message = false),
    on_error = on_failure_event,
    on_routing_error = on_failure_event,
    on_assign = on_rebalance,
    on_revoke = on_rebalance,
    on_failure = last_word,
    idempotent(key = place, store = MemoryStore, lease = "5s", retention = "1d"),
    breaker(failures = 2, cooldown = "1s", patience = "1m"),
    rate_limit = "5/10m",
    start = "-2h",
    auto_start,
    shutdown(timeout = "1s", drain = false),
    kafka("fetch.min.bytes" = "1", "client.id" = NAME),
)]
async fn all_options(batch: Batch<(Key<&str>, &[u8])>, _: State<u8>, _: Cancel) -> Vec<Ack> {
    batch.iter().map(|_| Ack::Accept).collect()
}

#[consumer(topics = ["off"], group = "off", dlq = false, retry = false, timeout = false, start = 42)]
async fn off() -> Result<Ack, std::convert::Infallible> {
    Ok(Ack::Accept)
}

#[consumer(topics = ["jobs"], group = "jobs", share(renew = "5s", delivery_limit = 4))]
async fn shared() {}

#[consumer(topics = ["jobs"], group = "ordered", share = false, order = key, fetcher = librdkafka)]
async fn not_shared() {}

#[consumer(name = NAME, topics = TOPICS, group = concat!("g", 1), concurrency = WIDTH * 2)]
async fn constants() {}

#[consumer(topics = ["raw"], group = "raw", start = latest, dlq())]
async fn r#loop() {}

#[derive(serde::Deserialize)]
struct Line<'a> {
    text: &'a str,
}

#[consumer(topics = ["borrows"], group = "borrows", retry(attempts = 0))]
async fn borrows<'a, 'b: 'a>(line: Json<Line<'a>>, key: Key<&'b str>) -> Result<(), String> {
    if line.text == key.0 { Ok(()) } else { Err(line.text.into()) }
}

#[consumer(topics = ["patterns"], group = "patterns", start = "2027-01-31T12:00:00+01:00")]
async fn patterns(
    Json((a, [b, ..])): Json<(u8, [u8; 3])>,
    mut text: String,
    (Key(_), _): (Key<Vec<u8>>, Record<'_>),
) -> anyhow::Result<()> {
    text.push('!');
    anyhow::ensure!(a < b, text);
    Ok(())
}

#[deprecated]
#[consumer(topics = ["old"], group = "old")]
async fn old() {}

#[cfg(false)]
#[consumer(topics = ["gone"], group = "gone")]
async fn compiled_out() {}

macro_rules! consume {
    ($name:ident, $topic:expr, $wait:expr, $value:ty) => {
        #[consumer(topics = [$topic], group = $topic, timeout = $wait, retry_topics = [$wait])]
        async fn $name(_: $value) {}
    };
}

consume!(from_a_macro, "macro", "1s", &str);

/// A public handler, for a consumer to be made of elsewhere.
#[dekaf::handler]
pub async fn exported(_: &str) {}

/// Holds a consumer in its body.
pub const fn outer() {
    #[consumer(topics = ["inner"], group = "inner")]
    async fn inner() {}
}

#[expect(dead_code, reason = "these only shadow names that generated code might use")]
mod hostile {
    struct Result;
    struct Future;
    struct Send;
    struct Ok;
    const SHAPES: usize = 1;
    mod core {}

    #[dekaf::consumer(name = "shadowed", topics = ["shadowed"], group = "shadowed", prefetch = SHAPES)]
    async fn call(_context: &str) {}
}
