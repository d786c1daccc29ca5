//! `lag` and `offsets reset`.

use dekaf_servers::Message;
use dekaf_tests::command::column;
use dekaf_tests::eventually;
use dekaf_tests::scene::Scene;
use serde_json::json;

use super::operator;

#[test]
fn lag_counts_what_has_not_finished_in_sources_and_retry_topics() {
    let (scene, settings) = (Scene::new(2), [("retry_topics", "1h"), ("order", "none")]);
    scene.send(0, ["ok", "wait", "ok", "ok"]);
    scene.send(1, ["fail", "ok"]);
    let operator = operator(&scene, &settings);
    assert_eq!(operator.json(0, "lag")["consumers"][0]["lag"], 6);

    scene.shut_gate(true);
    let service = scene.start(&settings);
    eventually!(service.status().counts.accepted == 4 && service.status().counts.retried == 1);
    service.stop();
    scene.send(1, ["ok", "ok"]);
    let lag = &operator.json(0, "lag --max 4")["consumers"][0];
    let partitions = &lag["partitions"];
    assert_eq!(column(partitions, "tier"), json!([null, null, "1h", "1h"]));
    // Two records have finished behind the one that waits.
    assert_eq!(
        [&partitions[0]["committed"], &partitions[0]["end"], &partitions[0]["lag"]],
        [1, 4, 1]
    );
    assert_eq!([&partitions[1]["lag"], &lag["lag"]], [2, 4]);
    operator.run(3, "lag --max 3").says(&[&scene.tier("1h"), "1h"]).says(&["`main` is 4 behind"]);
    super::operator(&scene, &[("topics", "nowhere")])
        .run(3, "lag")
        .says(&["nowhere, which does not exist"]);
}

#[test]
fn a_reset_shows_its_plan_and_acts_only_when_told_to() {
    let scene = Scene::new(2);
    let at = |hour: i64| Message {
        timestamp: Some(1_798_761_600_000 + hour * 3_600_000),
        ..Message::to(0, "ok")
    };
    scene.kafka.configure(&scene.name, "retention.ms", "-1");
    scene.kafka.send(&scene.name, (-20_000..-19_996).map(at));
    scene.send(1, ["ok", "ok"]);
    let operator = operator(&scene, &[]);
    operator
        .run(0, "offsets reset main --to latest")
        .says(&["skips 4"])
        .says(&["Nothing has changed"]);
    assert_eq!(scene.committed(), [-1, -1]);

    for (arguments, expected) in [
        ("latest", [4, 2]),
        ("2024-09-19T17:30:00Z", [2, 0]),
        ("99 --partition 1", [2, 2]),
        ("-1h", [4, 0]),
        ("3", [3, 2]),
    ] {
        let plan = operator.json(0, &format!("offsets reset main --execute --to {arguments}"));
        assert_eq!(
            (scene.committed(), &plan["executed"]),
            (expected.into(), &json!(true)),
            "{arguments}"
        );
    }
    operator.run(1, "offsets reset main --to 0 --partition 2").says(&["has a partition 2"]);
    operator.run(1, "offsets reset main --to 0 --topic other").says(&["has no topic"]);

    let _service = scene.start(&[]);
    eventually!(scene.committed() == [4, 2]);
    assert_eq!(scene.journal.accepted(), [(0, 3)].into());
}

fn refuses_while_live(settings: &[(&str, &str)], refusal: &str) {
    let scene = Scene::new(1);
    scene.fill(1, 3, "ok");
    let operator = operator(&scene, settings);
    let lag = || operator.json(0, "lag")["consumers"][0]["lag"].clone();
    let service = scene.start(settings).ready();
    eventually!(scene.journal.count("accept") == 3 && lag() == 0);
    let ran = operator.run(1, "offsets reset main --to earliest --execute --json");
    assert_eq!((&ran.says(&[refusal]).json()["executed"], lag()), (&json!(false), json!(0)));

    service.stop();
    operator.run(0, "offsets reset main --to 1 --execute").says(&["has been reset"]);
    assert_eq!(lag(), 2);
    let _service = scene.start(settings);
    eventually!(super::accepted(&scene).len() == 5);
}

#[test]
fn a_classic_group_is_reset_only_without_members() {
    refuses_while_live(&[], "has members, so nothing was reset");
}

#[test]
fn a_next_generation_group_is_reset_only_without_members() {
    refuses_while_live(
        &[("kafka.group.protocol", "consumer")],
        "has members, so nothing was reset",
    );
}

#[test]
fn a_share_group_is_reset_only_without_members() {
    refuses_while_live(
        &[("share", "true"), ("fetcher", "auto")],
        "has members, so nothing was reset",
    );
}

#[test]
fn where_only_librdkafka_can_connect_the_broker_refuses_the_reset() {
    let settings = [("kafka.internal.termination.signal", "0"), ("fetcher", "librdkafka")];
    refuses_while_live(&settings, "as it does while a group has members");
}
