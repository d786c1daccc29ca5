//! The breaker through an outage and through bad records.

use std::time::Duration;

use dekaf_servers::Message;
use dekaf_tests::eventually;
use dekaf_tests::scene::Scene;

#[test]
fn a_60_second_outage_dead_letters_at_most_the_records_that_opened_it() {
    let scene = Scene::new(4);
    let keyed =
        |at: i32| Message { key: Some(at.to_string().into()), ..Message::to(at % 4, "gated") };
    scene.kafka.send(&scene.name, (0..2_000).map(keyed));
    scene.shut_gate(true);
    let service = scene.start(&[
        ("breaker.failures", "5"),
        ("breaker.cooldown", "2s"),
        ("order", "key"),
        ("dlq", "true"),
    ]);
    eventually!(scene.logged(&["the breaker opened"]));
    std::thread::sleep(Duration::from_secs(60));
    assert!(service.status().degraded);
    // The calls that were running as it opened, and then one for each cooldown.
    assert!(scene.journal.count("fail") <= 5 + 64 + 35);

    scene.shut_gate(false);
    eventually!(scene.committed() == [500; 4]);
    let dead = scene.kafka.read(&scene.dlq()).len();
    assert!(dead <= 5 && dead + scene.journal.count("accept") == 2_000, "{dead} dead letters");
    assert!(!service.status().degraded);
}

#[test]
fn probes_try_other_records_so_bad_ones_cannot_hold_it_open() {
    let scene = Scene::new(2);
    scene.send(0, ["fail"; 8]);
    let service =
        scene.start(&[("breaker.failures", "3"), ("breaker.cooldown", "100ms"), ("dlq", "true")]);
    eventually!(scene.journal.count("fail") > 6);
    assert_eq!(service.status().counts.dead_letters, 3);

    eventually!({
        scene.send(1, ["ok"]);
        service.status().counts.dead_letters == 8
    });
}

#[test]
fn with_no_other_record_to_probe_with_its_patience_ends_the_wait() {
    let scene = Scene::new(1);
    scene.send(0, ["fail", "fail", "fail", "fail", "ok"]);
    let _service = scene.start(&[
        ("breaker.failures", "2"),
        ("breaker.cooldown", "100ms"),
        ("breaker.patience", "1s"),
        ("dlq.max_failures", "2"),
    ]);
    eventually!(scene.committed() == [5]);
    assert_eq!((scene.kafka.read(&scene.dlq()).len(), scene.journal.count("accept")), (4, 1));
}
