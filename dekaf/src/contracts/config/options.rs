use std::sync::Arc;
use std::time::Duration;

use super::value::Value;
use crate::contracts::context::Needs;
use crate::contracts::hook::{self, AnyHook, Hook};
use crate::contracts::idempotency::{FindStore, IntoKey, KeyFunction, Store};
use crate::words::failure::{Disposition, Failure, Rebalance};
use crate::words::record::Record;

/// The options of a consumer that is added at run time, in place of the attribute's.
///
/// Plain values are [`set`](Self::set) under the keys of the configuration file, and are checked
/// at start-up. Functions have a method each.
///
/// ```
/// # use dekaf::prelude::*;
/// #[dekaf::handler]
/// async fn bill(order: &str) {}
///
/// let mut run = dekaf::run();
/// for tenant in ["north", "south"] {
///     let options = Options::new()
///         .topics([format!("orders.{tenant}")])
///         .group("billing")
///         .set("dlq.max_failures", 3);
///     run = run.consumer::<bill>(format!("bill-{tenant}"), options);
/// }
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Options {
    pub(super) values: Vec<(String, Value)>,
    pub(crate) functions: Functions,
}

type Policy<Answer> = Arc<dyn Fn(&Failure) -> Answer + Send + Sync>;

/// The options that only code can give.
#[derive(Clone, Default)]
pub(crate) struct Functions {
    pub retry_policy: Option<Policy<Option<Duration>>>,
    pub dlq_policy: Option<Policy<bool>>,
    pub on_error: Option<AnyHook<Failure>>,
    pub on_routing_error: Option<AnyHook<Failure>>,
    pub on_failure: Option<AnyHook<Failure, Disposition>>,
    pub on_assign: Option<AnyHook<Rebalance>>,
    pub on_revoke: Option<AnyHook<Rebalance>>,
    pub idempotency: Option<(KeyFunction, FindStore)>,
    pub needs: Needs,
}

impl Options {
    /// No options. A consumer needs at least a group, and topics or a pattern.
    pub fn new() -> Self {
        Self::default()
    }

    /// The topics to consume.
    pub fn topics(self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.set("topics", Value::from_iter(topics))
    }

    /// Consumes every topic whose whole name matches this regular expression.
    pub fn pattern(self, pattern: impl AsRef<str>) -> Self {
        self.set("pattern", pattern.as_ref())
    }

    /// The consumer group.
    pub fn group(self, group: impl AsRef<str>) -> Self {
        self.set("group", group.as_ref())
    }

    /// Any key that a `[consumers.<name>]` table takes, such as `"retry.attempts"` or
    /// `"kafka.fetch.min.bytes"`.
    pub fn set(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.values.push((key.into(), value.into()));
        self
    }

    /// Decides on retries in place: the delay before the next call, or `None` to give up.
    pub fn retry_policy(
        mut self,
        policy: impl Fn(&Failure) -> Option<Duration> + Send + Sync + 'static,
    ) -> Self {
        self.functions.retry_policy = Some(Arc::new(policy));
        self.set("retry", true)
    }

    /// Turns dead letters on, for the failures that `policy` answers with `true`.
    pub fn dlq_policy(mut self, policy: impl Fn(&Failure) -> bool + Send + Sync + 'static) -> Self {
        self.functions.dlq_policy = Some(Arc::new(policy));
        self.set("dlq", true)
    }

    /// Called after each failed call.
    pub fn on_error<Args>(mut self, hook: impl Hook<Failure, (), Args>) -> Self {
        self.functions.on_error = Some(hook::erase(hook, &mut self.functions.needs));
        self
    }

    /// Called after each failed write to a retry or dead-letter topic.
    pub fn on_routing_error<Args>(mut self, hook: impl Hook<Failure, (), Args>) -> Self {
        self.functions.on_routing_error = Some(hook::erase(hook, &mut self.functions.needs));
        self
    }

    /// Has the last word on a record that no retry or dead-letter topic took.
    pub fn on_failure<Args>(mut self, hook: impl Hook<Failure, Disposition, Args>) -> Self {
        self.functions.on_failure = Some(hook::erase(hook, &mut self.functions.needs));
        self.set("on_failure", "hook")
    }

    /// Called when partitions are gained, before their first record.
    pub fn on_assign<Args>(mut self, hook: impl Hook<Rebalance, (), Args>) -> Self {
        self.functions.on_assign = Some(hook::erase(hook, &mut self.functions.needs));
        self
    }

    /// Called when partitions are given up, after their last record.
    pub fn on_revoke<Args>(mut self, hook: impl Hook<Rebalance, (), Args>) -> Self {
        self.functions.on_revoke = Some(hook::erase(hook, &mut self.functions.needs));
        self
    }

    /// Skips records whose `key` the store of type `S`, which is in state, has seen completed.
    pub fn idempotent<S: Store, K: IntoKey>(
        mut self,
        key: impl Fn(Record<'_>) -> K + Send + Sync + 'static,
    ) -> Self {
        let key: KeyFunction = Arc::new(move |record| key(record).into_key());
        self.functions.idempotency = Some((key, |states| Ok(states.shared::<S>()?.0)));
        self.set("idempotent", true)
    }
}

/// Lists keys only, since values may be secrets.
impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.values.iter().map(|(key, _)| key)).finish()
    }
}
