//! The failure ladder under locks.

use dekaf_tests::eventually;

use crate::stage::Queue;

#[test]
fn a_dead_letter_topic_that_refuses_writes_keeps_the_record_locked() {
    let queue = Queue::with_locks_of(1, 3_000);
    queue.kafka.create(&queue.dlq(), 1, &[("max.message.bytes", "100")]);
    queue.send(0, ["ok", "fail", "ok"]);
    let worker = queue.work(&[("dlq", "true")]);
    // By then it has outlived its first lock.
    eventually!(
        queue.logged(&["[0]@1 stays uncommitted and is tried again in 8s", "2,000 offsets"])
    );
    assert!(queue.left() == Some(1) && worker.status().degraded);

    queue.kafka.configure(&queue.dlq(), "max.message.bytes", "2000000");
    queue.await_end();
    assert_eq!((queue.dead(), queue.journal.count("begin")), (vec!["1 handler".into()], 3));
}

#[test]
fn waits_in_place_and_in_a_retry_topic_outlast_the_lock() {
    let queue = Queue::with_locks_of(1, 3_000);
    queue.send(0, ["fail 3", "fail"]);
    let settings =
        [("retry.attempts", "2"), ("retry.delay", "4s"), ("retry_topics", "7s"), ("dlq", "true")];
    let _worker = queue.work(&settings);
    eventually!(queue.journal.count("fail") == 7 && queue.left_in(&queue.tier("7s")) == Some(0));
    assert_eq!((queue.dead(), queue.left()), (vec!["1 handler".into()], Some(0)));
    let calls = queue.journal.all("begin").into_iter().filter(|line| line.place == (0, 0));
    let calls: Vec<_> = calls.collect();
    assert_eq!(calls.iter().map(|line| line.attempt).collect::<Vec<_>>(), [1, 2, 3, 4]);
    assert!(calls[2].micros - calls[1].micros >= 7_000_000);
    assert!(!queue.logged(&["lost a lock"]));
}

#[test]
fn a_released_record_waits_under_its_lock_and_spends_no_delivery() {
    let queue = Queue::with_locks_of(1, 3_000);
    queue.shut_gate(true);
    queue.send(0, ["wait"]);
    let _worker = queue.work(&[]);
    eventually!(queue.journal.count("release") >= 7);
    queue.shut_gate(false);
    queue.await_end();
    assert!(queue.dead().is_empty() && queue.journal.count("accept") == 1);
}

#[test]
fn stop_releases_the_record_and_discard_ends_it() {
    let queue = Queue::new(1);
    queue.send(0, ["fail"]);
    assert!(queue.work(&[("on_failure", "stop")]).error().contains("[0]@0"));
    assert_eq!(queue.left(), Some(1));
    let worker = queue.work(&[("on_failure", "discard")]);
    eventually!(20, queue.left() == Some(0));
    assert_eq!((worker.status().counts.discarded, queue.journal.count("begin")), (1, 2));
}
