//! The broker's limit on deliveries, which must neither lose a record nor hit a sound one.

use dekaf_tests::eventually;
use dekaf_tests::process::Process;
use dekaf_tests::scene::started_kafka;

use crate::stage::Queue;

#[test]
fn a_record_that_kills_its_process_is_dead_lettered_without_its_neighbours() {
    for workers in [1, 2] {
        let queue = Queue::with_locks_of(1, 3_000);
        let values = (0..21).map(|at| if at == 10 { "crash" } else { "sleep 200" });
        queue.send(0, values);
        let mut team: Vec<Process> = (0..workers).map(|_| queue.hire(&[])).collect();
        eventually!(120, {
            for worker in &mut team {
                if worker.status().is_some() {
                    *worker = queue.hire(&[]);
                }
            }
            queue.left() == Some(0)
        });
        assert_eq!(queue.dead(), ["10 delivery_limit"]);
        assert_eq!((queue.times("begin", 10), queue.journal.accepted().len()), (4, 20));
    }
}

#[test]
fn a_rolling_restart_dead_letters_nothing() {
    let queue = Queue::new(2);
    queue.send(0, ["fail 1"]);
    queue.fill(2, 150, "sleep 300");
    let settings = [("concurrency", "4"), ("retry_topics", "25s")];
    let mut old = queue.hire(&settings);
    for _ in 0..8 {
        let new = queue.hire(&settings);
        eventually!(queue.journal.all("accept").iter().any(|line| line.process == new.id()));
        std::mem::replace(&mut old, new).terminate();
    }
    eventually!(120, queue.journal.accepted().len() == 301);
    old.terminate();
    assert_eq!((queue.dead(), queue.journal.count("accept")), (vec![], 301));
}

#[test]
fn a_retry_that_waits_through_many_restarts_keeps_its_deliveries() {
    let queue = Queue::new(1);
    queue.send(0, ["fail 1"]);
    for _ in 0..6 {
        let worker = queue.work(&[("retry_topics", "30s")]).ready();
        std::thread::sleep(std::time::Duration::from_millis(1_500));
        worker.stop();
    }
    assert!(queue.kafka.read(&queue.tier("30s")).len() > 1, "it never neared the limit");
    let _worker = queue.work(&[("retry_topics", "30s")]);
    eventually!(queue.journal.count("accept") == 1);
    assert!(queue.dead().is_empty() && queue.journal.count("begin") == 2);
}

#[test]
fn the_groups_own_limit_is_heeded() {
    let queue = Queue::new(1);
    queue.configure("share.delivery.count.limit", "2");
    queue.send(0, ["crash"]);
    queue.hire(&[]).wait();
    let _worker = queue.work(&[]);
    queue.await_end();
    assert_eq!(queue.dead(), ["0 delivery_limit"]);
    assert!(queue.logged(&["only 2 times"]));
}

#[test]
fn a_held_record_is_dead_lettered_if_the_limit_is_lowered_to_its_count() {
    let queue = Queue::new(1);
    queue.shut_gate(true);
    queue.send(0, ["wait"]);
    for is_last in [false, true] {
        let calls = queue.journal.count("release");
        let worker = queue.work(&[("kafka.topic.metadata.refresh.interval.ms", "500")]);
        eventually!(queue.journal.count("release") > calls);
        if is_last {
            queue.configure("share.delivery.count.limit", "2");
            eventually!(queue.logged(&["only 2 times"]));
        }
        worker.stop();
    }
    assert_eq!(queue.dead(), ["0 delivery_limit"]);
}

#[test]
fn a_record_larger_than_the_limit_for_a_response_is_still_delivered() {
    let queue = Queue::new(1);
    queue.kafka.configure(&queue.name, "max.message.bytes", "5000000");
    queue.send(0, ["x".repeat(3_000_000)]);
    let _worker = queue.work(&[("kafka.receive.message.max.bytes", "2000000")]);
    eventually!(queue.journal.count("accept") == 1);
}

#[test]
fn a_corrupt_batch_is_held_and_not_skipped() {
    let queue = Queue::with_locks_of(1, 2_000);
    (0..2).for_each(|_| queue.send(0, ["ok ok ok"]));
    let flip = || started_kafka().rewrite(&queue.name, 1, |batch| batch[batch.len() - 3] ^= 1);
    flip();
    let worker = queue.work(&[]);
    eventually!(queue.logged(&["cannot go on with", "offset 1 is corrupt"]));
    // Five locks, after which the broker would have dropped it.
    std::thread::sleep(std::time::Duration::from_secs(11));
    assert!(worker.status().degraded && queue.left() == Some(1));
    worker.stop();
    flip();
    let _worker = queue.work(&[]);
    eventually!(queue.journal.count("accept") == 2);
}
