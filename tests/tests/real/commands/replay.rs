//! `dlq replay`: what it runs, and what it remembers.

use std::collections::BTreeSet;

use dekaf_servers::Message;
use dekaf_tests::command::column;
use dekaf_tests::eventually;
use dekaf_tests::scene::Scene;
use serde_json::{Value, json};

use super::{accepted, keyed, letter, letter_of, operator, scene_with_dlq};

fn counts<const N: usize>(report: &Value, names: [&str; N]) -> [u64; N] {
    names.map(|name| report[name].as_u64().unwrap())
}

#[test]
fn what_the_service_dead_lettered_is_replayed_once_and_what_fails_again_remains() {
    let scene = Scene::new(2);
    scene.shut_gate(true);
    let records = [
        (0, "a", "gated"),
        (0, "b", "ok"),
        (0, "b", "gated"),
        (1, "a", "reject"),
        (1, "b", "gated"),
    ];
    scene
        .kafka
        .send(&scene.name, records.map(|(at, key, value)| keyed(key, Message::to(at, value))));
    let service = scene.start(&[("dlq", "true")]);
    eventually!(scene.committed() == [3, 2]);
    scene.shut_gate(false);
    let (operator, before) = (operator(&scene, &[]), scene.kafka.read(&scene.dlq()));

    assert_eq!(operator.json(0, "dlq replay main --dry-run --key a")["remaining"], 2);
    assert_eq!(scene.journal.count("begin"), 5);
    let report = operator.json(3, "dlq replay main --key a");
    assert_eq!(counts(&report, ["accepted", "failed", "filtered"]), [1, 1, 2]);
    assert_eq!(column(&report["errors"], "error"), json!(["it was told to reject"]));
    assert_eq!(counts(&operator.json(0, "dlq list main"), ["remaining", "replayed"]), [3, 1]);

    // Both fetchers must know a dead letter by the same mark.
    let other = if dekaf_tests::scene::fetcher() == "direct" { "librdkafka" } else { "direct" };
    let report = super::operator(&scene, &[("fetcher", other)]).json(3, "dlq replay main");
    assert_eq!(counts(&report, ["accepted", "failed", "replayed_earlier"]), [2, 1, 1]);
    let listed = operator.json(0, "dlq list main");
    assert_eq!(column(&listed["errors"], "remaining"), json!([1, 0]));
    assert_eq!(column(&listed["errors"], "replayed"), json!([0, 3]));

    let accepts = scene.journal.all("accept");
    let mut seen: Vec<_> =
        accepts.iter().map(|line| (line.place, line.attempt, &line.topic)).collect();
    seen.sort();
    let name = &scene.name;
    assert_eq!(seen, [((0, 0), 2, name), ((0, 1), 1, name), ((0, 2), 2, name), ((1, 1), 2, name)]);
    assert_eq!((scene.kafka.read(&scene.dlq()), scene.kafka.read(name).len()), (before, 5));
    assert_eq!((scene.committed(), service.status().counts.accepted), (vec![3, 2], 1));
}

#[test]
fn groups_and_sources_that_share_a_topic_each_replay_their_own() {
    let scene = scene_with_dlq(1);
    let (a, b, dlq) = (&*scene.name, &*format!("{}b", scene.name), &*scene.dlq());
    let owners = [(a, a), (a, b), (b, a), (a, a), (a, b)];
    scene.kafka.send(
        dlq,
        (0..).zip(owners).map(|(at, (topic, group))| letter_of(topic, group, (0, at), "ok")),
    );
    let of =
        |topic, group| operator(&scene, &[("topics", topic), ("group", group), ("dlq.topic", dlq)]);

    let report = of(a, a).json(0, "dlq replay main");
    assert_eq!(column(&report["others"], "reason"), json!(["group", "topic"]));
    assert_eq!(accepted(&scene), [0, 3]);
    of(b, a).run(0, "dlq replay main");
    of(a, b).run(0, "dlq replay main");
    assert_eq!(
        counts(&of(a, a).json(0, "dlq replay main"), ["accepted", "replayed_earlier"]),
        [0, 2]
    );
    assert_eq!(accepted(&scene), [0, 3, 2, 1, 4]);

    // The ledger's topic matches this pattern too.
    let service = scene.start(&[("pattern", &format!("{a}.*")), ("dlq.topic", dlq)]).ready();
    eventually!(!service.status().partitions.is_empty());
    assert!(service.status().partitions.iter().all(|own| own.partition.topic() == a));
}

#[test]
fn a_pattern_replays_every_sources_topic_also_after_the_source_is_gone() {
    let scene = scene_with_dlq(1);
    let gone = format!("{}-gone", scene.name);
    scene.kafka.create(&format!("{gone}.DLQ"), 1, &[]);
    scene.kafka.send(&scene.dlq(), [letter(&scene, 1, "ok")]);
    scene.kafka.send(&format!("{gone}.DLQ"), [letter_of(&gone, &scene.name, (0, 2), "ok")]);
    let operator = operator(&scene, &[("pattern", &format!("{}.*", scene.name))]);
    operator.run(0, "dlq replay main");
    assert_eq!(accepted(&scene), [2, 1]);
    assert_eq!(counts(&operator.json(0, "dlq list main"), ["remaining", "replayed"]), [0, 2]);
}

#[test]
fn a_topic_that_was_made_again_hides_none_of_its_dead_letters() {
    let scene = scene_with_dlq(1);
    let operator = operator(&scene, &[]);
    scene.kafka.send(&scene.dlq(), (0..3).map(|at| letter(&scene, at, "ok")));
    operator.run(0, "dlq replay main");
    scene.kafka.delete(&scene.dlq());
    scene.kafka.create(&scene.dlq(), 1, &[]);
    scene.kafka.send(&scene.dlq(), (3..8).map(|at| letter(&scene, at, "ok")));
    scene.kafka.expire(&scene.dlq(), 0, 1);
    operator.run(0, "dlq replay main").says(&["4 accepted"]);
    assert_eq!(accepted(&scene), [0, 1, 2, 4, 5, 6, 7]);
}

#[test]
fn aborted_dead_letters_are_left_out_and_a_transactions_marker_ends_the_topic() {
    let scene = scene_with_dlq(1);
    for (offset, end) in [(0, "commit"), (1, "abort")] {
        let id = format!("{}-{end}", scene.name);
        scene.kafka.send_with(
            &[("transactional.id", &id)],
            &scene.dlq(),
            [letter(&scene, offset, "ok")],
        );
    }
    operator(&scene, &[("share", "true"), ("fetcher", "auto")]).run(0, "dlq replay main");
    assert_eq!(accepted(&scene), [0]);
}

#[test]
fn a_replay_keeps_the_order_the_retries_the_timeout_and_the_rate() {
    let scene = scene_with_dlq(1);
    scene.shut_gate(true);
    let values = ["sleep 200", "fail 2", "hang", "panic", "wait", "fail", "ok", "ok"];
    scene.kafka.send(&scene.dlq(), (0..).zip(values).map(|(at, value)| letter(&scene, at, value)));
    let settings = [
        ("retry.attempts", "2"),
        ("retry.delay", "1ms"),
        ("timeout", "1s"),
        ("breaker.failures", "1"),
    ];
    let report = operator(&scene, &settings).json(3, "dlq replay main --rate 10/s");
    assert_eq!(counts(&report, ["accepted", "failed", "released"]), [4, 3, 1]);
    assert_eq!(column(&report["errors"], "type"), json!(["timeout", "panic", "handler"]));
    let calls = scene.journal.all("begin");
    assert_eq!(
        calls.iter().map(|line| line.place.1).collect::<Vec<_>>(),
        [0, 1, 1, 2, 2, 3, 3, 4, 5, 5, 6, 7]
    );
    // One timeout and six turns of 100 ms, less what the first call may have been late by.
    assert!(calls[11].micros - calls[4].micros >= 1_000_000 + 400_000);
}

#[test]
fn a_batch_is_halved_until_only_those_that_fail_remain() {
    let scene = scene_with_dlq(1);
    let value = |at| {
        [(7, "panic"), (20, "reject")].iter().find(|one| one.0 == at).map_or("ok", |one| one.1)
    };
    let mut letters: Vec<_> = (0..30).map(|at| letter(&scene, at, value(at))).collect();
    letters[12].value = Some(vec![0xff]);
    scene.kafka.send(&scene.dlq(), letters);
    let operator = operator(&scene, &[("HANDLER", "batch")]);
    assert_eq!(
        counts(&operator.json(3, "dlq replay main"), ["accepted", "failed", "released"]),
        [27, 3, 0]
    );
    assert_eq!(scene.journal.accepted().len(), 27);
    assert_eq!(
        remaining(&operator.run(0, "dlq list main --each --json").output),
        [7, 12, 20].into()
    );
}

#[test]
fn a_record_that_was_dead_lettered_twice_is_handled_once_under_an_idempotency_key() {
    let scene = scene_with_dlq(1);
    scene.kafka.send(&scene.dlq(), [4, 5, 4].map(|at| letter(&scene, at, "ok")));
    operator(&scene, &[("HANDLER", "idempotent")]).run(0, "dlq replay main").says(&["3 accepted"]);
    assert_eq!(accepted(&scene), [4, 5]);
}

fn remaining(lines: &str) -> BTreeSet<i64> {
    let letters = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let offset =
        |one: Value| one["place"].as_str().unwrap().rsplit_once('@').unwrap().1.parse().unwrap();
    letters.filter(|one| one["state"] == "remaining").map(offset).collect()
}

#[test]
fn a_ledger_of_version_1_is_read_and_written() {
    let (scene, group) = (scene_with_dlq(1), "billing eu");
    let (dlq, ledger) = (scene.dlq(), format!("{}.dekaf-replayed", scene.dlq()));
    scene.kafka.send(&dlq, (0..8_200).map(|at| letter_of(&scene.name, group, (0, at), "ok")));
    let operator = operator(&scene, &[("group", group)]);
    operator.run(0, &format!("dlq replay main --at {dlq}:0:8194"));
    assert_eq!(scene.kafka.setting(&ledger, "cleanup.policy"), "compact");
    let written = scene.kafka.read(&ledger).pop().unwrap();
    let key = String::from_utf8(written.key.unwrap()).unwrap();
    let ["dekaf1", id, "0", "0", "8192", writer, "billing", "eu"] =
        key.split(' ').collect::<Vec<_>>()[..]
    else {
        panic!("{key}")
    };
    assert_eq!((id.len(), writer.len(), written.value), (32, 16, Some("BA".into())));

    let mut expected: BTreeSet<_> = (0..8_200).filter(|&at| at != 8_194).collect();
    let lines = include_str!("../../../fixtures/ledger-1.txt")
        .lines()
        .filter(|line| !line.starts_with('#'));
    let entries = lines.map(|line| {
        let [key, value, marked] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        marked.split_whitespace().for_each(|offset| _ = expected.remove(&offset.parse().unwrap()));
        keyed(key.replace("{id}", id), Message::to(0, value))
    });
    scene.kafka.send(&ledger, entries);
    assert_eq!(expected.len(), 8_193);
    assert_eq!(remaining(&operator.run(0, "dlq list main --each --json").output), expected);
}

#[test]
fn a_letter_counts_as_replayed_only_once_what_its_call_published_is_stored() {
    for (handler, transactional) in
        [("forward", "false"), ("forward", "true"), ("forward-batch", "true")]
    {
        let scene = scene_with_dlq(1);
        scene.kafka.create(&scene.out(), 1, &[("max.message.bytes", "1000")]);
        let large: String = std::iter::repeat_with(fastrand::alphabetic).take(5000).collect();
        let values = ["ok", &large, "ok"].into_iter().zip(0..);
        scene.kafka.send(&scene.dlq(), values.map(|(value, at)| letter(&scene, at, value)));
        let operator = operator(&scene, &[("transactional", transactional), ("HANDLER", handler)]);
        let report = operator.json(3, "dlq replay main");
        assert_eq!(counts(&report, ["accepted", "failed"]), [2, 1], "{handler} {transactional}");
        assert_eq!(column(&report["errors"], "type"), json!(["publish"]));
        assert_eq!(scene.forwarded(), ["0 0", "0 2"]);
        assert_eq!(counts(&operator.json(0, "dlq list main"), ["remaining", "replayed"]), [1, 2]);
    }
}
