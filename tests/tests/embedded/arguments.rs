//! What handlers are given.

use dekaf::prelude::*;
use dekaf::testing::{Harness, TestRecord};

use crate::support::{Notes, dead, options, run, send, start, start_named};

#[derive(serde::Deserialize)]
struct Order<'a> {
    id: u64,
    item: &'a str,
}

#[consumer(topics = ["in"], group = "g", dlq)]
async fn everything<'r>(
    notes: State<Notes>,
    order: Option<Json<Order<'r>>>,
    Key(key): Key<Option<&'r str>>,
    (bytes, record): (Option<&[u8]>, Record<'_>),
    cancel: Cancel,
) {
    let order = order.map(|Json(order)| (order.id, order.item));
    let headers: Vec<_> =
        record.headers().map(|header| (header.name, header.value.unwrap())).collect();
    assert_eq!(headers, [(&b"h"[..], &b"1"[..]), (b"\xff\0", b""), (b"h", b"2")]);
    assert_eq!(
        (record.headers().get_str("h"), record.topic(), record.attempt()),
        (Some("2"), "in", 1)
    );
    assert!(record.timestamp().is_some() && !cancel.is_cancelled());
    notes.add(format!("{order:?} {key:?} {:?}", bytes.map(<[u8]>::len)));
}

#[tokio::test]
async fn arguments_come_in_any_order_and_may_borrow() {
    let (harness, notes) = start_named("everything").await;
    for record in [
        TestRecord::new(r#"{"id":7,"item":"tea"}"#).key("k"),
        TestRecord::tombstone().key(""),
        TestRecord::tombstone(),
    ] {
        harness.send("in", record.header("h", "1").header(b"\xff\0", "").header("h", "2")).await;
        harness.settled().await;
    }
    assert_eq!(
        notes.all(),
        [r#"Some((7, "tea")) Some("k") Some(21)"#, r#"None Some("") None"#, "None None None"]
    );
}

#[dekaf::handler]
async fn strict(_: Json<Order<'_>>, _: Key<String>) {}

#[tokio::test]
async fn decoding_errors_give_kind_and_position_but_never_the_value() {
    let (harness, _) = start::<strict>(options(&[("dlq.max_failures", "5")])).await;
    send(&harness, &[r#"{"id":"secret"}"#, "secret", r#"{"id":1}"#]).await;
    harness.send("in", TestRecord::tombstone().key("k")).await;
    harness.settled().await;

    let messages = dead(&harness, "dlq.error.message").await;
    let expected = [
        "wrong data at line 1 column 14",
        "not JSON: expected value at line 1",
        "missing field `item`",
        "tombstone",
    ];
    assert_eq!(messages.len(), expected.len());
    for (message, expected) in messages.iter().zip(expected) {
        assert!(message.contains(expected) && !message.contains("secret"), "{message}");
    }
    assert_eq!(dead(&harness, "dlq.failure.count").await, ["1"; 4]);
}

struct Shift(u8);
struct Shifted(Vec<u8>);

impl Decode<'_> for Shifted {
    async fn decode(bytes: &[u8], context: Context<'_>) -> Result<Self, Rejection> {
        tokio::task::yield_now().await;
        let Shift(by) = context.state()?;
        Ok(Self(bytes.iter().map(|byte| byte + by).collect()))
    }

    fn needs(needs: &mut Needs) {
        needs.state::<Shift>();
    }
}

#[dekaf::handler]
async fn shifted(value: Shifted, Key(key): Key<Shifted>, notes: State<Notes>) {
    notes.add(String::from_utf8([key.0, value.0].concat()).unwrap());
}

#[tokio::test]
async fn a_decoder_of_your_own_may_wait_and_read_state() {
    let (service, notes) = run::<shifted>(options(&[]));
    let harness = Harness::start(service.state(Shift(1))).await;
    send(&harness, &["HAL"]).await;
    harness.settled().await;
    assert_eq!(notes.all(), ["lIBM"]);

    let error = run::<shifted>(options(&[])).0.start().await.unwrap_err().to_string();
    assert!(error.contains("consumer `it`") && error.contains("arguments::Shift`"), "{error}");
}

struct Fussy;

impl<'r> FromRecord<'r> for Fussy {
    async fn from_record(record: Record<'r>, context: Context<'r>) -> Result<Self, Rejection> {
        let notes = context.state::<Notes>()?;
        notes.add(record.attempt());
        Err(if notes.all().len() <= 3 {
            Rejection::unavailable("down")
        } else {
            Rejection::retry("bad")
        })
    }
}

#[dekaf::handler]
async fn fussy(_: Fussy) {}

#[tokio::test]
async fn an_extractor_runs_on_each_attempt_and_an_outage_spends_none() {
    let (harness, notes) = start::<fussy>(options(&[("dlq.max_failures", "2")])).await;
    send(&harness, &[""]).await;
    harness.settled().await;
    assert_eq!(notes.all(), ["1", "1", "1", "1", "2"]);
    assert_eq!(dead(&harness, "dlq.error.type").await, ["decode"]);
}

mod elsewhere {
    use super::{Notes, State};

    const TOPIC: &str = "refunds";

    #[dekaf::consumer(name = "left", topics = ["orders"], group = "shared")]
    #[dekaf::consumer(name = "right", topics = [TOPIC], group = "shared")]
    async fn twice(record: dekaf::Record<'_>, notes: State<Notes>) {
        notes.add(record.topic());
    }
}

#[tokio::test]
async fn one_function_may_be_two_consumers_that_share_a_group() {
    let notes = Notes::default();
    let harness =
        Harness::start(crate::support::service().only(["left", "right"]).state(notes.clone()))
            .await;
    for topic in ["orders", "refunds"] {
        harness.send(topic, "").await;
        harness.settled().await;
    }
    assert_eq!(notes.all(), ["orders", "refunds"]);
}
