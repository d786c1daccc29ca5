//! Builds and starts the contenders. Each is a process in a new group.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};

use anyhow::{Context, ensure};

use crate::clusters::Site;
use crate::framed::{self, Format};
use crate::meter::CA_FILE;
use crate::workloads::{FIRST_RECORD, Workload};

const MAVEN_GOALS: &str = "-B -q compile dependency:copy-dependencies";
/// Faulting in a growing heap would otherwise slow Spring down.
const READY_HEAP: &str = "-Xms1g -Xmx1g -Xmn600m -XX:+AlwaysPreTouch -XX:+UseTransparentHugePages";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Contender {
    Dekaf,
    /// dekaf without the workload's settings, to show what they cost.
    Plain,
    OnLibrdkafka,
    ByHand,
    Ruststream,
    /// With a batch listener, its fastest.
    Spring,
    /// With a listener that is called for each record, as dekaf's handlers are.
    SpringByRecord,
    ParallelConsumer,
    /// Kafka's own share consumer, in an acquire mode and with so many records for each fetch.
    JavaShare(&'static str, &'static str),
}

/// It is killed when dropped.
pub(crate) struct Entrant(pub Child);

fn peer(folder: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("peers").join(folder)
}

impl Contender {
    pub(crate) fn is_peer(self) -> bool {
        !matches!(self, Self::Dekaf | Self::Plain | Self::OnLibrdkafka | Self::ByHand)
    }

    pub(crate) fn name(self) -> String {
        let name = match self {
            Self::Dekaf => "dekaf",
            Self::Plain => "dekaf without it",
            Self::OnLibrdkafka => "dekaf on librdkafka",
            Self::Spring => "Spring Kafka",
            Self::SpringByRecord => "Spring Kafka by record",
            Self::ByHand => "hand-written loop",
            Self::Ruststream => "ruststream",
            Self::ParallelConsumer => "Parallel Consumer",
            Self::JavaShare(mode, records) => return format!("Java, `{mode}`, {records} a fetch"),
        };
        name.into()
    }

    pub(crate) fn build(self) -> anyhow::Result<()> {
        let (folder, program, arguments) = match self {
            Self::Dekaf | Self::Plain | Self::OnLibrdkafka | Self::ByHand => return Ok(()),
            Self::Ruststream => {
                ("ruststream", "cargo", "build --quiet --release --locked --target-dir target")
            }
            Self::Spring | Self::SpringByRecord | Self::JavaShare(..) => {
                ("spring", "mvn", MAVEN_GOALS)
            }
            Self::ParallelConsumer => ("parallel-consumer", "mvn", MAVEN_GOALS),
        };
        let status =
            Command::new(program).args(arguments.split(' ')).current_dir(peer(folder)).status();
        ensure!(
            status.with_context(|| format!("cannot run {program}"))?.success(),
            "cannot build {}",
            self.name()
        );
        Ok(())
    }

    pub(crate) fn start(self, workload: &Workload, site: &Site) -> anyhow::Result<Entrant> {
        Ok(Entrant(self.command(workload, site)?.stderr(Stdio::null()).spawn()?))
    }

    pub(crate) fn command(self, workload: &Workload, site: &Site) -> anyhow::Result<Command> {
        let is_warm = workload.name != FIRST_RECORD.name;
        let mut command = match self {
            Self::Dekaf | Self::Plain | Self::OnLibrdkafka => this_program("--as-dekaf")?,
            Self::ByHand => this_program("--as-loop")?,
            Self::Ruststream => {
                Command::new(peer("ruststream").join("target/release/peer-ruststream"))
            }
            Self::Spring | Self::SpringByRecord if is_warm => java("spring", "Peer", READY_HEAP),
            Self::JavaShare(..) => java("spring", "SharePeer", READY_HEAP),
            Self::Spring | Self::SpringByRecord => java("spring", "Peer", ""),
            Self::ParallelConsumer => java("parallel-consumer", "Peer", ""),
        };
        let (group, records) =
            (format!("bench-{:08x}", fastrand::u32(..)), workload.records.to_string());
        command.args([workload.handler, &site.brokers, workload.topic.name, &group, &records]);
        if matches!(self, Self::Dekaf | Self::OnLibrdkafka) {
            command.args(workload.settings.split_whitespace());
            // Nothing listens there, so spans are made and then dropped.
            let traces = workload.settings == "traces";
            command.envs(traces.then(|| {
                (
                    "OTEL_EXPORTER_OTLP_ENDPOINT",
                    format!("http://127.0.0.1:{}", dekaf_servers::free_port()),
                )
            }));
            let url = framed::registry_url().filter(|_| workload.topic.format != Format::Json);
            command.args(url.map(|url| format!("schema_registry.url={url}")));
        }
        command.args(match self {
            Self::OnLibrdkafka => vec!["fetcher=librdkafka"],
            Self::Spring if is_warm => vec!["warm"],
            Self::SpringByRecord => vec!["warm", "listener=record"],
            Self::JavaShare(mode, records) => vec![mode, records],
            _ => Vec::new(),
        });
        command.envs(site.ca_file.iter().map(|file| (CA_FILE, file))).stdout(Stdio::piped());
        Ok(command)
    }
}

fn this_program(role: &str) -> anyhow::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(role);
    Ok(command)
}

fn java(folder: &str, class: &str, options: &str) -> Command {
    let home = std::env::var_os("JAVA_HOME");
    let mut command =
        Command::new(home.map_or("java".into(), |home| Path::new(&home).join("bin/java")));
    command.current_dir(peer(folder)).args(options.split_whitespace());
    command.args(["-XX:+UseParallelGC", "-cp", "target/classes:target/dependency/*", class]);
    command
}

impl Entrant {
    /// What `read` makes of each number that the contender prints, as soon as it is printed.
    pub(crate) fn reports<T: Send + 'static>(
        &mut self,
        read: impl Fn(u64) -> Option<T> + Send + 'static,
    ) -> anyhow::Result<Receiver<T>> {
        let output = BufReader::new(self.0.stdout.take().context("no output")?);
        let (sender, reports) = mpsc::channel();
        std::thread::spawn(move || {
            let numbers = output.lines().map_while(|line| line.ok()?.parse().ok());
            numbers.map_while(read).try_for_each(|report| sender.send(report))
        });
        Ok(reports)
    }
}

impl Drop for Entrant {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
