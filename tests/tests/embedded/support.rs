//! A harness for one handler on the topic `in`, and a notebook for it to write in.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use dekaf::testing::Harness;
use dekaf::{Counts, Handler, Options, Run};
use dekaf_tests::scene::fetcher;

#[derive(Clone, Default)]
pub(crate) struct Notes(Arc<Mutex<Vec<String>>>);

impl Notes {
    pub(crate) fn add(&self, note: impl ToString) {
        self.0.lock().unwrap().push(note.to_string());
    }

    pub(crate) fn all(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

pub(crate) fn options(settings: &[(&str, &str)]) -> Options {
    settings
        .iter()
        .fold(Options::new().topics(["in"]).group("g"), |all, (key, value)| all.set(key, *value))
}

pub(crate) fn service() -> Run {
    dekaf::run().set("fetcher", fetcher())
}

pub(crate) fn run<H: Handler>(options: Options) -> (Run, Notes) {
    dekaf_tests::logs::collect();
    let notes = Notes::default();
    (service().consumer::<H>("it", options).only(["it"]).state(notes.clone()), notes)
}

pub(crate) async fn start<H: Handler>(options: Options) -> (Harness, Notes) {
    let (run, notes) = run::<H>(options);
    (Harness::start(run).await, notes)
}

/// Starts a consumer that an attribute declared.
pub(crate) async fn start_named(name: &str) -> (Harness, Notes) {
    let notes = Notes::default();
    (Harness::start(service().only([name]).state(notes.clone())).await, notes)
}

/// Sends values under one key, so that they keep their order.
pub(crate) async fn send(harness: &dekaf::testing::Broker, values: &[&str]) {
    for value in values {
        harness.send("in", dekaf::testing::TestRecord::new(value).key("k")).await;
    }
}

pub(crate) fn counts(harness: &Harness) -> Counts {
    harness.handle().status().consumers[0].counts
}

/// One header of each dead letter.
pub(crate) async fn dead(harness: &Harness, header: &str) -> Vec<String> {
    let letters = harness.dead_letters().await;
    letters
        .iter()
        .map(|letter| letter.record().headers().get_str(header).unwrap_or("none").into())
        .collect()
}

pub(crate) async fn until(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(30), "the condition never came true");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}
