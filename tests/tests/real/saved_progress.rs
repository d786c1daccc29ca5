//! Records that finish beyond the commit point, and the metadata that remembers them.

use dekaf_servers::Message;
use dekaf_tests::eventually;
use dekaf_tests::scene::Scene;

const BY_KEY: [(&str, &str); 1] = [("order", "key")];

/// Leaves offsets 3 and 50 of a hundred unfinished behind a shut gate, and gives the metadata.
fn leave_two_behind(scene: &Scene) -> String {
    let record = |at: i32| match at {
        3 | 50 => Message { key: Some("stuck".into()), ..Message::to(0, "gated") },
        _ => Message { key: Some(at.to_string().into()), ..Message::to(0, "ok") },
    };
    scene.kafka.send(&scene.name, (0..100).map(record));
    scene.shut_gate(true);
    let service = scene.start(&BY_KEY);
    eventually!(scene.journal.count("accept") == 98);
    service.stop();
    scene.shut_gate(false);

    assert!(scene.journal.all("begin").iter().all(|line| line.place != (0, 50)), "50 overtook 3");
    let (offset, metadata) = scene.kafka.committed(&scene.name, &scene.name).remove(&0).unwrap();
    assert_eq!(offset, 3);
    metadata
}

fn accepted_by_a_restart(scene: &Scene, settings: &[(&str, &str)]) -> usize {
    let service = scene.start(settings);
    eventually!(scene.committed() == [100]);
    service.status().counts.accepted as usize
}

#[test]
fn a_restart_repeats_nothing_that_finished_whatever_its_order() {
    for order in ["key", "partition"] {
        let scene = Scene::new(1);
        leave_two_behind(&scene);
        assert_eq!(accepted_by_a_restart(&scene, &[("order", order)]), 2);
        assert_eq!(scene.journal.accepted().len(), 100);
    }
}

#[test]
fn a_reset_really_replays_even_if_it_keeps_the_metadata() {
    for (offset, keep) in [(3, false), (2, true), (10, true)] {
        let scene = Scene::new(1);
        let metadata = leave_two_behind(&scene);
        scene.kafka.commit(&scene.name, &scene.name, 0, offset, if keep { &metadata } else { "" });
        assert_eq!(accepted_by_a_restart(&scene, &BY_KEY), 100 - offset as usize);
    }
}

#[test]
fn foreign_and_damaged_metadata_is_ignored() {
    for spoil in [
        |_: &str| "{\"by\": \"another client\"}".to_owned(),
        |ours: &str| ours.replace(" 97 ", " 96 "),
    ] {
        let scene = Scene::new(1);
        let metadata = spoil(&leave_two_behind(&scene));
        scene.kafka.commit(&scene.name, &scene.name, 0, 3, &metadata);
        assert_eq!(accepted_by_a_restart(&scene, &BY_KEY), 97);
    }
}

#[test]
fn a_commit_from_an_earlier_topic_of_the_same_name_skips_nothing() {
    let scene = Scene::new(1);
    let metadata = leave_two_behind(&scene);
    scene.kafka.delete(&scene.name);
    scene.kafka.create(&scene.name, 1, &[]);
    scene.fill(1, 100, "ok");
    scene.kafka.commit(&scene.name, &scene.name, 0, 3, &metadata);
    assert_eq!(accepted_by_a_restart(&scene, &BY_KEY), 100);
}

#[test]
fn the_fullest_metadata_is_taken_by_kafka_and_read_back() {
    let scene = Scene::new(1);
    let record = |at: u32| match at.wrapping_mul(2_654_435_761) % 3 {
        0 => Message { key: Some("stuck".into()), ..Message::to(0, "gated") },
        _ => Message { key: Some(at.to_string().into()), ..Message::to(0, "ok") },
    };
    scene.kafka.send(&scene.name, (0..40_000).map(record));
    scene.shut_gate(true);
    let service = scene.start(&BY_KEY);
    eventually!(
        scene
            .kafka
            .committed(&scene.name, &scene.name)
            .get(&0)
            .is_some_and(|(_, saved)| saved.contains(" 24000 bits "))
    );
    service.stop();
    scene.shut_gate(false);

    let _service = scene.start(&BY_KEY);
    eventually!(scene.committed() == [40_000]);
    assert_eq!(scene.journal.count("accept"), 40_000);
}

#[test]
fn metadata_of_version_1_is_read() {
    for line in
        include_str!("../../fixtures/commits-1.txt").lines().filter(|line| !line.starts_with('#'))
    {
        let [offset, metadata, handled] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let scene = Scene::new(1);
        scene.fill(1, 100, "ok");
        scene.kafka.commit(&scene.name, &scene.name, 0, offset.parse().unwrap(), metadata);
        accepted_by_a_restart(&scene, &[]);
        assert_eq!(
            scene.journal.accepted(),
            handled.split(' ').map(|at| (0, at.parse().unwrap())).collect()
        );
    }
}
