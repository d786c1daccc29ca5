//! Where a group begins, and topics that appear, grow, expire and are made again.

use std::collections::BTreeSet;

use dekaf::Phase;
use dekaf_servers::Message;
use dekaf_tests::journal::now;
use dekaf_tests::scene::Scene;
use dekaf_tests::{eventually, logs};

#[test]
fn a_missing_topic_is_named_once_never_created_and_read_when_it_appears() {
    let scene = Scene::new(0);
    let service = scene.start(&[("start", "latest"), ("dlq", "true")]);
    eventually!(scene.logged(&["waiting for topic", "does not exist"]));
    std::thread::sleep(std::time::Duration::from_secs(6));
    assert_eq!(logs::with(&[&scene.name, "WARN"]).len(), 1);
    assert_eq!(service.status().phase, Phase::Starting);
    assert!(scene.kafka.in_sync(&scene.name).is_empty());

    scene.kafka.create(&scene.name, 1, &[]);
    scene.send(0, ["ok", "fail"]);
    eventually!(scene.committed() == [2]);
    assert_eq!(scene.journal.count("begin"), 2);
    assert!(service.0.status().is_ready());
}

#[test]
fn latest_is_committed_at_once_and_new_partitions_begin_at_their_earliest() {
    let scene = Scene::new(2);
    scene.fill(2, 3, "fail");
    scene.start(&[("start", "latest")]).ready().stop();
    assert_eq!(scene.committed(), [3, 3]);

    scene.send(0, ["ok"]);
    let _service = scene.start(&[("start", "latest")]).ready();
    scene.kafka.grow(&scene.name, 3);
    scene.send(2, ["ok", "ok"]);
    eventually!(scene.committed() == [4, 3, 2]);
    assert_eq!(scene.journal.accepted(), BTreeSet::from([(0, 3), (2, 0), (2, 1)]));
}

#[test]
fn a_group_can_begin_at_a_time_or_an_offset() {
    for (start, first) in
        [("-90m", 2), ("2001-01-01T00:00:00Z", 0), ("1", 1), ("99", 4), ("-1s", 4)]
    {
        let scene = Scene::new(1);
        let hours_ago = |hours: i64| Message {
            timestamp: Some((now() / 1_000) as i64 - hours * 3_600_000),
            ..Message::to(0, "ok")
        };
        scene.kafka.send(&scene.name, [3, 2, 1, 1].map(hours_ago));
        let _service = scene.start(&[("start", start)]).ready();
        scene.send(0, ["ok"]);
        eventually!(scene.committed() == [5]);
        assert_eq!(
            scene.journal.accepted(),
            (first..5).map(|offset| (0, offset)).collect(),
            "{start}"
        );
    }
}

#[test]
fn a_pattern_finds_new_topics_but_never_retry_or_dead_letter_topics() {
    let scene = Scene::new(1);
    let (pattern, later) = (format!("{}.*", scene.name), format!("{}-later", scene.name));
    scene.kafka.create(&format!("x{}", scene.name), 1, &[]);
    scene.kafka.send(&format!("x{}", scene.name), [Message::to(0, "ok")]);
    scene.kafka.create(&format!("{}-foreign.DLQ", scene.name), 1, &[]);
    scene.send(0, ["fail"]);
    let service = scene.start(&[("pattern", &pattern), ("retry_topics", "100ms"), ("dlq", "true")]);
    eventually!(service.status().counts.dead_letters == 1);

    scene.kafka.create(&later, 1, &[]);
    scene.kafka.send(&later, [Message::to(0, "fail")]);
    eventually!(service.status().counts.dead_letters == 2);
    assert_eq!(scene.kafka.read(&format!("{later}.DLQ")).len(), 1);
    let topics: Vec<_> = scene.journal.all("begin").into_iter().map(|line| line.topic).collect();
    assert_eq!(topics, [&*scene.name, &scene.name, &later, &later]);
    assert_eq!(service.status().partitions.len(), 4);
    assert_eq!(logs::with(&[&scene.name, "not reading"]).len(), 1);
}

#[test]
fn when_retention_overtakes_the_group_it_goes_on_at_the_earliest_and_says_so() {
    let scene = Scene::new(1);
    scene.fill(1, 10, "ok");
    scene.kafka.commit(&scene.name, &scene.name, 0, 2, "");
    scene.kafka.expire(&scene.name, 0, 7);
    let service = scene.start(&[("start", "latest")]);
    eventually!(scene.committed() == [10]);
    assert_eq!(scene.journal.accepted(), BTreeSet::from([(0, 7), (0, 8), (0, 9)]));
    assert!(scene.logged(&["lost offsets 2 to 6 to retention"]));
    assert_eq!(service.status().counts.expired, 5);
}

#[test]
fn a_commit_beyond_the_end_goes_back_to_the_earliest() {
    let scene = Scene::new(1);
    scene.fill(1, 3, "ok");
    scene.kafka.commit(&scene.name, &scene.name, 0, 500, "");
    let _service = scene.start(&[("start", "latest")]);
    eventually!(scene.committed() == [3]);
    assert_eq!(scene.journal.count("accept"), 3);
}

#[test]
fn a_topic_made_again_under_a_running_consumer_skips_nothing() {
    for protocol in ["classic", "consumer"] {
        let scene = Scene::new(1);
        let _service =
            scene.start(&[("start", "latest"), ("kafka.group.protocol", protocol)]).ready();
        scene.fill(1, 5, "ok");
        eventually!(scene.committed() == [5]);
        scene.kafka.delete(&scene.name);
        scene.kafka.create(&scene.name, 1, &[]);
        let made_again = now();
        scene.fill(1, 20, "ok");

        let since =
            || scene.journal.all("accept").into_iter().filter(|line| line.micros > made_again);
        eventually!(since().map(|line| line.place).collect::<BTreeSet<_>>().len() == 20);
        eventually!(scene.committed() == [20]);
    }
}

#[test]
fn a_topic_made_again_just_before_a_hand_over_skips_nothing() {
    let scene = Scene::new(2);
    let first = scene.start(&[("start", "latest")]).ready();
    // At offset 0 nothing is out of range, so only the last commit can tell the next member.
    assert_eq!(scene.committed(), [0, 0]);
    first.0.pause(&scene.name).unwrap();
    scene.kafka.delete(&scene.name);
    scene.kafka.create(&scene.name, 2, &[]);
    scene.fill(2, 1, "ok");
    // The deletion may have cost it its partitions for a moment.
    eventually!(first.status().partitions.len() == 2);
    first.stop();

    let _second = scene.start(&[("start", "latest")]);
    eventually!(20, scene.journal.count("accept") == 2);
}

#[test]
fn gaps_from_compaction_are_crossed() {
    let scene = Scene::new(0);
    let eager =
        [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")];
    scene.kafka.create(&scene.name, 1, &eager);
    let keyed =
        |at: u32| Message { key: Some((at % 7).to_string().into()), ..Message::to(0, "ok") };
    scene.kafka.send(&scene.name, (0..500).map(keyed));
    eventually!(120, {
        scene.kafka.send(&scene.name, [keyed(0)]);
        scene.kafka.read(&scene.name).len() < 400
    });
    let _service = scene.start(&[("order", "key")]);
    let end = scene.kafka.read(&scene.name).pop().unwrap().offset + 1;
    eventually!(scene.committed() == [end]);
    let accepted = scene.journal.accepted();
    assert!(scene.kafka.read(&scene.name).iter().all(|kept| accepted.contains(&(0, kept.offset))));
}
