//! Replays that are signalled, killed, suspended, or run side by side.

use dekaf_tests::command::Operator;
use dekaf_tests::eventually;
use dekaf_tests::scene::Scene;

use super::{accepted, letter, operator, scene_with_dlq};

const REPLAY: &str = "dlq replay main --json";

/// Ten quick dead letters, one that `blocks`, and ten more.
fn stage(blocks: &str, settings: &[(&str, &str)]) -> (Scene, Operator) {
    let scene = scene_with_dlq(1);
    scene.shut_gate(true);
    scene.kafka.send(
        &scene.dlq(),
        (0..21).map(|at| letter(&scene, at, if at == 10 { blocks } else { "ok" })),
    );
    // A `gated` record is then tried until the gate opens.
    let patient = [("retry.attempts", "100000"), ("retry.delay", "50ms")];
    let operator = operator(&scene, &[&patient, settings].concat());
    (scene, operator)
}

fn replayed(operator: &Operator) -> u64 {
    operator.json(0, "dlq list main")["replayed"].as_u64().unwrap()
}

#[test]
fn a_signal_ends_a_replay_and_the_next_goes_on_from_there() {
    let (scene, operator) = stage("gated", &[]);
    let first = operator.start(REPLAY);
    eventually!(scene.journal.count("fail") > 0);
    first.process.signal("INT");
    let report = first.finish(130).json();
    assert!(
        report["accepted"] == 10 && report["failed"] == 0 && report["complete"] == false,
        "{report}"
    );

    scene.shut_gate(false);
    operator.run(0, REPLAY);
    assert_eq!(accepted(&scene), Vec::from_iter(0..21));
}

#[test]
fn a_call_that_outlasts_the_shutdown_is_cancelled_and_its_dead_letter_remains() {
    let (scene, operator) = stage("heed", &[("shutdown.timeout", "100ms")]);
    let replay = operator.start(REPLAY);
    eventually!(scene.journal.count("begin") == 11);
    replay.process.signal("TERM");
    replay.finish(130);
    assert_eq!((scene.journal.count("cancel"), replayed(&operator)), (1, 10));
}

#[test]
fn a_replay_that_is_killed_keeps_what_it_saved_and_frees_its_lock() {
    let (scene, operator) = stage("gated", &[("kafka.session.timeout.ms", "6000")]);
    let first = operator.start(REPLAY);
    eventually!(replayed(&operator) == 10);
    first.process.signal("KILL");
    first.finish(-1);

    scene.shut_gate(false);
    assert_eq!(operator.run(0, REPLAY).json()["replayed_earlier"], 10);
    assert_eq!(accepted(&scene), Vec::from_iter(0..21));
}

fn the_second_replay_waits(settings: &[(&str, &str)]) {
    let (scene, operator) = stage("gated", settings);
    let first = operator.start(REPLAY);
    eventually!(scene.journal.count("fail") > 0);
    let second = operator.start(REPLAY);
    eventually!(second.process.log().contains("waiting for another replay"));
    // It comes after the end that either saw.
    scene.kafka.send(&scene.dlq(), [letter(&scene, 21, "ok")]);
    assert!(scene.journal.lines().iter().all(|line| line.process == first.process.id()));

    scene.shut_gate(false);
    assert_eq!(first.finish(0).json()["accepted"], 21);
    assert_eq!(second.finish(0).json()["replayed_earlier"], 21);
    assert_eq!(accepted(&scene), Vec::from_iter(0..21));
    assert_eq!(operator.json(0, "dlq list main")["remaining"], 1);
}

#[test]
fn two_replays_take_turns_and_stop_at_the_end_that_they_saw() {
    the_second_replay_waits(&[
        ("kafka.group.instance.id", "pod"),
        ("kafka.partition.assignment.strategy", "range"),
    ]);
}

#[test]
fn two_replays_take_turns_under_the_next_generation_protocol() {
    the_second_replay_waits(&[("kafka.group.protocol", "consumer")]);
}

#[test]
fn a_replay_that_has_lost_its_lock_stops() {
    let (scene, operator) =
        stage("heed", &[("kafka.session.timeout.ms", "6000"), ("shutdown.timeout", "100ms")]);
    let first = operator.start(REPLAY);
    eventually!(replayed(&operator) == 10);
    first.process.signal("STOP");
    let second = operator.run(0, &format!("{REPLAY} --at {}:0:20", scene.name));
    assert_eq!(second.json()["accepted"], 1);

    first.process.signal("CONT");
    first.finish(1).says(&["took the lock from this replay"]);
    assert_eq!((scene.journal.count("accept"), replayed(&operator)), (11, 11));
}
