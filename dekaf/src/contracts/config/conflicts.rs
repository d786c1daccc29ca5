//! Consumers that cannot run side by side.

use super::settings::{Settings, Subscription};
use crate::contracts::registry::Declared;
use crate::decisions::names::{DEAD_LETTER_SUFFIX, LEDGER_SUFFIX};
use crate::words::error::Error;

fn pairs<T>(items: &[T]) -> impl Iterator<Item = (&T, &T)> {
    items.iter().enumerate().flat_map(|(at, a)| items[at + 1..].iter().map(move |b| (a, b)))
}

pub(super) fn check_names(consumers: &[&Declared]) -> Result<(), Error> {
    if let Some(bad) =
        consumers.iter().find(|c| c.name.is_empty() || c.name.contains(char::is_control))
    {
        let text = "a consumer's name cannot be empty or hold control characters";
        return Err(Error::config(text).within(bad.location));
    }
    let Some((a, b)) = pairs(consumers).find(|(a, b)| a.name == b.name) else { return Ok(()) };
    Err(Error::config(format!(
        "two consumers are named `{}`, at {} and {}; give one of them a `name` of its own",
        a.name, a.location, b.location
    )))
}

pub(super) fn check_topics(consumers: &[Settings]) -> Result<(), Error> {
    for (a, b) in pairs(consumers).filter(|(a, b)| a.rivals(b)) {
        if a.is_share() != b.is_share() {
            return Err(Error::config(format!(
                "{} and {} are both in group `{}`, but only one has `share`, and a group is of \
                 one kind; give one of them another `group`",
                a.title(),
                b.title(),
                a.group
            )));
        }
        let shared = match (&a.subscription, &b.subscription) {
            (Subscription::Topics(topics), _) => {
                topics.iter().find(|topic| b.reads(topic)).cloned()
            }
            (_, Subscription::Topics(topics)) => {
                topics.iter().find(|topic| a.reads(topic)).cloned()
            }
            (Subscription::Pattern(ours, _), Subscription::Pattern(theirs, _)) => {
                (ours == theirs).then(|| a.subscription.to_string())
            }
        };
        if let Some(topic) = shared {
            return Err(a.overlap_with(b, &topic));
        }
    }
    Ok(())
}

impl Settings {
    /// Whether the two would split a topic's records by mistake. In a share group that is meant.
    pub(crate) fn rivals(&self, other: &Self) -> bool {
        self.group == other.group
            && self.connection.brokers == other.connection.brokers
            && !(self.is_share() && other.is_share())
    }

    /// Whether `topic` is one of this consumer's sources.
    pub(crate) fn reads(&self, topic: &str) -> bool {
        match &self.subscription {
            Subscription::Topics(topics) => topics.iter().any(|own| own == topic),
            Subscription::Pattern(_, pattern) => {
                let reserved = topic.starts_with("__")
                    || topic.ends_with(DEAD_LETTER_SUFFIX)
                    || topic.ends_with(LEDGER_SUFFIX);
                pattern.is_match(topic) && !reserved && !self.could_write(topic)
            }
        }
    }

    /// Whether `topic` is named like one of this consumer's retry or dead-letter topics.
    pub(crate) fn could_write(&self, topic: &str) -> bool {
        self.tier_names.could_be(topic)
            || self.dead_letter_name().is_some_and(|name| name.could_be(topic))
    }

    pub(crate) fn overlap_with(&self, other: &Self, topic: &str) -> Error {
        Error::config(format!(
            "{} and {} both read {topic} in group `{}`, so each would get only some of its \
             records; give one of them another `group`",
            self.title(),
            other.title(),
            self.group
        ))
    }
}
