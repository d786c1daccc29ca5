//! Builds and starts the contenders. Each is a process in a new group.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, ensure};

use crate::workloads::Workload;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Contender {
    Dekaf,
    /// dekaf without the workload's settings, to show what they cost.
    Plain,
    ByHand,
    Ruststream,
    ParallelConsumer,
}

/// It is killed when dropped.
pub(crate) struct Entrant(pub Child);

fn peer(folder: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("peers").join(folder)
}

impl Contender {
    pub(crate) const PEERS: [Self; 2] = [Self::Ruststream, Self::ParallelConsumer];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Dekaf => "dekaf",
            Self::Plain => "dekaf without it",
            Self::ByHand => "hand-written loop",
            Self::Ruststream => "ruststream",
            Self::ParallelConsumer => "Parallel Consumer",
        }
    }

    pub(crate) fn build(self) -> anyhow::Result<()> {
        let (folder, program, arguments) = match self {
            Self::Dekaf | Self::Plain | Self::ByHand => return Ok(()),
            Self::Ruststream => {
                ("ruststream", "cargo", "build --quiet --release --locked --target-dir target")
            }
            Self::ParallelConsumer => {
                ("parallel-consumer", "mvn", "-B -q compile dependency:copy-dependencies")
            }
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

    pub(crate) fn start(self, workload: &Workload, brokers: &str) -> anyhow::Result<Entrant> {
        let mut command = match self {
            Self::Dekaf | Self::Plain | Self::ByHand => Command::new(std::env::current_exe()?),
            Self::Ruststream => {
                Command::new(peer("ruststream").join("target/release/peer-ruststream"))
            }
            Self::ParallelConsumer => Command::new(
                std::env::var_os("JAVA_HOME")
                    .map_or("java".into(), |home| Path::new(&home).join("bin/java")),
            ),
        };
        match self {
            Self::Dekaf | Self::Plain => command.arg("--as-dekaf"),
            Self::ByHand => command.arg("--as-loop"),
            Self::Ruststream => &mut command,
            Self::ParallelConsumer => command.current_dir(peer("parallel-consumer")).args([
                "-XX:+UseParallelGC",
                "-cp",
                "target/classes:target/dependency/*",
                "Peer",
            ]),
        };
        let group = format!("bench-{:08x}", fastrand::u32(..));
        command.args([
            workload.handler,
            brokers,
            workload.topic.name,
            &group,
            &workload.records.to_string(),
        ]);
        command.args(workload.settings.split_whitespace().filter(|_| self == Self::Dekaf));
        Ok(Entrant(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?))
    }
}

impl Drop for Entrant {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
