//! How a cluster is reached, and which client properties a user may not set.

use std::collections::BTreeMap;

const EMBEDDED: &str = "embedded";
/// The embedded broker holds an empty fetch for the whole wait, even when a record arrives.
pub(crate) const EMBEDDED_FETCH_WAIT_MS: &str = "10";

const OWN_COMMITS: &str = "dekaf commits only what has finished, and this would break that";
/// Each with the values that it may have, and why it may have no other.
const GUARDED: &[(&[&str], &[&str], &str)] = &[
    (&["enable.auto.commit", "auto.commit.enable"], &["false"], OWN_COMMITS),
    (&["enable.auto.offset.store"], &["false"], OWN_COMMITS),
    (&["offset.store.method"], &["broker"], OWN_COMMITS),
    (&["auto.commit.interval.ms"], &[], "dekaf commits by itself, every second"),
    (
        &["auto.offset.reset"],
        &["earliest"],
        "it could skip records; say where to begin with `start`",
    ),
    (&["enable.partition.eof"], &["true"], "dekaf needs it to commit past transaction markers"),
    (&["group.id"], &[], "set `group` instead"),
    (
        &["bootstrap.servers", "metadata.broker.list", "test.mock.num.brokers"],
        &[],
        "set `brokers` instead",
    ),
    (
        &["allow.auto.create.topics"],
        &["false"],
        "source topics are never created, and dekaf creates its own",
    ),
    (
        &["acks", "request.required.acks"],
        &["all", "-1"],
        "a copy that is not replicated can be lost",
    ),
    (&["enable.idempotence"], &["true"], "copies must be written once and in order"),
    (&["transactional.id"], &[], "set `transactional`, and dekaf chooses the ids"),
    (&["delivery.report.only.error"], &["false"], "every copy must be confirmed"),
];

/// How a schema registry is reached. It has no `Debug`, since it holds secrets.
#[derive(Clone, Default)]
pub(crate) struct SchemaRegistry {
    pub url: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub token: Option<String>,
    pub ca_file: Option<String>,
    pub certificate_file: Option<String>,
    pub key_file: Option<String>,
    pub only_looks_up: bool,
}

/// It has no `Debug`, since properties hold secrets.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Connection {
    /// Addresses joined by commas, or `embedded`.
    pub brokers: String,
    /// For every client.
    pub kafka: BTreeMap<String, String>,
    /// For the producer alone, over `kafka`.
    pub producer: BTreeMap<String, String>,
}

impl Default for Connection {
    fn default() -> Self {
        Self { brokers: "localhost:9092".into(), kafka: BTreeMap::new(), producer: BTreeMap::new() }
    }
}

impl Connection {
    pub(crate) fn is_embedded(&self) -> bool {
        self.brokers == EMBEDDED
    }

    /// Moves to the embedded broker, which knows no security.
    pub(crate) fn embed(&mut self) {
        self.brokers = EMBEDDED.into();
        for table in [&mut self.kafka, &mut self.producer] {
            table.retain(|name, _| {
                !["security.", "sasl.", "ssl."].iter().any(|family| name.starts_with(family))
            });
        }
    }

    /// Whether its clients log in with tokens that the program must supply.
    pub(crate) fn takes_tokens(&self) -> bool {
        let is = |name, value: &str| {
            self.kafka.get(name).is_some_and(|own| own.eq_ignore_ascii_case(value))
        };
        self.protocol().is_some_and(|protocol| protocol.starts_with("sasl"))
            && (is("sasl.mechanism", "oauthbearer") || is("sasl.mechanisms", "oauthbearer"))
            && !is("sasl.oauthbearer.method", "oidc")
            && !is("enable.sasl.oauthbearer.unsecure.jwt", "true")
    }

    /// In lower case, if it is set.
    pub(crate) fn protocol(&self) -> Option<String> {
        self.kafka.get("security.protocol").map(|protocol| protocol.to_ascii_lowercase())
    }

    /// A security property that has no effect under the protocol.
    pub(crate) fn idle_security(&self) -> Option<&str> {
        let protocol = self.protocol().unwrap_or_default();
        let is_idle = |name: &&str| {
            (name.starts_with("sasl.") && !protocol.starts_with("sasl"))
                || (name.starts_with("ssl.") && !protocol.ends_with("ssl"))
        };
        self.kafka.keys().map(String::as_str).find(is_idle)
    }

    /// `key` begins with `kafka.` or `producer.`.
    pub(super) fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let (table, name) = key.split_once('.').unwrap_or_default();
        // librdkafka also takes topic properties with this prefix.
        let bare = name.strip_prefix("topic.").unwrap_or(name);
        if let Some((_, allowed, why)) = GUARDED.iter().find(|(names, ..)| names.contains(&bare)) {
            let harmless = allowed.iter().any(|allowed| allowed.eq_ignore_ascii_case(value));
            return if harmless { Ok(()) } else { Err(format!("this cannot be set: {why}")) };
        }
        let table = if table == "kafka" { &mut self.kafka } else { &mut self.producer };
        table.insert(name.into(), value.into());
        Ok(())
    }
}

pub(super) fn brokers(addresses: &[String]) -> Result<String, String> {
    let is_address = |address: &String| {
        let (host, port) = address.rsplit_once(':').unwrap_or((address, "9092"));
        let legal = |c: char| c.is_ascii_alphanumeric() || ".-_:[]%".contains(c);
        !host.is_empty()
            && host.chars().all(legal)
            && port.parse::<u16>().is_ok_and(|port| port > 0)
    };
    if addresses.is_empty() || !addresses.iter().all(is_address) {
        return Err("expected addresses such as kafka-1:9092,kafka-2:9092 with no scheme or \
                    credentials, or `embedded`"
            .into());
    }
    Ok(addresses.join(","))
}
