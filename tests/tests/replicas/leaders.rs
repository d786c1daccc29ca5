//! Leaders that die or move while records flow.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use dekaf_servers::Message;
use dekaf_tests::eventually;
use dekaf_tests::reader::Reader;
use dekaf_tests::scene::Scene;

use crate::cluster::{Cluster, JAVA, assert_whole};

/// Runs `faults` while records are written and read, and then checks that none was missed. It is
/// given a function that waits until every reader has handled records that are yet to be written.
fn while_records_flow(scene: &Scene, faults: impl FnOnce(&dyn Fn())) {
    let readers = Reader::both(scene, "all", &[]);
    let (written, done) = (AtomicUsize::new(0), AtomicBool::new(false));
    let await_flow = || {
        let count = written.load(Relaxed) + 50;
        readers.iter().for_each(|reader| reader.await_count(count));
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            let producer = JAVA.producer(&[]);
            while !done.load(Relaxed) {
                let number = written.fetch_add(1, Relaxed);
                producer.queue(&scene.name, [Message::to(0, number.to_string())]);
                thread::sleep(Duration::from_millis(5));
            }
            producer.flush();
        });
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            await_flow();
            faults(&await_flow);
        }));
        done.store(true, Relaxed);
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    });
    assert_whole(scene, &readers, written.into_inner());
}

#[test]
fn every_record_is_handled_in_order_when_leaders_are_killed() {
    let mut cluster = Cluster::take();
    let scene = cluster.scene(&[1, 2]);
    while_records_flow(&scene, |await_flow| {
        cluster.kill(1);
        await_flow();
        cluster.revive(1);
        eventually!(scene.kafka.in_sync(&scene.name) == [2]);
        // That leaves only a broker whose last connection to each reader broke.
        cluster.kill(2);
        await_flow();
    });
}

#[test]
fn every_record_is_handled_in_order_when_the_partition_is_reassigned() {
    let cluster = Cluster::take();
    let scene = cluster.scene(&[1]);
    // A JVM does one thing at a time, and the shared one is busy writing.
    let operator = dekaf_servers::Java::start(scene.kafka.address());
    while_records_flow(&scene, |await_flow| {
        for brokers in [&[2][..], &[0, 1], &[2]] {
            operator.reassign(&scene.name, brokers);
            await_flow();
        }
    });
}
