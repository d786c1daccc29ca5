//! Tests that kill their broker or look at the clock, one at a time on a broker of their own.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use dekaf_servers::Kafka;
use dekaf_tests::eventually;
use dekaf_tests::journal::Line;
use dekaf_tests::scene::Scene;

const SERVICE: &str = env!("CARGO_BIN_EXE_service");

fn kafka() -> MutexGuard<'static, Kafka> {
    static KAFKA: LazyLock<Mutex<Kafka>> = LazyLock::new(|| Mutex::new(Kafka::start(1)));
    KAFKA.lock().unwrap_or_else(PoisonError::into_inner)
}

#[test]
fn a_broker_restart_is_survived() {
    let mut kafka = kafka();
    let scene = Scene::on(&kafka.address(), 2);
    scene.fill(2, 500, "sleep 5");
    scene.send(0, ["fail"]);
    let mut service = scene.spawn(SERVICE, &[("dlq", "true")]);
    eventually!(scene.journal.count("accept") > 100);
    kafka.kill(0);
    eventually!(service.log().contains(&format!("cannot reach Kafka at {}", kafka.address())));
    eventually!(scene.journal.count("fail") == 1);
    kafka.revive(0);
    kafka.await_brokers();

    scene.fill(2, 100, "ok");
    eventually!(120, scene.committed() == [601, 600]);
    assert_eq!(scene.journal.accepted().len(), 1_200);
    assert!(!scene.kafka.read(&scene.dlq()).is_empty());
    service.terminate();
}

#[test]
fn a_member_that_has_lost_its_group_is_not_ready_until_it_is_back() {
    let mut kafka = kafka();
    let scene = Scene::on(&kafka.address(), 1);
    let session = [("kafka.session.timeout.ms", "6000"), ("kafka.heartbeat.interval.ms", "500")];
    let service = scene.start(&session).ready();
    kafka.kill(0);
    eventually!(!service.0.status().is_ready());
    std::thread::sleep(Duration::from_secs(3));
    let was_ready = service.0.status().is_ready();
    kafka.revive(0);
    kafka.await_brokers();
    assert!(!was_ready);
    service.ready();
}

#[test]
fn with_the_broker_gone_a_shutdown_keeps_its_bound() {
    let mut kafka = kafka();
    let scene = Scene::on(&kafka.address(), 1);
    scene.fill(1, 200, "sleep 10");
    scene.send(0, ["fail"]);
    let mut services = ["classic", "consumer"].map(|protocol| {
        let group = format!("{}-{protocol}", scene.name);
        scene.spawn(
            SERVICE,
            &[
                ("group", &group),
                ("kafka.group.protocol", protocol),
                ("dlq", "true"),
                ("shutdown.timeout", "2s"),
            ],
        )
    });
    eventually!(services.iter().all(|service| {
        scene.journal.all("accept").iter().any(|line| line.process == service.id())
    }));
    kafka.kill(0);
    eventually!(scene.journal.count("fail") == 2);
    let took = std::thread::scope(|scope| {
        services
            .each_mut()
            .map(|service| scope.spawn(|| service.terminate()))
            .map(|thread| thread.join())
    });
    kafka.revive(0);
    kafka.await_brokers();
    for took in took {
        assert!(took.unwrap() < Duration::from_secs(10));
    }
}

/// How long after its due time each retry began, in milliseconds.
fn lateness(scene: &Scene, tier: &str) -> Vec<i64> {
    let begun: Vec<Line> =
        scene.journal.all("begin").into_iter().filter(|line| line.attempt == 2).collect();
    let late = |copy: &dekaf_servers::Message| {
        let number = |name| copy.header(name).parse::<i64>().unwrap();
        let place = (number("retry.source.partition") as i32, number("retry.source.offset"));
        let failed =
            scene.journal.all("fail").into_iter().find(|line| line.place == place).unwrap();
        assert!(
            number("retry.due.timestamp.ms") * 1_000
                >= failed.micros as i64 + number("retry.delay.ms") * 1_000
        );
        begun.iter().find(|line| line.place == place).unwrap().micros as i64 / 1_000
            - number("retry.due.timestamp.ms")
    };
    scene.kafka.read(&scene.tier(tier)).iter().map(late).collect()
}

#[test]
fn a_retry_is_never_early_and_on_an_idle_service_hardly_late() {
    let kafka = kafka();
    let scene = Scene::on(&kafka.address(), 3);
    let _service = scene.start(&[("retry_topics", "2s")]).ready();
    for at in 0..30 {
        scene.send(at % 3, ["fail 1"]);
    }
    eventually!(scene.journal.count("accept") == 30);
    let lateness = lateness(&scene, "2s");
    println!("ms after the due time: {lateness:?}");
    assert!(lateness.len() == 30 && lateness.iter().all(|late| (0..=250).contains(late)));
}

#[test]
fn a_restart_and_a_rebalance_during_the_wait_keep_the_due_time() {
    let kafka = kafka();
    let scene = Scene::on(&kafka.address(), 4);
    scene.fill(4, 10, "fail 1");
    let settings = [("retry_topics", "12s"), ("kafka.heartbeat.interval.ms", "300")];
    let mut first = scene.spawn(SERVICE, &settings);
    eventually!(scene.committed() == [10; 4]);
    first.terminate();
    let second = scene.spawn(SERVICE, &settings);
    eventually!(second.log().contains("assigned"));
    let third = scene.spawn(SERVICE, &settings);
    eventually!(third.log().contains("assigned"));
    assert_eq!(scene.journal.count("accept"), 0, "the wait was over before the rebalance");

    eventually!(scene.journal.count("accept") == 40);
    let lateness = lateness(&scene, "12s");
    println!("ms after the due time: {lateness:?}");
    assert!(lateness.len() == 40 && lateness.iter().all(|late| (0..=250).contains(late)));
}
