//! Retries, retry topics, dead letters and every answer.

use std::time::{Duration, Instant};

use dekaf::prelude::*;
use dekaf::testing::Harness;
use dekaf::{ErrorKind, Phase};

use crate::support::{Notes, counts, dead, options, run, send, start, start_named, until};

#[dekaf::handler]
async fn answer(value: &str, record: Record<'_>, notes: State<Notes>, cancel: Cancel) -> Ack {
    notes.add(format!("{value}{}", record.attempt()));
    match value {
        "fail" => Ack::retry("no"),
        "long" => Ack::dead_letter("é".repeat(2_000)),
        "discard" => Ack::Discard,
        "release" if notes.all().len() < 4 => Ack::Release,
        "later" if record.attempt() == 1 => Ack::retry_after(Duration::from_millis(300), "busy"),
        "hang" => {
            let notes = notes.clone();
            tokio::spawn(async move {
                cancel.cancelled().await;
                notes.add("cancelled");
            });
            std::future::pending().await
        }
        _ => Ack::Accept,
    }
}

/// Seeded combinations of options, through the whole runtime.
#[tokio::test]
async fn every_combination_makes_the_promised_calls_and_commits_only_for_a_reason() {
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (attempts, tiers) = (rng.bool().then(|| rng.usize(0..4)), rng.usize(0..3));
        let (max_failures, takes) = (rng.bool().then(|| rng.usize(1..5)), rng.bool());
        let disposition = ["discard", "stop_consumer", "stop"][rng.usize(..3)];
        let order = ["partition", "key", "none"][rng.usize(..3)];
        let mut all = options(&[("on_failure", disposition), ("order", order)])
            .set("retry_topics", vec!["1h"; tiers]);
        if let Some(attempts) = attempts {
            all = all.set("retry.attempts", attempts);
        }
        if let Some(max_failures) = max_failures {
            all = all.set("dlq.max_failures", max_failures).dlq_policy(move |_| takes);
        }
        let (harness, notes) = start::<answer>(all).await;
        send(&harness, &["fail"]).await;
        harness.settled().await;

        let each = attempts.unwrap_or(1).max(1);
        let calls =
            if tiers == 0 { each.max(max_failures.unwrap_or(0)) } else { each * (tiers + 1) };
        assert_eq!(
            notes.all(),
            (1..=calls).map(|n| format!("fail{n}")).collect::<Vec<_>>(),
            "seed {seed}"
        );
        let (taken, status) =
            (max_failures.is_some() && takes, harness.handle().status().consumers.remove(0));
        assert_eq!(harness.dead_letters().await.len(), usize::from(taken), "seed {seed}");
        assert_eq!(status.counts.retried, tiers as u64, "seed {seed}");
        assert_eq!(status.counts.discarded == 1, !taken && disposition == "discard", "seed {seed}");
        assert_eq!(
            status.phase == Phase::Stopped,
            !taken && disposition != "discard",
            "seed {seed}"
        );
    }
}

#[tokio::test]
async fn release_spends_no_attempt_and_discard_and_dead_letter_skip_the_retries() {
    let (harness, notes) = start::<answer>(options(&[
        ("retry.attempts", "9"),
        ("retry_topics", "1m"),
        ("dlq", "true"),
    ]))
    .await;
    send(&harness, &["release", "discard", "long", "ok"]).await;
    harness.settled().await;
    assert_eq!(
        notes.all(),
        ["release1", "release1", "release1", "release1", "discard1", "long1", "ok1"]
    );
    assert_eq!(dead(&harness, "dlq.error.message").await, ["é".repeat(512)]);
    assert_eq!((counts(&harness).accepted, counts(&harness).discarded), (2, 1));
}

#[tokio::test]
async fn the_dead_letter_topic_can_be_named_and_the_message_left_out() {
    for (setting, topic) in
        [(("dlq.topic", "morgue"), "morgue"), (("dlq.suffix", "-dead"), "in-dead")]
    {
        let (harness, _) =
            start::<answer>(options(&[setting, ("dlq.error_message", "false")])).await;
        send(&harness, &["fail"]).await;
        harness.settled().await;
        assert_eq!(harness.published(topic).await.len(), 1);
        assert_eq!(dead(&harness, "dlq.error.message").await, ["none"]);
    }
}

#[tokio::test]
async fn a_timeout_fires_cancel_and_is_a_failure() {
    let (harness, notes) =
        start::<answer>(options(&[("timeout", "20ms"), ("dlq.max_failures", "2")])).await;
    send(&harness, &["hang", "ok"]).await;
    harness.settled().await;
    assert_eq!(dead(&harness, "dlq.error.type").await, ["timeout"]);
    assert_eq!(notes.all(), ["hang1", "cancelled", "hang2", "cancelled", "ok1"]);
}

#[tokio::test]
async fn by_default_a_record_is_kept_and_tried_again_for_ever() {
    let (harness, notes) = start::<answer>(options(&[])).await;
    send(&harness, &["ok", "fail", "behind"]).await;
    until(|| notes.all().contains(&"fail20".into())).await;
    let status = harness.handle().status();
    assert!(status.is_degraded() && status.is_ready() && !notes.all().contains(&"behind1".into()));
    assert_eq!(status.consumers[0].partitions.iter().map(|at| at.finished_below).sum::<i64>(), 1);
}

#[tokio::test]
async fn stop_ends_the_run_with_the_error_and_stop_consumer_keeps_the_record_for_a_restart() {
    let (harness, _) = start::<answer>(options(&[("on_failure", "stop")])).await;
    send(&harness, &["fail"]).await;
    let error = harness.handle().wait().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Stopped && error.to_string().ends_with("@0: no"), "{error}");

    let (harness, notes) = start::<answer>(options(&[("on_failure", "stop_consumer")])).await;
    send(&harness, &["ok", "fail", "behind"]).await;
    harness.settled().await;
    assert!(harness.handle().status().is_degraded());
    harness.handle().start("it").unwrap();
    harness.settled().await;
    assert_eq!(notes.all(), ["ok1", "fail1", "fail1"]);
}

fn twice_unless_fatal(failure: &Failure) -> Option<Duration> {
    (failure.attempt() < 2 && failure.downcast_ref::<std::fmt::Error>().is_none())
        .then_some(Duration::ZERO)
}

fn only_parse_errors(failure: &Failure) -> bool {
    failure.downcast_ref::<std::num::ParseIntError>().is_some()
}

#[consumer(topics = ["in"], group = "g", retry(policy = twice_unless_fatal), dlq(policy = only_parse_errors), on_failure = discard)]
async fn policed(value: &str, notes: State<Notes>) -> anyhow::Result<()> {
    notes.add(value);
    match value {
        "fatal" => Err(std::fmt::Error.into()),
        _ => anyhow::Context::context(value.parse::<u8>().map(drop), "while parsing"),
    }
}

#[tokio::test]
async fn policies_find_causes_inside_anyhow() {
    let (harness, notes) = start_named("policed").await;
    send(&harness, &["fatal", "x"]).await;
    harness.settled().await;
    assert_eq!(notes.all(), ["fatal", "x", "x"]);
    assert_eq!(
        dead(&harness, "dlq.error.message").await,
        ["while parsing: invalid digit found in string"]
    );
    assert_eq!(counts(&harness).discarded, 1);
}

#[tokio::test]
async fn policies_that_panic_keep_the_record() {
    let panicking =
        options(&[("on_failure", "discard")]).retry_policy(|_| panic!()).dlq_policy(|_| panic!());
    let (harness, _) = start::<answer>(panicking).await;
    send(&harness, &["fail"]).await;
    harness.settled().await;
    assert_eq!(harness.dead_letters().await.len(), 1);
}

/// Outside a harness, so that delays are real. Only lower bounds are checked.
#[tokio::test]
async fn retry_after_and_the_rate_limit_really_wait() {
    for (settings, values) in [
        (&[("retry.attempts", "2"), ("retry.delay", "0s")][..], &["later"][..]),
        (&[("rate_limit", "10/s")], &["ok"; 5]),
    ] {
        let service = run::<answer>(options(settings)).0.brokers("embedded").start().await.unwrap();
        service.ready().await.unwrap();
        let (broker, began) = (service.embedded_broker().unwrap(), Instant::now());
        send(&broker, values).await;
        broker.settled().await;
        assert!(began.elapsed() >= Duration::from_millis(300));
        service.shutdown().await.unwrap();
    }
}

struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        panic!("a destructor");
    }
}

#[dekaf::handler]
async fn drops_badly(notes: State<Notes>) {
    notes.add("called");
    if notes.all().len() == 1 {
        let _bomb = Bomb;
        std::future::pending::<()>().await;
    }
}

#[tokio::test]
async fn a_panic_while_a_timed_out_call_is_dropped_loses_nothing() {
    let (service, notes) = run::<drops_badly>(options(&[("timeout", "10ms")]));
    let harness = Harness::start(service).await;
    send(&harness, &["once"]).await;
    harness.settled().await;
    assert_eq!(notes.all().len(), 2);
}
