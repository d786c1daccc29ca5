//! Which broker the records come from, and how fast.

use std::time::{Duration, Instant};

use dekaf_servers::Message;
use dekaf_tests::eventually;
use dekaf_tests::reader::{FETCHERS, Reader};
use dekaf_tests::scene::Scene;

use crate::cluster::{Cluster, JAVA, assert_whole};

const RECORD_BYTES: usize = 1_000;

fn write(scene: &Scene, count: usize) {
    JAVA.producer(&[]).send(&scene.name, vec![Message::to(0, [b'x'; RECORD_BYTES]); count]);
}

/// Writes more records, and says whether every reader got them from `broker` and not from `other`.
fn come_from(
    cluster: &Cluster,
    scene: &Scene,
    readers: &[Reader; 2],
    [broker, other]: [usize; 2],
) -> bool {
    const COUNT: usize = 100;
    let received =
        |reader: &Reader| [broker, other].map(|at| cluster.proxy.received(at, &reader.name));
    let before = readers.each_ref().map(|reader| (reader.count(), received(reader)));
    write(scene, COUNT);
    let each = readers.iter().zip(before).map(|(reader, (count, before))| {
        reader.await_count(count + COUNT);
        let after = received(reader);
        after[0] - before[0] > COUNT * RECORD_BYTES
            && after[1] - before[1] < COUNT * RECORD_BYTES / 2
    });
    each.filter(|&came| came).count() == readers.len()
}

#[test]
fn records_come_from_the_follower_in_the_same_rack_until_it_dies() {
    let (leader, follower) = (1, 2);
    let mut cluster = Cluster::take();
    let scene = cluster.scene(&[leader, follower]);
    let readers = cluster.proxied(&scene, "near", &[("kafka.client.rack", "rack-2")]);
    // The leader names a follower only once that has caught up.
    eventually!(come_from(&cluster, &scene, &readers, [follower, leader]));

    cluster.kill(follower);
    assert!(come_from(&cluster, &scene, &readers, [leader, follower]));
    assert_whole(&scene, &readers, readers[0].count());
}

#[test]
fn everything_arrives_under_a_quota() {
    const RATE: usize = 200_000;
    const COUNT: usize = 8 * RATE / RECORD_BYTES;
    let cluster = Cluster::take();
    let scene = cluster.scene(&[0]);
    write(&scene, COUNT);
    for fetcher in FETCHERS {
        JAVA.limit(&Reader::name(&scene, "limited", fetcher), RATE);
    }

    let began = Instant::now();
    let readers = Reader::both(&scene, "limited", &[]);
    eventually!(readers.iter().any(|reader| reader.count() >= COUNT));
    assert!(began.elapsed() > Duration::from_secs(4), "eight seconds' worth came too soon");
    assert_whole(&scene, &readers, COUNT);
}
