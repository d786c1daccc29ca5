//! Whether every broker can be reached, and can do what the consumer asks of it.

use dekaf_wire::survey::{Abilities, Survey};
use futures_util::future::join_all;

use super::{Doctor, Level};
use crate::clients::direct::survey;
use crate::contracts::config::settings::FetcherKind;
use crate::words::error::Error;

impl Doctor<'_> {
    /// Gives the means to check rights, unless only librdkafka can connect.
    pub(super) async fn check_brokers(&mut self) -> Option<Survey> {
        let (cluster, settings) = (&self.consumer.cluster, &self.consumer.settings);
        let protocol = settings.connection.protocol().unwrap_or("plaintext".into());
        self.pass(
            "connection",
            format!("Kafka at {} lets us in over {protocol}", cluster.address()),
        );

        let survey = match survey(cluster) {
            Ok(survey) => survey,
            Err(error) if settings.is_share() || settings.fetcher == Some(FetcherKind::Direct) => {
                let what = format!("it needs dekaf's own fetcher, but {error}");
                self.find(Level::Error, "brokers", what, "remove that property");
                return None;
            }
            Err(error) => {
                let what = format!(
                    "it fetches through librdkafka, and its group and most rights go unchecked: {error}"
                );
                self.find(
                    Level::Warning,
                    "brokers",
                    what,
                    "remove that property, if it is not needed",
                );
                return None;
            }
        };
        let addresses = match survey.brokers().await {
            Ok(addresses) => addresses,
            Err(error) => {
                self.unless_failed("brokers", Err(Error::kafka(error.to_string())));
                return None;
            }
        };
        let answers = join_all(addresses.iter().map(|address| survey.abilities(address))).await;
        let before = self.findings.len();
        for (address, answer) in addresses.iter().zip(answers) {
            match answer {
                Ok(abilities) => self.check_abilities(address, abilities),
                Err(error) => {
                    let what = format!(
                        "a broker advertises {address}, which is of no use from here: {error}"
                    );
                    self.find(
                        Level::Error,
                        "brokers",
                        what,
                        "check its `advertised.listeners`, and the network",
                    );
                }
            }
        }
        if self.findings.len() == before {
            self.pass(
                "brokers",
                format!("{0} of {0} answer, and have what it needs", addresses.len()),
            );
        }
        Some(survey)
    }

    fn check_abilities(&mut self, address: &str, abilities: Abilities) {
        let settings = &self.consumer.settings;
        let protocol = settings.connection.kafka.get("group.protocol");
        if settings.is_share() {
            if !abilities.lock_renewal {
                let what = format!(
                    "{address} cannot renew a share group's locks, so a long call loses its record"
                );
                self.find(Level::Warning, "brokers", what, "upgrade to Kafka 4.2");
            }
        } else if protocol.is_some_and(|name| name.eq_ignore_ascii_case("consumer"))
            && !abilities.next_generation_groups
        {
            let what = format!("{address} lacks the group protocol of KIP-848");
            self.find(
                Level::Error,
                "brokers",
                what,
                "remove `group.protocol`, or upgrade to Kafka 4.0",
            );
        }
    }
}
