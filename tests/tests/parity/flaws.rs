//! Logs that no producer of today writes, and what passes over the network.

use dekaf_servers::{Message, Proxy};
use dekaf_tests::reader::Reader;
use dekaf_tests::scene::{Scene, started_kafka};
use dekaf_tests::{eventually, logs};

/// Three batches of one record in partition 0, and one in partition 1.
fn scene() -> Scene {
    let scene = Scene::on(&started_kafka().address(), 2);
    [0, 0, 0, 1].into_iter().for_each(|partition| scene.send(partition, ["x".repeat(40)]));
    scene
}

#[test]
fn a_corrupt_batch_stops_its_partition_alone_until_it_is_mended() {
    let scene = scene();
    let records = scene.kafka.read(&scene.name);
    let flip = || started_kafka().rewrite(&scene.name, 1, |batch| batch[batch.len() - 5] ^= 1);
    flip();
    let readers = Reader::both(&scene, "corrupt", &[]);
    for reader in &readers {
        reader.await_commits(&scene, &[1, 1]);
        eventually!(!logs::with(&[&reader.name, "cannot fetch", "[0]", "offset 1"]).is_empty());
        assert!(reader.service.status().degraded && reader.count() == 2, "{}", reader.name);
    }
    flip();
    for reader in &readers {
        reader.await_commits(&scene, &[3, 1]);
        reader.assert_handled(&records);
        eventually!(!reader.service.status().degraded);
    }
}

/// Turns a batch into one message of format v1, with the same offset and size.
fn age(batch: &mut [u8]) {
    let length = batch.len() as u32 - 34;
    let fields = [&[1, 0][..], &[0; 8], &[0xff; 4], &length.to_be_bytes()].concat();
    batch[16..34].copy_from_slice(&fields);
    let checksum = crc32fast::hash(&batch[16..]);
    batch[12..16].copy_from_slice(&checksum.to_be_bytes());
}

#[test]
fn an_old_message_format_is_left_to_librdkafka_unless_that_is_forbidden() {
    let scene = scene();
    started_kafka().rewrite(&scene.name, 1, age);
    let [free, bound] =
        ["auto", "direct"].map(|fetcher| Reader::start(&scene, "old", fetcher, &[], dekaf::run()));
    free.await_commits(&scene, &[3, 1]);
    assert_eq!(free.count(), 4);
    assert_eq!(logs::with(&[&free.name, "through librdkafka", "format v1"]).len(), 1);

    eventually!(!logs::with(&[&bound.name, "cannot fetch", "format v1"]).is_empty());
    bound.await_commits(&scene, &[1, 1]);
}

#[test]
fn each_record_crosses_the_network_once() {
    let (scene, proxy) = (scene(), Proxy::start(&started_kafka().proxy_ports()));
    let readers = Reader::both(&scene, "once", &[("brokers", &proxy.address())]);
    readers.iter().for_each(|reader| reader.await_count(4));
    scene.kafka.send(&scene.name, (0..100).map(|at| Message::to(at % 2, [0; 10_000])));
    for reader in &readers {
        reader.await_commits(&scene, &[53, 51]);
        let received = proxy.received(0, &reader.name);
        assert!((1_000_000..1_400_000).contains(&received), "{}: {received}", reader.name);
    }
}
