//! Client properties: dekaf's defaults, and errors that never quote a value.

use std::collections::BTreeMap;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use rdkafka_sys as sys;

use crate::contracts::config::properties::{Connection, EMBEDDED_FETCH_WAIT_MS};
use crate::words::error::Error;
use crate::words::text::{Escaped, suggestion};

type Properties = &'static [(&'static str, &'static str)];

const EVERY_CLIENT: Properties = &[
    ("client.id", "dekaf"),
    ("allow.auto.create.topics", "false"),
    // New partitions are noticed this soon.
    ("topic.metadata.refresh.interval.ms", "20000"),
    ("reconnect.backoff.max.ms", "2000"),
];

const CONSUMER: Properties = &[
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
    ("auto.offset.reset", "earliest"),
    ("check.crcs", "true"),
    // librdkafka spends about 400 bytes on each record that it queues, whatever its size.
    ("queued.min.messages", "10000"),
    ("queued.max.messages.kbytes", "8192"),
    // Small enough to still be in the CPU's cache when it is handled.
    ("fetch.max.bytes", "1048576"),
    ("fetch.queue.backoff.ms", "1"),
    // A partition that is resumed must wait for the fetch in flight.
    ("fetch.wait.max.ms", "100"),
];

const PRODUCER: Properties = &[
    ("enable.idempotence", "true"),
    ("acks", "all"),
    ("partitioner", "murmur2_random"),
    // A lane waits for its dead letter, so lingering would only slow it.
    ("linger.ms", "0"),
    // The broker alone decides what is too large.
    ("message.max.bytes", "1000000000"),
    ("message.timeout.ms", "30000"),
    ("topic.metadata.propagation.max.ms", "5000"),
];

/// For a record that was refused as too large: it may have reached its source compressed, or
/// have been batched with others just now.
const SQUEEZING: Properties = &[("compression.codec", "zstd"), ("batch.num.messages", "1")];

const CLASSIC_ONLY: [&str; 3] =
    ["partition.assignment.strategy", "session.timeout.ms", "heartbeat.interval.ms"];

/// librdkafka lists only properties that have a default. These are the usual others.
const WITHOUT_DEFAULT: [&str; 11] = [
    "sasl.username",
    "sasl.password",
    "sasl.mechanism",
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.key.password",
    "group.instance.id",
    "linger.ms",
    "compression.type",
];

/// The same property under two names: a user's must replace our default, not race with it.
const ALIASES: Properties = &[
    ("queue.buffering.max.ms", "linger.ms"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("compression.type", "compression.codec"),
];

/// Makes the configuration of each kind of client for one cluster.
#[derive(Clone)]
pub(super) struct Configs {
    pub connection: Connection,
    /// The brokers' real addresses, also when they are embedded.
    pub address: String,
}

impl Configs {
    pub(super) fn plain(&self) -> ClientConfig {
        self.with_defaults(&[])
    }

    pub(super) fn consumer(&self, group: &str, instance: usize) -> ClientConfig {
        let mut config = self.with_defaults(CONSUMER);
        config.set("group.id", group);
        // The mock rebalances a classic group only after a whole session timeout.
        let classic = CLASSIC_ONLY.iter().any(|name| config.get(name).is_some());
        if self.connection.is_embedded() && !classic && config.get("group.protocol").is_none() {
            config.set("group.protocol", "consumer");
        }
        let next_generation =
            config.get("group.protocol").is_some_and(|p| p.eq_ignore_ascii_case("consumer"));
        if !next_generation && config.get("partition.assignment.strategy").is_none() {
            config.set("partition.assignment.strategy", "cooperative-sticky");
        }
        if let Some(id) = config.get("group.instance.id").filter(|_| instance > 0) {
            config.set("group.instance.id", format!("{id}-{instance}"));
        }
        // librdkafka refuses a fetch limit below this one.
        if let Some(most) = self.connection.kafka.get("message.max.bytes")
            && !self.connection.kafka.contains_key("fetch.max.bytes")
        {
            config.set("fetch.max.bytes", most);
        }
        if self.connection.is_embedded() && !self.connection.kafka.contains_key("fetch.wait.max.ms")
        {
            config.set("fetch.wait.max.ms", EMBEDDED_FETCH_WAIT_MS);
        }
        config
    }

    pub(super) fn producer(&self, squeezing: bool) -> ClientConfig {
        let mut config = self.with_defaults(PRODUCER);
        set_all(&mut config, &self.connection.producer);
        if self.connection.is_embedded() {
            // Getting a producer id can take half a second, and the mock never needs a resend.
            config.set("enable.idempotence", "false");
        }
        if squeezing {
            SQUEEZING.iter().for_each(|&(name, value)| _ = config.set(name, value));
        }
        config
    }

    fn with_defaults(&self, defaults: Properties) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set_log_level(RDKafkaLogLevel::Debug).set("bootstrap.servers", &self.address);
        EVERY_CLIENT.iter().chain(defaults).for_each(|&(name, value)| _ = config.set(name, value));
        set_all(&mut config, &self.connection.kafka);
        config
    }

    /// Why a client could not be made, with every secret taken out of librdkafka's text.
    pub(super) fn creation_error(&self, error: &KafkaError) -> Error {
        let mut text = match error {
            KafkaError::ClientCreation(text) => text.clone(),
            _ => "a client property is not valid".into(),
        };
        let all = self.connection.kafka.iter().chain(&self.connection.producer);
        for (_, value) in all.filter(|(name, value)| is_secret(name) && !value.is_empty()) {
            text = text.replace(value, "[hidden]");
        }
        Error::config(format!("the Kafka client refused its properties: {}", Escaped(text)))
    }
}

fn set_all(config: &mut ClientConfig, properties: &BTreeMap<String, String>) {
    for (name, value) in properties {
        let alias = ALIASES.iter().find(|(alias, _)| alias == name);
        config.set(alias.map_or(name.as_str(), |(_, main)| main), value);
    }
}

fn is_secret(name: &str) -> bool {
    ["password", "secret", "passphrase", "pem", "jaas", ".config"]
        .iter()
        .any(|word| name.contains(word))
}

/// Refuses unknown properties, bad values, and what this build of librdkafka cannot do.
pub(crate) fn check_properties(connection: &Connection) -> Result<(), Error> {
    let mut all = connection.kafka.iter().chain(&connection.producer);
    all.try_for_each(|(name, value)| {
        let within = |why| Error::config(format!("client property `{}`: {why}", Escaped(name)));
        check_property(name, value).map_err(within)
    })
}

fn check_property(name: &str, value: &str) -> Result<(), String> {
    let lower = value.to_ascii_lowercase();
    let needs_tls = name.starts_with("ssl.")
        || (name == "security.protocol" && lower.ends_with("ssl"))
        || (name.starts_with("sasl.mechanism")
            && (lower.starts_with("scram") || lower == "oauthbearer"));
    if needs_tls && !cfg!(feature = "tls") {
        return Err(
            r#"this needs dekaf's `tls` or `tls-vendored` feature: add `features = ["tls"]`"#
                .into(),
        );
    }
    if name == "sasl.jaas.config" {
        return Err("only Java has this; set `sasl.username` and `sasl.password` instead".into());
    }
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
            Err(format!("there is no such property{}", suggestion(name, property_names())))
        }
        Err(KafkaError::ClientConfig(_, why, ..)) if !is_secret(name) => {
            // Whatever librdkafka quotes from the value stands between quotation marks.
            let parts = why.split('"').enumerate();
            let hidden =
                parts.map(|(at, part)| if at % 2 == 1 && part != name { ".." } else { part });
            Err(Escaped(hidden.collect::<Vec<_>>().join("\"")).to_string())
        }
        Err(_) => Err("its value is not valid".into()),
    }
}

fn property_names() -> Vec<String> {
    let mut names = WITHOUT_DEFAULT.map(String::from).to_vec();
    let mut add = |dump: &dyn Fn(&mut usize) -> *mut *const std::ffi::c_char| {
        let mut count = 0;
        let pairs = dump(&mut count);
        // SAFETY: a dump is `count` C strings, names and values in turn, and is ours to free.
        unsafe {
            let texts = super::slice(pairs, count).unwrap_or_default();
            names.extend(texts.iter().step_by(2).map(|&name| super::string(name)));
            sys::rd_kafka_conf_dump_free(pairs, count);
        }
    };
    // SAFETY: both configurations are new, and live until after they are dumped.
    unsafe {
        let client = super::Owned(sys::rd_kafka_conf_new(), sys::rd_kafka_conf_destroy);
        add(&|count| sys::rd_kafka_conf_dump(client.0, count));
        let topic = super::Owned(sys::rd_kafka_topic_conf_new(), sys::rd_kafka_topic_conf_destroy);
        add(&|count| sys::rd_kafka_topic_conf_dump(topic.0, count));
    }
    names
}
