//! Retry topics: their creation, their headers, and who sees them.

use dekaf::{Disposition, Failure, Stage, State};
use dekaf_servers::Message;
use dekaf_tests::eventually;
use dekaf_tests::journal::{Journal, now};
use dekaf_tests::scene::{Running, Scene};

use crate::SERVICE;

#[test]
fn two_groups_on_one_topic_never_see_each_others_retries() {
    let scene = Scene::new(1);
    scene.send(0, ["fail 1"]);
    let other_group = format!("{}-other", scene.name);
    let services = [&scene.name, &other_group]
        .map(|group| scene.start(&[("group", group), ("retry_topics", "200ms")]));
    eventually!(services.iter().all(|service| service.status().counts.accepted == 1));
    services.into_iter().for_each(|service| service.stop());

    assert_eq!((scene.journal.count("fail"), scene.journal.count("accept")), (2, 2));
    for group in [&scene.name, &other_group] {
        let copies = scene.kafka.read(&format!("{}-{group}-retry-200ms", scene.name));
        assert_eq!((copies.len(), copies[0].header("retry.source.group")), (1, &**group));
    }
    assert_eq!(scene.kafka.setting(&scene.tier("200ms"), "retention.ms"), "604800200");
}

#[test]
fn ten_hops_pile_up_no_headers() {
    let scene = Scene::new(1);
    scene.kafka.send(&scene.name, [Message::to(0, "fail").with("trace", "t")]);
    let service = scene.start(&[("retry_topics", &["10ms"; 10].join(",")), ("dlq", "true")]);
    eventually!(service.status().counts.dead_letters == 1);

    let copies = scene.kafka.read(&scene.tier("10ms"));
    let (first, tenth) = (&copies[0], &copies[9]);
    assert_eq!((copies.len(), tenth.header("retry.failure.count")), (10, "10"));
    // Only the counters differ in length, by their second digit.
    let shape = |copy: &Message| -> Vec<_> {
        let counts = |name: &str| ["retry.failure.count", "retry.tier"].contains(&name);
        copy.headers
            .iter()
            .map(|(name, value)| {
                (name.clone(), value.as_ref().filter(|_| !counts(name)).map(Vec::len))
            })
            .collect()
    };
    assert_eq!(shape(first), shape(tenth));

    let dead = scene.kafka.read(&scene.dlq()).remove(0);
    assert_eq!(
        [dead.header("trace"), dead.header("dlq.failure.count"), dead.header("dlq.source.topic")],
        ["t", "11", &scene.name]
    );
    assert!(dead.headers.iter().all(|(name, _)| !name.starts_with("retry.")));
}

#[test]
fn retry_headers_on_a_source_topic_delay_skip_and_redirect_nothing() {
    let scene = Scene::new(1);
    let forged = Message::to(0, "fail 1")
        .with("retry.due.timestamp.ms", i64::MAX.to_string())
        .with("retry.failure.count", "99")
        .with("retry.source.topic", "elsewhere")
        .with("retry.source.offset", "77")
        .with("retry.tier", "9");
    scene.kafka.send(&scene.name, [forged]);
    let service = scene.start(&[("retry_topics", "100ms"), ("dlq", "true")]);
    eventually!(service.status().counts.accepted == 1);
    let calls: Vec<_> = scene
        .journal
        .all("begin")
        .into_iter()
        .map(|line| (line.topic, line.place, line.attempt))
        .collect();
    assert_eq!(calls, [1, 2].map(|attempt| (scene.name.clone(), (0, 0), attempt)));
}

#[test]
fn garbled_copies_in_a_tier_are_handled_and_a_foreign_one_is_held_alone() {
    let scene = Scene::new(1);
    let service = scene.start(&[("retry_topics", "1s"), ("dlq", "true")]).ready();
    let names = [
        "due.timestamp.ms",
        "failure.count",
        "tier",
        "source.partition",
        "source.offset",
        "source.timestamp.ms",
    ];
    let garbled = |value: &[u8]| {
        names
            .iter()
            .fold(Message::to(0, "fail"), |copy, name| copy.with(&format!("retry.{name}"), value))
    };
    let values: [&[u8]; 6] =
        [b"", b"\xff", b"-1", b"4294967295", b"9223372036854775807", b"-9223372036854775808"];
    let foreign = Message::to(0, "ok").with("retry.source.group", "strangers");
    scene.kafka.send(&scene.tier("1s"), [foreign].into_iter().chain(values.map(garbled)));

    eventually!(service.status().counts.dead_letters == 6);
    assert!(
        scene.logged(&["is held", "group strangers", "same name"]) && service.status().degraded
    );
    service.stop();
    assert_eq!((scene.journal.count("accept"), scene.kafka.read(&scene.dlq()).len()), (0, 6));
    assert_eq!(scene.kafka.committed(&scene.name, &scene.tier("1s"))[&0].0, 0);
}

#[test]
fn a_tier_that_a_deploy_removed_is_drained() {
    let scene = Scene::new(1);
    scene.send(0, ["fail 1", "fail"]);
    let mut before = scene.spawn(SERVICE, &[("retry_topics", "8s")]);
    eventually!(scene.committed() == [2]);
    before.terminate();

    let after = scene.start(&[("dlq", "true")]);
    eventually!(after.status().counts.dead_letters == 1);
    assert_eq!(scene.journal.all("accept")[0].attempt, 2);
    assert!(now() > scene.journal.all("fail")[0].micros + 8_000_000);
}

#[test]
fn a_long_wait_holds_up_neither_the_source_nor_a_shorter_tier() {
    let scene = Scene::new(1);
    scene.fill(1, 3_000, "fail");
    scene.send(0, ["fail 1", "ok"]);
    let service =
        scene.start(&[("retry_topics", "50ms,1h"), ("prefetch", "400"), ("concurrency", "1")]);
    eventually!(120, scene.journal.count("accept") == 2);
    eventually!(service.status().counts.retried == 6_001);
    service.stop();
    assert_eq!(scene.journal.count("fail"), 6_001);
    assert!(
        scene
            .kafka
            .committed(&scene.name, &scene.tier("1h"))
            .values()
            .all(|(offset, _)| *offset == 0)
    );
}

#[test]
fn a_tier_that_refuses_writes_loses_nothing() {
    let scene = Scene::new(1);
    scene.kafka.create(&scene.tier("100ms"), 1, &[("max.message.bytes", "100")]);
    scene.send(0, ["ok", "fail 1", "ok"]);
    let service = scene.start(&[("retry_topics", "100ms")]);
    eventually!(scene.logged(&["[0]@1 stays uncommitted", "refused it"]));
    service.stop();
    assert_eq!(scene.committed(), [1]);

    scene.kafka.configure(&scene.tier("100ms"), "max.message.bytes", "2000000");
    let _service = scene.start(&[("retry_topics", "100ms")]);
    eventually!(scene.journal.accepted().len() == 3);
    assert_eq!(scene.journal.count("accept"), 3);
}

#[dekaf::handler]
async fn fails() -> Result<(), &'static str> {
    Err("no")
}

#[test]
fn hooks_are_told_of_a_refused_write_and_may_stop_the_service() {
    async fn told(failure: Failure, journal: State<Journal>) {
        let refusal = failure.routing_error().map(ToString::to_string).unwrap_or_default();
        if failure.stage() == Stage::RetryTopic && refusal.contains("too large") {
            journal.write("refused", failure.record());
        }
    }
    async fn stop_at_a_refusal(failure: Failure) -> Disposition {
        if failure.routing_error().is_some() { Disposition::Stop } else { Disposition::Discard }
    }
    let scene = Scene::new(1);
    scene.kafka.create(&scene.tier("1s"), 1, &[("max.message.bytes", "100")]);
    scene.send(0, ["any"]);
    let options = scene
        .options(&[("retry_topics", "1s")])
        .on_routing_error(told)
        .on_failure(stop_at_a_refusal);
    let error = Running::start(scene.run::<fails>(options)).error();
    assert!(error.contains("its copy could not be written"), "{error}");
    assert_eq!(scene.journal.count("refused"), 1);
    assert!(scene.committed()[0] <= 0);
}

#[test]
fn a_tier_that_forgets_before_its_delay_fails_start_up() {
    let scene = Scene::new(1);
    scene.kafka.create(&scene.tier("2h"), 1, &[("retention.ms", "3600000")]);
    let error = scene.start(&[("retry_topics", "2h")]).error();
    assert!(error.contains(&format!("{} forgets records after 1h", scene.tier("2h"))), "{error}");
}
