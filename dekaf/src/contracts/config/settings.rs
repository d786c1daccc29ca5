//! One consumer's effective settings, and the built-in defaults.

use std::sync::Arc;
use std::time::Duration;

use regex_lite::Regex;

use super::options::Functions;
use super::properties::{Connection, SchemaRegistry};
use crate::contracts::handler::Erased;
use crate::contracts::publish::reply::ReplyTo;
use crate::contracts::registry::{Declared, Location};
use crate::decisions::breaker::BreakerPolicy;
use crate::decisions::ladder::{Backoff, InPlace};
use crate::decisions::lanes::Order;
use crate::decisions::names::{DeadLetterName, TierNames};
use crate::words::failure::Disposition;
use crate::words::text::spell;

#[derive(Clone)]
pub(crate) enum Subscription {
    Topics(Vec<String>),
    /// As the user wrote it, and anchored at both ends.
    Pattern(String, Regex),
}

/// Where a new group begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    Earliest,
    Latest,
    Time(jiff::Timestamp),
    Ago(Duration),
    Offset(i64),
}

/// Who fetches a consumer's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FetcherKind {
    Direct,
    Librdkafka,
}

/// A feature whose details are kept while it is off, so that a stronger source can turn it on.
#[derive(Clone)]
pub(crate) struct Switched<T> {
    pub(super) on: bool,
    details: T,
}

impl<T> Switched<T> {
    pub(crate) fn get(&self) -> Option<&T> {
        self.on.then_some(&self.details)
    }

    pub(crate) fn details(&self) -> &T {
        &self.details
    }

    pub(super) fn details_mut(&mut self) -> &mut T {
        &mut self.details
    }

    /// For features that any of their details turns on.
    pub(super) fn turn_on(&mut self) -> &mut T {
        self.on = true;
        &mut self.details
    }
}

#[derive(Clone)]
pub(crate) struct Retry {
    pub attempts: Option<u32>,
    pub backoff: Backoff,
    /// A fixed delay, in place of the backoff.
    pub delay: Option<Duration>,
}

#[derive(Clone)]
pub(crate) struct DeadLetters {
    pub max_failures: u32,
    pub name: DeadLetterName,
    pub error_message: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Leases {
    pub lease: Duration,
    pub retention: Duration,
}

#[derive(Clone, Copy)]
pub(crate) struct Share {
    /// The longest time between two renewals of a lock.
    pub renew: Duration,
    /// For brokers that do not tell theirs.
    pub delivery_limit: Option<u32>,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub name: Arc<str>,
    pub location: Location,
    pub handler: Erased,
    pub functions: Functions,
    pub connection: Connection,
    pub subscription: Subscription,
    pub group: Arc<str>,
    pub share: Switched<Share>,
    pub order: Order,
    pub concurrency: usize,
    pub instances: usize,
    pub prefetch: usize,
    /// `None` is the direct one wherever that can serve.
    pub fetcher: Option<FetcherKind>,
    pub batch_size: usize,
    pub batch_linger: Duration,
    pub timeout: Option<Duration>,
    pub retry: Switched<Retry>,
    pub tiers: Vec<Duration>,
    pub tier_names: TierNames,
    pub dlq: Switched<DeadLetters>,
    /// `None` leaves it to the `on_failure` hook.
    pub disposition: Option<Disposition>,
    pub idempotent: Switched<Leases>,
    pub breaker: Switched<BreakerPolicy>,
    /// The time between two calls.
    pub rate_limit: Option<Duration>,
    pub reply_to: Option<ReplyTo>,
    pub transactional: bool,
    pub schema_registry: SchemaRegistry,
    pub start: Start,
    pub auto_start: bool,
    pub shutdown_timeout: Duration,
    pub drain: bool,
    /// The service's, and so the same in all of its consumers.
    pub http_listen: Option<std::net::SocketAddr>,
    #[cfg(feature = "cli")]
    pub(super) origins: super::shown::Origins,
}

impl Settings {
    pub(super) fn defaults(consumer: &Declared) -> Self {
        let (secs, millis) = (Duration::from_secs, Duration::from_millis);
        fn off<T>(details: T) -> Switched<T> {
            Switched { on: false, details }
        }
        let backoff = Backoff { first: millis(100), max: secs(30), jitter: true };
        let name = DeadLetterName::default();
        Self {
            name: consumer.name.as_str().into(),
            location: consumer.location,
            handler: consumer.handler,
            functions: consumer.options.functions.clone(),
            connection: Connection::default(),
            subscription: Subscription::Topics(Vec::new()),
            group: "".into(),
            share: off(Share { renew: secs(10), delivery_limit: None }),
            order: Order::Partition,
            concurrency: 64,
            instances: 1,
            prefetch: 200_000,
            fetcher: None,
            batch_size: 500,
            batch_linger: millis(50),
            timeout: None,
            retry: off(Retry { attempts: None, backoff, delay: None }),
            tiers: Vec::new(),
            tier_names: TierNames::default(),
            dlq: off(DeadLetters { max_failures: 1, name, error_message: true }),
            disposition: Some(Disposition::Retry),
            idempotent: off(Leases { lease: secs(30), retention: secs(7 * 86_400) }),
            breaker: off(BreakerPolicy { failures: 5, cooldown: secs(30), patience: secs(300) }),
            rate_limit: None,
            reply_to: None,
            transactional: false,
            schema_registry: SchemaRegistry::default(),
            start: Start::Earliest,
            auto_start: true,
            shutdown_timeout: secs(20),
            drain: true,
            http_listen: None,
            #[cfg(feature = "cli")]
            origins: Default::default(),
        }
    }

    /// Names the consumer in an error.
    pub(crate) fn title(&self) -> String {
        format!("consumer `{}` ({})", self.name, self.location)
    }

    pub(crate) fn in_place(&self) -> InPlace {
        let Some(&Retry { attempts, backoff, delay }) = self.retry.get() else {
            return InPlace::Never;
        };
        if attempts.is_none() && self.functions.retry_policy.is_some() {
            return InPlace::Custom;
        }
        let fixed = delay.map(|delay| Backoff { first: delay, max: delay, jitter: false });
        InPlace::Fixed { attempts: attempts.unwrap_or(3), backoff: fixed.unwrap_or(backoff) }
    }

    pub(crate) fn tier_topic(&self, source: &str, delay: Duration) -> String {
        self.tier_names.of(source, &self.group, delay)
    }

    pub(crate) fn is_share(&self) -> bool {
        self.share.on
    }

    /// A share consumer always has dead letters, for records on their last delivery.
    pub(super) fn dead_letter_name(&self) -> Option<&DeadLetterName> {
        (self.dlq.on || self.share.on).then_some(&self.dlq.details.name)
    }

    pub(crate) fn dead_letter_topic(&self, source: &str) -> Option<String> {
        self.dead_letter_name().map(|name| name.of(source))
    }

    /// What happens to a record that keeps failing, in one line.
    pub(crate) fn failure_path(&self) -> String {
        let mut steps = match self.in_place() {
            InPlace::Never => Vec::new(),
            InPlace::Fixed { attempts: 0 | 1, .. } => Vec::new(),
            InPlace::Fixed { attempts, .. } => vec![format!("{attempts} calls in place")],
            InPlace::Custom => vec!["the retry policy".into()],
        };
        steps.extend(self.tiers.iter().map(|&delay| format!("retry topic {}", spell(delay))));
        if let Some(dlq) = self.dlq.get() {
            let source = match &self.subscription {
                Subscription::Topics(topics) if topics.len() == 1 => &topics[0],
                _ => "<topic>",
            };
            let counted = self.tiers.is_empty() && dlq.max_failures > 1;
            let after = if counted {
                format!(" after {} failures", dlq.max_failures)
            } else {
                String::new()
            };
            steps.push(format!("dead letter to {}{after}", dlq.name.of(source)));
        }
        let last_word = match self.disposition {
            Some(Disposition::Retry) => "keep the record and try again",
            Some(Disposition::Stop) => "stop the service",
            Some(Disposition::StopConsumer) => "stop this consumer",
            Some(Disposition::Discard) => "discard the record",
            None => "ask the on_failure hook",
        };
        if steps.is_empty() {
            return last_word.into();
        }
        let link = if self.dlq.on { "; failing that," } else { ", then" };
        format!("{}{link} {last_word}", steps.join(", then "))
    }
}

impl std::fmt::Display for Subscription {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Topics(topics) => f.write_str(&topics.join(", ")),
            Self::Pattern(pattern, _) => write!(f, "topics matching {pattern:?}"),
        }
    }
}

impl std::fmt::Display for Start {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Earliest => f.write_str("the earliest record"),
            Self::Latest => f.write_str("the end"),
            Self::Time(time) => time.fmt(f),
            Self::Ago(ago) => write!(f, "{} ago", spell(*ago)),
            Self::Offset(offset) => write!(f, "offset {offset}"),
        }
    }
}
