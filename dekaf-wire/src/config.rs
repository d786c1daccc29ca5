//! The properties that are implemented here, under librdkafka's names. Any other is refused.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::batch::Codec;
use crate::error::Error;

/// They are applied when a [`Connector`](crate::Connector) is made.
const TLS_PROPERTIES: [&str; 13] = [
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.certificate.pem",
    "ssl.cipher.suites",
    "ssl.crl.location",
    "ssl.curves.list",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.key.pem",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "ssl.sigalgs.list",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mechanism {
    Plain,
    Scram(&'static str),
    OAuthBearer,
}

/// How to reach a cluster and fetch from it or write to it. It has no `Debug`, since it holds secrets.
#[derive(Clone)]
pub struct Config {
    pub(crate) bootstrap: Vec<String>,
    pub(crate) client_id: String,
    pub(crate) rack: String,

    pub(crate) uses_tls: bool,
    pub(crate) tls: BTreeMap<&'static str, String>,
    pub(crate) verifies_certificate: bool,
    pub(crate) verifies_name: bool,
    pub(crate) uses_sasl: bool,
    /// `None` is librdkafka's default, GSSAPI, which is not implemented.
    pub(crate) mechanism: Option<Mechanism>,
    pub(crate) username: String,
    pub(crate) password: String,

    pub(crate) only_ipv6: Option<bool>,
    pub(crate) keepalive: bool,
    pub(crate) nodelay: bool,
    pub(crate) send_buffer: u32,
    pub(crate) receive_buffer: u32,
    pub(crate) setup_timeout: Duration,
    pub(crate) request_timeout: Duration,
    pub(crate) idle_limit: Duration,
    pub(crate) reconnect_backoff: Duration,
    pub(crate) error_backoff: Duration,
    pub(crate) longest_backoff: Duration,
    /// Zero is never.
    pub(crate) refresh_interval: Duration,
    /// For a response, and for a batch once it is decompressed.
    pub(crate) size_limit: usize,

    pub(crate) read_committed: bool,
    pub(crate) checks_crcs: bool,
    pub(crate) fetch_wait: Duration,
    pub(crate) fetch_min_bytes: i32,
    pub(crate) fetch_max_bytes: usize,
    /// For a share fetch, which must take in a batch of each partition to be quick.
    pub(crate) share_max_bytes: usize,
    pub(crate) partition_max_bytes: usize,
    /// For what has been fetched and not yet been taken by a sink.
    pub(crate) shelf_bytes: usize,

    pub(crate) codec: Codec,
    pub(crate) batch_bytes: usize,
    pub(crate) linger: Duration,
    /// How long a leader waits for its followers.
    pub(crate) replication_timeout: Duration,
    /// How long a record waits before it counts as hindered.
    pub(crate) write_timeout: Duration,
    /// Likewise for a topic that does not exist.
    pub(crate) topic_patience: Duration,
    pub(crate) transaction_timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        let (seconds, millis) = (Duration::from_secs, Duration::from_millis);
        Self {
            bootstrap: Vec::new(),
            client_id: "dekaf".into(),
            rack: String::new(),
            uses_tls: false,
            tls: BTreeMap::new(),
            verifies_certificate: true,
            verifies_name: true,
            uses_sasl: false,
            mechanism: None,
            username: String::new(),
            password: String::new(),
            only_ipv6: None,
            keepalive: false,
            nodelay: true,
            send_buffer: 0,
            receive_buffer: 0,
            setup_timeout: seconds(30),
            request_timeout: seconds(60),
            idle_limit: Duration::ZERO,
            reconnect_backoff: millis(100),
            error_backoff: millis(100),
            longest_backoff: seconds(2),
            refresh_interval: seconds(20),
            size_limit: 100_000_000,
            read_committed: true,
            checks_crcs: true,
            fetch_wait: millis(500),
            fetch_min_bytes: 1,
            fetch_max_bytes: 1 << 20,
            share_max_bytes: 16 << 20,
            partition_max_bytes: 1 << 20,
            shelf_bytes: 16 << 20,
            codec: Codec::None,
            batch_bytes: 1_000_000,
            linger: Duration::ZERO,
            replication_timeout: seconds(30),
            write_timeout: seconds(30),
            topic_patience: seconds(5),
            transaction_timeout: seconds(10),
        }
    }
}

impl Config {
    /// Sets a property by librdkafka's name for it.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the property or that value is not implemented here.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Error> {
        self.apply(name, value).ok_or_else(|| Error::Unsupported(name.into()))
    }

    fn apply(&mut self, name: &str, value: &str) -> Option<()> {
        let word = &*value.trim().to_ascii_lowercase();
        let flag = || match word {
            "true" | "t" | "1" => Some(true),
            "false" | "f" | "0" => Some(false),
            _ => None,
        };
        // Kafka's sizes and waits are signed 32-bit numbers.
        let number = || u32::try_from(word.parse::<i32>().ok()?).ok();
        let size = || number().map(|size| size.max(1) as usize);
        let millis = || number().map(|millis| Duration::from_millis(millis.into()));
        match (name, word) {
            ("bootstrap.servers", _) => {
                self.bootstrap = value.split(',').map(|one| one.trim().into()).collect();
            }
            ("client.id", _) => self.client_id = value.into(),
            ("client.rack", _) => self.rack = value.into(),

            ("security.protocol", "plaintext" | "ssl" | "sasl_plaintext" | "sasl_ssl") => {
                (self.uses_sasl, self.uses_tls) = (word.starts_with("sasl"), word.ends_with("ssl"));
            }
            ("enable.ssl.certificate.verification", _) => self.verifies_certificate = flag()?,
            ("ssl.endpoint.identification.algorithm", "https" | "none") => {
                self.verifies_name = word == "https";
            }
            ("sasl.mechanism" | "sasl.mechanisms", _) => self.mechanism = Some(mechanism(value)?),
            ("sasl.username", _) => self.username = value.into(),
            ("sasl.password", _) => self.password = value.into(),

            ("broker.address.family", "any") => self.only_ipv6 = None,
            ("broker.address.family", "v4" | "v6") => self.only_ipv6 = Some(word == "v6"),
            ("socket.keepalive.enable", _) => self.keepalive = flag()?,
            ("socket.nagle.disable", _) => self.nodelay = flag()?,
            ("socket.send.buffer.bytes", _) => self.send_buffer = number()?,
            ("socket.receive.buffer.bytes", _) => self.receive_buffer = number()?,
            ("socket.connection.setup.timeout.ms", _) => self.setup_timeout = millis()?,
            ("socket.timeout.ms", _) => self.request_timeout = millis()?,
            ("connections.max.idle.ms", _) => self.idle_limit = millis()?,
            ("reconnect.backoff.ms", _) => self.reconnect_backoff = millis()?,
            ("reconnect.backoff.max.ms", _) => self.longest_backoff = millis()?,
            ("topic.metadata.refresh.interval.ms", "-1") => self.refresh_interval = Duration::ZERO,
            ("topic.metadata.refresh.interval.ms", _) => self.refresh_interval = millis()?,
            ("receive.message.max.bytes", _) => self.size_limit = size()?,

            ("isolation.level", "read_committed" | "read_uncommitted") => {
                self.read_committed = word == "read_committed";
            }
            ("check.crcs", _) => self.checks_crcs = flag()?,
            ("fetch.error.backoff.ms", _) => self.error_backoff = millis()?,
            ("fetch.wait.max.ms", _) => self.fetch_wait = millis()?,
            ("fetch.min.bytes", _) => self.fetch_min_bytes = size()? as i32,
            ("fetch.max.bytes", _) => {
                (self.fetch_max_bytes, self.share_max_bytes) = (size()?, size()?)
            }
            ("fetch.message.max.bytes" | "max.partition.fetch.bytes", _) => {
                self.partition_max_bytes = size()?;
            }
            ("queued.max.messages.kbytes", _) => self.shelf_bytes = size()?.saturating_mul(1024),

            ("compression.codec" | "compression.type", _) => self.codec = codec(word)?,
            ("batch.size", _) => self.batch_bytes = size()?,
            ("linger.ms" | "queue.buffering.max.ms", _) => {
                self.linger = Duration::try_from_secs_f64(word.parse::<f64>().ok()? / 1e3).ok()?;
            }
            ("request.timeout.ms", _) => self.replication_timeout = millis()?,
            ("message.timeout.ms" | "delivery.timeout.ms", _) => {
                let never = Duration::from_millis(i32::MAX as u64);
                self.write_timeout = Some(millis()?).filter(|it| !it.is_zero()).unwrap_or(never);
            }
            ("topic.metadata.propagation.max.ms", _) => self.topic_patience = millis()?,
            ("transaction.timeout.ms", _) => self.transaction_timeout = millis()?,

            // What is done here in any case.
            ("client.dns.lookup", "use_all_dns_ips")
            | ("metadata.recovery.strategy", "rebootstrap")
            | ("partitioner", "murmur2_random")
            | ("api.version.request", "true")
            | ("sasl.oauthbearer.method", "default") => {}
            _ => {
                let name = TLS_PROPERTIES.into_iter().find(|&known| known == name)?;
                self.tls.insert(name, value.into());
            }
        }
        Some(())
    }
}

fn codec(name: &str) -> Option<Codec> {
    let all = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
    Some(all[["none", "gzip", "snappy", "lz4", "zstd"].iter().position(|&known| known == name)?])
}

fn mechanism(name: &str) -> Option<Mechanism> {
    let scram = || ["SCRAM-SHA-256", "SCRAM-SHA-512"].into_iter().find(|&known| known == name);
    match name {
        "PLAIN" => Some(Mechanism::Plain),
        "OAUTHBEARER" => Some(Mechanism::OAuthBearer),
        _ => scram().filter(|_| cfg!(feature = "tls")).map(Mechanism::Scram),
    }
}
