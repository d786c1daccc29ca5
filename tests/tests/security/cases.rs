//! Ways to connect that must be let in, and ways that must be refused.

use std::time::SystemTime;

use dekaf::{OAuthToken, Run};
use dekaf_tests::reader::Reader;
use dekaf_tests::scene::Scene;

use crate::broker::{Account, BROKER, ESCAPED, PLAIN, SCRAM_256, SCRAM_512, UNPREPARED};
use crate::certificates::KEY_PASSWORD;
use crate::tokens::{self, HOUR};

const WRONG_PASSWORD: &str = "hunter2";

/// A listener, and a client's properties under librdkafka's names.
pub(crate) struct Way {
    pub address: String,
    pub properties: Vec<(&'static str, String)>,
    pub token: Option<String>,
}

impl Way {
    pub(crate) fn to(listener: &str, protocol: &str) -> Self {
        let way =
            Self { address: BROKER.kafka.listener(listener), properties: Vec::new(), token: None };
        way.set("security.protocol", protocol)
    }

    /// Over TLS, trusting the authority.
    pub(crate) fn trusting(listener: &str, protocol: &str) -> Self {
        Self::to(listener, protocol).file("ssl.ca.location", "ca.pem")
    }

    pub(crate) fn set(mut self, name: &'static str, value: &str) -> Self {
        self.properties.push((name, value.into()));
        self
    }

    fn file(self, name: &'static str, file: &str) -> Self {
        self.set(name, &BROKER.path(file))
    }

    fn text(self, name: &'static str, file: &str) -> Self {
        self.set(name, &BROKER.text(file))
    }

    pub(crate) fn login(self, [mechanism, user, password]: Account) -> Self {
        self.set("sasl.mechanism", mechanism)
            .set("sasl.username", user)
            .set("sasl.password", password)
    }

    fn bearing(self, expiry: SystemTime) -> Self {
        Self {
            token: Some(tokens::expiring_at(expiry)),
            ..self.set("sasl.mechanism", "OAUTHBEARER")
        }
    }

    /// Starts a service that connects in this way, and has a dead-letter topic.
    pub(crate) fn read(&self, scene: &Scene, role: &str, fetcher: &str, mut run: Run) -> Reader {
        if let Some(token) = self.token.clone() {
            // Only the broker is to know that a token has expired.
            let provide = move || OAuthToken::new(token.clone(), SystemTime::now() + HOUR);
            run = run.oauth(move || std::future::ready(Ok::<_, std::io::Error>(provide())));
        }
        let keys: Vec<_> =
            self.properties.iter().map(|(name, _)| format!("kafka.{name}")).collect();
        let dlq = format!("{}.DLQ", Reader::name(scene, role, fetcher));
        let mut settings = vec![("brokers", &*self.address), ("dlq.topic", &dlq)];
        settings
            .extend(keys.iter().zip(&self.properties).map(|(key, (_, value))| (&**key, &**value)));
        Reader::start(scene, role, fetcher, &settings, run)
    }

    /// What no message may show.
    pub(crate) fn secrets(&self) -> Vec<&str> {
        let secret = |name: &str| name.ends_with("password") || name == "ssl.key.pem";
        let values =
            self.properties.iter().filter(|(name, _)| secret(name)).map(|(_, value)| value);
        values.chain(&self.token).flat_map(|value| value.lines()).collect()
    }

    /// Says what is wrong with a refusal that should name one of `causes`.
    pub(crate) fn judge(&self, refusal: &str, causes: &[&str]) -> Result<(), String> {
        if self.secrets().iter().any(|secret| refusal.contains(secret)) {
            return Err(format!("it shows a secret: {refusal}"));
        }
        let named = causes.iter().any(|cause| refusal.to_lowercase().contains(cause));
        if named { Ok(()) } else { Err(format!("it names none of {causes:?}: {refusal}")) }
    }
}

/// Each with a name.
pub(crate) fn accepted() -> Vec<(&'static str, Way)> {
    let (tls, sasl) = (|| Way::to("TLS", "ssl"), || Way::to("SASL", "sasl_plaintext"));
    let (mutual, both) =
        (|| Way::trusting("MUTUAL", "ssl"), || Way::trusting("SASLTLS", "sasl_ssl"));
    let by_file = || mutual().file("ssl.certificate.location", "client.pem");
    let by_text = || mutual().text("ssl.certificate.pem", "client.pem");
    let unlock = |way: Way| way.set("ssl.key.password", KEY_PASSWORD);
    let store = mutual().file("ssl.keystore.location", "client.p12");
    let elsewhere = Way::trusting("ELSEWHERE", "ssl");
    let unverified = Way::to("EXPIRED", "ssl").set("enable.ssl.certificate.verification", "false");
    vec![
        ("ca-file", tls().file("ssl.ca.location", "ca.pem")),
        ("ca-directory", tls().file("ssl.ca.location", "authorities")),
        ("ca-text", tls().text("ssl.ca.pem", "ca.pem")),
        ("not-revoked", Way::trusting("TLS", "ssl").file("ssl.crl.location", "crl.pem")),
        ("any-host", elsewhere.set("ssl.endpoint.identification.algorithm", "none")),
        ("unverified", unverified),
        ("key-file", by_file().file("ssl.key.location", "client.key")),
        ("locked-key-file", unlock(by_file().file("ssl.key.location", "locked.key"))),
        ("key-text", by_text().text("ssl.key.pem", "client.key")),
        ("locked-key-text", unlock(by_text().text("ssl.key.pem", "locked.key"))),
        ("key-store", store.set("ssl.keystore.password", KEY_PASSWORD)),
        ("plain", sasl().login(PLAIN)),
        ("scram-256", sasl().login(SCRAM_256)),
        ("scram-512-over-tls", both().login(SCRAM_512)),
        ("password-beyond-ascii", sasl().login(UNPREPARED)),
        ("name-with-signs", sasl().login(ESCAPED)),
        ("token", both().bearing(SystemTime::now() + HOUR)),
    ]
}

/// Each with a name, and with the wordings of its cause, of which a message must hold one.
pub(crate) fn refused() -> Vec<(&'static str, Way, &'static [&'static str])> {
    const UNKNOWN: &[&str] = &["issuer", "self-signed", "self signed", "ssl.ca.location"];
    const ANONYMOUS: &[&str] = &["bad certificate", "certificate required", "client certificate"];
    let sasl = || Way::to("SASL", "sasl_plaintext");
    let guess = |[mechanism, user, _]: Account| sasl().login([mechanism, user, WRONG_PASSWORD]);
    let misled = |listener| Way::to(listener, "ssl").file("ssl.ca.location", "other-ca.pem");
    let any_host = misled("ELSEWHERE").set("ssl.endpoint.identification.algorithm", "none");
    let revoked = Way::trusting("REVOKED", "ssl").file("ssl.crl.location", "crl.pem");
    vec![
        ("system-cas", Way::to("TLS", "ssl"), UNKNOWN),
        ("other-ca", misled("TLS"), UNKNOWN),
        ("other-ca-for-any-host", any_host, UNKNOWN),
        ("wrong-host", Way::trusting("ELSEWHERE", "ssl"), &["mismatch", "host name"]),
        ("old-certificate", Way::trusting("EXPIRED", "ssl"), &["expired"]),
        ("listed-certificate", revoked, &["revoked"]),
        ("no-identity", Way::trusting("MUTUAL", "ssl"), ANONYMOUS),
        ("plain", guess(PLAIN), &["invalid username or password"]),
        ("scram-256", guess(SCRAM_256), &["invalid credentials"]),
        ("scram-512", guess(SCRAM_512), &["invalid credentials"]),
        ("not-offered", Way::to("NARROW", "sasl_plaintext").login(SCRAM_256), &["mechanism"]),
        ("old-token", sasl().bearing(SystemTime::now() - HOUR), &["invalid_token"]),
    ]
}
