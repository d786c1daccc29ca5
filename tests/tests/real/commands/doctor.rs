use dekaf_servers::free_port;
use dekaf_tests::scene::Scene;

use super::operator;

#[test]
fn doctor_passes_a_new_service_and_changes_nothing() {
    let scene = Scene::new(2);
    scene.fill(2, 3, "ok");
    let ran =
        operator(&scene, &[("retry_topics", "5s"), ("start", "latest")]).run(0, "doctor --strict");
    ran.says(&["ok", &scene.dlq(), "will be created"]).says(&[
        "ok",
        &scene.tier("5s"),
        "will be created",
    ]);
    ran.says(&["the group is new, and begins at the end, 0 behind"])
        .says(&["0 error(s), 0 warning(s)"]);
    for topic in [scene.dlq(), scene.tier("5s"), format!("{}.dekaf-replayed", scene.dlq())] {
        assert!(scene.kafka.in_sync(&topic).is_empty(), "{topic} was created");
    }
    assert_eq!((scene.committed(), scene.journal.count("begin")), (vec![-1, -1], 0));
}

#[test]
fn doctor_names_each_flaw_of_the_topics_and_how_to_mend_it() {
    let scene = Scene::new(1);
    scene.kafka.create(
        &scene.dlq(),
        1,
        &[("retention.ms", "86400000"), ("max.message.bytes", "1000")],
    );
    scene.kafka.create(&scene.tier("1h"), 1, &[("retention.ms", "60000")]);
    scene.kafka.create(&scene.tier("5s"), 1, &[("cleanup.policy", "compact")]);
    let topics = format!("{0},{0}x", scene.name);
    operator(&scene, &[("retry_topics", "5s,1h"), ("topics", &topics)])
        .run(3, "doctor")
        .says(&["error", "x does not exist; did you mean"])
        .says(&["error", &scene.tier("5s"), "compacted"])
        .says(&["to mend: set its cleanup.policy to delete"])
        .says(&["error", &scene.tier("1h"), "forgets records after 1m"])
        .says(&["warning", &scene.tier("1h"), "has no room"])
        .says(&["warning", &scene.dlq(), "deletes dead letters after 1d"])
        .says(&["warning", &scene.dlq(), "takes records of 1000 bytes"]);

    scene.fill(1, 5, "ok");
    scene.kafka.commit(&scene.name, &scene.name, 0, 1, "");
    scene.kafka.expire(&scene.name, 0, 4);
    let warned = operator(&scene, &[]);
    warned
        .run(0, "doctor")
        .says(&["warning", "deleted offsets 1 to 3"])
        .says(&["ok", "will be drained"]);
    for finding in warned.json(3, "doctor --strict")["findings"].as_array().unwrap() {
        assert_eq!(finding["mend"].is_string(), finding["result"] != "ok", "{finding}");
    }
    operator(&scene, &[("share", "true"), ("fetcher", "auto")])
        .run(3, "doctor")
        .says(&["error", "exists as a consumer group"]);
    operator(&scene, &[("HANDLER", "stateless")])
        .run(3, "doctor")
        .says(&["error", "no state of type"]);
}

#[test]
fn commands_give_up_on_brokers_that_cannot_be_reached() {
    let address = format!("127.0.0.1:{}", free_port());
    let scene = Scene::on(&address, 0);
    let operator = operator(&scene, &[]);
    let commands = [(3, "doctor"), (1, "lag"), (1, "dlq replay main")];
    for (status, command) in commands.map(|(status, line)| (status, operator.start(line))) {
        command.finish(status).says(&["error", "cannot reach Kafka at", &address]);
    }
}
