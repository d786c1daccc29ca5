//! Logs in which offsets that were already handled come to hold other records.

use dekaf_servers::{Message, wait_until};
use dekaf_tests::reader::Reader;
use dekaf_tests::scene::Scene;

use crate::cluster::{Cluster, JAVA, assert_whole, log, write};

/// Checks that readers come to handle all of `new`, last and in order, and commit its end.
fn assert_end_with(scene: &Scene, readers: &[&Reader], new: &[Message]) {
    let last = new.last().unwrap();
    // One that notices late reads the end twice, so reaching it once proves nothing.
    _ = wait_until(60, || readers.iter().all(|reader| reader.handled().ends_with(new)));
    let misses = |reader: &&Reader| {
        let handled = reader.handled();
        let missed = new.iter().filter(|record| !handled.contains(record));
        let missed: Vec<_> = missed.map(|record| record.offset).collect();
        (!handled.ends_with(new)).then(|| format!("{} missed {missed:?}", reader.name))
    };
    let misses: Vec<_> = readers.iter().filter_map(misses).collect();
    assert!(misses.is_empty(), "the new records did not all come in order: {misses:#?}");
    readers.iter().for_each(|reader| reader.await_commits(scene, &[last.offset + 1]));
}

#[test]
fn after_an_unclean_election_the_records_at_reused_offsets_are_handled() {
    let mut cluster = Cluster::take();
    let scene = cluster.scene(&[1, 2]);
    write(&scene, "shared", 0..20);
    cluster.kill(2);
    write(&scene, "doomed", 20..50);
    // The first see the new log while it is shorter than their position. The others see it only
    // when it is longer, so that nothing but its epochs tells of the truncation.
    let (running, cut_off) =
        (Reader::both(&scene, "running", &[]), cluster.proxied(&scene, "cut", &[]));
    let stopped = Reader::both(&scene, "stopped", &[]);
    [&running, &cut_off, &stopped].into_iter().for_each(|both| assert_whole(&scene, both, 50));
    stopped.into_iter().for_each(|reader| reader.service.stop());

    cluster.proxy.set_cut(2, true);
    cluster.kill(1);
    cluster.revive(2);
    JAVA.elect_uncleanly(&scene.name, 2);
    write(&scene, "new", 20..25);
    running.iter().for_each(|reader| reader.await_count(55));
    write(&scene, "new", 25..80);
    let log = log(&scene);
    assert_eq!((log.len(), log[20].value.as_deref()), (80, Some(&b"new 20"[..])));

    cluster.proxy.set_cut(2, false);
    let restarted = Reader::both(&scene, "stopped", &[]);
    let readers: Vec<_> = running.iter().chain(&cut_off).chain(&restarted).collect();
    assert_end_with(&scene, &readers, &log[20..]);
    // None went back further than to where the logs diverged.
    let counts: Vec<_> = readers.iter().map(|reader| reader.count()).collect();
    assert_eq!(counts, [110, 110, 110, 110, 60, 60]);
}

#[test]
fn a_topic_that_is_made_again_is_read_from_its_start() {
    let cluster = Cluster::take();
    let scene = cluster.scene(&[1, 2]);
    write(&scene, "old", 0..20);
    // Those that are cut off never see the topic missing or short: only its id has changed.
    let (running, cut_off) =
        (Reader::both(&scene, "running", &[]), cluster.proxied(&scene, "cut", &[]));
    [&running, &cut_off].into_iter().for_each(|both| assert_whole(&scene, both, 20));

    (0..3).for_each(|broker| cluster.proxy.set_cut(broker, true));
    scene.kafka.delete(&scene.name);
    JAVA.place(&scene.name, &[1, 2]);
    write(&scene, "new", 0..60);
    let log = log(&scene);
    assert_eq!(log.len(), 60);
    (0..3).for_each(|broker| cluster.proxy.set_cut(broker, false));

    assert_end_with(&scene, &running.iter().chain(&cut_off).collect::<Vec<_>>(), &log);
}
