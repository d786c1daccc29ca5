//! Key order with a handler so quick that records reach it in stretches.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};

use dekaf::prelude::*;
use dekaf_servers::Message;
use dekaf_tests::eventually;
use dekaf_tests::scene::{Running, Scene};

const RECORDS: i64 = 60_000;
const KEYS: i64 = 100;
const STUCK: i64 = 50_007;

struct Tally {
    /// The offset that each key must bring next.
    next: Vec<AtomicI64>,
    in_order: AtomicUsize,
}

#[dekaf::handler]
async fn quick(record: Record<'_>, tally: State<Arc<Tally>>) -> Ack {
    match record.offset() {
        STUCK => std::future::pending().await,
        offset if offset % 9_001 == 0 && record.attempt() == 1 => return Ack::retry("once"),
        offset if offset % 7_001 == 0 => tokio::task::yield_now().await,
        _ => {}
    }
    let expected = tally.next[(record.offset() % KEYS) as usize].fetch_add(KEYS, Relaxed);
    tally.in_order.fetch_add((expected == record.offset()).into(), Relaxed);
    Ack::Accept
}

#[test]
fn a_call_that_waits_or_fails_holds_up_only_its_key() {
    let scene = Scene::new(1);
    let keyed = |at| Message { key: Some(vec![(at % KEYS) as u8]), ..Message::to(0, "") };
    scene.kafka.send(&scene.name, (0..RECORDS).map(keyed));
    let tally =
        Arc::new(Tally { next: (0..KEYS).map(AtomicI64::new).collect(), in_order: 0.into() });
    let settings = [("order", "key"), ("retry.attempts", "2"), ("retry.delay", "0s")];
    let _service =
        Running::start(scene.run::<quick>(scene.options(&settings)).state(tally.clone()));
    let behind = (STUCK..RECORDS).step_by(KEYS as usize).count();
    eventually!(tally.in_order.load(Relaxed) == RECORDS as usize - behind);
    eventually!(scene.committed() == [STUCK]);
}
