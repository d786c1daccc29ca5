//! An attempt under idempotency keys: claim, renew while the handler runs, complete or free.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::claim::{Claim, Ending, unless};
use super::consumer::Consumer;
use super::item::Item;
use super::telemetry::Line;
use super::worker::Worker;
use crate::contracts::idempotency::{AnyStore, Claimed, KeyFunction, Lease};
use crate::contracts::layer::BoxFuture;
use crate::decisions::ladder::Backoff;
use crate::words::error::BoxError;
use crate::words::outcome::{FailureKind, Fault, Outcome, Remedy};
use crate::words::text::Escaped;

/// How often a key that another call holds is asked for again.
const ASK_AGAIN: Duration = Duration::from_millis(250);

/// The keys of one attempt's records.
struct Keys {
    store: Arc<dyn AnyStore>,
    /// One for each different key.
    leases: Vec<Lease>,
    /// For each record, its lease and whether it is the first record with it.
    of_record: Vec<Option<(usize, bool)>>,
}

impl Worker {
    /// Gives the outcome and, if the handler was called, whether as a probe.
    pub(super) async fn attempt_under_leases(
        &mut self,
        items: &mut [Item],
        claims: &[Arc<Claim>],
    ) -> Option<(Outcome, Option<bool>)> {
        let consumer = self.consumer.clone();
        let (key_of, store) = consumer.idempotency.as_ref()?;
        let keys = match Keys::of(&consumer, key_of, store, items) {
            Ok(keys) => keys,
            Err(refused) => return Some((Outcome::Each(refused), None)),
        };
        let (was_probe, completed) = self.claim_all(&keys, items, claims).await?;

        let is_called = |&at: &usize| {
            keys.of_record[at].is_none_or(|(lease, first)| first && !completed[lease])
        };
        let called: Vec<usize> = (0..items.len()).filter(is_called).collect();
        let held: Vec<(usize, &Lease)> = called
            .iter()
            .enumerate()
            .filter_map(|(place, &at)| Some((place, &keys.leases[keys.of_record[at]?.0])))
            .collect();
        let mut lost = false;
        let outcome = if called.is_empty() {
            Some(Outcome::Accepted)
        } else {
            let mut trace = std::mem::take(&mut items[0].trace);
            let records: Vec<_> = called.iter().map(|&at| items[at].record()).collect();
            let renewing = async {
                keys.renew_until_lost(&held).await;
                lost = true;
            };
            let ended = consumer.call(&records, claims, &mut trace, renewing).await;
            items[0].trace = trace;
            ended.map(|(outcome, _)| outcome)
        };

        let is_accepted = |place: usize| match &outcome {
            Some(Outcome::Each(each)) => each[place].is_accepted(),
            whole => whole.as_ref().is_some_and(Outcome::is_accepted),
        };
        let ends = held
            .iter()
            .map(|&(place, lease)| keys.end(&consumer, lease, is_accepted(place), claims));
        unless(claims, Ending::Abandoned, join_all(ends)).await;

        let outcome = match outcome? {
            Outcome::Discarded => {
                Outcome::Each(called.iter().map(|_| Outcome::Discarded).collect())
            }
            other => other,
        };
        let outcome = match outcome {
            Outcome::Failed(fault) if lost => Outcome::Failed(fault.with(Remedy::Wait)),
            // Records that were not called are sorted out by the next attempt.
            Outcome::Each(each) => {
                let mut all: Vec<_> = items.iter().map(|_| Outcome::Untried).collect();
                called.iter().zip(each).for_each(|(&at, outcome)| all[at] = outcome);
                Outcome::Each(all)
            }
            Outcome::Accepted => {
                consumer
                    .pool
                    .count(|counts| counts.duplicates += (items.len() - called.len()) as u64);
                Outcome::Accepted
            }
            whole => whole,
        };
        Some((outcome, (!called.is_empty()).then_some(was_probe)))
    }

    /// Waits until every key is ours or completed, and says which are completed.
    async fn claim_all(
        &mut self,
        keys: &Keys,
        items: &mut [Item],
        claims: &[Arc<Claim>],
    ) -> Option<(bool, Vec<bool>)> {
        for round in 1.. {
            let was_probe = self.pass_gates(items, claims).await?;
            let claiming = keys.leases.iter().map(|lease| ask(lease, || keys.store.claim(lease)));
            let answers = unless(claims, Ending::Halted, join_all(claiming)).await?;
            if answers
                .iter()
                .all(|answer| matches!(answer, Ok(Claimed::Acquired | Claimed::Completed)))
            {
                let completed =
                    answers.iter().map(|answer| matches!(answer, Ok(Claimed::Completed)));
                return Some((was_probe, completed.collect()));
            }
            // Holding some keys while waiting for others could deadlock two batches.
            let acquired = keys
                .leases
                .iter()
                .zip(&answers)
                .filter(|(_, answer)| matches!(answer, Ok(Claimed::Acquired)));
            let freeing = acquired.map(|(lease, _)| ask(lease, || keys.store.end(lease, false)));
            unless(claims, Ending::Halted, join_all(freeing)).await?;

            let delay = match answers.into_iter().find_map(Result::err) {
                Some(fault) => {
                    let cause = format!("the idempotency store failed: {fault}");
                    if self.consumer.may_log(Line::Stuck) {
                        warn!(
                            consumer = self.consumer.name(),
                            "{} waits: {}",
                            items[0].record(),
                            Escaped(&cause)
                        );
                    }
                    items[0].note_trouble(cause, true);
                    Backoff::PATIENT.nth(round)
                }
                None => {
                    items[0].note_trouble("another call holds its idempotency key".into(), false);
                    ASK_AGAIN.mul_f64(0.5 + fastrand::f64())
                }
            };
            self.wait(items, delay).await?;
        }
        None
    }
}

impl Keys {
    /// Fails with an outcome for each record if the key function refuses any.
    fn of(
        consumer: &Consumer,
        key_of: &KeyFunction,
        store: &Arc<dyn AnyStore>,
        items: &[Item],
    ) -> Result<Self, Vec<Outcome>> {
        let key_of = |item: &Item| match catch_unwind(AssertUnwindSafe(|| key_of(item.record()))) {
            Ok(key) => {
                key.map_err(|error| Fault::new(FailureKind::Decode, error).with(Remedy::None))
            }
            Err(panic) => Err(Fault::panic(panic)),
        };
        let keys: Vec<_> = items.iter().map(key_of).collect();
        if keys.iter().any(Result::is_err) {
            return Err(keys
                .into_iter()
                .map(|key| key.map_or_else(Outcome::Failed, |_| Outcome::Untried))
                .collect());
        }
        let (settings, mut leases, mut known) = (&consumer.settings, Vec::new(), HashMap::new());
        let (duration, retention) = settings
            .idempotent
            .get()
            .map(|terms| (terms.lease, terms.retention))
            .unwrap_or_default();
        let mut lease_for = |key: String| {
            let (count, group) = (leases.len(), settings.group.clone());
            let at = *known.entry(key.clone()).or_insert(count);
            leases.extend((at == count).then(|| Lease {
                group,
                key,
                owner: fastrand::u64(..),
                duration,
                retention,
            }));
            (at, at == count)
        };
        let of_record = keys.into_iter().flatten().map(|key| key.map(&mut lease_for)).collect();
        Ok(Self { store: store.clone(), leases, of_record })
    }

    /// Ends when a lease has gone to another owner, or has run out with the store down.
    async fn renew_until_lost(&self, held: &[(usize, &Lease)]) {
        let Some(&(_, Lease { duration, .. })) = held.first() else {
            return std::future::pending().await;
        };
        let mut expiry = Instant::now() + *duration;
        loop {
            sleep(*duration / 3).await;
            let asked = Instant::now();
            let renewing =
                join_all(held.iter().map(|(_, lease)| ask(lease, || self.store.renew(lease))));
            let Ok(answers) = tokio::time::timeout_at(expiry, renewing).await else { return };
            if answers.iter().all(|answer| matches!(answer, Ok(true))) {
                expiry = asked + *duration;
            } else if asked >= expiry || answers.iter().any(|answer| matches!(answer, Ok(false))) {
                return;
            }
        }
    }

    /// A key that is not freed merely expires. One that is not completed would let a duplicate
    /// through, so that is tried until the claim leaves.
    async fn end(
        &self,
        consumer: &Consumer,
        lease: &Lease,
        completed: bool,
        claims: &[Arc<Claim>],
    ) {
        for round in 1.. {
            let Err(fault) = ask(lease, || self.store.end(lease, completed)).await else { return };
            warn!(
                consumer = consumer.name(),
                "the idempotency store failed after a call: {}",
                Escaped(fault)
            );
            let pause = consumer.sleep(Backoff::PATIENT.nth(round));
            if !completed || unless(claims, Ending::Leaving, pause).await.is_none() {
                return;
            }
        }
    }
}

/// Asks the store, which may panic or never answer.
async fn ask<'a, T>(
    lease: &Lease,
    request: impl FnOnce() -> BoxFuture<'a, Result<T, BoxError>>,
) -> Result<T, Fault> {
    match timeout(lease.duration, AssertUnwindSafe(async { request().await }).catch_unwind()).await
    {
        Ok(Ok(answer)) => answer.map_err(|error| Fault::new(FailureKind::Handler, error)),
        Ok(Err(panic)) => Err(Fault::panic(panic)),
        Err(_) => Err(Fault::new(FailureKind::Timeout, "it did not answer within the lease")),
    }
}
