//! `dlq list` and `dlq show`.

use dekaf_servers::Message;
use dekaf_tests::command::column;
use dekaf_tests::scene::Scene;
use serde_json::json;

use super::{keyed, letter, operator, scene_with_dlq};

#[test]
fn dead_letters_are_grouped_by_error_and_filtered() {
    let scene = scene_with_dlq(1);
    let errors = ["order 17 not found", "order 9 not found", "HTTP 503", "order 2 not found"];
    let letters = (0..).zip(errors).map(|(at, error)| {
        let letter = letter(&scene, 40 + at, "ok").with("dlq.error.message", error);
        keyed(
            format!("k{}", at % 2),
            letter.with("dlq.timestamp", format!("2026-01-0{}T00:00:00.000Z", at + 1)),
        )
    });
    scene.kafka.send(&scene.dlq(), letters);
    let operator = operator(&scene, &[]);

    let listed = operator.json(0, "dlq list main");
    assert_eq!(column(&listed["errors"], "error"), json!(["order # not found", "HTTP 503"]));
    assert_eq!(column(&listed["errors"], "remaining"), json!([3, 1]));
    assert_eq!(listed["errors"][0]["last"], "2026-01-04T00:00:00.000Z");
    for (filter, count) in [
        ("--error order~#~not", 3),
        ("--error 503", 1),
        ("--key k1 --error handler", 2),
        ("--since 2026-01-02T00:00:00Z --until 2026-01-04T00:00:00Z", 2),
        ("--since -1h", 0),
    ] {
        let listed = operator.json(0, &format!("dlq list main {filter}"));
        assert_eq!([&listed["remaining"], &listed["filtered"]], [count, 4 - count], "{filter}");
    }

    let (place, source) = (format!("{}[0]@2", scene.dlq()), format!("{}[0]@42", scene.name));
    operator.run(0, "dlq list main --each").says(&[&place, "remaining", &source, "k0", "HTTP 503"]);
    let shown = operator.json(0, &format!("dlq show main {place}"));
    assert_eq!([&shown["source"], &shown["value"], &shown["key"]], [&source, "ok", "k0"]);
    assert_eq!(operator.json(0, &format!("dlq show main {}:0:42", scene.name)), shown);
    operator.run(1, &format!("dlq show main {}:0:4", scene.dlq())).says(&["has no dead letter"]);
}

#[test]
fn a_topic_that_is_not_there_is_told_apart_from_one_that_is_empty() {
    let scene = Scene::new(1);
    let operator = operator(&scene, &[]);
    operator.run(0, "dlq list main").says(&["no dead-letter topic yet"]);
    operator.run(1, "dlq replay main --topic nowhere").says(&["there is no topic nowhere"]);
    super::operator(&scene, &[("dlq", "false")]).run(1, "dlq list main").says(&["has no `dlq`"]);
    scene.kafka.create(&scene.dlq(), 2, &[]);
    operator.run(0, "dlq list main").says(&["0 remaining and 0 replayed"]);
    operator.run(0, "dlq replay main").says(&["0 accepted"]);
}

#[test]
fn escapes_and_markup_in_records_come_out_harmless() {
    const NASTY: &str = "\x1b]0;x\x07\x1b[2J\u{9b}31m\r\nforged\u{202e}\x7f<script>&";
    let scene = scene_with_dlq(1);
    let own =
        letter(&scene, 0, NASTY).with("dlq.error.message", NASTY).with("dlq.error.type", NASTY);
    let garbled = letter(&scene, 1, "fail")
        .with("dlq.source.offset", NASTY)
        .with("dlq.timestamp", NASTY)
        .with("dlq.failure.count", "4294967295")
        .with("dlq.source.timestamp.ms", i64::MIN.to_string());
    let letters = [
        keyed(NASTY, own.with(NASTY, NASTY).with("binary", b"\x1b\xff")),
        keyed(b"\x9b\xff", garbled),
        letter(&scene, 2, "ok").with("dlq.source.group", NASTY),
        letter(&scene, 3, "ok").with("dlq.source.topic", NASTY),
        Message::to(0, "ok")
            .with("kafka_dlt-original-topic", b"\xff")
            .with("kafka_dlt-original-offset", "1"),
    ];
    scene.kafka.send(&scene.dlq(), letters);

    let (operator, show) = (operator(&scene, &[]), format!("dlq show main {}:0:0", scene.dlq()));
    let commands =
        [(0, "dlq list main"), (0, "dlq list main --each"), (0, &show), (3, "dlq replay main")];
    for (status, line) in commands {
        let (text, as_json) =
            (operator.run(status, line), operator.run(status, &format!("{line} --json")));
        text.says(&[r"\u{1b}[2J\u{9b}31m\r\nforged\u{202e}"]);
        for printed in [&text.output, &text.log, &as_json.output, &as_json.log] {
            let is_plain = |c: char| c == '\n' || (' '..='~').contains(&c);
            assert!(
                printed.chars().all(is_plain) && !printed.contains("\nforged"),
                "{line}: {printed:?}"
            );
        }
        assert!(!as_json.output.contains(['<', '>', '&']), "{line}");
    }
    let shown = operator.json(0, &show);
    assert_eq!([&shown["key"], &shown["value"], &shown["error"]], [NASTY; 3]);
    assert_eq!(shown["headers"][9], json!({ "name": NASTY, "value": NASTY }));
    assert_eq!(shown["headers"][10]["value"], json!({ "base64": "G/8=" }));
}

#[test]
fn dead_letters_behind_an_open_transaction_are_waited_for() {
    use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

    let (scene, patience) = (scene_with_dlq(1), std::time::Duration::from_secs(30));
    let mut config = rdkafka::ClientConfig::new();
    config.set("bootstrap.servers", scene.kafka.address()).set("transactional.id", &scene.name);
    let other: BaseProducer = config.create().unwrap();
    other.init_transactions(patience).and_then(|()| other.begin_transaction()).unwrap();
    other.send(BaseRecord::<(), _>::to(&scene.dlq()).payload("undecided")).unwrap();
    other.flush(patience).unwrap();
    scene.kafka.send(&scene.dlq(), [letter(&scene, 0, "ok")]);

    let listing = operator(&scene, &[]).start("dlq list main --json");
    std::thread::sleep(std::time::Duration::from_secs(3));
    other.abort_transaction(patience).unwrap();
    assert_eq!(listing.finish(0).json()["remaining"], 1);
}
