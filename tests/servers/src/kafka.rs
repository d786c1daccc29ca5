use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command};

use tempfile::TempDir;

use crate::batches::{self, StoredBatch};
use crate::process::{Kept, free_port, run, sweeper, wait_until};
use crate::{Client, Setup, jvm};

/// Production's refusal to create topics, with timers short enough for tests.
const SETTINGS: &str = "\
auto.create.topics.enable=false
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAINTEXT
offsets.topic.num.partitions=3
transaction.state.log.num.partitions=1
transaction.state.log.min.isr=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
group.consumer.min.session.timeout.ms=6000
group.consumer.session.timeout.ms=6000
group.consumer.min.heartbeat.interval.ms=500
group.consumer.heartbeat.interval.ms=500
group.share.min.session.timeout.ms=6000
group.share.session.timeout.ms=6000
group.share.min.heartbeat.interval.ms=500
group.share.heartbeat.interval.ms=500
group.share.min.record.lock.duration.ms=1000
share.coordinator.state.topic.num.partitions=1
share.coordinator.state.topic.min.isr=1
auto.leader.rebalance.enable=false
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
replica.lag.time.max.ms=5000
log.cleaner.backoff.ms=500
log.cleaner.dedupe.buffer.size=8388608
";

const PROTOCOLS: &str = "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,PROXIED:PLAINTEXT,SSL:SSL";

/// Apache Kafka, from the jars that `kafka/pom.xml` names. The first broker is the controller.
pub struct Kafka {
    brokers: Vec<Broker>,
    quick_start: bool,
    folder: TempDir,
    _sweeper: Child,
}

struct Broker {
    port: u16,
    /// By listener: `PROXIED` and `SSL`.
    side_ports: [u16; 2],
    /// The setup's listeners, with their ports.
    added: Vec<(String, u16)>,
    /// The port that the `PROXIED` listener advertises, for a proxy to listen on.
    proxy_port: u16,
    process: Option<Kept>,
}

impl Kafka {
    /// Starts `count` brokers, and waits until they answer.
    pub fn start(count: usize) -> Self {
        Self::launch(count, true, &Setup::default())
    }

    /// Likewise, with JVMs that are set for speed and not for a quick start.
    pub fn start_for_benchmarks(count: usize) -> Self {
        Self::launch(count, false, &Setup::default())
    }

    /// Likewise, with further settings and listeners.
    pub fn start_with(count: usize, setup: &Setup) -> Self {
        Self::launch(count, true, setup)
    }

    fn launch(count: usize, quick_start: bool, setup: &Setup) -> Self {
        let folder = tempfile::Builder::new().prefix("dekaf-kafka").tempdir().unwrap();
        let broker = |_| Broker {
            port: free_port(),
            side_ports: [(); 2].map(|()| free_port()),
            added: setup.listeners.iter().map(|(name, _)| (name.clone(), free_port())).collect(),
            proxy_port: free_port(),
            process: None,
        };
        let brokers = (0..count).map(broker).collect();
        let mut kafka = Self { brokers, quick_start, _sweeper: sweeper(folder.path()), folder };
        jvm::make_certificate(kafka.folder.path());
        let controller = free_port();
        for at in 0..count {
            fs::write(kafka.file(at, "properties"), kafka.properties(at, controller, setup))
                .unwrap();
            let mut format = Command::new("java");
            kafka.add_java_arguments(&mut format, "kafka.tools.StorageTool");
            run(format
                .args(["format", "-t", "ZGVrYWYtdGVzdC1rYWZrYQ", "-c"])
                .arg(kafka.file(at, "properties")));
            kafka.revive(at);
        }
        kafka.await_brokers();
        kafka
    }

    /// Every broker's plain address, joined by commas.
    pub fn address(&self) -> String {
        self.brokers
            .iter()
            .map(|broker| format!("127.0.0.1:{}", broker.port))
            .collect::<Vec<_>>()
            .join(",")
    }

    /// The first broker's address for one of the setup's listeners.
    pub fn listener(&self, name: &str) -> String {
        let found = self.brokers[0].added.iter().find(|(own, _)| own == name);
        format!("127.0.0.1:{}", found.expect("the setup has no such listener").1)
    }

    /// The first broker's address for TLS, and the file with its certificate.
    pub fn tls_address(&self) -> (String, PathBuf) {
        (format!("127.0.0.1:{}", self.brokers[0].side_ports[1]), self.folder.path().join("ca.pem"))
    }

    /// For each broker: the port that a proxy must listen on, and the port to forward to. A
    /// client that begins at those proxies is never told another address.
    pub fn proxy_ports(&self) -> Vec<(u16, u16)> {
        self.brokers.iter().map(|broker| (broker.proxy_port, broker.side_ports[0])).collect()
    }

    /// Kills a broker, as `kill -9` does.
    pub fn kill(&mut self, broker: usize) {
        self.brokers[broker].process = None;
    }

    /// Whether a broker was killed and has not been revived.
    pub fn is_killed(&self, broker: usize) -> bool {
        self.brokers[broker].process.is_none()
    }

    /// Starts a broker that was killed, without waiting for it.
    pub fn revive(&mut self, broker: usize) {
        let mut command = Kept::command("KILL");
        self.add_java_arguments(command.arg("java"), "kafka.Kafka");
        command.arg(self.file(broker, "properties"));
        self.brokers[broker].process = Some(Kept::spawn(&mut command, &self.file(broker, "log")));
    }

    /// Waits until every broker is in the cluster.
    pub fn await_brokers(&self) {
        let client = Client::new(&self.address());
        let up = wait_until(180, || client.broker_count() == self.brokers.len());
        assert!(
            up,
            "Kafka did not start:\n{}",
            fs::read_to_string(self.file(0, "log")).unwrap_or_default()
        );
    }

    /// Runs one of Kafka's own tools against the cluster, and gives its output.
    pub fn tool(&self, class: &str, arguments: &[&str]) -> String {
        let mut command = Command::new("java");
        self.add_java_arguments(&mut command, class);
        run(command.args(["--bootstrap-server", &self.address()]).args(arguments))
    }

    /// The batches of a partition, from the first broker's disk.
    pub fn stored(&self, topic: &str, partition: i32) -> Vec<StoredBatch> {
        batches::read(&self.file(0, "data").join(format!("{topic}-{partition}")))
    }

    /// Changes the batch that begins at `offset` of partition 0, on the first broker's disk.
    pub fn rewrite(&self, topic: &str, offset: i64, change: impl FnOnce(&mut [u8])) {
        batches::rewrite(&self.file(0, "data").join(format!("{topic}-0")), offset, change);
    }

    fn file(&self, broker: usize, extension: &str) -> PathBuf {
        self.folder.path().join(format!("broker-{broker}.{extension}"))
    }

    fn add_java_arguments(&self, command: &mut Command, class: &str) {
        command.args(jvm::OPTIONS);
        command.args(self.quick_start.then_some(jvm::QUICK_START));
        command.arg("-cp").arg(jvm::jars().join("*")).arg(class);
    }

    fn properties(&self, at: usize, controller: u16, setup: &Setup) -> String {
        let Broker { port, side_ports: [proxied, ssl], proxy_port, ref added, .. } =
            self.brokers[at];
        let added: String =
            added.iter().map(|(name, port)| format!(",{name}://127.0.0.1:{port}")).collect();
        let protocols: String =
            setup.listeners.iter().map(|(name, protocol)| format!(",{name}:{protocol}")).collect();
        let listeners = |proxied| {
            format!(
                "PLAINTEXT://127.0.0.1:{port},PROXIED://127.0.0.1:{proxied},SSL://127.0.0.1:{ssl}{added}"
            )
        };
        let (roles, own_controller) = match at {
            0 => ("broker,controller", format!(",CONTROLLER://127.0.0.1:{controller}")),
            _ => ("broker", String::new()),
        };
        let count = self.brokers.len();
        let lines = [
            format!("node.id={at}"),
            format!("process.roles={roles}"),
            format!("controller.quorum.voters=0@127.0.0.1:{controller}"),
            format!("listeners={}{own_controller}", listeners(proxied)),
            format!("advertised.listeners={}", listeners(proxy_port)),
            format!("log.dirs={}", self.file(at, "data").display()),
            format!("offsets.topic.replication.factor={count}"),
            format!("transaction.state.log.replication.factor={count}"),
            format!("share.coordinator.state.topic.replication.factor={count}"),
            format!("min.insync.replicas={}", count.min(2)),
            format!("listener.security.protocol.map={PROTOCOLS}{protocols}"),
            format!("ssl.keystore.location={}", self.folder.path().join("server.p12").display()),
            "ssl.keystore.type=PKCS12\nssl.keystore.password=loopback".into(),
            // The last of two values wins.
            setup.settings.replace("{broker}", &at.to_string()),
        ];
        format!("{SETTINGS}{}\n", lines.join("\n"))
    }
}
