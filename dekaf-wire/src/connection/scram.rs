//! SCRAM, stepped to its end so that the broker proves itself too.

use rsasl::prelude::{Mechname, SASLClient, SASLConfig, Session};

use super::Connection;
use crate::config::Config;
use crate::error::Error;

/// As in librdkafka. Without it a broker could keep a thread hashing for hours.
const MOST_ITERATIONS: u32 = 1_000_000;

impl Connection {
    pub(super) async fn scram(&mut self, name: &'static str, config: &Config) -> Result<(), Error> {
        self.offer(name).await?;
        let mut session = begin(name, config).map_err(|error| self.refusal(&error.to_string()))?;
        let mut challenge = None;
        loop {
            let mut message = Vec::new();
            let stepped = session.step(challenge.as_deref(), &mut message);
            if !stepped.map_err(|error| self.refusal(&error.to_string()))?.is_running() {
                return Ok(());
            }
            let answer = self.round(message).await?;
            if asks_too_much(&answer) {
                return Err(self.refusal("the broker asks for more than a million iterations"));
            }
            challenge = Some(answer);
        }
    }
}

fn begin(name: &str, config: &Config) -> Result<Session, Box<dyn std::error::Error + Send + Sync>> {
    let account =
        SASLConfig::with_credentials(None, config.username.clone(), config.password.clone())?;
    Ok(SASLClient::new(account).start_suggested(&[Mechname::parse(name.as_bytes())?])?)
}

fn asks_too_much(challenge: &[u8]) -> bool {
    let challenge = String::from_utf8_lossy(challenge);
    let mut counts = challenge.split(',').filter_map(|field| field.strip_prefix("i="));
    counts.any(|count| !count.parse().is_ok_and(|count: u32| count <= MOST_ITERATIONS))
}
