use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use tempfile::TempDir;

use crate::process::{Kept, free_port, run, sweeper, wait_until};

const NOBODY: u32 = 65_534;

/// PostgreSQL, from the `PATH` or from Debian's folder for it, with an empty database.
pub struct Postgres {
    process: Option<Kept>,
    port: u16,
    /// PostgreSQL refuses to run as root.
    user: Option<u32>,
    folder: TempDir,
    _sweeper: Child,
}

impl Postgres {
    /// Starts it, and waits until it answers.
    pub fn start() -> Self {
        let folder = tempfile::Builder::new().prefix("dekaf-postgres").tempdir().unwrap();
        let user = (fs::metadata(folder.path()).unwrap().uid() == 0).then_some(NOBODY);
        chown(folder.path(), user, user).unwrap();
        let mut postgres = Self {
            process: None,
            port: free_port(),
            user,
            _sweeper: sweeper(folder.path()),
            folder,
        };
        let mut init = Command::new(program("initdb"));
        run(postgres.prepare(&mut init).args([
            "-D",
            "data",
            "-U",
            "dekaf",
            "-A",
            "trust",
            "--no-sync",
            "-E",
            "UTF8",
            "--locale=C",
        ]));
        postgres.revive();
        postgres
    }

    /// The address of its database.
    pub fn url(&self) -> String {
        format!("postgres://dekaf@127.0.0.1:{}/postgres", self.port)
    }

    /// Ends it at once, as a crash would.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Starts it again, and waits until it answers.
    pub fn revive(&mut self) {
        let (port, log) = (self.port.to_string(), self.folder.path().join("log"));
        let mut command = Kept::command("QUIT");
        self.prepare(&mut command).arg(program("postgres"));
        command.args(["-D", "data", "-h", "127.0.0.1", "-p", &port, "-k", "", "-F"]);
        self.process = Some(Kept::spawn(&mut command, &log));
        let mut probe = Command::new(program("pg_isready"));
        probe.args(["-q", "-h", "127.0.0.1", "-p", &port]);
        let up = wait_until(60, || probe.status().is_ok_and(|status| status.success()));
        assert!(up, "PostgreSQL did not start:\n{}", fs::read_to_string(log).unwrap_or_default());
    }

    fn prepare<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command.current_dir(self.folder.path())
    }
}

fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found =
        versions.map(|version| version.path().join("bin").join(name)).filter(|path| path.exists());
    found.max().unwrap_or_else(|| name.into())
}
