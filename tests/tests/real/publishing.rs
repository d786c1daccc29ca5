//! What handlers publish, when Kafka refuses it or is slow to confirm it.

use std::time::Duration;

use dekaf::idempotency::MemoryStore;
use dekaf::prelude::*;
use dekaf_servers::Java;
use dekaf_tests::eventually;
use dekaf_tests::journal::Journal;
use dekaf_tests::scene::{Running, Scene, block_on};
use dekaf_tests::script::forward;

#[test]
fn an_output_topic_that_is_missing_loses_nothing_and_is_named() {
    let scene = Scene::new(1);
    scene.send(0, ["quiet", "ok", "quiet", "ok"]);
    let start = || Running::start(scene.run::<forward>(scene.options(&[("dlq", "true")])));
    let service = start();
    eventually!(scene.logged(&["[0]@1 stays uncommitted", ".out refused it"]));
    assert_eq!(scene.journal.count("accept"), 4, "the lane did not wait");
    assert!(service.status().degraded);
    service.stop();
    // What came behind it is run again too, so that the order holds.
    assert_eq!(scene.committed(), [1]);
    let _service = start();
    eventually!(scene.journal.count("accept") == 7);

    scene.kafka.create(&scene.out(), 1, &[]);
    eventually!(scene.committed() == [4]);
    assert_eq!(
        (scene.forwarded(), scene.journal.count("begin")),
        (vec!["0 1".into(), "0 3".into()], 7)
    );
    assert!(scene.kafka.read(&scene.dlq()).is_empty());
}

#[test]
fn an_output_that_is_too_large_sends_its_record_to_the_dead_letters() {
    let scene = Scene::new(1);
    scene.kafka.create(&scene.out(), 1, &[("max.message.bytes", "5000")]);
    let _service = Running::start(scene.run::<forward>(scene.options(&[("dlq", "true")])));
    scene.send(0, ["ok".into(), noise(9_000), "ok".into(), "ok".into()]);
    eventually!(scene.committed() == [4]);
    let dead = scene.kafka.read(&scene.dlq());
    assert_eq!((dead.len(), dead[0].header("dlq.error.type")), (1, "publish"));
    assert_eq!(scene.forwarded(), ["0 0", "0 2", "0 3"]);
}

/// Text that no codec can shrink much.
pub(crate) fn noise(bytes: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(bytes).collect()
}

#[test]
fn an_output_that_is_written_late_is_followed_by_the_later_ones_again() {
    let scene = Scene::new(1);
    scene.kafka.create(&scene.out(), 1, &[("max.message.bytes", "5000")]);
    scene.send(0, [noise(9_000), "ok".into()]);
    let _service = Running::start(scene.run::<forward>(scene.options(&[])));
    eventually!(scene.logged(&["[0]@0 stays uncommitted", "max.message.bytes"]));
    scene.kafka.configure(&scene.out(), "max.message.bytes", "50000");
    eventually!(scene.committed() == [2]);
    assert_eq!(scene.forwarded(), ["0 1", "0 0", "0 1"]);
}

#[test]
fn java_reads_every_codec_and_quick_calls_keep_each_keys_order() {
    let java = Java::start(Scene::new(0).kafka.address());
    let settings = [
        ("none", "partition"),
        ("gzip", "key"),
        ("snappy", "key"),
        ("lz4", "key"),
        ("zstd", "key"),
    ];
    for (codec, order) in settings {
        let scene = Scene::new(1);
        scene.kafka.create(&scene.out(), 1, &[]);
        let record = |at: usize| {
            let value = if at.is_multiple_of(997) { "sleep 1" } else { "ok" };
            dekaf_servers::Message {
                key: Some(vec![at as u8 % 7]),
                ..dekaf_servers::Message::to(0, value)
            }
        };
        scene.kafka.send(&scene.name, (0..5_000).map(record));
        let options = scene.options(&[("producer.compression.type", codec), ("order", order)]);
        let _service = Running::start(scene.run::<forward>(options));
        eventually!(scene.committed() == [5_000]);
        let (read, mut last) = (java.read(&scene.out(), "read_committed", 0).0, [-1; 7]);
        assert_eq!(read.len(), 5_000, "{codec}");
        for output in read {
            let offset: i64 = output.header("from")[2..].parse().unwrap();
            assert!(std::mem::replace(&mut last[output.key.unwrap()[0] as usize], offset) < offset);
        }
    }
}

#[test]
fn an_idempotency_key_is_completed_only_after_the_outputs_are_confirmed() {
    let scene = Scene::new(1);
    scene.send(0, ["ok"]);
    let options = scene.options(&[]).idempotent::<MemoryStore, _>(|record| record.to_string());
    let _service = Running::start(scene.run::<forward>(options).state(MemoryStore::new(10)));
    eventually!(scene.logged(&["[0]@0 failed", ".out refused it"]));
    scene.kafka.create(&scene.out(), 1, &[]);
    eventually!(scene.committed() == [1]);
    assert_eq!(scene.forwarded(), ["0 0"]);
}

#[test]
fn a_shutdown_waits_for_what_the_handle_sent_and_keys_land_where_java_puts_them() {
    let scene = Scene::new(1);
    scene.kafka.create(&scene.out(), 7, &[]);
    let service = scene.start(&[("producer.linger.ms", "1500")]).ready();
    // From `Utils.toPositive(Utils.murmur2(key)) % 7` in Kafka 4.4's Java client.
    let places = [
        ("", 2),
        ("a", 5),
        ("order-7", 1),
        ("customer-1234", 6),
        ("grüße", 5),
        ("0123456789abcdef", 6),
    ];
    for (key, _) in places {
        service.0.producer().unwrap().send(Message::tombstone(scene.out()).key(key));
    }
    service.stop();
    let found = scene.kafka.read(&scene.out());
    for (key, partition) in places {
        let record = found.iter().find(|one| one.key.as_deref() == Some(key.as_bytes()));
        assert_eq!(record.unwrap().partition, Some(partition), "{key}");
    }
}

#[dekaf::handler]
async fn echo(word: String, _: State<Journal>) -> Reply<String> {
    Reply::new(word)
}

#[test]
fn instances_share_a_reply_topic_and_a_missing_one_holds_nobody_up() {
    let scene = Scene::new(2);
    scene.kafka.create(&scene.out(), 3, &[]);
    let allowed = format!("{}\\..*", scene.name);
    let settings = [("reply_to.allow", &*allowed), ("dlq", "true")];
    let services = [(); 2].map(|()| Running::start(scene.run::<echo>(scene.options(&settings))));
    let astray =
        dekaf_servers::Message::to(0, "hello").with("reply-to", format!("{}.gone", scene.name));
    scene.kafka.send(&scene.name, [astray]);

    std::thread::scope(|scope| {
        for (at, service) in services.iter().enumerate() {
            let (scene, producer) = (&scene, service.0.producer().unwrap());
            scope.spawn(move || {
                for word in (0..20).map(|number| format!("{at} {number}")) {
                    let (request, topic) =
                        (Message::new(&scene.name, &word).key(&word), scene.out());
                    let reply =
                        block_on(producer.request(request, &topic, Duration::from_secs(60)));
                    assert_eq!(reply.unwrap().record().value(), Some(word.as_bytes()));
                }
            });
        }
    });
    eventually!(scene.committed().iter().sum::<i64>() == 41);
    assert_eq!(scene.kafka.read(&scene.dlq())[0].header("dlq.error.type"), "publish");
}

#[dekaf::handler]
async fn relay(record: Record<'_>, producer: Producer) -> anyhow::Result<()> {
    producer.send(Message::new(format!("{}.out", record.topic()), "relayed")).await?;
    Ok(())
}

#[test]
fn an_awaited_send_that_is_hindered_dead_letters_nothing() {
    let scene = Scene::new(1);
    scene.send(0, ["ok"]);
    let settings = [("dlq", "true"), ("producer.topic.metadata.propagation.max.ms", "100")];
    let service = Running::start(scene.run::<relay>(scene.options(&settings)));
    eventually!(service.status().counts.failures >= 2);
    scene.kafka.create(&scene.out(), 1, &[]);
    eventually!(scene.committed() == [1]);
    assert!(
        scene.kafka.read(&scene.dlq()).is_empty() && !scene.kafka.read(&scene.out()).is_empty()
    );
}
