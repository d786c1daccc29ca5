//! Keeping locks, losing them and giving them up.

use dekaf_servers::Kafka;
use dekaf_tests::eventually;
use dekaf_tests::journal::now;
use dekaf_tests::scene::Scene;

use crate::stage::{Queue, SERVICE, SHARE};

#[test]
fn a_job_ten_times_longer_than_the_lock_runs_once_and_short_ones_flow_past_it() {
    let queue = Queue::with_locks_of(1, 3_000);
    let first = queue.hire(&[("concurrency", "2")]);
    queue.send(0, ["job 30000"]);
    eventually!(queue.journal.count("begin") == 1);
    queue.send(0, ["ok"; 50]);
    eventually!(queue.journal.count("accept") == 50);
    let second = queue.hire(&[]);
    eventually!(second.log().contains("assigned"));
    assert_eq!((queue.left(), queue.times("accept", 0)), (Some(1), 0));

    queue.await_end();
    assert_eq!((queue.journal.count("begin"), queue.journal.count("accept")), (51, 51));
    assert_eq!(queue.journal.all("accept")[50].process, first.id());
}

#[test]
fn a_worker_that_was_stopped_past_its_lock_cancels_and_another_gets_the_record() {
    let queue = Queue::with_locks_of(1, 3_000);
    queue.send(0, ["stubborn"]);
    let first = queue.hire(&[]);
    eventually!(queue.journal.count("begin") == 1);
    first.signal("STOP");
    let second = queue.hire(&[]);
    eventually!(queue.journal.count("begin") == 2);
    first.signal("CONT");
    eventually!(queue.journal.count("accept") == 1 && first.log().contains("lost a lock"));
    assert_eq!(queue.journal.all("accept")[0].process, first.id());
    // The first worker's success came too late to count, and the second still has the record.
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(queue.left(), Some(1));
    assert!(!second.log().contains("lost a lock"));
}

#[test]
fn with_renewal_switched_off_a_long_job_is_cancelled_and_delivered_again() {
    let queue = Queue::with_locks_of(1, 3_000);
    queue.send(0, ["stubborn"]);
    let _worker = queue.work(&[]);
    eventually!(queue.journal.count("begin") == 1);
    queue.configure("share.renew.acknowledge.enable", "false");
    eventually!(queue.journal.count("begin") == 2);
    assert!(queue.logged(&["lost a lock"]));
    let events: Vec<_> = queue.journal.lines().into_iter().map(|line| line.event).collect();
    assert_eq!(events[..3], ["begin", "accept", "begin"], "it never ran twice at once");

    // A job that ends within the lock needs no renewal, also past the time for one.
    let queue = Queue::with_locks_of(1, 6_000);
    queue.configure("share.renew.acknowledge.enable", "false");
    queue.send(0, ["job 3000"]);
    let _worker = queue.work(&[]);
    queue.await_end();
    assert_eq!((queue.journal.count("begin"), queue.journal.count("accept")), (1, 1));
}

#[test]
fn a_broker_restart_cancels_the_job_and_it_is_delivered_again() {
    let mut kafka = Kafka::start(1);
    let scene = Scene::on(&kafka.address(), 1);
    scene.send(0, ["heed"]);
    let worker = scene.spawn(SERVICE, &SHARE);
    eventually!(scene.journal.count("begin") == 1);
    kafka.kill(0);
    eventually!(scene.journal.count("cancel") == 1 && worker.log().contains("lost a lock"));
    kafka.revive(0);
    eventually!(120, scene.journal.count("begin") == 2);
    assert!(scene.kafka.read(&scene.dlq()).is_empty());
}

#[test]
fn a_shutdown_finishes_what_runs_and_another_worker_gets_the_rest_at_once() {
    let queue = Queue::new(1);
    let mut first =
        queue.hire(&[("concurrency", "2"), ("retry.attempts", "2"), ("retry.delay", "1h")]);
    queue.shut_gate(true);
    queue.send(0, ["gated", "gated", "sleep 12000"]);
    eventually!(queue.journal.count("begin") == 3);
    let second = queue.hire(&[]);
    eventually!(second.log().contains("assigned"));
    queue.shut_gate(false);
    first.terminate();

    queue.await_end();
    let accepted = queue.journal.all("accept");
    let workers: Vec<_> = accepted.iter().map(|line| line.process).collect();
    assert_eq!(workers, [second.id(), second.id(), first.id()], "the others waited for the drain");
}

#[test]
fn a_slow_worker_takes_only_what_it_can_start_even_after_quick_records() {
    let queue = Queue::new(1);
    let records = std::iter::repeat_n("ok", 6_000).chain(["heed"; 12]);
    queue.kafka.send_with(
        &[("linger.ms", "200")],
        &queue.name,
        records.map(|value| dekaf_servers::Message::to(0, value)),
    );
    let _first = queue.hire(&[("concurrency", "4")]);
    eventually!(queue.journal.count("begin") == 6_004);
    let (_second, hired) = (queue.hire(&[("concurrency", "8")]), now());
    eventually!(queue.journal.count("begin") == 6_012);
    assert!(now() - hired < 25_000_000, "the locks ran out first");
}
