//! Sessions and tokens that expire while records flow.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use dekaf::OAuthToken;
use dekaf_servers::{Message, raw};
use dekaf_tests::logs;
use dekaf_tests::reader::{FETCHERS, Reader};
use dekaf_tests::scene::Scene;

use crate::broker::{BROKER, PLAIN, SCRAM_512, SESSION};
use crate::cases::Way;
use crate::tokens;

const TOKEN_LIFE: Duration = Duration::from_secs(5);

/// Writes pairs of a good and a bad record for `span`, each pair once the last was handled. Then
/// checks that every reader handled all once, wrote its dead letters, and had no trouble.
fn assert_flow(scene: &Scene, readers: &[Reader], span: Duration) {
    let (producer, mut pairs) = (BROKER.java.producer(&[]), 0);
    let mut exchange = || {
        producer.send(&scene.name, ["ok", "reject"].map(|value| Message::to(0, value)));
        pairs += 1;
        readers.iter().for_each(|reader| reader.await_count(2 * pairs));
    };
    // The span begins once all have logged in.
    exchange();
    let began = Instant::now();
    while began.elapsed() < span {
        exchange();
        std::thread::sleep(Duration::from_millis(100));
    }
    exchange();
    let records = scene.kafka.read(&scene.name);
    for reader in readers {
        reader.await_commits(scene, &[2 * pairs as i64]);
        reader.assert_handled(&records);
        assert_eq!(scene.kafka.read(&format!("{}.DLQ", reader.name)).len(), pairs);
        assert_eq!(reader.service.status().counts.restarts, 0);
    }
    assert!(!scene.logged(&["cannot fetch"]));
}

#[test]
fn records_flow_while_sessions_expire() {
    let [_, user, password] = PLAIN;
    assert_eq!(raw::session_lifetime(&BROKER.kafka.listener("BRIEF"), user, password), SESSION);
    let scene = BROKER.scene();
    let readers = [PLAIN, SCRAM_512].map(|account| {
        let way = Way::to("BRIEF", "sasl_plaintext").login(account);
        FETCHERS.map(|fetcher| way.read(&scene, account[0], fetcher, dekaf::run()))
    });
    assert_flow(&scene, readers.as_flattened(), 4 * SESSION);
}

/// A reader whose provider fails `failures` times and then gives short-lived tokens, with the
/// count of its calls.
fn bearer(scene: &Scene, fetcher: &str, failures: usize) -> (Reader, Arc<AtomicUsize>) {
    let calls = Arc::new(AtomicUsize::new(0));
    let (counted, name) = (calls.clone(), Reader::name(scene, "bearer", fetcher));
    let provide = move || {
        if counted.fetch_add(1, Relaxed) < failures {
            return Err(io::Error::other(format!("the issuer of {name} is down")));
        }
        let expiry = SystemTime::now() + TOKEN_LIFE;
        Ok(OAuthToken::new(tokens::expiring_at(expiry), expiry).extension("cluster", "loopback"))
    };
    let run = dekaf::run().oauth(move || std::future::ready(provide()));
    let way = Way::to("BRIEF", "sasl_plaintext").set("sasl.mechanism", "OAUTHBEARER");
    (way.read(scene, "bearer", fetcher, run), calls)
}

#[test]
fn records_and_dead_letters_flow_over_several_lives_of_a_token() {
    let scene = BROKER.scene();
    let (readers, calls): (Vec<_>, Vec<_>) =
        FETCHERS.iter().map(|fetcher| bearer(&scene, fetcher, 0)).unzip();
    let began = Instant::now();
    assert_flow(&scene, &readers, 3 * TOKEN_LIFE);
    // A provider that is asked in a loop would keep records flowing too.
    let often = 4 * began.elapsed().as_secs() as usize;
    for calls in calls.iter().map(|calls| calls.load(Relaxed)) {
        assert!((4..often).contains(&calls), "the provider was called {calls} times");
    }
}

#[test]
fn a_provider_that_fails_at_first_is_logged_and_asked_again() {
    let scene = BROKER.scene();
    let readers = FETCHERS.map(|fetcher| bearer(&scene, fetcher, 2).0);
    assert_flow(&scene, &readers, Duration::ZERO);
    for reader in &readers {
        assert_ne!(logs::with(&[&format!("the issuer of {} is down", reader.name)]), [""; 0]);
    }
}
