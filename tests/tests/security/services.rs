//! Whole services, on each fetcher, that are let in or refused.

use dekaf_servers::wait_until;
use dekaf_tests::reader::{FETCHERS, Reader};
use dekaf_tests::{eventually, logs};

use crate::broker::{BROKER, PLAIN, SCRAM_256};
use crate::cases::{Way, accepted, refused};

const SERVICE: &str = env!("CARGO_BIN_EXE_service");

#[track_caller]
fn assert_never_logged(way: &Way) {
    for secret in way.secrets() {
        assert_eq!(logs::with(&[secret]), [""; 0]);
    }
}

#[test]
fn every_right_way_reads_commits_and_writes_dead_letters() {
    let scene = BROKER.scene();
    scene.send(0, ["ok", "reject"]);
    let records = scene.kafka.read(&scene.name);
    for ways in accepted().chunks(6) {
        let start = |(name, way): &(&str, Way)| {
            FETCHERS.map(|fetcher| way.read(&scene, name, fetcher, dekaf::run()))
        };
        for reader in ways.iter().flat_map(start).collect::<Vec<_>>() {
            reader.await_commits(&scene, &[2]);
            reader.assert_handled(&records);
            assert_eq!(reader.service.status().counts.dead_letters, 1);
        }
        ways.iter().for_each(|(_, way)| assert_never_logged(way));
    }
}

#[test]
fn every_wrong_way_ends_the_run_with_its_cause_and_no_secret() {
    let (scene, mut faults) = (BROKER.scene(), Vec::new());
    scene.send(0, ["ok"]);
    let start = |(name, way, causes): (_, Way, _)| {
        (FETCHERS.map(|fetcher| way.read(&scene, name, fetcher, dekaf::run())), way, causes)
    };
    let runs: Vec<_> = refused().into_iter().map(start).collect();
    let has_ended = |reader: &Reader| reader.service.0.status().shutting_down;
    _ = wait_until(60, || runs.iter().flat_map(|(readers, ..)| readers).all(has_ended));
    for (readers, way, causes) in runs {
        for reader in readers {
            let verdict = match reader.count() {
                0 if has_ended(&reader) => way.judge(&reader.service.error(), causes),
                0 => Err(format!("it goes on: {:?}", logs::with(&["WARN", &way.address]).pop())),
                _ => Err("it was let in".into()),
            };
            faults.extend(verdict.err().map(|fault| format!("{}: {fault}", reader.name)));
        }
        assert_never_logged(&way);
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn a_process_takes_its_password_from_the_environment_and_fails_quietly_on_a_wrong_one() {
    let ([mechanism, user, password], address) = (PLAIN, BROKER.kafka.listener("SASL"));
    for fetcher in FETCHERS {
        let scene = BROKER.scene();
        scene.send(0, ["ok"]);
        let login = |password| {
            let settings = [
                ("brokers", &*address),
                ("fetcher", fetcher),
                ("kafka.security.protocol", "sasl_plaintext"),
                ("kafka.sasl.mechanism", mechanism),
                ("kafka.sasl.username", user),
                ("kafka.sasl.password", password),
            ];
            scene.spawn(SERVICE, &settings)
        };
        let mut refused = login("hunter2");
        assert!(!refused.wait().success());
        let log = refused.log();
        assert!(
            log.contains("refused the connection") && log.contains("Invalid username or password")
        );
        assert!(!log.contains("hunter2") && !log.contains("WARN"));

        let _admitted = login(password);
        eventually!(scene.committed() == [1]);
    }
}

#[test]
fn without_the_right_to_read_nothing_is_committed_until_it_is_granted() {
    let (scene, [_, user, _]) = (BROKER.scene(), SCRAM_256);
    scene.send(0, ["ok", "ok"]);
    // Once a topic has an ACL, whatever none allows is denied.
    BROKER.java.allow(user, "DESCRIBE", &scene.name);
    let (brokers, place) =
        (BROKER.kafka.listener("SASL"), format!("cannot fetch {}[0]", scene.name));
    // Processes, so that each fetcher has a log of its own.
    let mut services = FETCHERS.map(|fetcher| {
        let group = format!("{}-{fetcher}", scene.name);
        let settings = [
            ("brokers", &*brokers),
            ("group", &group),
            ("fetcher", fetcher),
            ("kafka.security.protocol", "sasl_plaintext"),
            ("kafka.sasl.mechanism", SCRAM_256[0]),
            ("kafka.sasl.username", user),
            ("kafka.sasl.password", SCRAM_256[2]),
        ];
        (scene.spawn(SERVICE, &settings), group)
    });
    let names_the_cause = |line: &str| line.contains(&place) && line.contains("authorization");
    for (service, group) in &services {
        eventually!(service.log().to_lowercase().lines().any(names_the_cause));
        assert!(scene.kafka.committed(group, &scene.name).is_empty());
    }
    assert_eq!(scene.journal.count("begin"), 0);

    BROKER.java.allow(user, "READ", &scene.name);
    for (service, group) in &mut services {
        eventually!(scene.kafka.committed(group, &scene.name).get(&0).is_some_and(|at| at.0 == 2));
        service.terminate();
        assert!(!service.log().contains(SCRAM_256[2]));
    }
    assert_eq!(scene.journal.count("accept"), 2 * FETCHERS.len());
}

#[test]
fn without_the_right_to_write_an_output_nothing_is_lost_and_the_topic_is_named() {
    for transactional in ["false", "true"] {
        let (scene, [mechanism, user, password]) = (BROKER.scene(), SCRAM_256);
        scene.kafka.create(&scene.out(), 1, &[]);
        scene.send(0, ["ok", "ok", "ok"]);
        BROKER.java.allow(user, "DESCRIBE", &scene.out());
        let brokers = BROKER.kafka.listener("SASL");
        let settings = [
            ("HANDLER", "forward"),
            ("transactional", transactional),
            ("dlq", "true"),
            ("brokers", &*brokers),
            ("kafka.security.protocol", "sasl_plaintext"),
            ("kafka.sasl.mechanism", mechanism),
            ("kafka.sasl.username", user),
            ("kafka.sasl.password", password),
        ];
        let service = scene.spawn(SERVICE, &settings);
        eventually!(
            service.log().contains(&format!("{} refused it: authorization failed", scene.out()))
        );
        assert!(scene.committed()[0] <= 0);
        BROKER.java.allow(user, "WRITE", &scene.out());
        eventually!(scene.committed() == [3] && scene.forwarded().len() >= 3);
        assert_eq!(scene.forwarded(), ["0 0", "0 1", "0 2"]);
    }
}
