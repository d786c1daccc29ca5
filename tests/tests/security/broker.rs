//! The shared broker: its listeners, its accounts and its authorizer.

use std::sync::LazyLock;
use std::time::Duration;

use dekaf_servers::{Java, Kafka, Setup};
use dekaf_tests::scene::Scene;

use crate::certificates::{self, KEY_PASSWORD};

pub(crate) static BROKER: LazyLock<Broker> = LazyLock::new(Broker::start);

/// How long a session lasts on the `BRIEF` listener.
pub(crate) const SESSION: Duration = Duration::from_secs(3);

/// A mechanism, a user and a password.
pub(crate) type Account = [&'static str; 3];

/// Its password looks like a number on purpose.
pub(crate) const PLAIN: Account = ["PLAIN", "tester", "0070071"];
pub(crate) const SCRAM_256: Account = ["SCRAM-SHA-256", "ada", "sesame-256"];
pub(crate) const SCRAM_512: Account = ["SCRAM-SHA-512", "bob", "sesame-512"];
/// SASLprep would change its no-break space and its ligature, but Kafka hashes them as they are.
pub(crate) const UNPREPARED: Account = ["SCRAM-SHA-256", "zoe", "s\u{e9}same\u{a0}\u{fb01}n"];
/// SCRAM must escape both of these signs in a name.
pub(crate) const ESCAPED: Account = ["SCRAM-SHA-512", "cn=eve,ou=ops", "sesame,="];

pub(crate) struct Broker {
    pub kafka: Kafka,
    pub java: Java,
    certificates: tempfile::TempDir,
}

impl Broker {
    fn start() -> Self {
        // A static is never dropped, so this lies where `cargo clean` removes it.
        let certificates = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        certificates::make(certificates.path()).unwrap();
        let path = |name: &str| certificates.path().join(name).to_str().unwrap().to_owned();
        let (authority, lifetime) = (path("ca.pem"), SESSION.as_millis().to_string());
        let mutual = [
            ("ssl.client.auth", "required"),
            ("ssl.truststore.type", "PEM"),
            ("ssl.truststore.location", &authority),
        ];
        let every = ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER");
        let listeners: [(_, _, _, &[_]); 9] = [
            ("TLS", "SSL", "valid", &[]),
            ("MUTUAL", "SSL", "valid", &mutual),
            ("ELSEWHERE", "SSL", "elsewhere", &[]),
            ("EXPIRED", "SSL", "expired", &[]),
            ("REVOKED", "SSL", "revoked", &[]),
            ("SASL", "SASL_PLAINTEXT", "valid", &[every]),
            ("SASLTLS", "SASL_SSL", "valid", &[every]),
            (
                "BRIEF",
                "SASL_PLAINTEXT",
                "valid",
                &[every, ("connections.max.reauth.ms", &lifetime)],
            ),
            ("NARROW", "SASL_PLAINTEXT", "valid", &[("sasl.enabled.mechanisms", "PLAIN")]),
        ];

        let mut setup = Setup::default()
            .set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
            .set("allow.everyone.if.no.acl.found", "true")
            .set("super.users", "User:ANONYMOUS")
            // Each listener has threads of its own.
            .set("num.network.threads", "1");
        let logins = logins();
        for (name, protocol, identity, own) in listeners {
            let store = path(&format!("{identity}.p12"));
            let mut properties =
                vec![("ssl.keystore.location", &*store), ("ssl.keystore.password", KEY_PASSWORD)];
            properties.extend(logins.iter().map(|(name, module)| (*name, module.as_str())));
            setup = setup.listener(name, protocol, &[&properties, own].concat());
        }
        let kafka = Kafka::start_with(1, &setup);
        let java = Java::start(&kafka.address());
        for [mechanism, user, password] in [SCRAM_256, SCRAM_512, UNPREPARED, ESCAPED] {
            java.add_account(mechanism, user, password);
        }
        Self { kafka, java, certificates }
    }

    /// A scene of one partition, whose own client uses the listener without security.
    pub(crate) fn scene(&self) -> Scene {
        Scene::on(&self.kafka.address(), 1)
    }

    /// Where one of the certificates' files is.
    pub(crate) fn path(&self, name: &str) -> String {
        self.certificates.path().join(name).to_str().unwrap().into()
    }

    /// What is in one.
    pub(crate) fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }
}

/// Each mechanism's login module. OAUTHBEARER's takes unsigned tokens unless told otherwise.
fn logins() -> [(&'static str, String); 4] {
    let module = |class: &str, options: &str| {
        format!("org.apache.kafka.common.security.{class}LoginModule required {options};")
    };
    let [_, user, password] = PLAIN;
    [
        ("plain.sasl.jaas.config", module("plain.Plain", &format!("user_{user}=\"{password}\""))),
        ("scram-sha-256.sasl.jaas.config", module("scram.Scram", "")),
        ("scram-sha-512.sasl.jaas.config", module("scram.Scram", "")),
        (
            "oauthbearer.sasl.jaas.config",
            module("oauthbearer.OAuthBearer", "unsecuredLoginStringClaim_sub=\"broker\""),
        ),
    ]
}
