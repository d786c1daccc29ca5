//! A consumer's settings for people to read: each value, and where it came from.

use std::collections::HashMap;
use std::fmt::Display;
use std::time::Duration;

use super::keys::{self, DISPOSITIONS, FETCHERS, ORDERS};
use super::settings::{Settings, Start, Subscription};
use super::value::Value;
use crate::contracts::publish::reply::ReplyTo;
use crate::decisions::ladder::InPlace;
use crate::decisions::names::DeadLetterName;

const HIDDEN: &str = "[hidden]";
/// Client properties about security are hidden unless their name ends in one of these.
const PUBLIC_ENDINGS: [&str; 8] = [
    ".location",
    ".mechanism",
    ".mechanisms",
    ".method",
    ".algorithm",
    ".verification",
    ".suites",
    ".service.name",
];

/// `None` if the key has no bearing on the consumer as it is set.
type Getter = fn(&Settings) -> Option<String>;

macro_rules! getters {
    (|$settings:ident| $($key:literal => $get:expr,)+) => {
        &[$(($key, |$settings| Some($get.to_string()))),+]
    };
}

/// One for each key, spelled so that the key would take it. A secret's getter gives [`HIDDEN`].
const GETTERS: &[(&str, Getter)] = getters! {|s|
    "brokers" => s.connection.brokers,
    "topics" => match &s.subscription { Subscription::Topics(topics) => topics.join(","), _ => None? },
    "pattern" => match &s.subscription { Subscription::Pattern(text, _) => text, _ => None? },
    "group" => s.group,
    "share" => s.is_share(),
    "share.renew" => time(s.share.get()?.renew),
    "share.delivery_limit" => s.share.get()?.delivery_limit?,
    "order" => name_of(ORDERS, s.order)?,
    "concurrency" => s.concurrency,
    "instances" => s.instances,
    "prefetch" => s.prefetch,
    "fetcher" => name_of(FETCHERS, s.fetcher)?,
    "batch.size" => s.handler.takes_batch.then_some(s.batch_size)?,
    "batch.linger" => time(s.handler.takes_batch.then_some(s.batch_linger)?),
    "timeout" => or_off(s.timeout.map(time)),
    "retry" => s.retry.on,
    "retry.attempts" => match s.in_place() { InPlace::Fixed { attempts, .. } => attempts, _ => None? },
    "retry.delay" => time(s.retry.get()?.delay?),
    "retry.backoff" => time(s.retry.get().filter(|retry| retry.delay.is_none())?.backoff.first),
    "retry.max_delay" => time(s.retry.get().filter(|retry| retry.delay.is_none())?.backoff.max),
    "retry.jitter" => s.retry.get().filter(|retry| retry.delay.is_none())?.backoff.jitter,
    "retry_topics" => or_off(s.tiers.iter().map(|&delay| time(delay)).reduce(|a, b| a + "," + &b)),
    "retry_topic_name" => s.tier_names.pattern(),
    "dlq" => s.dlq.on,
    "dlq.max_failures" => s.dlq.get()?.max_failures,
    "dlq.suffix" => match s.dead_letter_name()? { DeadLetterName::Suffix(suffix) => suffix, _ => None? },
    "dlq.topic" => match s.dead_letter_name()? { DeadLetterName::Topic(topic) => topic, _ => None? },
    "dlq.error_message" => s.dlq.get()?.error_message,
    "on_failure" => name_of(DISPOSITIONS, s.disposition)?,
    "idempotent" => s.idempotent.on,
    "idempotent.lease" => time(s.idempotent.get()?.lease),
    "idempotent.retention" => time(s.idempotent.get()?.retention),
    "breaker" => s.breaker.on,
    "breaker.failures" => s.breaker.get()?.failures,
    "breaker.cooldown" => time(s.breaker.get()?.cooldown),
    "breaker.patience" => time(s.breaker.get()?.patience),
    "rate_limit" => or_off(s.rate_limit.map(rate)),
    "reply_to" => match s.reply_to.as_ref()? { ReplyTo::Topic(topic) => topic, _ => None? },
    "reply_to.header" => matches!(s.reply_to, Some(ReplyTo::Header(_))).then_some(true)?,
    "reply_to.allow" => match s.reply_to.as_ref()? { ReplyTo::Header(allow) => as_written(allow.as_ref()?)?, _ => None? },
    "transactional" => s.transactional,
    "schema_registry.url" => s.schema_registry.url.as_ref()?,
    "schema_registry.username" => s.schema_registry.username.as_ref().and(Some(HIDDEN))?,
    "schema_registry.password" => s.schema_registry.password.as_ref().and(Some(HIDDEN))?,
    "schema_registry.token" => s.schema_registry.token.as_ref().and(Some(HIDDEN))?,
    "schema_registry.ca_file" => s.schema_registry.ca_file.as_ref()?,
    "schema_registry.certificate_file" => s.schema_registry.certificate_file.as_ref()?,
    "schema_registry.key_file" => s.schema_registry.key_file.as_ref()?,
    "schema_registry.auto_register" => s.schema_registry.url.as_ref().and(Some(!s.schema_registry.only_looks_up))?,
    "start" => start(s.start),
    "auto_start" => s.auto_start,
    "http.listen" => s.http_listen?,
    "shutdown.timeout" => time(s.shutdown_timeout),
    "shutdown.drain" => s.drain,
};

/// For each key that a source has set: where, and to what.
#[derive(Clone, Default)]
pub(super) struct Origins(HashMap<String, (String, Option<String>)>);

pub(crate) struct Shown {
    pub key: String,
    pub value: String,
    /// `None` for a built-in default.
    pub origin: Option<String>,
}

impl Settings {
    /// Notes that `key` has just been applied.
    pub(super) fn note_origin(&mut self, key: &str, place: &str) {
        // A detail such as `dlq.topic` also turns its feature on.
        if let Some((feature, _)) = key.split_once('.')
            && value_of(self, feature).is_some_and(|value| value == "true")
            && self.origins.0.get(feature).is_none_or(|(_, was)| was.as_deref() != Some("true"))
        {
            self.origins.0.insert(feature.into(), (place.into(), Some("true".into())));
        }
        self.origins.0.insert(key.into(), (place.into(), value_of(self, key)));
    }

    /// Every setting that is in effect, in the order of the key table, and then the properties.
    pub(crate) fn shown(&self) -> Vec<Shown> {
        let own = keys::names().filter_map(|key| Some((key.to_owned(), value_of(self, key)?)));
        let tables = [("kafka", &self.connection.kafka), ("producer", &self.connection.producer)];
        let properties = tables.into_iter().flat_map(|(table, properties)| {
            properties.iter().map(move |(name, value)| {
                (format!("{table}.{name}"), if is_public(name) { value } else { HIDDEN }.into())
            })
        });
        let show = |(key, value): (String, String)| {
            // A share group has no order, whatever is inherited.
            let cause = if key == "order" && self.is_share() { "share" } else { &key };
            let origin = self.origins.0.get(cause).map(|(place, _)| place.clone());
            Shown { key, value, origin }
        };
        own.chain(properties).map(show).collect()
    }

    /// Sets a key over every source. The error does not name the key.
    pub(crate) fn overrule(&mut self, key: &str, value: impl Into<Value>) -> Result<(), String> {
        keys::apply(self, key, &value.into())
            .map_err(|why| why.split_once(": ").map_or(why.clone(), |(_, why)| why.into()))
    }
}

fn value_of(settings: &Settings, key: &str) -> Option<String> {
    GETTERS.iter().find(|(name, _)| *name == key).and_then(|(_, get)| get(settings))
}

fn is_public(property: &str) -> bool {
    !["sasl.", "ssl.", "https."].iter().any(|family| property.contains(family))
        || PUBLIC_ENDINGS.iter().any(|ending| property.ends_with(ending))
}

fn name_of<T: PartialEq>(choices: &[(&'static str, T)], chosen: T) -> Option<&'static str> {
    choices.iter().find(|(_, choice)| *choice == chosen).map(|(name, _)| *name)
}

/// A pattern without the anchors that were put around it.
fn as_written(pattern: &regex_lite::Regex) -> Option<&str> {
    pattern.as_str().strip_prefix("^(?:")?.strip_suffix(")$")
}

fn or_off(value: Option<impl Display>) -> String {
    value.map_or("false".into(), |value| value.to_string())
}

fn time(duration: Duration) -> String {
    match duration.subsec_nanos() % 1_000_000 {
        0 => crate::words::text::spell(duration),
        _ => humantime::format_duration(duration).to_string(),
    }
}

/// From the time between calls back to calls for each period.
fn rate(interval: Duration) -> String {
    let whole = [("s", 1), ("m", 60), ("h", 3_600)].into_iter().find_map(|(unit, seconds)| {
        let period = Duration::from_secs(seconds);
        let calls = u32::try_from(period.as_nanos().checked_div(interval.as_nanos())?).ok()?;
        (period.checked_div(calls)? == interval).then(|| format!("{calls}/{unit}"))
    });
    whole.unwrap_or_else(|| format!("1/{}", time(interval)))
}

fn start(start: Start) -> String {
    match start {
        Start::Earliest => "earliest".into(),
        Start::Latest => "latest".into(),
        Start::Time(at) => at.to_string(),
        Start::Ago(ago) => format!("-{}", time(ago)),
        Start::Offset(offset) => offset.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_has_a_getter() {
        let lacking = keys::names().filter(|key| GETTERS.iter().all(|(name, _)| name != key));
        assert_eq!(lacking.collect::<Vec<_>>(), [""; 0], "`list` would leave these out");
    }

    #[test]
    fn the_manual_has_every_key_and_no_other() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/configuration.md");
        let manual = std::fs::read_to_string(path).unwrap();
        let rows = manual.lines().skip_while(|line| !line.starts_with("| Key | Default")).skip(2);
        let cells = rows.map_while(|row| row.split('|').nth(1));
        let mut told: Vec<_> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
        let mut known: Vec<_> = keys::names().collect();
        told.sort_unstable();
        known.sort_unstable();
        assert_eq!(told, known);
    }

    #[test]
    fn a_rate_is_shown_as_it_was_meant() {
        let (second, minute) = (Duration::from_secs(1), Duration::from_secs(60));
        let shown = [second / 100, second / 3, minute / 7, 10 * minute / 5, 90 * minute].map(rate);
        assert_eq!(shown, ["100/s", "3/s", "7/m", "30/h", "1/90m"]);
    }
}
