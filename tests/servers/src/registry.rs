use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::jvm::{self, locked_folder};
use crate::process::{Kept, free_port, run, wait_until};

const HERE: &str = env!("CARGO_MANIFEST_DIR");
const VERSION: &str = "2.3.1.Final";

/// Apicurio Registry, in memory, with Confluent's API over HTTP and HTTPS.
pub struct Registry {
    _process: Kept,
    ports: [u16; 2],
    folder: TempDir,
}

impl Registry {
    /// Where Confluent's API is on the server.
    pub const PATH: &str = "/apis/ccompat/v6";

    /// Fetches it with Maven if need be, starts it, and waits until it listens.
    pub fn start() -> Self {
        let (folder, ports) = (TempDir::new().unwrap(), [free_port(), free_port()]);
        jvm::make_certificate(folder.path());
        let settings = [
            "host=127.0.0.1".into(),
            format!("port={}", ports[0]),
            format!("ssl-port={}", ports[1]),
            "ssl.certificate.key-store-file=server.p12".into(),
            "ssl.certificate.key-store-password=loopback".into(),
        ];
        let mut command = Kept::command("KILL");
        command.current_dir(folder.path()).arg("java").args(jvm::OPTIONS).arg(jvm::QUICK_START);
        command
            .args(settings.map(|setting| format!("-Dquarkus.http.{setting}")))
            .arg("-jar")
            .arg(jar());
        let log = folder.path().join("log");
        let process = Kept::spawn(&mut command, &log);
        let is_up = wait_until(180, || TcpStream::connect((Ipv4Addr::LOCALHOST, ports[0])).is_ok());
        assert!(
            is_up,
            "the registry did not start:\n{}",
            fs::read_to_string(log).unwrap_or_default()
        );
        Self { _process: process, ports, folder }
    }

    /// Its port for plain HTTP.
    pub fn port(&self) -> u16 {
        self.ports[0]
    }

    /// Its URL for HTTPS, and the file with its certificate.
    pub fn tls_url(&self) -> (String, PathBuf) {
        (
            format!("https://127.0.0.1:{}{}", self.ports[1], Self::PATH),
            self.folder.path().join("ca.pem"),
        )
    }

    /// Runs `python/confluent.py`, which has Confluent's own serializers, and gives its lines.
    pub fn confluent(&self, arguments: &[&str]) -> Vec<String> {
        let mut python = Command::new("python3");
        python
            .env("PYTHONPATH", packages())
            .args(["-W", "ignore"])
            .arg(Path::new(HERE).join("python/confluent.py"));
        python.arg(format!("http://127.0.0.1:{}{}", self.port(), Self::PATH)).args(arguments);
        run(&mut python).lines().map(String::from).collect()
    }
}

fn jar() -> PathBuf {
    let (folder, _lock) = locked_folder("registry");
    let (jar, fetched) =
        (folder.join(format!("apicurio-registry-app-{VERSION}-runner.jar")), folder.join(VERSION));
    if !fetched.exists() {
        let mut maven = Command::new("mvn");
        maven.current_dir(&folder).args(["-B", "-q", "dependency:unpack", "-DoutputDirectory=."]);
        run(maven.arg(format!("-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all")));
        fs::write(fetched, "").unwrap();
    }
    jar
}

fn packages() -> PathBuf {
    let (wanted, (folder, _lock)) =
        (Path::new(HERE).join("python/requirements.txt"), locked_folder("python"));
    let (packages, fetched) = (folder.join("packages"), folder.join("fetched.txt"));
    if fs::read(&fetched).ok() != fs::read(&wanted).ok() {
        _ = fs::remove_dir_all(&packages);
        let mut pip = Command::new("python3");
        run(pip
            .args(["-m", "pip", "install", "-q", "--target"])
            .arg(&packages)
            .arg("-r")
            .arg(&wanted));
        fs::copy(wanted, fetched).unwrap();
    }
    packages
}
