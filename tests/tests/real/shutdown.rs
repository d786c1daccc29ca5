//! What a shutdown finishes, what it leaves, and how long it takes.

use std::time::{Duration, Instant};

use dekaf_tests::eventually;
use dekaf_tests::journal::now;
use dekaf_tests::scene::Scene;

use crate::SERVICE;

#[test]
fn records_already_taken_are_drained_unless_that_is_off() {
    for (drain, finished) in [("true", 4), ("false", 1)] {
        let scene = Scene::new(1);
        scene.send(0, ["sleep 3000", "ok", "ok", "ok"]);
        let mut service = scene.spawn(SERVICE, &[("shutdown.drain", drain)]);
        eventually!(scene.journal.count("begin") == 1);
        service.terminate();
        assert_eq!(
            (scene.committed(), scene.journal.count("begin")),
            (vec![finished], finished as usize)
        );
    }
}

#[test]
fn cancel_fires_only_after_the_timeout_and_is_no_failure() {
    let scene = Scene::new(1);
    scene.send(0, ["ok", "heed"]);
    let mut service = scene.spawn(SERVICE, &[("shutdown.timeout", "2s"), ("dlq", "true")]);
    eventually!(scene.journal.count("begin") == 2);
    let asked = now();
    service.terminate();
    assert!(scene.journal.all("cancel")[0].micros >= asked + 2_000_000);
    assert_eq!((scene.committed(), scene.kafka.read(&scene.dlq()).len()), (vec![1], 0));
}

#[test]
fn handlers_that_hang_or_block_their_thread_are_abandoned_within_the_bound() {
    let scene = Scene::new(2);
    scene.send(0, ["ok", "hang"]);
    let mut service = scene.spawn(SERVICE, &[("shutdown.timeout", "1s")]);
    eventually!(scene.journal.count("begin") == 2);
    scene.send(1, ["ok", "ok", "block"]);
    eventually!(scene.journal.count("begin") == 5);
    assert!(service.terminate() < Duration::from_secs(9));
    assert_eq!(scene.committed(), [1, 2]);
    assert!(service.log().contains("abandoned what still runs"));
}

#[test]
fn a_second_signal_cuts_the_drain_short_and_a_backoff_is_left_at_once() {
    let scene = Scene::new(2);
    scene.send(0, ["heed"]);
    scene.send(1, ["ok", "fail", "ok"]);
    let mut service = scene.spawn(
        SERVICE,
        &[("shutdown.timeout", "10m"), ("retry.attempts", "2"), ("retry.delay", "1h")],
    );
    eventually!(scene.journal.count("begin") == 3);
    service.signal("INT");
    eventually!(service.log().contains("giving up"));
    let began = Instant::now();
    service.terminate();
    assert!(began.elapsed() < Duration::from_secs(5), "something was waited for");
    assert_eq!((scene.committed()[1], scene.journal.count("begin")), (1, 3));
}
