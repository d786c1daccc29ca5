//! Avro values that were written with another schema than the reader's.

use apache_avro::AvroSchema;
use dekaf::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

async fn reread<T>(written: impl AvroSchema + Serialize + 'static) -> Result<T, String>
where
    T: AvroSchema + DeserializeOwned + Send + 'static,
{
    let (producer, sent) = dekaf::testing::producer();
    producer.send(Message::new("out", Avro(written)));
    let read = producer.decode::<Avro<T>>(&sent()[0]).await;
    read.map(|read| read.0).map_err(|error| error.to_string())
}

mod theirs {
    use super::*;

    #[derive(Serialize, AvroSchema)]
    #[avro(repr = "union_of_records")]
    pub(super) enum Kind {
        Gift { cents: i32 },
        Refund { cents: i32, reason: String },
        Charge { cents: i32 },
    }

    #[derive(Serialize, AvroSchema)]
    pub(super) struct Event {
        pub kinds: Vec<Kind>,
        pub unrelated: bool,
    }

    #[derive(Serialize, AvroSchema)]
    pub(super) struct Voucher {
        pub old: String,
    }

    #[derive(Serialize, AvroSchema)]
    pub(super) struct Payment {
        pub by: Option<Voucher>,
        pub degrees: Option<f64>,
        pub count: i64,
    }

    #[derive(Serialize, AvroSchema)]
    pub(super) struct Node {
        pub next: Option<Box<Node>>,
        pub old: i32,
    }
}

#[derive(Debug, PartialEq, Deserialize, AvroSchema)]
#[avro(repr = "union_of_records")]
enum Kind {
    Charge { cents: i64 },
    Refund { cents: i64 },
}

#[derive(Debug, PartialEq, Deserialize, AvroSchema)]
struct Event {
    kinds: Vec<Kind>,
}

#[derive(Debug, PartialEq, Deserialize, AvroSchema)]
struct Card {
    old: String,
}

#[derive(Debug, PartialEq, Deserialize, AvroSchema)]
struct Payment {
    by: Option<Card>,
    degrees: Option<f32>,
    count: i32,
}

#[derive(Debug, PartialEq, Deserialize, AvroSchema)]
#[avro(alias = "Node")]
struct Link {
    #[serde(alias = "old")]
    number: f64,
    #[avro(default = r#""none""#)]
    note: String,
    next: Option<Box<Link>>,
}

#[tokio::test]
async fn a_unions_branch_is_chosen_by_its_name_and_never_by_its_shape() {
    use theirs::Kind::{Charge, Gift, Refund};
    let event = |kinds| reread::<Event>(theirs::Event { kinds, unrelated: true });
    let read = event(vec![Refund { cents: 500, reason: "late".into() }, Charge { cents: 7 }]).await;
    assert_eq!(read.unwrap().kinds, [Kind::Refund { cents: 500 }, Kind::Charge { cents: 7 }]);
    let error = event(vec![Gift { cents: 1 }]).await.unwrap_err();
    assert!(error.contains("in `kinds`, `Gift` cannot be read as any branch"), "{error}");
}

#[tokio::test]
async fn no_record_is_taken_for_another_and_no_number_is_narrowed() {
    let voucher = || theirs::Voucher { old: "sesame".into() };
    let payment = |by, degrees, count| reread::<Payment>(theirs::Payment { by, degrees, count });
    assert_eq!(payment(None, None, 3).await, Ok(Payment { by: None, degrees: None, count: 3 }));
    for (error, cause) in [
        (reread::<Card>(voucher()).await.unwrap_err(), "`Voucher` cannot be read as `Card`"),
        (payment(Some(voucher()), None, 0).await.unwrap_err(), "in `by`, `Voucher` cannot"),
        (payment(None, Some(1e300), 0).await.unwrap_err(), "in `degrees`, `double` cannot"),
        (payment(None, None, 1 << 40).await.unwrap_err(), "in `count`, its value does not fit"),
    ] {
        assert!(error.contains(cause) && !error.contains("sesame"), "{error}");
    }
}

#[tokio::test]
async fn aliases_defaults_and_promotions_hold_at_every_depth() {
    let node = |old, next: Option<_>| theirs::Node { next: next.map(Box::new), old };
    let link =
        |number, next: Option<_>| Link { number, note: "none".into(), next: next.map(Box::new) };
    assert_eq!(reread(node(1, Some(node(2, None)))).await, Ok(link(1.0, Some(link(2.0, None)))));
}
