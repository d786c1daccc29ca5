//! Hooks and layers, also when they panic or hang.

use dekaf::prelude::*;
use dekaf::testing::Harness;
use dekaf::{BoxFuture, Call, Layer, Stage};

use crate::support::{Notes, counts, dead, options, run, send, start, start_named, until};

async fn failed(failure: Failure, notes: State<Notes>) {
    notes.add(format!(
        "{} {}/{} {}",
        failure.consumer(),
        failure.attempt(),
        failure.failures(),
        failure.error()
    ));
}

async fn assigned(event: Rebalance, notes: State<Notes>) {
    notes.add(format!("assigned {}", event.partitions().len()));
}

async fn revoked(event: Rebalance, notes: State<Notes>) {
    notes.add(format!("revoked {} {}", event.partitions().len(), event.is_lost()));
}

async fn last_word(failure: Failure) -> Disposition {
    assert!(failure.stage() == Stage::Handler && failure.routing_error().is_none());
    if failure.failures() < 5 { Disposition::Retry } else { Disposition::Discard }
}

#[consumer(
    topics = ["in"], group = "g", retry(attempts = 2), retry_topics = ["1m"],
    on_error = failed, on_assign = assigned, on_revoke = revoked, on_failure = last_word,
)]
#[dekaf::handler]
async fn hooked() -> Result<(), &'static str> {
    Err("no")
}

#[tokio::test]
async fn hooks_see_every_failure_and_rebalance() {
    let (harness, notes) = start_named("hooked").await;
    send(&harness, &[""]).await;
    harness.settled().await;
    harness.handle().shutdown().await.unwrap();
    let failures = ["1/1", "2/2", "1/3", "2/4", "3/5"].map(|counts| format!("hooked {counts} no"));
    assert_eq!(
        notes.all(),
        [&["assigned 8".into()], &failures[..], &["revoked 8 false".into()]].concat()
    );
    assert_eq!(counts(&harness).discarded, 1);
}

async fn panics<Event, Answer>(_: Event) -> Answer {
    panic!("a hook")
}

async fn hangs<Event, Answer>(_: Event, notes: State<Notes>) -> Answer {
    notes.add("hanging");
    std::future::pending().await
}

#[tokio::test]
async fn hooks_that_panic_lose_no_record() {
    let (harness, _) = start::<hooked>(
        options(&[("dlq", "true")]).on_error(panics).on_assign(panics).on_revoke(panics),
    )
    .await;
    send(&harness, &[""]).await;
    harness.settled().await;
    assert_eq!(harness.dead_letters().await.len(), 1);
    harness.handle().shutdown().await.unwrap();

    let (harness, _) = start::<hooked>(options(&[]).on_failure(panics)).await;
    send(&harness, &[""]).await;
    until(|| counts(&harness).failures > 3).await;
    assert!(
        harness.handle().status().consumers[0].partitions.iter().all(|at| at.finished_below == 0)
    );
}

#[tokio::test]
async fn a_hook_that_hangs_is_dropped_and_the_record_goes_on() {
    let (harness, _) = start::<hooked>(options(&[("dlq", "true")]).on_error(hangs)).await;
    send(&harness, &[""]).await;
    harness.settled().await;
    assert_eq!(harness.dead_letters().await.len(), 1);
}

#[tokio::test]
async fn hooks_that_hang_cannot_block_a_shutdown() {
    let hanging =
        options(&[("shutdown.timeout", "0s")]).on_error(hangs).on_failure(hangs).on_revoke(hangs);
    let (harness, notes) = start::<hooked>(hanging).await;
    send(&harness, &[""]).await;
    until(|| !notes.all().is_empty()).await;
    let limit = std::time::Duration::from_secs(8);
    tokio::time::timeout(limit, harness.handle().shutdown()).await.unwrap().unwrap();
    assert_eq!(counts(&harness).discarded, 0);
}

struct Noting(&'static str, Notes);

impl Layer for Noting {
    fn call<'a>(&'a self, call: Call<'a>) -> BoxFuture<'a, Outcome> {
        let value = call.records()[0].value();
        assert_ne!(value, Some(&b"panic"[..]), "a layer");
        Box::pin(async move {
            self.1.add(format!("{} in {}", self.0, call.consumer()));
            let outcome = call.run().await;
            self.1.add(format!("{} saw {outcome:?}", self.0));
            if value == Some(b"forgive") { Outcome::Accepted } else { outcome }
        })
    }
}

#[tokio::test]
async fn layers_wrap_each_call_and_may_overrule_it() {
    let (service, notes) = run::<hooked>(options(&[("dlq", "true")]));
    let harness = Harness::start(
        service.layer(Noting("outer", notes.clone())).layer(Noting("inner", notes.clone())),
    )
    .await;
    send(&harness, &["forgive", "panic"]).await;
    harness.settled().await;
    let inner = r#"inner saw Failed(Fault(handler: "no"))"#;
    assert_eq!(notes.all(), ["outer in it", "inner in it", inner, "outer saw Accepted"]);
    assert_eq!(dead(&harness, "dlq.error.type").await, ["panic"]);
}
