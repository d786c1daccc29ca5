//! Files, variables and mistakes in them, as a process meets them.

use dekaf::prelude::*;
use dekaf_tests::eventually;
use dekaf_tests::process::Process;

use crate::support::options;

const SERVICE: &str = env!("CARGO_BIN_EXE_service");

/// The service's first line: its announcement, or the error that ends it.
fn first_line(file: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("dekaf.toml"), file).unwrap();
    let mut service = Process::start(
        SERVICE,
        folder.path(),
        &[&[("DEKAF_BROKERS", "embedded")], variables].concat(),
    );
    eventually!(service.log().contains('\n'));
    if service.log().starts_with("Error") {
        assert!(!service.wait().success());
        assert_eq!(service.log().lines().count(), 1);
    }
    service.log().lines().next().unwrap().into()
}

#[track_caller]
fn assert_says(line: &str, expected: &str) {
    assert!(line.contains(expected) && !line.contains("hunter2"), "{line}");
}

#[test]
fn stronger_sources_win() {
    let file = "[defaults]\ngroup = 'weakest'\nretry_topics = ['1s']\ndlq.max_failures = 2\n";
    assert_says(
        &first_line(file, &[]),
        "in group `billing`. On failure: retry topic 1s, then dead letter",
    );

    let file = format!("[consumers.main]\ngroup = 'own'\nretry_topics = false\n{file}");
    assert_says(
        &first_line(&file, &[]),
        "in group `own`. On failure: dead letter to orders.DLQ after 2 failures",
    );

    for topics in ["a, b", r#"["a", "b"]"#] {
        let variables = [
            ("DEKAF_CONSUMERS__MAIN__TOPICS", topics),
            ("DEKAF_CONSUMERS__MAIN__GROUP", "007"),
            ("DEKAF_DEFAULTS__DLQ", "false"),
        ];
        assert_says(
            &first_line(&file, &variables),
            "reads a, b from embedded in group `007`. On failure: keep",
        );
    }
}

#[test]
fn a_retry_policy_is_as_strong_as_its_attribute() {
    let line =
        |table| first_line(format!("[{table}]\nretry.attempts = 4"), &[("HANDLER", "policy")]);
    assert_says(&line("defaults"), "policy");
    assert_says(&line("consumers.main"), "4 calls in place");
}

#[test]
fn a_byte_order_mark_and_crlf_read_like_a_clean_file() {
    let file =
        "\u{feff}[consumers.main]\r\ngroup = \"saved\" # on Windows\r\nretry.attempts = 4\r\n";
    assert_says(&first_line(file, &[]), "in group `saved`. On failure: 4 calls in place");
    assert_says(
        &first_line(b"\xff\xfe[\0", &[]),
        "cannot read dekaf.toml: stream did not contain valid UTF-8",
    );
}

#[test]
fn each_mistake_in_the_file_gives_one_message_and_shows_no_secret() {
    let cases = [
        (
            "\n[consumers.main]\nconcurency = 3",
            "dekaf.toml:3: unknown key `consumers.main.concurency`; did you mean `consumers.main.concurrency`?",
        ),
        ("[consumers.mian]\ngroup = 'g'", "no consumer named \"mian\"; did you mean `main`?"),
        (
            "[consumers.main]\nsasl.password = 'hunter2'",
            "mean `consumers.main.kafka.sasl.password`?",
        ),
        ("concurrency = 3", "did you mean `defaults.concurrency`?"),
        ("broker = 'hunter2'", "did you mean `brokers`?"),
        ("[kafak]\nsasl.password = 'hunter2'", "did you mean `kafka.sasl.password`?"),
        (
            "[kafka]\nsasl.pasword = 'hunter2'",
            "`sasl.pasword`: there is no such property; did you mean `sasl.password`?",
        ),
        ("[kafka]\nsasl.password = hunter2", "dekaf.toml:2: this is not TOML"),
        (
            "[kafka]\nsecurity.protocol = 'hunter2'",
            "client property `security.protocol`: Invalid value",
        ),
        ("[kafka]\nenable.auto.offset.store = true", "commits only what has finished"),
        ("[kafka]\n'topic.auto.offset.reset' = 'latest'", "it could skip records"),
        ("[producer]\nacks = 1", "a copy that is not replicated can be lost"),
        ("[shutdown]\ntimeout = 20", "`shutdown.timeout`: expected a duration with a unit"),
        ("[defaults]\nconcurrency = 0", "expected a whole number from 1"),
        (
            "[defaults]\ndlq.topic = 'orders'",
            "would write failed records to orders, which it consumes",
        ),
        (
            "[consumers.main]\ngroup = 'a b'\nretry_topics = ['1s']",
            "\"orders-a b-retry-1s\" is not a legal topic name",
        ),
    ];
    cases.iter().for_each(|(file, expected)| assert_says(&first_line(file, &[]), expected));
}

#[test]
fn each_mistake_in_the_environment_gives_one_message() {
    let cases = [
        ("DEKAF_BROKER", "x", "did you mean `DEKAF_BROKERS`?"),
        ("DEKAF_SHUTDOWN_TIMEOUT", "1s", "did you mean `DEKAF_SHUTDOWN__TIMEOUT`?"),
        (
            "DEKAF_CONSUMERS__MAIN__CONCURENCY",
            "1",
            "did you mean `DEKAF_CONSUMERS__MAIN__CONCURRENCY`?",
        ),
        ("DEKAF_KAFKA_SASL_PASSWORD", "hunter2", "did you mean `DEKAF_KAFKA__SASL_PASSWORD`?"),
        ("DEKAF_KAFKA__SASL_JAAS_CONFIG", "hunter2", "only Java has this"),
        ("DEKAF_KAFKA__SASL_PASWORD", "hunter2", "did you mean `sasl.password`?"),
        ("DEKAF_BROKERS", "kafka://ada:hunter2@host:9092", "expected addresses such as"),
        ("DEKAF_CONFIG", "absent.toml", "cannot read absent.toml"),
        ("HANDLER", "stateless", "has no state of type `dekaf_tests::journal::Journal`"),
    ];
    cases.iter().for_each(|&(name, value, expected)| {
        assert_says(&first_line("", &[(name, value)]), expected)
    });
}

#[cfg(not(feature = "real"))]
#[test]
fn a_setting_that_needs_a_missing_feature_names_it() {
    for line in [
        "security.protocol = 'SASL_SSL'",
        "sasl.mechanism = 'SCRAM-SHA-512'",
        "ssl.ca.location = 'ca.pem'",
    ] {
        assert_says(
            &first_line(format!("[kafka]\n{line}"), &[]),
            "`tls` or `tls-vendored` feature",
        );
    }
}

#[test]
fn a_wrong_address_is_named_once_and_waited_for() {
    let (folder, address) =
        (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", dekaf_servers::free_port()));
    let mut service = Process::start(SERVICE, folder.path(), &[("DEKAF_BROKERS", &address)]);
    eventually!(service.log().contains("WARN"));
    std::thread::sleep(std::time::Duration::from_secs(3));
    let log = service.log();
    assert_eq!(log.lines().count(), 2);
    assert_says(&log, &format!("cannot reach Kafka at {address}, and will keep trying"));
    assert_says(&log, "Connection refused");
    service.terminate();
}

#[dekaf::handler]
async fn idle() {}

#[tokio::test]
async fn consumers_that_cannot_run_together_are_refused_with_their_places() {
    let cases = [
        ("one", options(&[("group", "other")]), "two consumers are named `one`"),
        ("two", options(&[("topics", "more,in")]), "both read in in group `g`"),
        ("two", options(&[("pattern", "i.")]), "both read in in group `g`"),
    ];
    for (name, second, expected) in cases {
        let run = dekaf::run().consumer::<idle>("one", options(&[])).consumer::<idle>(name, second);
        let error = run.only(["one", name]).await.unwrap_err().to_string();
        assert_says(&error, expected);
        assert_eq!(error.matches("embedded/configuration.rs:").count(), 2, "{error}");
    }
    assert_says(
        &dekaf::run().only(["hokoed"]).await.unwrap_err().to_string(),
        "did you mean `hooked`?",
    );
}

#[tokio::test]
async fn a_topic_that_two_patterns_of_one_group_match_is_refused_to_the_second() {
    let run =
        dekaf::run().brokers("embedded").consumer::<idle>("maker", options(&[("group", "other")]));
    let run = run
        .consumer::<idle>("one", Options::new().pattern("i.").group("g").set("auto_start", false));
    let service = run
        .consumer::<idle>("two", Options::new().pattern(".n").group("g").set("auto_start", false));
    dekaf_tests::logs::collect();
    let service = service.only(["maker", "one", "two"]).start().await.unwrap();
    service.ready().await.unwrap();
    service.start("one").unwrap();
    service.ready().await.unwrap();
    service.start("two").unwrap();
    crate::support::until(|| {
        !dekaf_tests::logs::with(&["`two`", "`one`", "both read in"]).is_empty()
    })
    .await;
    assert!(!service.status().is_ready());
    service.shutdown().await.unwrap();
}
