//! Starting, pausing and stopping from outside.

use std::time::Duration;

use dekaf::Phase;
use dekaf::prelude::*;

use crate::support::{Notes, options, run, send, start, start_named, until};

#[consumer(topics = ["in"], group = "g", auto_start = false)]
#[dekaf::handler]
async fn dormant(value: &str, notes: State<Notes>) {
    notes.add(value);
}

#[tokio::test]
async fn a_consumer_is_started_paused_resumed_stopped_and_started_again() {
    let (harness, notes) = start_named("dormant").await;
    let (handle, phase) = (harness.handle(), || harness.handle().status().consumers[0].phase);
    send(&harness, &["1"]).await;
    assert!(phase() == Phase::Stopped && handle.status().is_ready());
    handle.start("dormant").unwrap();
    harness.settled().await;

    handle.pause("dormant").unwrap();
    send(&harness, &["2"]).await;
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert_eq!((phase(), notes.all().len()), (Phase::Paused, 1));
    handle.resume("dormant").unwrap();
    harness.settled().await;

    handle.stop("dormant").await.unwrap();
    assert_eq!(phase(), Phase::Stopped);
    send(&harness, &["3"]).await;
    handle.start("dormant").unwrap();
    harness.settled().await;
    assert_eq!(notes.all(), ["1", "2", "3"]);

    let error = handle.pause("dormnat").unwrap_err().to_string();
    assert!(error.ends_with("did you mean `dormant`?"), "{error}");
    handle.shutdown().await.unwrap();
    assert!(!handle.status().is_ready() && handle.start("dormant").is_err());
}

#[tokio::test]
async fn stopping_a_paused_consumer_leaves_its_records_for_later() {
    let (harness, notes) = start::<dormant>(options(&[])).await;
    harness.handle().ready().await.unwrap();
    harness.handle().pause("it").unwrap();
    send(&harness, &["1", "2"]).await;
    harness.handle().stop("it").await.unwrap();
    assert!(notes.all().is_empty());

    harness.handle().resume("it").unwrap();
    harness.handle().start("it").unwrap();
    until(|| notes.all() == ["1", "2"]).await;
}

#[tokio::test]
async fn shutdown_on_ends_the_run() {
    let signal = tokio::time::sleep(Duration::from_millis(50));
    run::<dormant>(options(&[])).0.brokers("embedded").shutdown_on(signal).await.unwrap();
}

#[dekaf::handler]
async fn hangs_once(value: &str, notes: State<Notes>) {
    let is_first_time = !notes.all().iter().any(|note| note == value);
    notes.add(value);
    if value == "hang" && is_first_time {
        std::future::pending::<()>().await;
    }
}

#[tokio::test]
async fn abandoning_a_call_repeats_nothing_that_finished_just_before_it() {
    // It outlasts the commit interval, so a commit is made after the call has been dropped.
    async fn linger(_: Rebalance) {
        tokio::time::sleep(Duration::from_millis(1_500)).await;
    }
    let settings = options(&[("shutdown.timeout", "0s"), ("auto_start", "false")]);
    let (harness, notes) = start::<hangs_once>(settings.on_revoke(linger)).await;
    // One batch, so that the records reach the handler in slices and not one by one.
    let values = ["1", "2", "3", "4", "5", "6", "7", "8", "hang"];
    send(&harness, &["0"]).await;
    let batch = values.map(|value| dekaf_servers::Message::to(0, value));
    let client = dekaf_servers::Client::new(harness.address());
    harness.handle().start("it").unwrap();
    harness.settled().await;
    client.send_with(&[("enable.idempotence", "false"), ("linger.ms", "200")], "in", batch);
    until(|| notes.all().len() == 10).await;

    harness.handle().stop("it").await.unwrap();
    harness.handle().start("it").unwrap();
    harness.settled().await;
    assert_eq!(notes.all(), [&["0"], &values[..], &["hang"]].concat());
}
