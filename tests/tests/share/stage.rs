//! A topic, a share group with short locks, and its workers.

use std::ops::Deref;
use std::sync::LazyLock;

use dekaf_servers::{Java, wait_until};
use dekaf_tests::process::Process;
use dekaf_tests::scene::{Running, Scene, started_kafka};

pub(crate) static JAVA: LazyLock<Java> = LazyLock::new(|| Java::start(&started_kafka().address()));

pub(crate) const SERVICE: &str = env!("CARGO_BIN_EXE_service");
pub(crate) const SHARE: [(&str, &str); 2] = [("share", "true"), ("fetcher", "auto")];

pub(crate) struct Queue(Scene);

impl Queue {
    /// Its locks last as long as Kafka's do by default.
    pub(crate) fn new(partitions: i32) -> Self {
        Self(Scene::on(&started_kafka().address(), partitions))
    }

    pub(crate) fn with_locks_of(partitions: i32, millis: u32) -> Self {
        let queue = Self::new(partitions);
        queue.configure("share.record.lock.duration.ms", &millis.to_string());
        queue
    }

    pub(crate) fn configure(&self, name: &str, value: &str) {
        JAVA.configure_group(&self.name, name, value);
    }

    pub(crate) fn work(&self, settings: &[(&str, &str)]) -> Running {
        self.start(&[&SHARE, settings].concat())
    }

    pub(crate) fn hire(&self, settings: &[(&str, &str)]) -> Process {
        self.spawn(SERVICE, &[&SHARE, settings].concat())
    }

    /// How many records of `topic` the broker does not know as finished, once it has been read.
    pub(crate) fn left_in(&self, topic: &str) -> Option<i64> {
        let lags = JAVA.share_offsets(&self.name, topic).into_values().map(|(_, lag)| lag);
        lags.reduce(|all, more| all + more)
    }

    pub(crate) fn left(&self) -> Option<i64> {
        self.left_in(&self.name)
    }

    #[track_caller]
    pub(crate) fn await_end(&self) {
        assert!(wait_until(60, || self.left() == Some(0)), "{:?} are left", self.left());
    }

    /// How many lines of `event` there are for an offset of the first partition.
    pub(crate) fn times(&self, event: &str, offset: i64) -> usize {
        self.journal.all(event).iter().filter(|line| line.place == (0, offset)).count()
    }

    /// Each dead letter's offset and kind of failure.
    pub(crate) fn dead(&self) -> Vec<String> {
        let letters = self.kafka.read(&self.dlq());
        let told = letters
            .iter()
            .map(|one| [one.header("dlq.source.offset"), one.header("dlq.error.type")]);
        told.map(|words| words.join(" ")).collect()
    }
}

impl Deref for Queue {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.0
    }
}
