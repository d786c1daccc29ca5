//! `transactional`, as a `read_committed` reader sees it.

use std::time::Instant;

use dekaf_servers::{Message, wait_until};
use dekaf_tests::eventually;
use dekaf_tests::scene::{Running, Scene};
use dekaf_tests::script::{forward, forward_batch};

use crate::SERVICE;
use crate::publishing::noise;

const USUAL: [(&str, &str); 2] = [("transactional", "true"), ("dlq", "true")];

fn dead(scene: &Scene, header: &str) -> Vec<String> {
    scene.kafka.read(&scene.dlq()).iter().map(|letter| letter.header(header).into()).collect()
}

#[test]
fn only_accepted_calls_publish_and_copies_go_with_them() {
    let scene = Scene::new(1);
    scene.kafka.create(&scene.out(), 1, &[]);
    scene.send(0, ["ok", "fail 1", "reject", "panic 2", "quiet", "fail"]);
    let options = scene.options(&USUAL).set("retry.attempts", 2).set("retry_topics", "50ms");
    let service = Running::start(scene.run::<forward>(options));
    eventually!(dead(&scene, "dlq.source.offset") == ["2", "5"]);
    service.stop();
    let outputs = scene.kafka.read(&scene.out());
    let calls: Vec<_> =
        outputs.iter().map(|one| (one.header("from"), one.header("attempt"))).collect();
    assert_eq!(calls, [("0 0", "1"), ("0 1", "2"), ("0 3", "3")]);
    assert_eq!((scene.committed(), scene.kafka.read(&scene.tier("50ms")).len()), (vec![6], 2));
}

#[test]
fn an_abort_rewinds_the_outputs_the_dead_letters_and_the_offsets() {
    let scene = Scene::new(1);
    scene.send(0, ["ok", "reject", "ok"]);
    let service = Running::start(scene.run::<forward>(scene.options(&USUAL)));
    eventually!(scene.logged(&["transaction was aborted", ".out refused it"]));
    assert!(service.status().degraded && scene.committed() == [-1]);
    let cause = || service.status().partitions.first()?.blocker.clone()?.last_error;
    eventually!(cause().is_some_and(|cause| cause.contains(".out refused it")));
    assert!(scene.kafka.read(&scene.dlq()).is_empty());

    scene.kafka.create(&scene.out(), 1, &[]);
    eventually!(scene.committed() == [3] && scene.forwarded().len() >= 2);
    eventually!(!service.status().degraded && !dead(&scene, "dlq.source.offset").is_empty());
    assert_eq!(
        (scene.forwarded(), dead(&scene, "dlq.source.offset")),
        (vec!["0 0".into(), "0 2".into()], vec!["1".into()])
    );
    assert_eq!(service.status().counts.restarts, 0);
}

#[test]
fn only_the_record_whose_output_is_too_large_is_dead_lettered() {
    for is_batch in [false, true] {
        let scene = Scene::new(1);
        scene.kafka.create(&scene.out(), 1, &[("max.message.bytes", "5000")]);
        scene.send(0, ["ok".into(), noise(9_000), "ok".into(), noise(9_000), "ok".into()]);
        let _service = Running::start(match is_batch {
            true => scene.run::<forward_batch>(scene.options(&USUAL)),
            false => scene.run::<forward>(scene.options(&USUAL)),
        });
        eventually!(scene.committed() == [5] && scene.forwarded().len() >= 3);
        assert_eq!(scene.forwarded(), ["0 0", "0 2", "0 4"]);
        assert_eq!(dead(&scene, "dlq.source.offset"), ["1", "3"]);
        assert_eq!(dead(&scene, "dlq.error.type"), ["publish"; 2]);
    }
}

#[test]
fn a_member_that_stops_within_a_transaction_is_fenced_and_holds_readers_up_for_seconds() {
    const RECORDS: usize = 20_000;
    let scene = Scene::new(1);
    scene.kafka.create(&scene.out(), 1, &[]);
    scene.fill(1, RECORDS as i32, "sleep 1");
    let quick = [
        ("HANDLER", "forward"),
        ("kafka.session.timeout.ms", "6000"),
        ("kafka.heartbeat.interval.ms", "500"),
    ];
    let mut zombie = scene.spawn(SERVICE, &[&USUAL[..], &quick].concat());
    eventually!(scene.committed()[0] > 0);

    // A reader cannot see past a transaction that is open.
    let probes = || scene.forwarded().iter().filter(|from| *from == "probe").count();
    let mut sent = 0;
    let stopped = loop {
        assert!(sent < 300, "it was never stopped within a transaction");
        zombie.signal("STOP");
        let stopped = Instant::now();
        scene.kafka.send(&scene.out(), [Message::to(0, "").with("from", "probe")]);
        sent += 1;
        if !wait_until(2, || probes() == sent) {
            break stopped;
        }
        zombie.signal("CONT");
        std::thread::sleep(std::time::Duration::from_millis(fastrand::u64(30..70)));
    };
    let _heir = scene.spawn(SERVICE, &[&USUAL[..], &quick].concat());
    eventually!(probes() == sent);
    println!("readers were held up for {:.1?}", stopped.elapsed());
    let before = scene.committed()[0];
    eventually!(scene.committed()[0] > before + 200);
    zombie.signal("CONT");
    eventually!(zombie.log().contains("transaction"));
    zombie.terminate();

    let outputs: Vec<_> = scene.forwarded().into_iter().filter(|from| from != "probe").collect();
    assert!(outputs.len() > before as usize + 200);
    assert!(outputs.iter().zip(0..).all(|(from, offset)| *from == format!("0 {offset}")));
}

#[dekaf::handler]
async fn echo(word: String) -> dekaf::Reply<String> {
    dekaf::Reply::new(word)
}

#[test]
fn a_reply_topic_that_is_missing_costs_only_its_request() {
    let scene = Scene::new(1);
    scene.kafka.create(&scene.out(), 1, &[]);
    let request = |topic: String| Message::to(0, "hello").with("reply-to", topic);
    scene.kafka.send(&scene.name, [format!("{}.gone", scene.name), scene.out()].map(request));
    let options = scene.options(&USUAL).set("reply_to.allow", format!("{}\\..*", scene.name));
    let _service = Running::start(scene.run::<echo>(options));
    eventually!(scene.committed() == [2] && scene.kafka.read(&scene.out()).len() == 1);
    eventually!(dead(&scene, "dlq.source.offset") == ["0"]);
}

#[test]
fn a_dead_letter_that_is_refused_holds_only_its_partition_until_it_is_taken() {
    let scene = Scene::new(2);
    scene.kafka.create(&scene.out(), 1, &[]);
    scene.kafka.create(&scene.dlq(), 1, &[("max.message.bytes", "100")]);
    scene.send(0, ["reject"]);
    let service = Running::start(scene.run::<forward>(scene.options(&USUAL)));
    eventually!(scene.logged(&["[0]@0 stays uncommitted", ".DLQ refused it"]));
    scene.send(1, ["sleep 2000"]);
    eventually!(scene.committed()[1] == 1);
    assert!(service.status().degraded && scene.committed()[0] <= 0);
    scene.kafka.configure(&scene.dlq(), "max.message.bytes", "50000");
    eventually!(scene.committed() == [1, 1] && dead(&scene, "dlq.source.offset") == ["0"]);
    assert_eq!(scene.forwarded(), ["1 0"]);
}
