//! Committed, aborted and open transactions, whose batches lie between each other's.

use dekaf_servers::{JavaProducer, Message};
use dekaf_tests::eventually;
use dekaf_tests::reader::{FETCHERS, Reader};
use dekaf_tests::scene::Scene;

use crate::stage::{CODECS, JAVA, compare, compare_all, scene, varied};

const PARTITIONS: i32 = 2;

fn transactional(scene: &Scene, codec: &str) -> JavaProducer<'static> {
    let id = format!("{}-{codec}", scene.name);
    JAVA.producer(&[("transactional.id", &id), ("compression.type", codec)])
}

/// A batch for each partition, whose records say what is to become of them.
fn fated(commit: bool) -> impl Iterator<Item = Message> {
    let records = (0..PARTITIONS).flat_map(|partition| varied(partition, 6));
    records.map(move |message| message.with("fate", if commit { "kept" } else { "aborted" }))
}

fn count(messages: &[Message], fate: &str) -> usize {
    messages.iter().filter(|message| message.header("fate") == fate).count()
}

/// Fills a topic, and says how many of its records were kept and how many aborted.
fn interleave(scene: &Scene) -> (usize, usize) {
    let mut random = fastrand::Rng::with_seed(7);
    let mut producers = CODECS.map(|codec| (transactional(scene, codec), None));
    let (plain, mut fates) = (JAVA.producer(&[]), Vec::new());
    for step in 0..120 {
        let (producer, open) = &mut producers[random.usize(..CODECS.len())];
        let commit = *open.get_or_insert_with(|| {
            producer.begin();
            random.bool()
        });
        producer.send(&scene.name, fated(commit));
        fates.push(commit);
        if random.u8(..3) == 0 {
            producer.end(commit);
            *open = None;
        }
        if step % 10 == 0 {
            plain.send(&scene.name, fated(true));
            fates.push(true);
        }
        if step % 30 == 15 {
            let commit = step % 60 == 15;
            let id = format!("{}-{}", scene.name, if commit { "commit" } else { "abort" });
            scene.kafka.send_with(&[("transactional.id", &id)], &scene.name, fated(commit));
            fates.push(commit);
        }
    }
    for (producer, open) in &producers {
        open.iter().for_each(|&commit| producer.end(commit));
    }
    // Markers are written after a producer is answered.
    let ends = |isolation| JAVA.read(&scene.name, isolation, 0).1;
    eventually!(ends("read_committed") == ends("read_uncommitted"));
    let total = |fate| fates.iter().filter(|&&commit| commit == fate).count() * fated(fate).count();
    (total(true), total(false))
}

#[test]
fn interleaved_transactions_of_several_producers() {
    let scene = scene(PARTITIONS as usize, &[]);
    let live = Reader::both(&scene, "live", &[]);
    let (kept, aborted) = interleave(&scene);
    assert!(kept > 300 && aborted > 300);

    let read = compare_all(&scene);
    assert_eq!((count(&read, "kept"), count(&read, "aborted")), (kept, 0));
    compare(&scene, &live, "read_committed", 0);

    // Each response then holds only a part of a transaction, and often not its marker.
    let narrow = Reader::both(&scene, "narrow", &[("kafka.max.partition.fetch.bytes", "4096")]);
    compare(&scene, &narrow, "read_committed", 0);

    let dirty = Reader::both(&scene, "dirty", &[("kafka.isolation.level", "read_uncommitted")]);
    let read = compare(&scene, &dirty, "read_uncommitted", 0);
    assert_eq!((count(&read, "kept"), count(&read, "aborted")), (kept, aborted));
}

#[test]
fn a_start_inside_an_aborted_transaction() {
    let scene = scene(1, &[]);
    let producer = transactional(&scene, "lz4");
    for commit in [false, true, false] {
        producer.begin();
        (0..2).for_each(|_| producer.send(&scene.name, varied(0, 5)));
        producer.end(commit);
    }
    eventually!(JAVA.read(&scene.name, "read_committed", 0).1 == [33]);
    for group in FETCHERS.map(|fetcher| Reader::name(&scene, "late", fetcher)) {
        scene.kafka.commit(&group, &scene.name, 0, 7, "");
    }
    let read = compare(&scene, &Reader::both(&scene, "late", &[]), "read_committed", 7);
    assert!(read.iter().map(|message| message.offset).eq(11..21));
}

#[test]
fn an_open_transaction_holds_back_what_follows_it() {
    let scene = scene(1, &[]);
    let (plain, producer) = (JAVA.producer(&[]), transactional(&scene, "none"));
    plain.send(&scene.name, varied(0, 3));
    producer.begin();
    producer.send(&scene.name, varied(0, 4));
    plain.send(&scene.name, varied(0, 5));
    let readers = Reader::both(&scene, "all", &[]);
    assert_eq!(compare(&scene, &readers, "read_committed", 0).len(), 3);

    producer.end(true);
    eventually!(JAVA.read(&scene.name, "read_committed", 0).1 == [13]);
    assert_eq!(compare(&scene, &readers, "read_committed", 0).len(), 12);
}
