//! Producers, replies and requests.

use std::time::Duration;

use dekaf::testing::{Harness, TestRecord};
use dekaf::{ErrorKind, OwnedRecord, prelude::*};

use crate::support::{Notes, dead, options, run, send, start, start_named};

const PATIENCE: Duration = Duration::from_secs(20);

fn values(records: &[OwnedRecord]) -> Vec<&str> {
    records
        .iter()
        .map(|one| str::from_utf8(one.record().value().unwrap_or(b"null")).unwrap())
        .collect()
}

struct Unwritable;

impl Encode for Unwritable {
    fn encode(&self, _: &mut Vec<u8>) -> Result<(), BoxError> {
        Err("no ink".into())
    }
}

#[dekaf::handler]
async fn shout(word: &str, producer: Producer) -> Result<(), dekaf::Error> {
    let message = Message::new("out", Json(word.to_uppercase())).key("k");
    match word {
        "gone" => _ = producer.send(Message::tombstone("out").key("k").header("why", None::<&str>)),
        "awaited" => assert_eq!(producer.send(message).await?.offset, 1),
        "smudged" => _ = producer.send(message.header("h", Unwritable)),
        "vast" => _ = producer.send(Message::new("out", vec![0_u8; 100_000_000])),
        "astray" => _ = producer.send(Message::new("no such/topic", word)),
        _ => _ = producer.send(message),
    }
    Ok(())
}

#[tokio::test]
async fn what_a_call_sends_is_published_in_order_and_what_cannot_be_fails_it() {
    for share in ["false", "true"] {
        let settings = [("dlq", "true"), ("share", share), ("concurrency", "1")];
        let (harness, _) = start::<shout>(options(&settings)).await;
        send(&harness, &["one", "awaited", "smudged", "gone", "astray", "vast", "two"]).await;
        harness.settled().await;
        let out = harness.published("out").await;
        assert_eq!(values(&out), [r#""ONE""#, r#""AWAITED""#, "null", r#""TWO""#]);
        assert_eq!(out[2].record().headers().next().unwrap().value, None);
        assert_eq!(dead(&harness, "dlq.error.type").await, ["publish"; 3]);
        assert!(
            dead(&harness, "dlq.error.message").await[0]
                .contains("header cannot be encoded: no ink")
        );
    }
}

#[dekaf::handler]
async fn fan_out(words: Batch<&str>, producer: Producer) {
    words.into_iter().for_each(|word| _ = producer.send(Message::new("out", word).key("k")));
}

#[tokio::test]
async fn a_batch_publishes_too_and_a_unit_test_sees_what_is_sent() {
    let (harness, _) = start::<fan_out>(options(&[])).await;
    send(&harness, &["a", "b", "c"]).await;
    harness.settled().await;
    assert_eq!(values(&harness.published("out").await), ["a", "b", "c"]);

    let (producer, sent) = dekaf::testing::producer();
    fan_out(Batch::from_iter(["x"]), producer).await;
    assert_eq!(values(&sent()), ["x"]);
}

#[consumer(topics = ["in"], group = "g", reply_to = "answers", dlq(max_failures = 2))]
async fn repeat(
    Json(times): Json<u8>,
    _: &mut Refusing,
) -> Result<Vec<Reply<String>>, &'static str> {
    if times == 99 {
        return Err("too many");
    }
    Ok((0..times).map(|at| Reply::new(at.to_string())).collect())
}

/// A transaction that cannot commit for a request of 3.
struct Refusing(bool);

impl Scope for Refusing {
    async fn open(context: Context<'_>) -> Result<Self, BoxError> {
        Ok(Self(context.records()[0].value() == Some(b"3")))
    }

    async fn finish(self, _: &Outcome) -> Result<(), BoxError> {
        if self.0 { Err("it was rolled back".into()) } else { Ok(()) }
    }
}

#[tokio::test]
async fn replies_inherit_from_their_request_and_a_final_failure_gets_one_error() {
    let (harness, _) = start_named("repeat").await;
    for times in ["2", "0", "99", "3"] {
        let request = TestRecord::new(times).key("k").header("correlation-id", times);
        harness.send("in", request.header("traceparent", "t").header("secret", "s")).await;
    }
    harness.settled().await;
    let answers = harness.published("answers").await;
    assert_eq!(values(&answers), ["0", "1", "null", "null"]);
    let header = |name| -> Vec<_> {
        answers.iter().map(|one| one.record().headers().get_str(name)).collect()
    };
    assert_eq!(header("correlation-id"), ["2", "2", "99", "3"].map(Some));
    assert_eq!((header("traceparent"), header("secret")), (vec![Some("t"); 4], vec![None; 4]));
    let errors = [None, None, Some("handler: too many"), Some("handler: it was rolled back")];
    assert_eq!(header("reply.error"), errors);
    assert!(answers.iter().all(|one| one.record().key() == Some(b"k")));
}

#[consumer(topics = ["in"], group = "g", order = none, reply_to(header, allow = "replies|i.*"), dlq)]
async fn double(Json(number): Json<u32>, notes: State<Notes>) -> Option<Reply<Json<u32>>> {
    notes.add(number);
    (number > 0).then(|| Reply::new(Json(number * 2)))
}

#[tokio::test]
async fn a_forged_reply_to_is_dead_lettered_unhandled_and_writes_nowhere() {
    let (harness, notes) = start_named("double").await;
    let forged = ["payroll", "replies-x", "x-replies", "replies\n", "in", "in.DLQ", "i/", ""];
    for topic in forged {
        harness.send("in", TestRecord::new("1").key("k").header("reply-to", topic)).await;
    }
    send(&harness, &["1"]).await;
    harness.settled().await;
    assert_eq!(dead(&harness, "dlq.error.type").await, ["decode"; 9]);
    assert!(notes.all().is_empty() && harness.published("payroll").await.is_empty());
}

#[tokio::test]
async fn each_request_gets_its_own_reply_an_error_or_a_timeout() {
    let (harness, _) = start_named("double").await;
    let producer = harness.handle().producer().unwrap();
    let ask = |value: String, patience| {
        let producer = producer.clone();
        tokio::spawn(async move {
            producer.request(Message::new("in", value), "replies", patience).await
        })
    };
    let asked: Vec<_> = (1..=50).map(|number| ask(number.to_string(), PATIENCE)).collect();
    for (asking, number) in asked.into_iter().zip(1..) {
        assert_eq!(values(&[asking.await.unwrap().unwrap()]), [(number * 2).to_string()]);
    }
    let refused = ask("many".into(), PATIENCE).await.unwrap().unwrap_err();
    assert!(
        refused.kind() == ErrorKind::Rejected && refused.to_string().contains("decode: not JSON")
    );
    let unanswered = ask("0".into(), Duration::from_millis(200)).await.unwrap();
    assert_eq!(unanswered.unwrap_err().kind(), ErrorKind::Timeout);
}

#[dekaf::handler]
async fn echo(word: String) -> Reply<String> {
    Reply::new(word)
}

#[tokio::test]
async fn publishing_that_cannot_be_safe_is_refused_at_start_up() {
    const EXACT: (&str, &str) = ("transactional", "true");
    let cases = [
        (run::<echo>(options(&[])), "needs a `reply_to`"),
        (run::<echo>(options(&[("reply_to", "in")])), "which it consumes"),
        (run::<echo>(options(&[("reply_to.header", "true")])), "needs `reply_to.allow`"),
        (run::<fan_out>(options(&[("reply_to", "out")])), "cannot go with a `Batch`"),
        (run::<fan_out>(options(&[("producer.partitioner", "random")])), "cannot publish"),
        (run::<shout>(options(&[EXACT, ("order", "key")])), "keeps partition order"),
        (run::<shout>(options(&[EXACT, ("share", "true")])), "cannot go with `share`"),
        (run::<fan_out>(options(&[EXACT, ("instances", "2")])), "span their transactions"),
        (
            run::<shout>(options(&[EXACT, ("kafka.isolation.level", "read_uncommitted")])),
            "`isolation.level`",
        ),
    ];
    for ((run, _), cause) in cases {
        let error = run.brokers("embedded").start().await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    Harness::start(run::<echo>(options(&[("reply_to", "out")])).0).await;
}

/// Sends when it is finished, to the topic that the record names.
struct Farewell(Producer, String);

impl Scope for Farewell {
    async fn open(context: Context<'_>) -> Result<Self, BoxError> {
        let topic = str::from_utf8(context.records()[0].value().unwrap_or_default())?;
        let producer =
            <Producer as dekaf::FromRecord>::from_record(context.records()[0], context).await;
        Ok(Self(producer.map_err(|_| "no producer")?, topic.into()))
    }

    async fn finish(self, _: &Outcome) -> Result<(), BoxError> {
        self.0.send(Message::new(&self.1, "bye"));
        Ok(())
    }
}

#[dekaf::handler]
async fn leave(_: &str, _: Producer, _: &mut Farewell) {}

#[tokio::test]
async fn what_a_scope_sends_at_its_end_fails_its_own_call_if_it_cannot_be_written() {
    let (harness, _) = start::<leave>(options(&[("dlq", "true")])).await;
    send(&harness, &["out", "no such/topic", "out"]).await;
    harness.settled().await;
    assert_eq!(dead(&harness, "dlq.source.offset").await, ["1"]);
    assert_eq!(values(&harness.published("out").await), ["bye"; 2]);
}
