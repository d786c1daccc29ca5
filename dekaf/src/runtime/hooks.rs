//! Running the user's hooks and policies, so that none can hang us or lose a record.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;
use tracing::error;

use super::consumer::Consumer;
use crate::contracts::hook::AnyHook;
use crate::decisions::ladder::Advice;
use crate::words::failure::{Failure, Rebalance};
use crate::words::topic::TopicPartition;

const HOOK_LIMIT: Duration = Duration::from_secs(5);

impl Consumer {
    /// Counts a rebalance, and describes it for the hooks.
    pub(super) fn rebalance(&self, partitions: Vec<TopicPartition>, lost: bool) -> Rebalance {
        self.pool.count(|counts| counts.rebalances += 1);
        Rebalance { consumer: self.settings.name.clone(), partitions, lost }
    }

    pub(super) fn may_dead_letter(&self, failure: &Failure) -> bool {
        self.settings.dlq.get().is_some() && Policies(self, failure).may_dead_letter()
    }

    /// Runs a hook as a task of its own. `None` if there is none, or it gave no answer.
    pub(super) async fn hook<Event: Clone + Send + 'static, Answer: Send + 'static>(
        &self,
        option: &str,
        hook: Option<&AnyHook<Event, Answer>>,
        event: &Event,
    ) -> Option<Answer> {
        let (hook, event, commons) = (hook?.clone(), event.clone(), self.commons.clone());
        // The state was checked at start-up.
        let task = self
            .commons
            .runtime
            .spawn(async move { Some(hook(event, &commons.states).ok()?.await) });
        let trouble = match tokio::time::timeout(HOOK_LIMIT, AbortOnDropHandle::new(task)).await {
            Ok(Ok(answer)) => return answer,
            Ok(Err(_)) => "panicked",
            Err(_) => "took more than 5s and was dropped",
        };
        error!(consumer = self.name(), "the `{option}` hook {trouble}");
        None
    }
}

/// Puts the ladder's questions about one failure to the user's policies.
pub(super) struct Policies<'a>(pub &'a Consumer, pub &'a Failure);

impl Policies<'_> {
    fn ask<T>(&self, option: &str, policy: impl FnOnce(&Failure) -> T) -> Option<T> {
        let answer = catch_unwind(AssertUnwindSafe(|| policy(self.1))).ok();
        if answer.is_none() {
            error!(
                consumer = self.0.name(),
                "the `{option}` policy panicked on {}",
                self.1.record()
            );
        }
        answer
    }
}

impl Advice for Policies<'_> {
    fn custom_retry(&mut self) -> Option<Duration> {
        self.ask("retry", &**self.0.settings.functions.retry_policy.as_ref()?)?
    }

    /// A policy that panics keeps the record, in the dead-letter topic.
    fn may_dead_letter(&mut self) -> bool {
        let policy = self.0.settings.functions.dlq_policy.as_ref();
        policy.and_then(|policy| self.ask("dlq", &**policy)).unwrap_or(true)
    }

    fn chance(&mut self) -> f64 {
        fastrand::f64()
    }
}
