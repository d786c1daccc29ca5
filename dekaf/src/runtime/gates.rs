//! What a call may have to wait for: a pause, the breaker, a slot and the rate limit.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::{info, warn};

use super::claim::{Claim, Ending, unless};
use super::consumer::Consumer;
use super::item::Item;
use super::worker::Worker;
use crate::decisions::breaker::{Breaker, BreakerPolicy, Standing};
use crate::words::outcome::{Outcome, Remedy};
use crate::words::text::{Escaped, spell};

/// The breaker, and the records that wait for it.
pub(super) struct Circuit {
    breaker: Mutex<Breaker>,
    policy: BreakerPolicy,
    /// First come, first served, so that each probe tries another record.
    line: tokio::sync::Mutex<()>,
    changed: Notify,
}

impl Circuit {
    pub(super) fn new(policy: BreakerPolicy) -> Self {
        let (line, changed) = Default::default();
        Self { breaker: Mutex::new(Breaker::new(policy)), policy, line, changed }
    }

    pub(super) fn is_open(&self) -> bool {
        self.breaker.lock().next_probe().is_some()
    }

    /// Waits until the breaker closes or it is the caller's turn to probe, which gives `true`.
    async fn turn(&self, consumer: &Consumer) -> bool {
        let _first_in_line = self.line.lock().await;
        loop {
            let changed = self.changed.notified();
            let Some(at) = self.breaker.lock().next_probe() else { return false };
            tokio::select! {
                () = changed => {}
                () = consumer.sleep(at.saturating_duration_since(Instant::now())) => {
                    self.breaker.lock().probe(Instant::now());
                    return true;
                }
            }
        }
    }

    /// Tells the breaker of a call, and marks the failure if it is to spend no attempt.
    pub(super) fn observe(
        &self,
        consumer: &Consumer,
        items: &mut [Item],
        outcome: &mut Outcome,
        was_probe: bool,
    ) {
        let (mut breaker, now) = (self.breaker.lock(), Instant::now());
        let was_open = breaker.next_probe().is_some();
        let (accepted, mut cause) = (outcome.is_accepted(), None);
        // A batch that fails as a whole counts as its first record.
        let each = if let Outcome::Each(each) = outcome { each } else { slice::from_mut(outcome) };
        for (item, outcome) in items.iter_mut().zip(each).filter(|_| !accepted) {
            let Outcome::Failed(fault) = outcome else { continue };
            if matches!(fault.1, Remedy::Retry | Remedy::RetryAfter(_)) {
                if !breaker.fail(now, (item.claim.id, item.offset()), &mut item.standing) {
                    fault.1 = Remedy::Probe;
                }
                cause = Some(&*fault);
            }
        }
        if accepted {
            breaker.succeed(was_probe);
        } else if was_probe && cause.is_none() {
            breaker.waste_probe(now);
        }
        let is_open = breaker.next_probe().is_some();
        drop(breaker);

        if was_probe {
            self.changed.notify_waiters();
        }
        let (consumer, BreakerPolicy { failures, cooldown, .. }) = (consumer.name(), self.policy);
        match (was_open, is_open, cause) {
            (false, true, Some(fault)) => warn!(
                consumer,
                "the breaker opened after {failures} records failed in a row; records wait, and one is tried every {}: {}",
                spell(cooldown),
                Escaped(fault)
            ),
            (true, false, _) => info!(consumer, "the breaker closed"),
            _ => {}
        }
    }
}

impl Worker {
    /// Waits until `items` may be called, and says whether as a probe. `None` if they are left.
    pub(super) async fn pass_gates(
        &mut self,
        items: &mut [Item],
        claims: &[Arc<Claim>],
    ) -> Option<bool> {
        let mut probe = false;
        loop {
            let is_waiting =
                |circuit: &Circuit| items[0].standing != Standing::GivenUp && circuit.is_open();
            if self.consumer.circuit.as_ref().is_some_and(is_waiting) && !probe {
                self.step_aside(items);
                let turn = self.consumer.circuit.as_ref()?.turn(&self.consumer);
                probe = unless(claims, Ending::Leaving, turn).await?;
            }
            self.regain_slot(claims).await?;
            if let Some(rate) = &self.consumer.rate {
                // The slot is kept, so that no more turns are reserved than can be used.
                let wait = rate.lock().reserve(Instant::now(), items.len() as u32);
                if !wait.is_zero() {
                    unless(claims, Ending::Halted, self.consumer.sleep(wait)).await?;
                }
            }
            claims.iter().for_each(|claim| self.consumer.heed_deadline(claim, Instant::now));
            if !claims.iter().any(|claim| claim.interrupt.load(Ordering::Relaxed)) {
                return Some(probe);
            }
            if claims.iter().any(|claim| claim.is(Ending::Leaving)) {
                return None;
            }
            self.step_aside(items);
            unless(claims, Ending::Leaving, self.consumer.pool.resumed()).await?;
        }
    }
}
