//! Batches: their size, their answers, and the search for the record that spoils one.

use dekaf::prelude::*;

use crate::support::{Notes, counts, dead, options, send, start};

#[dekaf::handler]
async fn whole(batch: Batch<Json<u32>>, notes: State<Notes>) -> Result<(), &'static str> {
    notes.add(batch.iter().map(|number| number.to_string()).collect::<String>());
    if batch.contains(&Json(0)) { Err("zero") } else { Ok(()) }
}

/// Sends everything before the consumer starts, so that the batches are always the same.
async fn handle<H: dekaf::Handler>(
    settings: &[(&str, &str)],
    values: &str,
) -> (dekaf::testing::Harness, Vec<String>) {
    let size = values.len().to_string();
    let usual =
        [("auto_start", "false"), ("dlq", "true"), ("batch.size", &size), ("batch.linger", "1m")];
    let (harness, notes) = start::<H>(options(&[&usual, settings].concat())).await;
    send(&harness, &values.split_inclusive(|_| true).collect::<Vec<_>>()).await;
    harness.handle().start("it").unwrap();
    harness.settled().await;
    (harness, notes.all())
}

#[tokio::test]
async fn a_batch_leaves_when_it_is_full_or_has_lingered() {
    for order in ["partition", "key"] {
        let (harness, calls) =
            handle::<whole>(&[("batch.size", "3"), ("order", order)], "1234567").await;
        assert_eq!(calls, ["123", "456", "7"]);
        assert_eq!(counts(&harness).accepted, 7);
    }
}

#[tokio::test]
async fn undecodable_records_leave_alone() {
    let (harness, calls) = handle::<whole>(&[], "1x23y4").await;
    assert_eq!(calls, ["1234"]);
    assert_eq!(dead(&harness, "dlq.source.offset").await, ["1", "4"]);
}

#[tokio::test]
async fn a_batch_that_fails_is_retried_and_then_halved_in_order() {
    let (harness, calls) = handle::<whole>(&[("retry.attempts", "2")], "12345078").await;
    assert_eq!(calls, ["12345078", "12345078", "1234", "5078", "50", "5", "0", "0", "78"]);
    assert_eq!(dead(&harness, "dlq.source.offset").await, ["5"]);
    assert_eq!(dead(&harness, "dlq.failure.count").await, ["2"]);
}

#[tokio::test]
async fn a_record_that_fails_alone_comes_back_through_a_tier() {
    let (harness, calls) = handle::<whole>(&[("retry_topics", "1m")], "10").await;
    assert_eq!(calls, ["10", "1", "0", "0"]);
    assert_eq!(dead(&harness, "dlq.source.offset").await, ["1"]);
}

#[dekaf::handler]
async fn each(batch: Batch<(&str, Record<'_>)>, notes: State<Notes>) -> Vec<Ack> {
    notes.add(batch.iter().map(|(value, _)| *value).collect::<String>());
    let answer = |(value, record): (&str, Record<'_>)| match value {
        "r" if record.attempt() == 1 => Some(Ack::retry("once more")),
        "d" => Some(Ack::dead_letter("no")),
        "x" => Some(Ack::Discard),
        "l" if notes.all().len() == 1 => Some(Ack::Release),
        "?" => None,
        _ => Some(Ack::Accept),
    };
    batch.into_iter().filter_map(answer).collect()
}

#[tokio::test]
async fn each_record_may_have_its_own_answer() {
    let (harness, calls) = handle::<each>(&[("dlq.max_failures", "2")], "ardlxla").await;
    assert_eq!(calls, ["ardlxla", "r", "ll"]);
    let counts = counts(&harness);
    assert_eq!((counts.accepted, counts.dead_letters, counts.discarded), (5, 1, 1));
}

#[tokio::test]
async fn the_wrong_number_of_answers_is_a_failure() {
    let (harness, calls) = handle::<each>(&[], "a?").await;
    assert_eq!(calls, ["a?", "a", "?"]);
    assert_eq!(dead(&harness, "dlq.error.message").await, ["0 answers were given for 1 records"]);
}

#[dekaf::handler]
async fn outage(batch: Batch<&str>, notes: State<Notes>) -> Vec<Ack> {
    notes.add("call");
    let is_over = notes.all().len() > 20;
    batch.iter().map(|_| if is_over { Ack::Accept } else { Ack::retry("down") }).collect()
}

#[tokio::test]
async fn the_breaker_counts_each_failed_record_of_a_batch() {
    let (harness, _) = handle::<outage>(&[("breaker.failures", "2")], "12345678").await;
    assert_eq!((counts(&harness).dead_letters, counts(&harness).accepted), (2, 6));
}
