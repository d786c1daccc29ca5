//! Logging in and TLS, against the listeners of the broker that the suite starts.

use dekaf_servers::{SASL_PASSWORD, SASL_USER};
use dekaf_tests::eventually;
use dekaf_tests::scene::{Scene, started_kafka};

use crate::SERVICE;

#[test]
fn the_right_password_is_let_in_and_a_wrong_one_ends_the_run_without_being_shown() {
    let (scene, address) =
        (Scene::on(&started_kafka().address(), 1), started_kafka().sasl_address());
    scene.send(0, ["ok"]);
    let login = |password| {
        let sasl =
            [("kafka.security.protocol", "sasl_plaintext"), ("kafka.sasl.mechanism", "PLAIN")];
        let account = [
            ("brokers", &*address),
            ("kafka.sasl.username", SASL_USER),
            ("kafka.sasl.password", password),
        ];
        scene.spawn(SERVICE, &[&sasl[..], &account].concat())
    };
    let mut refused = login("hunter2");
    assert!(!refused.wait().success());
    let log = refused.log();
    assert!(log.contains("refused the connection") && log.contains("Invalid username or password"));
    assert!(!log.contains("hunter2") && !log.contains("WARN"));

    let _admitted = login(SASL_PASSWORD);
    eventually!(scene.committed() == [1]);
}

#[test]
fn tls_works_with_the_brokers_certificate_and_not_without() {
    let (scene, (address, certificate)) =
        (Scene::on(&started_kafka().address(), 1), started_kafka().tls_address());
    scene.send(0, ["ok", "fail"]);
    let tls = [("brokers", &*address), ("kafka.security.protocol", "ssl"), ("dlq", "true")];
    let mut untrusting = scene.spawn(SERVICE, &tls);
    assert!(!untrusting.wait().success());
    assert!(untrusting.log().contains("certificate verify failed"));

    let _trusting = scene.spawn(
        SERVICE,
        &[&tls[..], &[("kafka.ssl.ca.location", certificate.to_str().unwrap())]].concat(),
    );
    eventually!(scene.committed() == [2]);
}
