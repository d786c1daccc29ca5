//! What looks at a service over HTTP: a bare client, Prometheus and Chromium.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::process::{Kept, free_port, run};

/// The status and the body of the answer to `request`, such as `GET /`; 0 if there is none.
pub fn ask(address: &str, request: &str) -> (u16, String) {
    let mut answer = String::new();
    _ = TcpStream::connect(address).and_then(|mut stream| {
        write!(stream, "{request} HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut answer)
    });
    let status = answer.split(' ').nth(1).and_then(|status| status.parse().ok());
    (status.unwrap_or(0), answer.split_once("\r\n\r\n").unwrap_or_default().1.into())
}

/// The page at `url` as headless Chromium has it once its scripts have run for some seconds.
pub fn render(url: &str) -> String {
    let profile = TempDir::new().unwrap();
    let options = "--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking \
                   --disable-component-update --no-proxy-server --virtual-time-budget=3000 --dump-dom";
    let mut chromium = Command::new("chromium");
    chromium
        .args(options.split_whitespace())
        .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    run(chromium.arg(format!("--user-data-dir={}", profile.path().display())).arg(url))
}

/// Runs `promtool` with these arguments on `input`, and panics if it finds fault.
pub fn promtool(arguments: &[&str], input: &str) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(input.as_bytes()).unwrap();
    run(Command::new("promtool").args(arguments).stdin(file.reopen().unwrap()));
}

/// Prometheus, which scrapes one target every second.
pub struct Prometheus {
    _process: Kept,
    address: String,
    _folder: TempDir,
}

impl Prometheus {
    /// Starts it with the alert rules in this file, without waiting for it.
    pub fn start(target: &str, rules: &Path) -> Self {
        let (folder, address) = (TempDir::new().unwrap(), format!("127.0.0.1:{}", free_port()));
        let config = format!(
            "global: {{scrape_interval: 1s, evaluation_interval: 1s}}\nrule_files: [{rules:?}]\n\
             scrape_configs: [{{job_name: dekaf, static_configs: [{{targets: [{target:?}]}}]}}]\n"
        );
        fs::write(folder.path().join("prometheus.yml"), config).unwrap();
        let mut command = Kept::command("KILL");
        command.current_dir(folder.path()).args(["prometheus", "--config.file=prometheus.yml"]);
        command.args(["--storage.tsdb.path=data", &format!("--web.listen-address={address}")]);
        Self {
            _process: Kept::spawn(&mut command, &folder.path().join("log")),
            address,
            _folder: folder,
        }
    }

    /// Whether a query, which has no spaces, finds anything.
    pub fn finds(&self, query: &str) -> bool {
        ask(&self.address, &format!("GET /api/v1/query?query={query}")).1.contains("\"value\"")
    }
}
