//! Settings of one consumer that do not go together.

use super::settings::{Settings, Subscription};
use crate::contracts::publish::reply::ReplyTo;
use crate::words::topic::check_name;

impl Settings {
    /// Refuses names that Kafka would, and destinations that lead back to a source.
    pub(crate) fn check_destinations(
        &self,
        source: &str,
        sources: &[String],
    ) -> Result<(), String> {
        let tiers = self.tiers.iter().map(|&delay| self.tier_topic(source, delay));
        let dead_letters = self.dead_letter_topic(source);
        if tiers.clone().any(|tier| Some(tier) == dead_letters) {
            return Err("its dead-letter topic is also one of its retry topics".into());
        }
        for name in tiers.chain(dead_letters) {
            check_name(&name).map_err(|why| format!("failed records have nowhere to go: {why}"))?;
            if sources.contains(&name) {
                return Err(format!("it would write failed records to {name}, which it consumes"));
            }
        }
        Ok(())
    }

    pub(super) fn check(&self) -> Result<(), String> {
        if self.group.is_empty() {
            return Err("it needs a `group`".into());
        }
        if self.disposition.is_none() && self.functions.on_failure.is_none() {
            return Err("`on_failure` is `hook`, but the consumer has no such function".into());
        }
        if self.idempotent.on && self.functions.idempotency.is_none() {
            return Err("`idempotent` needs a `key` and a `store`, which only code can give".into());
        }
        if let Some(misfit) = self.transactional.then(|| self.transaction_misfit()).flatten() {
            return Err(format!("`transactional` cannot go with {misfit}"));
        }
        match &self.reply_to {
            Some(_) if self.handler.takes_batch => {
                return Err(
                    "`reply_to` cannot go with a `Batch`; send its answers with a `Producer`"
                        .into(),
                );
            }
            Some(ReplyTo::Header(None)) => {
                return Err("`reply_to.header` needs `reply_to.allow`, the pattern of the topics that a request may name".into());
            }
            Some(ReplyTo::Topic(topic)) if self.reads(topic) => {
                return Err(format!("it would write its replies to {topic}, which it consumes"));
            }
            _ => {}
        }
        match &self.subscription {
            Subscription::Topics(topics) if topics.is_empty() => {
                Err("it needs `topics` or a `pattern`".into())
            }
            Subscription::Topics(topics) => {
                topics.iter().try_for_each(|source| self.check_destinations(source, topics))
            }
            Subscription::Pattern(..) => self.check_destinations("topic", &[]),
        }
    }

    fn transaction_misfit(&self) -> Option<&'static str> {
        let isolation = self.connection.kafka.get("isolation.level");
        Some(match () {
            () if self.is_share() => "`share`: acknowledgements cannot be part of a transaction",
            () if self.idempotent.on => "`idempotent`: a completed key would outlast an abort",
            () if self.handler.takes_batch && self.instances > 1 => {
                "both a `Batch` and `instances`: a batch would span their transactions"
            }
            () if isolation.is_some_and(|level| !level.eq_ignore_ascii_case("read_committed")) => {
                "this `isolation.level`: it must wait for the offsets of an open transaction"
            }
            () => return None,
        })
    }
}
