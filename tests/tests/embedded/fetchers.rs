//! Which fetcher is chosen, and security settings that would have no effect.

use std::time::{Duration, SystemTime};

use dekaf::OAuthToken;
use dekaf::testing::Harness;
use dekaf_tests::logs;

use crate::support::{Notes, options};

/// librdkafka has it, and the direct fetcher does not.
const FOREIGN: (&str, &str) = ("kafka.socket.max.fails", "3");

#[dekaf::handler]
async fn note(value: &str, notes: dekaf::State<Notes>) {
    notes.add(value);
}

fn service(name: &str, settings: &[(&str, &str)]) -> (dekaf::Run, Notes) {
    logs::collect();
    let (run, notes) = (dekaf::run().consumer::<note>(name, options(settings)), Notes::default());
    (run.only([name]).state(notes.clone()), notes)
}

#[tokio::test]
async fn a_property_outside_the_allow_list_means_librdkafka_or_a_refusal() {
    let cases = [("usual", &[("kafka.fetch.min.bytes", "1")], 0), ("foreign", &[FOREIGN], 1)];
    for (name, settings, fallbacks) in cases {
        let (run, notes) = service(name, settings);
        let harness = Harness::start(run).await;
        harness.send("in", "one").await;
        harness.settled().await;
        assert_eq!(notes.all(), ["one"]);
        assert_eq!(logs::with(&[name, "through librdkafka"]).len(), fallbacks);
    }
    assert_eq!(logs::with(&["through librdkafka", "`socket.max.fails`"]).len(), 1);

    let run = service("bound", &[FOREIGN, ("fetcher", "direct")]).0.brokers("embedded");
    let error = run.start().await.unwrap().wait().await.unwrap_err().to_string();
    assert!(error.contains("`fetcher` is `direct`") && error.contains("socket.max.fails"));
}

#[tokio::test]
async fn credentials_without_a_protocol_are_refused_before_anything_connects() {
    let token = OAuthToken::new("hunter2", SystemTime::now() + Duration::from_secs(60));
    let provide = move || std::future::ready(Ok::<_, std::io::Error>(token.clone()));
    let cases = [
        (service("secret", &[("kafka.sasl.password", "hunter2")]).0, "`sasl.password`"),
        (service("token", &[]).0.oauth(provide), "`.oauth(..)`"),
    ];
    for (run, setting) in cases {
        let error = run.start().await.unwrap_err().to_string();
        assert!(error.contains(setting) && error.contains("no `security.protocol`"), "{error}");
        assert!(!error.contains("hunter2"));
    }
}
