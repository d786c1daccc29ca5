//! Batches of every codec, shape and size. Each test checks that the log holds what it is about.

use dekaf_servers::{Message, StoredBatch};
use dekaf_tests::eventually;
use dekaf_tests::journal::now;
use dekaf_tests::reader::{FETCHERS, Reader};
use dekaf_tests::scene::{Scene, started_kafka};

use crate::stage::{CODECS, Writer, compare, compare_all, noise, pairs, scene, varied};

const KIB: usize = 1024;

fn holds(scene: &Scene, partition: i32, wanted: impl Fn(&StoredBatch) -> bool) -> bool {
    started_kafka().stored(&scene.name, partition).iter().any(wanted)
}

#[test]
fn every_codec_of_both_producers() {
    let pairs = pairs(&CODECS);
    let (scene, mut written) = (scene(pairs.len(), &[]), Vec::new());
    for &(partition, writer, codec) in &pairs {
        let records = varied(partition, 840);
        // Large batches span several of a codec's blocks, and small ones share a response.
        writer.send(&scene, codec, 512 * KIB, records[..700].to_vec());
        writer.send(&scene, codec, KIB, records[700..].to_vec());
        assert!(holds(&scene, partition, |batch| batch.codec == codec && batch.records > 300));
        written.extend(records.into_iter().zip(0..).map(|(one, offset)| Message { offset, ..one }));
    }
    assert!(compare_all(&scene) == written, "Java did not read what was written");
}

#[test]
fn log_append_time_replaces_the_producers_times() {
    let pairs = pairs(&["none", "lz4"]);
    let scene = scene(pairs.len(), &[("message.timestamp.type", "LogAppendTime")]);
    let began = (now() / 1_000) as i64;
    for &(partition, writer, codec) in &pairs {
        writer.send(&scene, codec, 8 * KIB, varied(partition, 100));
    }
    let read = compare_all(&scene);
    assert_eq!(read.len(), 400);
    assert!(read.iter().all(|message| message.timestamp >= Some(began)));
}

#[test]
fn a_start_in_the_middle_of_a_batch() {
    const START: i64 = 137;
    let pairs = pairs(&CODECS);
    let scene = scene(pairs.len(), &[]);
    for &(partition, writer, codec) in &pairs {
        for records in varied(partition, 300).chunks(100) {
            writer.send(&scene, codec, 512 * KIB, records.to_vec());
        }
        let around = |batch: &StoredBatch| batch.offsets.start < START && START < batch.offsets.end;
        assert!(holds(&scene, partition, |batch| batch.codec == codec && around(batch)));
        for group in FETCHERS.map(|fetcher| Reader::name(&scene, "late", fetcher)) {
            scene.kafka.commit(&group, &scene.name, partition, START, "");
        }
    }
    let read = compare(&scene, &Reader::both(&scene, "late", &[]), "read_committed", START);
    assert_eq!(read.len(), pairs.len() * (300 - START as usize));
}

#[test]
fn batches_larger_than_the_default_fetch_limit() {
    let pairs = pairs(&["none", "zstd"]);
    let scene = scene(pairs.len(), &[("max.message.bytes", "20000000")]);
    let mut random = fastrand::Rng::with_seed(1);
    for &(partition, writer, codec) in &pairs {
        // One large record, and then a large batch of small ones, each between small batches.
        for (count, size) in [(3, 10), (1, 1_200 * KIB), (3, 10), (150, 10 * KIB), (3, 10)] {
            let records = (0..count).map(|_| Message::to(partition, noise(&mut random, size)));
            writer.send(&scene, codec, 4_096 * KIB, records);
        }
        assert!(holds(&scene, partition, |batch| batch.bytes > KIB * KIB && batch.records == 1));
        assert!(holds(&scene, partition, |batch| batch.bytes > KIB * KIB && batch.records > 1));
    }
    assert_eq!(compare_all(&scene).len(), pairs.len() * 160);
}

#[test]
fn batches_larger_than_a_small_limit_for_each_partition() {
    let pairs = pairs(&["none", "gzip", "snappy"]);
    let scene = scene(pairs.len(), &[]);
    for &(partition, writer, codec) in &pairs {
        // Small batches are cut off by the limit, and large ones exceed it.
        for batch_bytes in [KIB, 64 * KIB, KIB] {
            writer.send(&scene, codec, batch_bytes, varied(partition, 150));
        }
        assert!(holds(&scene, partition, |batch| batch.bytes > 4 * KIB));
    }
    let readers = Reader::both(&scene, "narrow", &[("kafka.max.partition.fetch.bytes", "2048")]);
    assert_eq!(compare(&scene, &readers, "read_committed", 0).len(), pairs.len() * 450);
}

#[test]
fn a_compacted_log() {
    let pairs = pairs(&["none", "snappy", "zstd"]);
    let eager = [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")];
    let scene = scene(pairs.len(), &[&eager[..], &[("segment.ms", "600000")]].concat());
    let began = (now() / 1_000) as i64;
    for &(partition, writer, codec) in &pairs {
        // Keys that come once are kept. They leave batches without a head, a middle or a tail,
        // and none is among the last records, so that whole batches go too.
        let keyed = |(at, message): (usize, Message)| {
            let key = if at % 9 == 4 && at < 300 { at } else { 1_000 + at % 5 };
            let timestamp = Some(began - 3_600_000 + at as i64);
            Message { key: Some(key.to_string().into()), timestamp, ..message }
        };
        writer.send(
            &scene,
            codec,
            8 * KIB,
            varied(partition, 500).into_iter().enumerate().map(keyed),
        );
    }
    // The newest segment is never cleaned. A record that is an hour younger begins another.
    let last = |partition| Message { key: Some("last".into()), ..Message::to(partition, "") };
    Writer::Java.send(&scene, "none", KIB, pairs.iter().map(|&(partition, ..)| last(partition)));
    let kept = 33 + 5 + 1;
    for &(partition, ..) in &pairs {
        let stored = || started_kafka().stored(&scene.name, partition);
        eventually!(120, stored().iter().map(|batch| batch.records).sum::<i64>() == kept);
    }

    let read = compare_all(&scene);
    assert_eq!(read.len(), pairs.len() * kept as usize);
    assert_eq!(read[..3].iter().map(|message| message.offset).collect::<Vec<_>>(), [4, 13, 22]);
}
