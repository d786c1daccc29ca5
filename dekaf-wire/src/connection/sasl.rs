//! SASL: the handshake, and the two mechanisms that are a single message.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;

use super::Connection;
use crate::config::Mechanism;
use crate::error::Error;

/// An OAUTHBEARER token. It has no `Debug`, since it is a secret.
#[derive(Clone)]
pub struct Token {
    /// What follows `Bearer`.
    pub value: String,
    /// SASL extensions, as names and values.
    pub extensions: Vec<(String, String)>,
}

impl Connection {
    /// Authenticates, for the first time or again.
    pub(super) async fn authenticate(&mut self) -> Result<(), Error> {
        let connector = self.connector.clone();
        let config = connector.config();
        let Some(mechanism) = config.mechanism.filter(|_| config.uses_sasl) else { return Ok(()) };
        match mechanism {
            Mechanism::Plain => {
                self.offer("PLAIN").await?;
                self.round(format!("\0{}\0{}", config.username, config.password)).await.map(drop)
            }
            Mechanism::OAuthBearer => {
                let token =
                    connector.token().await.ok_or_else(|| self.refusal("it has no token"))?;
                self.bear(token).await
            }
            #[cfg(feature = "tls")]
            Mechanism::Scram(name) => self.scram(name, config).await,
            #[cfg(not(feature = "tls"))]
            Mechanism::Scram(_) => Err(Error::Unsupported("sasl.mechanism".into())),
        }
    }

    async fn bear(&mut self, Token { value, extensions }: Token) -> Result<(), Error> {
        self.offer("OAUTHBEARER").await?;
        let pairs: String =
            extensions.iter().map(|(name, text)| format!("{name}={text}\x01")).collect();
        let complaint = self.round(format!("n,,\x01auth=Bearer {value}\x01{pairs}\x01")).await?;
        if complaint.is_empty() {
            return Ok(());
        }
        // A refusal is a challenge, which must be answered before it is made final.
        self.round("\x01").await?;
        Err(self.refusal(&String::from_utf8_lossy(&complaint)))
    }

    pub(super) async fn offer(&mut self, mechanism: &'static str) -> Result<(), Error> {
        let request =
            SaslHandshakeRequest::default().with_mechanism(StrBytes::from_static_str(mechanism));
        let (response, _) = self.call(&request, 1..=1).await?;
        Error::check(response.error_code).map_err(|error| {
            let served: Vec<_> = response.mechanisms.iter().map(StrBytes::as_str).collect();
            self.refusal(&format!(
                "{error} to {mechanism}; its mechanisms are [{}]",
                served.join(", ")
            ))
        })
    }

    /// Sends one message of a mechanism, and gives the broker's.
    pub(super) async fn round(&mut self, message: impl Into<Bytes>) -> Result<Bytes, Error> {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
        let began = Instant::now();
        let (response, _) = self.call(&request, 0..=2).await?;
        Error::check(response.error_code).map_err(|error| {
            self.refusal(&response.error_message.map_or(error.to_string(), |text| text.to_string()))
        })?;
        let lifetime =
            u64::try_from(response.session_lifetime_ms).ok().filter(|&millis| millis > 0);
        self.renew_at =
            lifetime.and_then(|millis| began.checked_add(Duration::from_millis(millis) / 10 * 9));
        Ok(response.auth_bytes)
    }

    pub(super) fn refusal(&mut self, cause: &str) -> Error {
        self.spoilt = true;
        Error::Refused(format!("SASL authentication with {} failed: {cause}", self.address))
    }
}
