//! Duplicates are skipped only once their key is completed.

use std::time::Duration;

use dekaf::idempotency::{Claimed, Lease, MemoryStore, Store};
use dekaf::prelude::*;
use dekaf::testing::Harness;

use crate::support::{Notes, counts, dead, options, run, send};

/// The value up to its first space, with none for `-` and an error for `!`.
fn first_word(record: Record<'_>) -> Result<Option<String>, BoxError> {
    match str::from_utf8(record.value().unwrap_or_default())?.split(' ').next() {
        Some("!") => Err("no key".into()),
        word => Ok(word.filter(|&word| word != "-").map(String::from)),
    }
}

#[consumer(topics = ["in"], group = "g", dlq, idempotent(key = first_word, store = MemoryStore, lease = "600ms"))]
#[dekaf::handler]
async fn once(value: &str, notes: State<Notes>) -> Result<(), &'static str> {
    notes.add(value);
    if value.ends_with("slow") {
        tokio::time::sleep(Duration::from_millis(1_500)).await;
    }
    if value.ends_with("fail") { Err("no") } else { Ok(()) }
}

#[tokio::test]
async fn only_a_completed_key_is_skipped() {
    let notes = Notes::default();
    let harness = Harness::start(
        crate::support::service().only(["once"]).state(notes.clone()).state(MemoryStore::new(9)),
    )
    .await;
    send(&harness, &["a", "b fail", "a again", "b", "b again", "-", "-", "!"]).await;
    harness.settled().await;
    assert_eq!(notes.all(), ["a", "b fail", "b", "-", "-"]);
    assert_eq!(dead(&harness, "dlq.error.type").await, ["handler", "decode"]);
    assert_eq!(counts(&harness).duplicates, 2);
}

#[tokio::test]
async fn a_lease_is_renewed_while_its_duplicate_waits() {
    let leased = options(&[("order", "none"), ("idempotent.lease", "600ms")])
        .idempotent::<MemoryStore, _>(first_word);
    let (service, notes) = run::<once>(leased);
    let harness = Harness::start(service.state(MemoryStore::new(9))).await;
    send(&harness, &["a slow", "a slow"]).await;
    harness.settled().await;
    assert_eq!((notes.all().len(), counts(&harness).duplicates), (1, 1));
}

#[dekaf::handler]
async fn once_each(batch: Batch<&str>, notes: State<Notes>) -> Vec<Ack> {
    notes.add(batch.join(","));
    batch
        .iter()
        .map(|value| if value.ends_with("fail") { Ack::dead_letter("no") } else { Ack::Accept })
        .collect()
}

#[tokio::test]
async fn a_batch_holds_each_key_once() {
    let (service, notes) = run::<once_each>(
        options(&[("dlq", "true"), ("auto_start", "false"), ("batch.linger", "1m")])
            .idempotent::<MemoryStore, _>(first_word),
    );
    let harness = Harness::start(service.state(MemoryStore::new(9))).await;
    send(&harness, &["a", "b fail", "a again", "b", "c"]).await;
    harness.handle().start("it").unwrap();
    harness.settled().await;
    assert_eq!(notes.all(), ["a,b fail,c", "b"]);
}

#[tokio::test]
async fn the_memory_store_forgets_its_oldest_key_past_its_capacity() {
    let store = MemoryStore::new(2);
    for key in ["a", "b", "a", "c"] {
        store.complete(&Lease::new("g", key)).await.unwrap();
    }
    for (key, answer) in
        [("a", Claimed::Completed), ("b", Claimed::Acquired), ("c", Claimed::Completed)]
    {
        assert_eq!(store.claim(&Lease::new("g", key)).await.unwrap(), answer);
    }
}

#[tokio::test]
async fn the_store_has_no_default() {
    dekaf_tests::logs::collect();
    let error =
        crate::support::service().only(["once"]).state(Notes::default()).start().await.unwrap_err();
    assert!(error.to_string().contains("MemoryStore`; pass one to"), "{error}");
}
