//! The promise through crashes, rebalances and slow handlers.

use std::collections::BTreeSet;

use dekaf_servers::Message;
use dekaf_tests::eventually;
use dekaf_tests::scene::Scene;

use crate::SERVICE;

const QUICK_SESSION: [(&str, &str); 2] =
    [("kafka.session.timeout.ms", "4000"), ("kafka.heartbeat.interval.ms", "300")];

#[test]
fn a_failing_record_is_called_three_times_then_dead_lettered_and_sigterm_ends_cleanly() {
    let scene = Scene::new(1);
    scene.send(0, ["ok", "fail", "ok"]);
    let mut service = scene.spawn(SERVICE, &[("dlq.max_failures", "3")]);
    eventually!(scene.journal.count("accept") == 2);
    service.terminate();

    let attempts: Vec<_> = scene.journal.all("fail").iter().map(|line| line.attempt).collect();
    assert_eq!(attempts, [1, 2, 3]);
    let dead = scene.kafka.read(&scene.dlq());
    assert_eq!((dead.len(), dead[0].header("dlq.failure.count")), (1, "3"));
    assert_eq!(scene.committed(), [3]);
    let announcement = format!(
        "reads {0} from {1} in group `{0}`. On failure: dead letter to {0}.DLQ after 3",
        scene.name,
        scene.kafka.address()
    );
    assert!(service.log().contains(&announcement));
}

#[test]
fn kill_9_in_mid_stream_loses_nothing() {
    let scene = Scene::new(4);
    scene.fill(4, 2_500, "sleep 1");
    for reached in [500, 3_000, 4_500] {
        let _killed = scene.spawn(SERVICE, &QUICK_SESSION);
        eventually!(scene.journal.accepted().len() >= reached);
    }
    let (accepted, committed) = (scene.journal.accepted(), scene.committed());
    assert!(accepted.len() < 10_000, "the last kill came too late to show anything");
    for (partition, end) in (0..).zip(committed) {
        assert!((0..end).all(|offset| accepted.contains(&(partition, offset))));
    }
    let mut last = scene.spawn(SERVICE, &QUICK_SESSION);
    eventually!(scene.journal.accepted().len() == 10_000);
    last.terminate();
}

fn joining_leaving_and_sigterm_repeat_nothing(protocol: &[(&str, &str)]) {
    let scene = Scene::new(4);
    scene.fill(4, 2_000, "sleep 10");
    let settings = [protocol, &[("shutdown.timeout", "1s")]].concat();
    let handled_by =
        |id| scene.journal.all("accept").iter().filter(|line| line.process == id).count();

    let mut first = scene.spawn(SERVICE, &settings);
    eventually!(handled_by(first.id()) > 100);
    let mut second = scene.spawn(SERVICE, &settings);
    eventually!(handled_by(second.id()) > 100);
    second.terminate();
    let so_far = handled_by(first.id());
    eventually!(handled_by(first.id()) > so_far + 400);
    first.terminate();
    assert!(scene.journal.count("accept") < 8_000, "nothing was left for the restart");

    let _third = scene.spawn(SERVICE, &settings);
    eventually!(scene.committed() == [2_000; 4]);
    assert_eq!(scene.journal.count("accept"), 8_000);
    scene.journal.assert_once_and_in_order();
}

#[test]
fn cooperative_rebalances_repeat_nothing() {
    joining_leaving_and_sigterm_repeat_nothing(&[QUICK_SESSION[1]]);
}

#[test]
fn eager_rebalances_repeat_nothing() {
    joining_leaving_and_sigterm_repeat_nothing(&[
        QUICK_SESSION[1],
        ("kafka.partition.assignment.strategy", "range"),
    ]);
}

#[test]
fn kip_848_rebalances_repeat_nothing() {
    joining_leaving_and_sigterm_repeat_nothing(&[("kafka.group.protocol", "consumer")]);
}

#[test]
fn a_handler_slower_than_the_poll_interval_keeps_its_membership() {
    let scene = Scene::new(1);
    scene.send(0, ["sleep 10000"]);
    scene.fill(1, 200, "ok");
    let settings =
        [&QUICK_SESSION[..], &[("kafka.max.poll.interval.ms", "4000"), ("prefetch", "10")]]
            .concat();
    let _service = scene.start(&settings);
    eventually!(scene.committed() == [201]);
    assert_eq!(scene.journal.count("begin"), 201);
    assert!(!scene.logged(&["lost"]));
}

#[test]
fn a_stuck_partition_with_a_backlog_holds_up_no_other() {
    let scene = Scene::new(2);
    scene.send(0, ["hang"]);
    scene.fill(2, 20_000, "ok");
    let _service = scene.start(&[("prefetch", "1000"), ("shutdown.timeout", "0s")]);
    eventually!(scene.committed()[1] == 20_000);
    assert!(scene.committed()[0] <= 0);
    assert_eq!(scene.journal.accepted().first(), Some(&(1, 0)));
    scene.journal.assert_once_and_in_order();
}

#[test]
fn partitions_with_a_backlog_take_turns() {
    let scene = Scene::new(4);
    scene.fill(4, 30_000, &"x".repeat(200));
    let _service = scene.start(&[("prefetch", "2000"), ("rate_limit", "10000/s")]);
    eventually!(scene.journal.count("accept") >= 25_000);
    let first = &scene.journal.all("accept")[..25_000];
    assert!((0..4).all(|partition| first.iter().any(|line| line.place.0 == partition)));
}

#[test]
fn all_five_codecs_are_read() {
    let scene = Scene::new(1);
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let records = (0..50).map(|_| Message::to(0, "text that repeats itself ".repeat(20)));
        scene.kafka.send_with(&[("compression.type", codec)], &scene.name, records);
    }
    let _service = scene.start(&[]);
    eventually!(scene.journal.count("accept") == 250);
}

#[test]
fn aborted_records_are_skipped_and_an_idle_consumer_has_no_lag() {
    let scene = Scene::new(1);
    let _service = scene.start(&[]).ready();
    for (ending, value) in
        [("commit", "ok"), ("abort", "fail"), ("commit", "ok"), ("abort", "fail")]
    {
        let id = format!("{}-{ending}", scene.name);
        scene.kafka.send_with(
            &[("transactional.id", &id)],
            &scene.name,
            [value; 2].map(|value| Message::to(0, value)),
        );
    }
    eventually!(scene.committed() == [12]);
    assert_eq!(scene.journal.accepted(), BTreeSet::from([(0, 0), (0, 1), (0, 6), (0, 7)]));
    assert_eq!(scene.journal.count("begin"), 4);
}

#[test]
fn a_client_that_fails_for_good_is_restarted() {
    let scene = Scene::new(1);
    let same_identity = [("kafka.group.instance.id", "twin"), QUICK_SESSION[0], QUICK_SESSION[1]];
    let fenced = scene.start(&same_identity).ready();
    let usurper = scene.start(&same_identity);
    eventually!(fenced.status().counts.restarts > 0);
    usurper.stop();
    assert!(scene.logged(&["restarting in", "enced"]));

    scene.send(0, ["ok"]);
    eventually!(scene.committed() == [1]);
    assert!(fenced.0.status().is_ready());
}

#[test]
fn a_shutdown_in_the_middle_of_joining_leaves_no_member_behind() {
    let scene = Scene::new(1);
    for millis in (0..120).step_by(3) {
        let service = scene.start(&[
            ("kafka.session.timeout.ms", "600000"),
            ("kafka.max.poll.interval.ms", "600000"),
        ]);
        std::thread::sleep(std::time::Duration::from_millis(millis));
        service.stop();
    }
    scene.send(0, ["ok"]);
    let _service = scene.start(&[]);
    eventually!(scene.committed() == [1]);
}

#[test]
fn instances_are_members_of_their_own_even_when_one_has_no_partition() {
    for protocol in ["classic", "consumer"] {
        let scene = Scene::new(2);
        let service =
            scene.start(&[("instances", "3"), ("kafka.group.protocol", protocol)]).ready();
        scene.fill(2, 100, "ok");
        eventually!(scene.committed() == [100, 100]);
        service.stop();
        scene.journal.assert_once_and_in_order();
    }
}

#[test]
fn a_record_unfinished_for_a_minute_is_logged_and_degrades_health() {
    let scene = Scene::new(1);
    scene.send(0, ["ok", "fail 1"]);
    let service = scene.start(&[("retry.attempts", "2"), ("retry.delay", "1h")]);
    eventually!(scene.journal.count("fail") == 1);
    assert!(!service.status().degraded);
    eventually!(90, scene.logged(&["[0]@1 has been unfinished for 1 min", "it was told to fail"]));
    assert!(service.status().degraded && service.0.status().is_ready());
}
