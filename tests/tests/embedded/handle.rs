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
