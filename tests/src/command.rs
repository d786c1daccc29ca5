//! The `service` program's command line, as an operator uses it.

use std::fs::File;
use std::path::PathBuf;

use serde_json::Value;

use crate::process::Process;
use crate::scene::Scene;

/// Runs commands in one scene, with one configuration.
pub struct Operator {
    program: &'static str,
    folder: PathBuf,
    variables: Vec<(String, String)>,
}

/// A command that is running.
pub struct Command {
    /// Its process.
    pub process: Process,
    output: PathBuf,
}

/// What a command left behind.
#[derive(Debug)]
pub struct Ran {
    /// Its exit status.
    pub status: i32,
    /// Its standard output.
    pub output: String,
    /// Its standard error.
    pub log: String,
}

impl Operator {
    /// `settings` are as for [`Scene::spawn`].
    pub fn new(program: &'static str, scene: &Scene, settings: &[(&str, &str)]) -> Self {
        Self { program, folder: scene.folder.path().into(), variables: scene.variables(settings) }
    }

    /// Starts a command whose arguments are separated by spaces. A `~` is a space within one.
    pub fn start(&self, line: &str) -> Command {
        let output = self.folder.join(format!("command-{:08x}.out", fastrand::u32(..)));
        let process = Process::start_with(self.program, &self.folder, &self.variables, |command| {
            command.args(line.split(' ').map(|word| word.replace('~', " ")));
            command.stdout(File::create(&output).unwrap());
        });
        Command { process, output }
    }

    /// Runs a command, which must end with `status`.
    #[track_caller]
    pub fn run(&self, status: i32, line: &str) -> Ran {
        self.start(line).finish(status)
    }

    /// Likewise with `--json`, and gives what it printed.
    #[track_caller]
    pub fn json(&self, status: i32, line: &str) -> Value {
        self.run(status, &format!("{line} --json")).json()
    }
}

impl Command {
    /// Waits for it to end with `status`.
    #[track_caller]
    pub fn finish(mut self, status: i32) -> Ran {
        let ran = Ran {
            status: self.process.wait().code().unwrap_or(-1),
            output: std::fs::read_to_string(&self.output).unwrap(),
            log: self.process.log(),
        };
        assert_eq!(ran.status, status, "{}\n{}", ran.output, ran.log);
        ran
    }
}

impl Ran {
    /// Its output, which must be one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.output).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// Checks that one line of its output or its log has all of `words`.
    #[track_caller]
    pub fn says(&self, words: &[&str]) -> &Self {
        let mut lines = self.output.lines().chain(self.log.lines());
        let found = lines.any(|line| words.iter().all(|word| line.contains(word)));
        assert!(found, "no line has {words:?}:\n{}\n{}", self.output, self.log);
        self
    }
}

/// One field of each object in an array.
#[track_caller]
pub fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}
