//! One test's topic, group, journal and services, on a real cluster.

use std::sync::{LazyLock, OnceLock};

use dekaf::{Handle, Options, Run};
use dekaf_servers::{Client, Kafka, Message};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::journal::Journal;
use crate::logs;
use crate::process::Process;
use crate::script::obey;

/// Points the suite at brokers of your own. Tests that kill or log in to one still start theirs.
const OWN_BROKERS: &str = "TEST_KAFKA_BROKERS";

/// The fetcher that the suites run on, from `TEST_FETCHER`. It is always asked for by name, so
/// that no test passes on the other one.
pub fn fetcher() -> &'static str {
    static NAME: LazyLock<String> =
        LazyLock::new(|| std::env::var("TEST_FETCHER").unwrap_or("direct".into()));
    &NAME
}

/// The broker that this process starts for its tests to share.
pub fn started_kafka() -> &'static Kafka {
    static KAFKA: LazyLock<Kafka> = LazyLock::new(|| Kafka::start(1));
    &KAFKA
}

/// Runs a future on the runtime that in-process services use.
pub fn block_on<T>(future: impl IntoFuture<Output = T>) -> T {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    RUNTIME.get_or_init(|| Runtime::new().unwrap()).block_on(future.into_future())
}

/// Its topic, its group and its in-process consumer all have the same fresh name.
pub struct Scene {
    /// The name.
    pub name: String,
    /// A client of the cluster.
    pub kafka: Client,
    /// Shared by all of the scene's services.
    pub journal: Journal,
    /// Where the journal is, and where processes run.
    pub folder: TempDir,
}

/// A service in this process, which shuts down when dropped.
pub struct Running(pub Handle);

impl Scene {
    /// A scene on the shared cluster, whose topic has `partitions`; with none it is not created.
    pub fn new(partitions: i32) -> Self {
        Self::on(
            &std::env::var(OWN_BROKERS).unwrap_or_else(|_| started_kafka().address()),
            partitions,
        )
    }

    /// Likewise, on the brokers at `address`.
    pub fn on(address: &str, partitions: i32) -> Self {
        logs::collect();
        let (name, kafka) = (format!("dekaf{:08x}", fastrand::u32(..)), Client::new(address));
        if partitions > 0 {
            kafka.create(&name, partitions, &[]);
        }
        let folder = TempDir::new().unwrap();
        Self { name, kafka, journal: Journal::open(folder.path().join("journal")), folder }
    }

    /// Writes these values to one partition.
    pub fn send(&self, partition: i32, values: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        self.kafka.send(&self.name, values.into_iter().map(|value| Message::to(partition, value)));
    }

    /// Writes `value` `count` times to each of the first `partitions`.
    pub fn fill(&self, partitions: i32, count: i32, value: &str) {
        self.kafka.send(
            &self.name,
            (0..partitions * count).map(|at| Message::to(at % partitions, value)),
        );
    }

    /// The group's committed offsets, by partition; -1 where there is none.
    pub fn committed(&self) -> Vec<i64> {
        let commits = self.kafka.committed(&self.name, &self.name);
        let count = self.kafka.in_sync(&self.name).len() as i32;
        (0..count).map(|at| commits.get(&at).map_or(-1, |(offset, _)| *offset)).collect()
    }

    /// The name of the topic's dead-letter topic.
    pub fn dlq(&self) -> String {
        format!("{}.DLQ", self.name)
    }

    /// The name of the topic that `forward` writes to.
    pub fn out(&self) -> String {
        format!("{}.out", self.name)
    }

    /// The partition and offset of the source of each record there that is committed.
    pub fn forwarded(&self) -> Vec<String> {
        self.kafka.read(&self.out()).iter().map(|one| one.header("from").into()).collect()
    }

    /// The name of one of the group's retry topics.
    pub fn tier(&self, delay: &str) -> String {
        format!("{0}-{0}-retry-{delay}", self.name)
    }

    /// The scene's topic and group, with these settings.
    pub fn options(&self, settings: &[(&str, &str)]) -> Options {
        let options =
            Options::new().topics([&self.name]).group(&self.name).set("fetcher", fetcher());
        settings.iter().fold(options, |options, (key, value)| options.set(key, *value))
    }

    /// A service with `H` as its one consumer.
    pub fn run<H: dekaf::Handler>(&self, options: Options) -> Run {
        let run = dekaf::run().brokers(self.kafka.address()).state(self.journal.clone());
        run.consumer::<H>(&self.name, options).only([&self.name])
    }

    /// Starts the obedient handler in this process, with these settings.
    pub fn start(&self, settings: &[(&str, &str)]) -> Running {
        Running::start(self.run::<obey>(self.options(settings)))
    }

    /// Starts `program`, the `service`, with these settings.
    pub fn spawn(&self, program: &str, settings: &[(&str, &str)]) -> Process {
        Process::start(program, self.folder.path(), &self.variables(settings))
    }

    /// The environment that gives the `service` the scene's topic and group, and these settings.
    pub fn variables(&self, settings: &[(&str, &str)]) -> Vec<(String, String)> {
        let usual = [
            ("brokers", self.kafka.address()),
            ("topics", &self.name),
            ("group", &self.name),
            ("fetcher", fetcher()),
        ];
        let variable = |&(key, value): &(&str, &str)| {
            let name = match key.strip_prefix("kafka.") {
                Some(property) => {
                    format!("DEKAF_CONSUMERS__MAIN__KAFKA__{}", property.replace('.', "_"))
                }
                None if key.starts_with(char::is_uppercase) => key.into(),
                None => format!("DEKAF_CONSUMERS__MAIN__{}", key.replace('.', "__")),
            };
            (name.to_uppercase(), value.to_owned())
        };
        usual.iter().chain(settings).map(variable).collect()
    }

    /// Makes `gated` records fail, or stop failing.
    pub fn shut_gate(&self, shut: bool) {
        let gate = self.folder.path().join("gate");
        if shut { std::fs::write(gate, "") } else { std::fs::remove_file(gate) }.unwrap();
    }

    /// Whether an in-process service has logged a line about this scene with all of `words`.
    pub fn logged(&self, words: &[&str]) -> bool {
        !logs::with(&[words, &[&self.name]].concat()).is_empty()
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.folder.disable_cleanup(true);
            eprintln!("the journal and the logs are kept in {}", self.folder.path().display());
            let lines = logs::with(&[&self.name]);
            eprintln!("{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}

impl Running {
    /// Starts it, without waiting for it to be ready.
    pub fn start(run: Run) -> Self {
        Self(block_on(run.start()).unwrap())
    }

    /// The status of its one consumer.
    pub fn status(&self) -> dekaf::ConsumerStatus {
        self.0.status().consumers.remove(0)
    }

    /// Waits until it is ready.
    pub fn ready(self) -> Self {
        crate::eventually!(self.0.status().is_ready());
        self
    }

    /// Shuts it down, and checks that it ends well.
    pub fn stop(self) {
        block_on(self.0.shutdown()).unwrap();
    }

    /// Waits for the error that ends it.
    pub fn error(self) -> String {
        crate::eventually!(self.0.status().shutting_down);
        block_on(self.0.wait()).unwrap_err().to_string()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.0.shutdown());
    }
}
