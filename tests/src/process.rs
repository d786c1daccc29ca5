//! The `service` program, run as a process of its own.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

/// It is killed when dropped, and ends by itself if the test does.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Runs `program` in `folder` with only these variables. Its journal is `journal` there.
    pub fn start(
        program: impl AsRef<Path>,
        folder: &Path,
        variables: &[(impl AsRef<str>, impl AsRef<str>)],
    ) -> Self {
        Self::start_with(program, folder, variables, |_| {})
    }

    /// Likewise, after `adjust` has added to the command.
    pub fn start_with(
        program: impl AsRef<Path>,
        folder: &Path,
        variables: &[(impl AsRef<str>, impl AsRef<str>)],
        adjust: impl FnOnce(&mut Command),
    ) -> Self {
        let log = folder.join(format!("service-{:08x}.log", fastrand::u32(..)));
        let mut command = Command::new(program.as_ref());
        command
            .current_dir(folder)
            .env_clear()
            .stdin(Stdio::piped())
            .stderr(File::create(&log).unwrap());
        command.envs(variables.iter().map(|(name, value)| (name.as_ref(), value.as_ref())));
        adjust(&mut command);
        Self { child: command.spawn().unwrap(), log }
    }

    /// Its process id, as journals show it.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends it a signal such as `"TERM"`.
    pub fn signal(&self, name: &str) {
        dekaf_servers::signal(&self.child, name);
    }

    /// What it has logged so far.
    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// Waits for it to end by itself.
    pub fn wait(&mut self) -> ExitStatus {
        let ended = dekaf_servers::wait_until(60, || self.status().is_some());
        assert!(ended, "the service did not end");
        self.status().unwrap()
    }

    /// Sends SIGTERM, checks that it ends well, and says how long that took.
    pub fn terminate(&mut self) -> Duration {
        let began = Instant::now();
        self.signal("TERM");
        assert!(self.wait().success(), "the service failed");
        began.elapsed()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- process {}:\n{}",
                self.id(),
                lines[lines.len().saturating_sub(40)..].join("\n")
            );
        }
    }
}
