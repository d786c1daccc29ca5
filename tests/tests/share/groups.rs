//! Where a share group begins, and who else may be in it.

use dekaf_servers::{Kafka, Message};
use dekaf_tests::eventually;
use dekaf_tests::scene::Scene;

use crate::stage::{JAVA, Queue, SERVICE, SHARE};

#[test]
fn a_new_group_reads_what_was_there_before_it_but_nothing_aborted() {
    let queue = Queue::new(1);
    for (id, count) in [("commit", 2), ("abort", 3), ("commit", 1)] {
        let transaction = [("transactional.id", &*format!("{}-{id}", queue.name))];
        queue.kafka.send_with(&transaction, &queue.name, vec![Message::to(0, "ok"); count]);
    }
    let _worker = queue.work(&[]);
    queue.await_end();
    assert!(queue.journal.accepted().into_iter().eq([(0, 0), (0, 1), (0, 7)]));
}

#[test]
fn start_applies_once_and_not_to_later_partitions_or_retries() {
    let queue = Queue::new(1);
    queue.send(0, ["old"; 3]);
    let settings = [("start", "latest"), ("retry_topics", "100ms")];
    queue.work(&settings).ready().stop();
    queue.kafka.grow(&queue.name, 2);
    queue.send(0, ["fail 1"]);
    queue.send(1, ["ok"]);
    let _worker = queue.work(&settings);
    eventually!(queue.journal.count("accept") == 2);
    assert!(queue.journal.accepted().into_iter().eq([(0, 3), (1, 0)]));
}

#[test]
fn start_skips_nothing_of_a_topic_that_appeared_later_even_if_it_was_idle() {
    let queue = Queue::new(0);
    let worker = queue.work(&[("start", "latest")]);
    eventually!(queue.logged(&["waiting for topic"]));
    queue.kafka.create(&queue.name, 1, &[]);
    worker.ready().stop();
    queue.send(0, ["ok"; 3]);
    let _worker = queue.work(&[("start", "latest")]);
    eventually!(queue.journal.count("accept") == 3);
}

#[test]
fn a_partition_that_stands_still_at_its_limit_of_locks_is_named() {
    let queue = Queue::new(1);
    queue.send(0, ["heed"]);
    let holder = queue.hire(&[("concurrency", "1")]);
    eventually!(queue.journal.count("begin") == 1);
    let worker = queue.work(&[]).ready();
    queue.kafka.send_with(
        &[("batch.num.messages", "100")],
        &queue.name,
        vec![Message::to(0, "ok"); 3_000],
    );
    eventually!(120, queue.logged(&["cannot go on with", "more than 2000 offsets past 0"]));
    assert!(worker.status().degraded && queue.journal.count("accept") < 3_000);
    drop(holder);
    eventually!(!worker.status().degraded);
}

#[test]
fn dekaf_and_java_split_one_groups_work() {
    let queue = Queue::new(1);
    let worker = queue.work(&[("concurrency", "2")]).ready();
    JAVA.join_share_group(&queue.name, &queue.name);
    queue.fill(1, 4_000, "sleep 5");
    queue.await_end();
    worker.stop();
    let (theirs, ours) = (JAVA.leave_share_group(&queue.name), queue.journal.all("accept"));
    assert!(theirs.len() > 100 && ours.len() > 100, "{} and {}", theirs.len(), ours.len());
    let mut all: Vec<_> = theirs.into_iter().chain(ours.iter().map(|line| line.place)).collect();
    all.sort();
    assert!(all.into_iter().eq((0..4_000).map(|offset| (0, offset))));
}

#[test]
fn a_consumer_groups_name_is_refused() {
    let queue = Queue::new(1);
    let _member = queue.start(&[]).ready();
    let error = queue.work(&[]).error();
    assert!(error.contains("not a share group"), "{error}");
}

#[test]
fn a_broker_without_share_groups_gives_one_message() {
    let kafka = Kafka::start(1);
    let off = ["downgrade", "--feature", "share.version=0"];
    kafka.tool("org.apache.kafka.tools.FeatureCommand", &off);
    let scene = Scene::on(&kafka.address(), 1);
    let mut worker = scene.spawn(SERVICE, &SHARE);
    assert!(!worker.wait().success());
    let log = worker.log();
    let complaints: Vec<_> = log.lines().filter(|line| !line.contains("INFO")).collect();
    assert!(matches!(complaints[..], [only] if only.contains("have no share groups")), "{log}");
}
