//! What reaches the dead-letter topic, and what happens when nothing can.

use dekaf::prelude::*;
use dekaf_servers::Message;
use dekaf_tests::eventually;
use dekaf_tests::scene::{Running, Scene};

#[dekaf::handler]
async fn reject_all() -> Ack {
    Ack::dead_letter("no")
}

fn dead_letter_all(scene: &Scene, count: usize) -> Vec<Message> {
    let service = Running::start(scene.run::<reject_all>(scene.options(&[("dlq", "true")])));
    eventually!(service.status().counts.dead_letters == count as u64);
    service.stop();
    scene.kafka.read(&scene.dlq())
}

#[test]
fn a_dead_letter_is_the_original_byte_for_byte() {
    let scene = Scene::new(1);
    let written = (dekaf_tests::journal::now() / 1_000) as i64 - 60_000;
    let contents = [None, Some(vec![]), Some(vec![0, 0xff, b'\n'])];
    let headers =
        [("a", Some(vec![1])), ("null", None), ("a", Some(vec![])), ("", Some(vec![0xc3, 0x28]))];
    let headers = headers.map(|(name, value)| (name.to_owned(), value)).to_vec();
    let pairs = contents
        .iter()
        .flat_map(|key| contents.iter().map(move |value| (key.clone(), value.clone())));
    let originals: Vec<_> = pairs
        .map(|(key, value)| Message {
            key,
            value,
            headers: headers.clone(),
            timestamp: Some(written),
            ..Message::to(0, "")
        })
        .collect();
    scene.kafka.send(&scene.name, originals.clone());

    let dead = dead_letter_all(&scene, 9);
    assert_eq!(dead.len(), 9);
    for (offset, (original, dead)) in originals.iter().zip(&dead).enumerate() {
        assert_eq!(
            (&dead.key, &dead.value, &dead.headers[..4]),
            (&original.key, &original.value, &headers[..])
        );
        assert_eq!(dead.header("dlq.source.offset"), offset.to_string());
        assert_eq!(dead.header("dlq.source.timestamp.ms"), original.timestamp.unwrap().to_string());
        assert_eq!(
            [dead.header("dlq.source.topic"), dead.header("dlq.source.group")],
            [&scene.name; 2]
        );
        assert_eq!(
            [dead.header("dlq.error.type"), dead.header("dlq.error.message")],
            ["rejected", "no"]
        );
    }
}

/// No ordinary client writes or reads such names, so the request and the log are used as bytes.
#[test]
fn header_names_that_are_not_text_are_copied_too() {
    let scene = Scene::new(1);
    let section = [&[4, 6, 0xff, 0xfe, b'x', 2, b'1'][..], &[6, b'a', 0, b'b', 1]].concat();
    dekaf_servers::raw::produce(scene.kafka.address(), &scene.name, &section);
    let service = Running::start(scene.run::<reject_all>(scene.options(&[("dlq", "true")])));
    eventually!(service.status().counts.dead_letters == 1);

    let log = dekaf_servers::raw::fetch(scene.kafka.address(), &scene.dlq());
    assert!(log.windows(section.len() - 1).any(|bytes| bytes == &section[1..]), "{log:?}");
}

#[test]
fn records_at_the_size_limit_fit_even_if_they_came_compressed() {
    const LIMIT: usize = 3_000_000;
    let scene = Scene::new(0);
    scene.kafka.create(&scene.name, 1, &[("max.message.bytes", &LIMIT.to_string())]);
    // A batch of one record with no key takes 74 bytes besides a value of this size.
    let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(LIMIT - 74).collect();
    let plain = vec![b'a'; 4 * LIMIT];
    scene.send(0, [&noise]);
    scene.kafka.send_with(&[("compression.type", "gzip")], &scene.name, [Message::to(0, &plain)]);

    let dead = dead_letter_all(&scene, 2);
    assert!(dead[0].value == Some(noise) && dead[1].value == Some(plain));
}

#[test]
fn the_topic_is_created_like_its_source_and_keys_land_where_java_puts_them() {
    let scene = Scene::new(0);
    scene.kafka.create(&scene.name, 5, &[("cleanup.policy", "compact")]);
    // Kafka's murmur2 gives these keys -790332482 and -985981536.
    let keyed = |key: &str| Message { key: Some(key.into()), ..Message::to(0, "") };
    scene.kafka.send(&scene.name, ["foobar", "a-little-bit-long-string"].map(keyed));
    let expected = [-790_332_482_i32, -985_981_536].map(|hash| Some((hash & i32::MAX) % 5));

    let mut dead = dead_letter_all(&scene, 2);
    dead.sort_by_key(|letter| letter.header("dlq.source.offset").to_owned());
    assert_eq!([dead[0].partition, dead[1].partition], expected);
    let setting = |name| scene.kafka.setting(&scene.dlq(), name);
    assert_eq!([setting("cleanup.policy"), setting("retention.ms")], ["delete", "-1"]);
}

#[test]
fn undecodable_values_and_panics_end_in_the_dlq() {
    let scene = Scene::new(1);
    scene.send(0, [&b"\xff secret"[..], b"panic", b"ok"]);
    let _service = scene.start(&[("dlq.max_failures", "2")]);
    eventually!(scene.committed() == [3]);

    let dead = scene.kafka.read(&scene.dlq());
    let summary: Vec<_> = dead
        .iter()
        .map(|letter| (letter.header("dlq.error.type"), letter.header("dlq.failure.count")))
        .collect();
    assert_eq!(summary, [("decode", "1"), ("panic", "2")]);
    assert!(!scene.logged(&["secret"]));
}

#[test]
fn without_a_dlq_a_bad_record_stays_uncommitted_and_other_partitions_flow() {
    let scene = Scene::new(3);
    scene.send(0, [&b"ok"[..], b"\xff", b"ok"]);
    scene.send(1, ["ok", "ok", "panic", "ok"]);
    let service = scene.start(&[]);
    eventually!(scene.logged(&["[0]@1 stays uncommitted", "invalid utf-8"]));
    eventually!(scene.logged(&["[1]@2 stays uncommitted", "it was told to panic"]));
    scene.send(2, ["ok"; 5]);
    eventually!(scene.committed() == [1, 2, 5]);
    assert!(service.status().degraded);
    service.stop();
    assert_eq!((scene.committed(), scene.journal.count("accept")), (vec![1, 2, 5], 8));
}

#[test]
fn a_dlq_that_refuses_writes_keeps_the_record_until_it_takes_them() {
    let scene = Scene::new(2);
    scene.kafka.create(&scene.dlq(), 1, &[("max.message.bytes", "100")]);
    scene.send(0, ["ok", "fail", "ok"]);
    let _service = scene.start(&[("dlq", "true")]);
    eventually!(scene.logged(&[
        "[0]@1 stays uncommitted",
        ".DLQ refused it",
        "too large",
        "told to fail"
    ]));
    scene.send(1, ["ok"; 5]);
    eventually!(scene.committed() == [1, 5]);

    scene.kafka.configure(&scene.dlq(), "max.message.bytes", "2000000");
    eventually!(scene.committed() == [3, 5]);
    assert_eq!(scene.kafka.read(&scene.dlq()).len(), 1);
    assert_eq!(scene.journal.count("fail"), 1, "only the write is tried again");
}

#[test]
fn a_dlq_that_is_deleted_is_made_again() {
    let scene = Scene::new(1);
    let service = scene.start(&[("dlq", "true")]).ready();
    scene.send(0, ["fail"]);
    eventually!(service.status().counts.dead_letters == 1);
    scene.kafka.delete(&scene.dlq());
    scene.send(0, ["reject"]);
    eventually!(120, scene.committed() == [2]);
    assert_eq!(scene.kafka.read(&scene.dlq())[0].header("dlq.source.offset"), "1");
}

#[test]
fn a_compacted_dlq_fails_start_up() {
    let scene = Scene::new(1);
    scene.kafka.create(&scene.dlq(), 1, &[("cleanup.policy", "compact")]);
    let error = scene.start(&[("dlq", "true")]).error();
    assert!(error.contains(&format!("topic {} is compacted", scene.dlq())), "{error}");
}
