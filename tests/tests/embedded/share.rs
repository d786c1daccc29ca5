//! Share consumers in the harness.

use dekaf::idempotency::MemoryStore;
use dekaf::prelude::*;
use dekaf::testing::{Harness, TestRecord};

use crate::support::{Notes, counts, dead, options, run, send, service, start_named, until};

async fn note_gain(event: Rebalance, notes: State<Notes>) {
    notes.add(format!("gained {}", event.partitions().len()));
}

#[consumer(
    topics = ["in"], group = "g", share, on_assign = note_gain,
    retry(attempts = 2), retry_topics = ["1h"], dlq,
)]
async fn job(value: &str, record: Record<'_>, notes: State<Notes>) -> Ack {
    notes.add(format!("{value} {} {}", record.attempt(), record.delivery_count()));
    match value {
        "bad" => Ack::retry("no"),
        "junk" => Ack::Discard,
        _ => Ack::Accept,
    }
}

#[tokio::test]
async fn the_ladder_and_the_hooks_are_those_of_a_consumer_group() {
    let (harness, notes) = start_named("job").await;
    send(&harness, &["bad", "junk", "ok"]).await;
    harness.settled().await;
    let mut notes = notes.all();
    assert_eq!(notes.remove(0), "gained 8");
    notes.sort();
    assert_eq!(notes, ["bad 1 1", "bad 2 1", "bad 3 1", "bad 4 1", "junk 1 1", "ok 1 1"]);
    assert_eq!(dead(&harness, "dlq.failure.count").await, ["4"]);
    let counts = counts(&harness);
    assert_eq!((counts.accepted, counts.discarded, counts.retried), (1, 1, 1));
}

#[dekaf::handler]
async fn note(value: &str, notes: State<Notes>) {
    notes.add(value);
}

fn shared(settings: &[(&str, &str)]) -> Options {
    options(settings).set("share", true)
}

#[tokio::test]
async fn share_consumers_compete_and_a_group_consumer_beside_them_gets_everything() {
    let (run, notes) = run::<note>(shared(&[("instances", "2")]));
    let run = run
        .consumer::<note>("rival", shared(&[]))
        .consumer::<note>("audit", options(&[]).group("own"));
    let harness = Harness::start(run.only(["it", "rival", "audit"])).await;
    for number in 0..200 {
        harness.send("in", TestRecord::new(format!("{number:03}")).key(number.to_string())).await;
    }
    harness.settled().await;
    let notes = notes.all();
    let calls = |number| notes.iter().filter(|note| **note == format!("{number:03}")).count();
    let amiss = (0..200).map(|number| (number, calls(number))).filter(|&(_, calls)| calls != 2);
    assert_eq!(amiss.collect::<Vec<_>>(), []);
}

#[dekaf::handler]
async fn load(rows: Batch<&str>, notes: State<Notes>) -> Result<(), &'static str> {
    if rows.contains(&"bad") {
        return Err("no");
    }
    rows.into_iter().for_each(|row| notes.add(row));
    Ok(())
}

#[tokio::test]
async fn batches_are_halved_and_duplicates_skipped() {
    let key = |record: Record<'_>| {
        record.value().map(|value| String::from_utf8_lossy(value).into_owned())
    };
    let (run, notes) = run::<load>(shared(&[("dlq", "true")]).idempotent::<MemoryStore, _>(key));
    let harness = Harness::start(run.state(MemoryStore::new(100))).await;
    send(&harness, &["a", "b", "bad", "a", "c"]).await;
    harness.settled().await;
    let mut notes = notes.all();
    notes.sort();
    assert_eq!(notes, ["a", "b", "c"]);
    assert_eq!(dead(&harness, "dlq.source.offset").await, ["2"]);
}

#[tokio::test]
async fn the_handle_pauses_stops_and_starts_it() {
    let (run, notes) = run::<note>(shared(&[]));
    let harness = Harness::start(run).await;
    let handle = harness.handle();
    handle.ready().await.unwrap();
    assert_eq!(handle.status().consumers[0].partitions.len(), 4);
    handle.pause("it").unwrap();
    send(&harness, &["one"]).await;
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    assert!(notes.all().is_empty());
    handle.resume("it").unwrap();
    until(|| notes.all() == ["one"]).await;

    handle.stop("it").await.unwrap();
    send(&harness, &["two"]).await;
    handle.start("it").unwrap();
    harness.settled().await;
    assert_eq!(notes.all(), ["one", "two"]);
}

#[tokio::test]
async fn settings_that_cannot_hold_in_a_share_group_are_refused() {
    let both_kinds = service().consumer::<note>("other", options(&[]).topics(["else"]));
    let cases = [
        (service(), shared(&[("order", "key")]), "keeps no order"),
        (dekaf::run(), shared(&[("fetcher", "librdkafka")]), "cannot renew locks"),
        (both_kinds.only(["it", "other"]), shared(&[]), "only one has `share`"),
    ];
    for (at, (run, options, cause)) in cases.into_iter().enumerate() {
        let run = if at < 2 { run.only(["it"]) } else { run };
        let run = run.consumer::<note>("it", options).state(Notes::default());
        let error = run.brokers("embedded").start().await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
