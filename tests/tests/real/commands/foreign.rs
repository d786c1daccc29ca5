//! Dead letters that Spring Kafka and Kafka Connect wrote.

use dekaf_servers::Message;
use dekaf_tests::command::column;
use dekaf_tests::scene::Scene;
use serde_json::json;

use super::operator;

/// Adds what Spring's `DeadLetterPublishingRecoverer` does.
fn by_spring(record: Message, prefix: &str, topic: &str, group: &str, offset: i64) -> Message {
    let name = |rest| format!("{prefix}{rest}");
    record
        .with(
            &name("exception-fqcn"),
            "org.springframework.kafka.listener.ListenerExecutionFailedException",
        )
        .with(&name("exception-cause-fqcn"), "java.lang.IllegalStateException")
        .with(&name("exception-message"), "Listener failed; no stock")
        .with(&name("original-topic"), topic)
        .with(&name("original-partition"), 3_i32.to_be_bytes())
        .with(&name("original-offset"), offset.to_be_bytes())
        .with(&name("original-timestamp"), 1_798_900_000_000_i64.to_be_bytes())
        .with("kafka_dlt-original-consumer-group", group)
}

#[test]
fn spring_and_connect_dead_letters_are_listed_and_replayed_as_their_sources() {
    let scene = Scene::new(1);
    let (name, dlt, ok) = (&*scene.name, format!("{}-dlt", scene.name), || Message::to(0, "ok"));
    scene.kafka.create(&dlt, 1, &[]);
    let by_connect = ok()
        .with("__connect.errors.topic", name)
        .with("__connect.errors.partition", "5")
        .with("__connect.errors.offset", "77")
        .with("__connect.errors.connector.name", "sink")
        .with(
            "__connect.errors.exception.class.name",
            "org.apache.kafka.connect.errors.DataException",
        )
        .with("__connect.errors.exception.message", "bad magic");
    let letters = [
        by_spring(ok(), "kafka_dlt-", name, name, 1 << 40),
        by_spring(by_spring(ok(), "kafka_", name, name, 8), "kafka_", "a-retry-0", "a-retry-0", 0),
        // It was sent round again, and then another group failed on it.
        by_spring(by_spring(ok(), "kafka_dlt-", name, name, 9), "kafka_dlt-", name, "old", 10),
        by_connect,
        // Connect writes no headers unless it is told to.
        ok(),
    ];
    scene.kafka.send(&dlt, letters);
    let operator = operator(&scene, &[("dlq", "false")]);

    let listed = operator.json(0, &format!("dlq list main --topic {dlt}"));
    assert_eq!(column(&listed["errors"], "type"), json!(["java.lang.IllegalStateException"]));
    assert_eq!(column(&listed["others"], "name"), json!(["connect-sink", "old", null]));
    let ran = operator.run(0, &format!("dlq replay main --topic {dlt}"));
    ran.says(&["2 accepted"]).says(&["1 more of group `old`, which --from-group takes"]);

    let all = format!("--topic {dlt} --from-group old --from-group connect-sink --unowned");
    operator.run(0, &format!("dlq list main {all}")).says(&["DataException", "bad magic"]);
    operator.run(0, &format!("dlq replay main {all}")).says(&["3 accepted"]);
    let mut seen: Vec<_> =
        scene.journal.all("accept").into_iter().map(|line| (line.place, line.topic)).collect();
    seen.sort();
    let expected =
        [((0, 4), &*dlt), ((3, 8), name), ((3, 10), name), ((3, 1 << 40), name), ((5, 77), name)];
    assert_eq!(seen, expected.map(|(place, topic)| (place, topic.to_owned())));
}
