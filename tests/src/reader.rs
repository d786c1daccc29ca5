//! A service in this process that keeps whole records, for tests that run on both fetchers at once.

use std::sync::{Arc, Mutex};
use std::time::UNIX_EPOCH;

use dekaf::prelude::*;
use dekaf::{Header, Run};
use dekaf_servers::{Message, wait_until};

use crate::scene::{Running, Scene};

/// The values of the `fetcher` setting that choose one.
pub const FETCHERS: [&str; 2] = ["direct", "librdkafka"];

#[derive(Clone, Default)]
struct Kept {
    records: Arc<Mutex<Vec<Message>>>,
}

/// Keeps a copy of each record, and then rejects it if its value says `reject`.
#[dekaf::handler]
async fn keep(record: Record<'_>, kept: State<Kept>) -> Ack {
    let header = |Header { name, value }: Header<'_>| {
        (String::from_utf8(name.into()).unwrap(), value.map(Vec::from))
    };
    let since_1970 = record.timestamp().map(|time| time.duration_since(UNIX_EPOCH).unwrap());
    kept.records.lock().unwrap().push(Message {
        partition: Some(record.partition()),
        offset: record.offset(),
        timestamp: since_1970.map(|time| time.as_millis() as i64),
        key: record.key().map(Vec::from),
        value: record.value().map(Vec::from),
        headers: record.headers().map(header).collect(),
    });
    match record.value() {
        Some(b"reject") => Ack::dead_letter("it was told to reject"),
        _ => Ack::Accept,
    }
}

/// Reads a scene's topic in a group of its own.
pub struct Reader {
    /// Its consumer's name, its group and its `client.id`. It holds the scene's name.
    pub name: String,
    /// The service.
    pub service: Running,
    kept: Kept,
}

impl Reader {
    /// The name of a scene's reader that has this role and fetcher.
    pub fn name(scene: &Scene, role: &str, fetcher: &str) -> String {
        format!("{}_{role}_{fetcher}", scene.name)
    }

    /// Starts one for each fetcher. Readers of the same `role` are in the same groups.
    pub fn both(scene: &Scene, role: &str, settings: &[(&str, &str)]) -> [Self; 2] {
        FETCHERS.map(|fetcher| Self::start(scene, role, fetcher, settings, dekaf::run()))
    }

    /// Starts one as the only consumer of `run`.
    pub fn start(
        scene: &Scene,
        role: &str,
        fetcher: &str,
        settings: &[(&str, &str)],
        run: Run,
    ) -> Self {
        let (name, kept) = (Self::name(scene, role, fetcher), Kept::default());
        let own = [("group", &*name), ("kafka.client.id", &name), ("fetcher", fetcher)];
        let options = scene.options(&[&own, settings].concat());
        let run = run.brokers(scene.kafka.address()).state(kept.clone());
        let service = Running::start(run.consumer::<keep>(&name, options).only([&name]));
        Self { name, service, kept }
    }

    /// Every record that it has handled: by partition, and in each in the order of handling.
    pub fn handled(&self) -> Vec<Message> {
        let mut all = self.kept.records.lock().unwrap().clone();
        all.sort_by_key(|message| message.partition);
        all
    }

    /// How many records it has handled.
    pub fn count(&self) -> usize {
        self.kept.records.lock().unwrap().len()
    }

    /// Waits until it has handled at least `count` records.
    #[track_caller]
    pub fn await_count(&self, count: usize) {
        let reached = wait_until(60, || self.count() >= count);
        assert!(reached, "{} handled {} records of {count}", self.name, self.count());
    }

    /// Waits until its group's commits are `ends`, by partition.
    #[track_caller]
    pub fn await_commits(&self, scene: &Scene, ends: &[i64]) {
        let mut commits = Vec::new();
        let reached = wait_until(60, || {
            let all = scene.kafka.committed(&self.name, &scene.name);
            commits = all.into_values().map(|(offset, _)| offset).collect();
            commits == ends
        });
        assert!(reached, "{} committed {commits:?} and not {ends:?}", self.name);
    }

    /// Checks that it has handled exactly these records, and shows the first difference.
    #[track_caller]
    pub fn assert_handled(&self, expected: &[Message]) {
        let handled = self.handled();
        let mut places = 0..handled.len().max(expected.len());
        if let Some(at) = places.find(|&at| handled.get(at) != expected.get(at)) {
            let [found, wanted] = [&handled, expected].map(|all| format!("{:?}", all.get(at)));
            panic!(
                "{} handled {} records for {}; number {at} is\n{found:.600}\nand not\n{wanted:.600}",
                self.name,
                handled.len(),
                expected.len()
            );
        }
    }
}
