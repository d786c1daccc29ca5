//! One attempt: the gates, the idempotency keys, the layers and the call.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;

use super::claim::{Claim, Ending, distinct, reached, unless};
use super::consumer::Consumer;
use super::item::Item;
use super::worker::Worker;
use crate::contracts::context::{Context, Surroundings};
use crate::contracts::handler::checked;
use crate::contracts::layer::Call;
use crate::words::outcome::{Fault, Outcome};
use crate::words::record::Record;

impl Worker {
    /// Calls the handler once for `items`. `None` if the end of a claim got in the way, which
    /// is no failure.
    pub(super) async fn attempt(&mut self, items: &mut [Item]) -> Option<Outcome> {
        let claims = distinct(items.iter().map(|item| &item.claim));
        let (mut outcome, was_probe) = if self.consumer.idempotency.is_some() {
            Box::pin(self.attempt_under_leases(items, &claims)).await?
        } else {
            let was_probe = self.pass_gates(items, &claims).await?;
            let records: Vec<_> = items.iter().map(Item::record).collect();
            (self.consumer.call(&records, &claims, std::future::pending()).await?, Some(was_probe))
        };
        if let (Some(circuit), Some(was_probe)) = (&self.consumer.circuit, was_probe) {
            circuit.observe(&self.consumer, items, &mut outcome, was_probe);
        }
        Some(outcome)
    }

    /// Lets `delay` pass without a slot. `None` if a claim is leaving, or leaves meanwhile.
    pub(super) async fn wait(&mut self, items: &mut [Item], delay: Duration) -> Option<()> {
        let claims = distinct(items.iter().map(|item| &item.claim));
        if !delay.is_zero() {
            self.step_aside(items);
        }
        unless(&claims, Ending::Leaving, self.consumer.sleep(delay)).await
    }
}

impl Consumer {
    /// Runs the layers and the handler. When `disowned` ends, `Cancel` fires.
    pub(super) async fn call(
        &self,
        records: &[Record<'_>],
        claims: &[Arc<Claim>],
        disowned: impl Future<Output = ()>,
    ) -> Option<Outcome> {
        let cancel = &claims[0].token(Ending::Cancelled).child_token();
        let deadline = self.settings.timeout.map(|timeout| Instant::now() + timeout);
        let surroundings =
            &Surroundings { consumer: self.name(), states: &self.commons.states, cancel, deadline };
        let context = Context { records, surroundings };
        let call = Call { context, layers: &self.commons.layers, handler: &self.settings.handler };
        let call = AssertUnwindSafe(async { call.run().await }).catch_unwind();
        let abandoned = async {
            tokio::select! {
                () = reached(claims, Ending::Cancelled) => {}
                () = disowned => {}
            }
            cancel.cancel();
            reached(claims, Ending::Abandoned).await;
        };
        let outcome = tokio::select! {
            biased;
            outcome = call => outcome.unwrap_or_else(|panic| Outcome::Failed(Fault::panic(panic))),
            () = abandoned => return None,
        };
        let was_cancelled = || claims.iter().any(|claim| claim.is(Ending::Cancelled));
        match checked(outcome, records.len()) {
            Outcome::Failed(_) if was_cancelled() => None,
            outcome => Some(outcome),
        }
    }
}
