//! Every key of a consumer's configuration, and what it sets.

use std::net::SocketAddr;
use std::time::Duration;

use regex_lite::Regex;

use super::properties;
use super::settings::{FetcherKind, Settings, Start, Subscription};
use super::value::{self, Value};
use crate::contracts::publish::reply::ReplyTo;
use crate::decisions::lanes::Order;
use crate::decisions::names::{DeadLetterName, TierNames};
use crate::words::failure::Disposition;
use crate::words::text::suggestion;
use crate::words::topic::check_name;

type Setter = fn(&mut Settings, &Value) -> Result<(), String>;

macro_rules! keys {
    (|$settings:ident, $value:ident| $($key:literal => $set:expr,)+) => {
        &[$(($key, |$settings, $value| {
            $set;
            Ok(())
        })),+]
    };
}

const KEYS: &[(&str, Setter)] = keys! {|s, v|
    "brokers" => s.connection.brokers = properties::brokers(&v.list()?)?,
    "topics" => s.subscription = topics(v)?,
    "pattern" => s.subscription = pattern(v)?,
    "group" => s.group = group(v)?.into(),
    "share" => s.share.on = v.flag()?,
    "share.renew" => s.share.details_mut().renew = v.positive_duration()?,
    "share.delivery_limit" => s.share.details_mut().delivery_limit = Some(v.number(2)?),
    "order" => s.order = v.one_of(ORDERS)?,
    "concurrency" => s.concurrency = v.number(1)? as usize,
    "instances" => s.instances = instances(v)?,
    "prefetch" => s.prefetch = v.number(1)? as usize,
    "fetcher" => s.fetcher = v.one_of(FETCHERS)?,
    "batch.size" => s.batch_size = v.number(1)? as usize,
    "batch.linger" => s.batch_linger = v.duration()?,
    "timeout" => s.timeout = v.unless_off(Value::positive_duration)?,
    "retry" => s.retry.on = v.flag()?,
    "retry.attempts" => s.retry.turn_on().attempts = Some(v.number(0)?),
    "retry.delay" => s.retry.turn_on().delay = Some(v.duration()?),
    "retry.backoff" => (s.retry.turn_on().backoff.first, s.retry.turn_on().delay) = (v.duration()?, None),
    "retry.max_delay" => s.retry.turn_on().backoff.max = v.duration()?,
    "retry.jitter" => s.retry.turn_on().backoff.jitter = v.flag()?,
    "retry_topics" => s.tiers = v.unless_off(tiers)?.unwrap_or_default(),
    "retry_topic_name" => s.tier_names = TierNames::new(v.text()?)?,
    "dlq" => s.dlq.on = v.flag()?,
    "dlq.max_failures" => s.dlq.turn_on().max_failures = v.number(1)?,
    "dlq.suffix" => s.dlq.turn_on().name = DeadLetterName::Suffix(v.text()?.into()),
    "dlq.topic" => s.dlq.turn_on().name = DeadLetterName::Topic(v.text()?.into()),
    "dlq.error_message" => s.dlq.turn_on().error_message = v.flag()?,
    "on_failure" => s.disposition = v.one_of(DISPOSITIONS)?,
    "idempotent" => s.idempotent.on = v.flag()?,
    "idempotent.lease" => s.idempotent.details_mut().lease = v.positive_duration()?,
    "idempotent.retention" => s.idempotent.details_mut().retention = v.positive_duration()?,
    "breaker" => s.breaker.on = v.flag()?,
    "breaker.failures" => s.breaker.turn_on().failures = v.number(1)? as usize,
    "breaker.cooldown" => s.breaker.turn_on().cooldown = v.positive_duration()?,
    "breaker.patience" => s.breaker.turn_on().patience = v.positive_duration()?,
    "rate_limit" => s.rate_limit = v.unless_off(rate)?,
    "reply_to" => s.reply_to = v.unless_off(reply_topic)?,
    "reply_to.header" => s.reply_to = reply_by_header(s.reply_to.take(), v.flag()?),
    "reply_to.allow" => s.reply_to = Some(ReplyTo::Header(Some(whole_names(v.text()?)?))),
    "transactional" => s.transactional = v.flag()?,
    "schema_registry.url" => s.schema_registry.url = v.unless_off(registry_url)?,
    "schema_registry.username" => s.schema_registry.username = Some(v.text()?.into()),
    "schema_registry.password" => s.schema_registry.password = Some(v.text()?.into()),
    "schema_registry.token" => s.schema_registry.token = Some(v.text()?.into()),
    "schema_registry.ca_file" => s.schema_registry.ca_file = Some(v.text()?.into()),
    "schema_registry.certificate_file" => s.schema_registry.certificate_file = Some(v.text()?.into()),
    "schema_registry.key_file" => s.schema_registry.key_file = Some(v.text()?.into()),
    "schema_registry.auto_register" => s.schema_registry.only_looks_up = !v.flag()?,
    "start" => s.start = start(v.text()?.trim())?,
    "auto_start" => s.auto_start = v.flag()?,
    "http.listen" => s.http_listen = v.unless_off(listen)?,
    "shutdown.timeout" => s.shutdown_timeout = v.duration()?,
    "shutdown.drain" => s.drain = v.flag()?,
};

pub(super) const ORDERS: &[(&str, Order)] =
    &[("partition", Order::Partition), ("key", Order::Key), ("none", Order::None)];
pub(super) const FETCHERS: &[(&str, Option<FetcherKind>)] = &[
    ("auto", None),
    ("direct", Some(FetcherKind::Direct)),
    ("librdkafka", Some(FetcherKind::Librdkafka)),
];
pub(super) const DISPOSITIONS: &[(&str, Option<Disposition>)] = &[
    ("retry", Some(Disposition::Retry)),
    ("stop", Some(Disposition::Stop)),
    ("stop_consumer", Some(Disposition::StopConsumer)),
    ("discard", Some(Disposition::Discard)),
    ("hook", None),
];

pub(super) fn names() -> impl Iterator<Item = &'static str> + Clone {
    KEYS.iter().map(|&(name, _)| name)
}

pub(super) fn is_property(key: &str) -> bool {
    key.starts_with("kafka.") || key.starts_with("producer.")
}

/// Whether the key says how to reach a cluster.
pub(super) fn is_connection(key: &str) -> bool {
    key == "brokers" || is_property(key) || key.starts_with("schema_registry.")
}

pub(super) fn apply(settings: &mut Settings, key: &str, value: &Value) -> Result<(), String> {
    let applied = match KEYS.iter().find(|&&(name, _)| name == key) {
        Some((_, set)) => set(settings, value),
        None if is_property(key) => settings.connection.set(key, value.text()?),
        None => return Err(format!("unknown key {key:?}{}", suggestion(key, names()))),
    };
    applied.map_err(|why| format!("`{}`: {why}", key.escape_debug()))
}

fn topics(value: &Value) -> Result<Subscription, String> {
    let mut topics = value.list()?;
    topics.iter().try_for_each(|topic| check_name(topic))?;
    topics.sort();
    topics.dedup();
    Ok(Subscription::Topics(topics))
}

fn pattern(value: &Value) -> Result<Subscription, String> {
    Ok(Subscription::Pattern(value.text()?.into(), whole_names(value.text()?)?))
}

fn whole_names(pattern: &str) -> Result<Regex, String> {
    // Checked alone first, so that a stray `)` cannot escape the anchors.
    let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
    whole.map_err(|error| format!("not a regular expression: {error}"))
}

fn reply_topic(value: &Value) -> Result<ReplyTo, String> {
    let topic = value.text()?;
    check_name(topic).map(|()| ReplyTo::Topic(topic.into()))
}

fn reply_by_header(former: Option<ReplyTo>, wanted: bool) -> Option<ReplyTo> {
    let kept = former.filter(|former| matches!(former, ReplyTo::Header(_)) == wanted);
    kept.or(wanted.then_some(ReplyTo::Header(None)))
}

fn registry_url(value: &Value) -> Result<String, String> {
    let url = value.text()?.trim();
    if url.contains(['@', '?']) {
        return Err(
            "give credentials as `schema_registry.username` and `.password`, or `.token`".into()
        );
    }
    let is_http = url.starts_with("http://") || url.starts_with("https://");
    is_http
        .then(|| url.into())
        .ok_or_else(|| "expected one URL such as https://registry:8081".into())
}

fn listen(value: &Value) -> Result<SocketAddr, String> {
    if !cfg!(feature = "http") {
        return Err(r#"this needs dekaf's `http` feature: add `features = ["http"]`"#.into());
    }
    value
        .text()?
        .trim()
        .parse()
        .map_err(|_| "expected an address and a port, such as 0.0.0.0:9464".into())
}

fn group(value: &Value) -> Result<&str, String> {
    let name = value.text()?;
    if name.trim().is_empty() || name.trim() != name || name.contains(char::is_control) {
        return Err("expected a name with no control characters or spaces around it".into());
    }
    Ok(name)
}

fn instances(value: &Value) -> Result<usize, String> {
    let count = value.number(1)? as usize;
    if count > 256 {
        Err("each instance has threads, so 256 is the most".into())
    } else {
        Ok(count)
    }
}

fn tiers(value: &Value) -> Result<Vec<Duration>, String> {
    let tier = |text: &String| match value::duration(text)? {
        delay if !delay.is_zero() && delay.subsec_nanos() % 1_000_000 == 0 => Ok(delay),
        _ => Err("a tier's delay is a whole number of milliseconds, at least one".into()),
    };
    value.list()?.iter().map(tier).collect()
}

/// From `100/s` or `5/10m` to the time between calls.
fn rate(value: &Value) -> Result<Duration, String> {
    let parsed = value.text()?.split_once('/').and_then(|(calls, period)| {
        let period = period.trim();
        let period = value::duration(period).or_else(|_| value::duration(&format!("1{period}")));
        period.ok().filter(|period| !period.is_zero())?.checked_div(calls.trim().parse().ok()?)
    });
    parsed.ok_or_else(|| r#"expected calls for each period, such as "100/s" or "5/10m""#.into())
}

fn start(text: &str) -> Result<Start, String> {
    let named =
        Value::from(text).one_of(&[("earliest", Start::Earliest), ("latest", Start::Latest)]);
    let ago = || value::duration(text.strip_prefix('-')?).ok().map(Start::Ago);
    let offset = || text.parse().ok().filter(|&offset| offset >= 0).map(Start::Offset);
    let time = || text.parse().ok().map(Start::Time);
    named.ok().or_else(ago).or_else(offset).or_else(time).ok_or_else(|| {
        r#"expected earliest, latest, an offset, "-2h" or "2027-01-31T12:00:00Z""#.into()
    })
}
