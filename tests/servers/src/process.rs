use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// Runs the server until our end of its standard input closes, which also happens if we crash.
const KEEPER: &str =
    r#"signal=$1; shift; "$@" & server=$!; read -r _; kill -s "$signal" $server; wait $server"#;

/// A process that is sent a signal, and waited for, when this is dropped.
pub(crate) struct Kept(Child);

impl Kept {
    /// A command to add the program and its arguments to.
    pub(crate) fn command(signal: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", KEEPER, "keeper", signal]).stdin(Stdio::piped());
        command
    }

    pub(crate) fn spawn(command: &mut Command, log: &Path) -> Self {
        let log = File::options().create(true).append(true).open(log).unwrap();
        Self(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().expect("cannot run sh"))
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        _ = self.0.wait();
    }
}

/// Deletes `folder` when dropped or when this process ends, since statics are never dropped.
pub(crate) fn sweeper(folder: &Path) -> Child {
    let script = r#"read -r _; for _ in 1 2 3; do rm -rf "$1"; sleep 1; done"#;
    let mut command = Command::new("sh");
    command.args(["-c", script, "sweeper"]).arg(folder).stdin(Stdio::piped());
    command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("cannot run sh")
}

/// Runs a program to its end, and panics with its output if it fails.
pub(crate) fn run(command: &mut Command) -> String {
    let program = command.get_program().to_owned();
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {program:?}: {error}"));
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{program:?} failed: {text}");
    text
}

/// Sends a signal such as `"TERM"` to a process that the caller started.
pub fn signal(child: &Child, name: impl AsRef<OsStr>) {
    run(Command::new("sh")
        .args(["-c", r#"kill -s "$1" "$2""#, "sh"])
        .arg(name)
        .arg(child.id().to_string()));
}

/// A free loopback port, below those that the system gives to outgoing connections.
pub fn free_port() -> u16 {
    // A port still looks free until its server has started.
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let candidates = std::iter::repeat_with(|| fastrand::u16(12_000..32_000));
    candidates
        .take(1_000)
        .filter(|&port| GIVEN.lock().unwrap().insert(port))
        .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .unwrap()
}

/// Says whether `condition` came to hold within `seconds`.
#[must_use]
pub fn wait_until(seconds: u64, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(25));
    }
    true
}
