//! The command line, run as a process.

mod doctor;
mod foreign;
mod interruptions;
mod letters;
mod list;
mod million;
mod offsets;
mod replay;

use dekaf_servers::Message;
use dekaf_tests::command::Operator;
use dekaf_tests::scene::Scene;

/// For a consumer with dead letters.
fn operator(scene: &Scene, settings: &[(&str, &str)]) -> Operator {
    Operator::new(crate::SERVICE, scene, &[&[("dlq", "true")], settings].concat())
}

/// A scene whose dead-letter topic exists, with these partitions.
fn scene_with_dlq(partitions: i32) -> Scene {
    let scene = Scene::new(1);
    scene.kafka.create(&scene.dlq(), partitions, &[]);
    scene
}

/// A dead letter in partition 0, as dekaf writes it for a record of `topic` that `group` failed on.
fn letter_of(topic: &str, group: &str, (partition, offset): (i32, i64), value: &str) -> Message {
    Message::to(0, value)
        .with("dlq.source.topic", topic)
        .with("dlq.source.partition", partition.to_string())
        .with("dlq.source.offset", offset.to_string())
        .with("dlq.source.timestamp.ms", "1798900000000")
        .with("dlq.source.group", group)
        .with("dlq.failure.count", "1")
        .with("dlq.error.type", "handler")
}

/// One of the scene's own, from partition 0.
fn letter(scene: &Scene, offset: i64, value: &str) -> Message {
    letter_of(&scene.name, &scene.name, (0, offset), value)
}

fn keyed(key: impl AsRef<[u8]>, message: Message) -> Message {
    Message { key: Some(key.as_ref().into()), ..message }
}

/// The source offsets that the handler has accepted, in order and with repeats.
fn accepted(scene: &Scene) -> Vec<i64> {
    scene.journal.all("accept").iter().map(|line| line.place.1).collect()
}
