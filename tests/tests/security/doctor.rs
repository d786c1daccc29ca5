//! `doctor` against ACLs: it names each missing right, and those that it names are enough.

use std::collections::BTreeSet;
use std::sync::Once;
use std::time::SystemTime;

use dekaf_servers::Message;
use dekaf_tests::command::Operator;
use dekaf_tests::eventually;
use dekaf_tests::scene::Scene;

use crate::broker::BROKER;
use crate::tokens;

const SERVICE: &str = env!("CARGO_BIN_EXE_service");
const USER: &str = "patient";
const PASSWORD: &str = "sesame-patient";

/// A scene in whose topics and groups the user may do nothing.
fn shut_scene() -> Scene {
    static ACCOUNT: Once = Once::new();
    ACCOUNT.call_once(|| {
        BROKER.java.add_account("SCRAM-SHA-256", USER, PASSWORD);
        // The broker allows whatever has no ACL, so the other tests must keep the cluster.
        BROKER.java.add_rule("allow * all cluster literal kafka-cluster");
        BROKER.java.add_rule(&format!("deny {USER} all cluster literal kafka-cluster"));
    });
    let scene = BROKER.scene();
    for resource in ["topic", "group"] {
        BROKER.java.add_rule(&format!("allow nobody read {resource} prefixed {}", scene.name));
    }
    scene
}

fn login<'a>(
    brokers: &'a str,
    password: &'a str,
    own: &[(&'a str, &'a str)],
) -> Vec<(&'a str, &'a str)> {
    let login = [
        ("brokers", brokers),
        ("kafka.security.protocol", "sasl_plaintext"),
        ("kafka.sasl.mechanism", "SCRAM-SHA-256"),
        ("kafka.sasl.username", USER),
        ("kafka.sasl.password", password),
    ];
    [&login, own].concat()
}

/// Checks the rights that `doctor` misses, each as `error Read topic @`, where `@` is the scene's name.
#[track_caller]
fn assert_misses(scene: &Scene, operator: &Operator, expected: &[&str]) {
    let status = if expected.iter().any(|right| right.starts_with("error")) { 3 } else { 0 };
    let report = operator.json(status, "doctor");
    let troubles =
        report["findings"].as_array().unwrap().iter().filter(|one| one["result"] != "ok");
    let right = |finding: &serde_json::Value| {
        let field =
            |name| finding["missing_right"][name].as_str().unwrap_or_else(|| panic!("{finding}"));
        let [operation, resource, name] = ["operation", "resource", "name"].map(field);
        let command = format!("--operation {operation} --{resource} '{name}'");
        assert!(finding["mend"].as_str().unwrap().ends_with(&command), "{finding}");
        format!(
            "{} {operation} {resource} {}",
            finding["result"].as_str().unwrap(),
            name.replace(&scene.name, "@")
        )
    };
    let missing: BTreeSet<_> = troubles.map(right).collect();
    assert_eq!(missing, expected.iter().map(|right| right.to_string()).collect());
}

fn grant(scene: &Scene, rights: &[&str]) {
    for right in rights {
        let [_, operation, resource, name] = right.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{right}")
        };
        let (operation, name) =
            (operation.replace("Configs", "_configs"), name.replace('@', &scene.name));
        BROKER.java.add_rule(&format!("allow {USER} {operation} {resource} literal {name}"));
    }
}

#[test]
fn doctor_names_each_missing_right_and_those_are_enough() {
    let to_run = [
        "error Read group @",
        "error Read topic @",
        "error Read topic @-@-retry-1ms",
        "error Write topic @-@-retry-1ms",
        "error Create topic @-@-retry-1ms",
        "error Create topic @.DLQ",
        "error Write topic @.DLQ",
    ];
    let to_check = [
        "warning DescribeConfigs topic @",
        "warning DescribeConfigs topic @-@-retry-1ms",
        "warning DescribeConfigs topic @.DLQ",
    ];
    let to_replay = [
        "note Read topic @.DLQ",
        "note Read topic @.DLQ.dekaf-replayed",
        "note Create topic @.DLQ.dekaf-replayed",
        "note Write topic @.DLQ.dekaf-replayed",
        "note Read group @.dekaf-replay",
    ];
    let (scene, brokers) = (shut_scene(), BROKER.kafka.listener("SASL"));
    let settings = login(&brokers, PASSWORD, &[("retry_topics", "1ms"), ("dlq", "true")]);
    let operator = Operator::new(SERVICE, &scene, &settings);
    assert_misses(&scene, &operator, &[&to_run[..], &to_check, &to_replay].concat());
    operator.run(1, "lag").says(&["no access to topic"]);

    // Describing a topic is not enough to write to it.
    grant(&scene, &[&to_run[1..6], &["- Describe topic @.DLQ", "- Describe group @"]].concat());
    assert_misses(
        &scene,
        &operator,
        &[&[to_run[0], to_run[6]][..], &to_check, &to_replay].concat(),
    );
    grant(&scene, &[to_run[0], to_run[6]]);
    scene.shut_gate(true);
    scene.send(0, ["ok", "gated"]);
    let mut service = scene.spawn(SERVICE, &settings);
    eventually!(scene.committed() == [2] && scene.kafka.read(&scene.dlq()).len() == 1);
    service.terminate();
    assert_misses(&scene, &operator, &[&to_check[..], &to_replay].concat());
    operator.run(0, "offsets reset main --to latest --execute");

    // Without any one of its rights a replay calls no handler.
    scene.shut_gate(false);
    grant(&scene, &to_replay[..3]);
    operator.run(1, "dlq replay main").says(&["dekaf-replay`", "authorization"]);
    grant(&scene, &to_replay[4..]);
    operator.run(1, "dlq replay main").says(&["cannot save what is replayed", "authorization"]);
    assert_eq!(scene.journal.count("accept"), 1);
    grant(&scene, &to_replay[3..4]);
    operator.run(0, "dlq replay main").says(&["1 accepted"]);
    grant(&scene, &to_check);
    assert_misses(&scene, &operator, &[]);
}

#[test]
fn doctor_names_the_rights_of_a_share_consumer_and_does_not_configure_its_group() {
    let (scene, brokers) = (shut_scene(), BROKER.kafka.listener("SASL"));
    let operator = Operator::new(
        SERVICE,
        &scene,
        &login(&brokers, PASSWORD, &[("share", "true"), ("fetcher", "auto")]),
    );
    BROKER.java.add_rule(&format!("allow {USER} all topic prefixed {}", scene.name));
    grant(&scene, &["- Read group @.dekaf-replay"]);
    let rights =
        ["error Read group @", "error DescribeConfigs group @", "error AlterConfigs group @"];
    assert_misses(&scene, &operator, &rights);
    grant(&scene, &rights[..2]);
    assert_misses(&scene, &operator, &rights[2..]);
    grant(&scene, &rights[2..]);
    assert_misses(&scene, &operator, &[]);

    // Had it set the group's settings, this right would no longer be needed.
    BROKER.java.add_rule(&format!("deny {USER} alter_configs group literal {}", scene.name));
    assert_misses(&scene, &operator, &rights[2..]);
}

#[test]
fn a_replay_that_can_no_longer_save_says_so_and_hides_nothing() {
    let (scene, brokers) = (shut_scene(), BROKER.kafka.listener("SASL"));
    for resource in ["topic", "group"] {
        BROKER.java.add_rule(&format!("allow {USER} all {resource} prefixed {}", scene.name));
    }
    scene.kafka.create(&scene.dlq(), 1, &[]);
    scene.kafka.send(&scene.dlq(), [Message::to(0, "gated")]);
    scene.shut_gate(true);
    let patient = [("dlq", "true"), ("retry.attempts", "100000"), ("retry.delay", "50ms")];
    let operator = Operator::new(SERVICE, &scene, &login(&brokers, PASSWORD, &patient));
    let replay = operator.start("dlq replay main --unowned");
    eventually!(scene.journal.count("fail") > 0);
    BROKER.java.add_rule(&format!("deny {USER} write topic prefixed {}", scene.name));
    scene.shut_gate(false);
    replay.finish(1).says(&["1 accepted"]).says(&["the next replay may repeat some of it"]);
    assert_eq!(operator.json(0, "dlq list main --unowned")["remaining"], 1);
}

#[test]
fn doctor_names_refused_credentials_and_not_the_password() {
    let (scene, brokers) = (BROKER.scene(), BROKER.kafka.listener("SASL"));
    let ran = Operator::new(SERVICE, &scene, &login(&brokers, "hunter2", &[])).run(3, "doctor");
    assert!(
        !format!("{:?}", ran.says(&["error", "credentials", "refused the connection"]))
            .contains("hunter2")
    );
}

#[test]
fn commands_log_in_with_the_programs_tokens() {
    let (scene, brokers) = (BROKER.scene(), BROKER.kafka.listener("SASL"));
    let token = tokens::expiring_at(SystemTime::now() + tokens::HOUR);
    let settings = [
        ("brokers", &*brokers),
        ("kafka.security.protocol", "sasl_plaintext"),
        ("kafka.sasl.mechanism", "OAUTHBEARER"),
        ("TOKEN", &token),
    ];
    let ran = Operator::new(SERVICE, &scene, &settings).run(0, "doctor --strict");
    assert!(!format!("{:?}", ran.says(&["every right that it needs"])).contains(&token));
}

#[test]
fn a_pipeline_needs_its_reply_topic_and_its_transactional_ids() {
    let (scene, brokers) = (shut_scene(), BROKER.kafka.listener("SASL"));
    let (out, ids) = (scene.out(), format!("transactional_id prefixed {}-dekaf-", scene.name));
    scene.kafka.create(&out, 1, &[]);
    BROKER.java.add_rule(&format!("allow nobody write {ids}"));
    grant(&scene, &["- Read group @", "- Read topic @"]);
    let own = [("transactional", "true"), ("reply_to", &out), ("HANDLER", "forward")];
    let settings = login(&brokers, PASSWORD, &own);
    let operator = Operator::new(SERVICE, &scene, &settings);
    let missing = ["error Write topic @.out", "error Write transactional-id @-dekaf-"];
    assert_misses(&scene, &operator, &missing);
    let mut refused = scene.spawn(SERVICE, &settings);
    assert!(!refused.wait().success() && refused.log().contains("it cannot make transactions"));

    grant(&scene, &missing[..1]);
    BROKER.java.add_rule(&format!("allow {USER} write {ids}"));
    assert_misses(&scene, &operator, &[]);
    scene.send(0, ["ok"]);
    let mut service = scene.spawn(SERVICE, &settings);
    eventually!(scene.committed() == [1] && scene.forwarded() == ["0 0"]);
    service.terminate();
}
