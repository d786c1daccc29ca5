//! The service as it is configured, made ready for a command without joining any group.

use std::sync::Arc;

use super::super::run::Run;
use super::super::signals;
use crate::clients::rdkafka::prepare_openssl;
use crate::contracts::config::settings::Settings;
use crate::contracts::config::unknown_consumer;
use crate::contracts::oauth::Tokens;
use crate::contracts::registry;
use crate::runtime::consumer::Consumer;
use crate::runtime::inspect::Inspector;
use crate::runtime::service::Commons;
use crate::words::error::Error;

pub(super) struct Program {
    run: Run,
    pub settings: Vec<Settings>,
}

/// A consumer's name; and the consumer, or why it cannot be made.
pub(super) type Made = (Arc<str>, Result<Arc<Consumer>, Error>);

impl Program {
    pub(super) fn resolve(mut run: Run) -> Result<Self, Error> {
        prepare_openssl();
        let mut declared = registry::registered();
        declared.append(&mut run.added);
        Ok(Self { settings: run.config.resolve(&declared)?, run })
    }

    /// Where these consumers are among the settings. No names mean all.
    pub(super) fn find(&self, names: &[String]) -> Result<Vec<usize>, Error> {
        let known: Vec<_> = self.settings.iter().map(|settings| &*settings.name).collect();
        if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
            return Err(unknown_consumer(unknown, &known));
        }
        let is_named = |&at: &usize| names.is_empty() || names.iter().any(|name| name == known[at]);
        Ok((0..known.len()).filter(is_named).collect())
    }

    pub(super) fn settings_of(&mut self, name: &str) -> Result<&mut Settings, Error> {
        let at = self.find(&[name.into()])?[0];
        Ok(&mut self.settings[at])
    }

    /// With `heeds_signals`, a signal begins a shutdown where it would have ended the process.
    pub(super) fn consumers(
        self,
        names: &[String],
        heeds_signals: bool,
    ) -> Result<Vec<Made>, Error> {
        let (chosen, Self { run, settings }) = (self.find(names)?, self);
        let tokens = run.oauth.map(Tokens::new);
        let commons = Arc::new(Commons::new(settings, run.states, run.layers, tokens, false)?);
        let mut clusters = Vec::new();
        let make = |at: usize| {
            let settings = &commons.settings[at];
            (settings.name.clone(), commons.consumer(settings, &mut clusters))
        };
        let consumers = chosen.into_iter().map(make).collect();
        if let Some(tokens) = clusters.iter().find_map(|cluster| cluster.tokens.clone()) {
            tokio::spawn(tokens.keep_fresh());
        }
        match run.shutdown_on {
            _ if !heeds_signals => {}
            Some(signal) => {
                _ = tokio::spawn(async move {
                    // Also if the signal panics.
                    let _then_shut_down = commons.shutdown.drop_guard_ref();
                    signal.await;
                });
            }
            None => _ = tokio::spawn(signals::heed(commons)),
        }
        Ok(consumers)
    }

    /// Connects for one consumer, as a client that cannot be taken for one of its instances.
    pub(super) async fn inspect(
        mut self,
        name: &str,
        heeds_signals: bool,
    ) -> Result<(Arc<Settings>, Inspector), Error> {
        let properties = &mut self.settings_of(name)?.connection.kafka;
        properties.remove("group.instance.id");
        // The rest is for a replay's lock, which must stay with its holder and soon be freed.
        properties.remove("partition.assignment.strategy");
        if properties
            .get("group.protocol")
            .is_none_or(|name| !name.eq_ignore_ascii_case("consumer"))
        {
            properties.entry("session.timeout.ms".into()).or_insert("10000".into());
            properties.insert("heartbeat.interval.ms".into(), "1000".into());
        }
        let consumer = self.consumers(&[name.into()], heeds_signals)?.remove(0).1?;
        Ok((consumer.settings.clone(), Inspector::connect(&consumer).await?))
    }
}
