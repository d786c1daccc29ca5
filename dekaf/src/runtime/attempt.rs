//! One attempt: the gates, the idempotency keys, the layers and the call.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;

use super::claim::{Claim, Ending, distinct, reached, unless};
use super::consumer::Consumer;
use super::item::Item;
use super::outputs::Outputs;
use super::worker::Worker;
use crate::contracts::context::{Context, Surroundings};
use crate::contracts::handler::checked;
use crate::contracts::layer::Call;
use crate::contracts::publish::producer::Producer;
use crate::words::outcome::{FailureKind, Fault, Outcome, Remedy};
use crate::words::record::Record;

impl Worker {
    /// Calls the handler once for `items`. `None` if the end of a claim got in the way, which
    /// is no failure.
    pub(super) async fn attempt(&mut self, items: &mut [Item]) -> Option<Outcome> {
        let claims = distinct(items.iter().map(|item| &item.claim));
        if let Err(fault) = self.consumer.check_request(items[0].record()) {
            return Some(Outcome::Failed(fault));
        }
        let (mut outcome, was_probe) = if self.consumer.idempotency.is_some() {
            Box::pin(self.attempt_under_leases(items, &claims)).await?
        } else {
            let was_probe = self.pass_gates(items, &claims).await?;
            let records: Vec<_> = items.iter().map(Item::record).collect();
            let (outcome, outputs) =
                self.consumer.call(&records, &claims, std::future::pending()).await?;
            items.iter_mut().for_each(|item| item.outputs = outputs.clone());
            (outcome, Some(was_probe))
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
    /// Runs the layers and the handler. When `disowned` ends, `Cancel` fires. With the outcome
    /// comes what the call has published and is not confirmed yet.
    pub(super) async fn call(
        &self,
        records: &[Record<'_>],
        claims: &[Arc<Claim>],
        disowned: impl Future<Output = ()>,
    ) -> Option<(Outcome, Option<Arc<Outputs>>)> {
        let cancel = &claims[0].token(Ending::Cancelled).child_token();
        let deadline = self.settings.timeout.map(|timeout| Instant::now() + timeout);
        let producer = self.publishes.then(|| Producer::for_call(self.outlet.clone()));
        let surroundings = &Surroundings {
            consumer: self.name(),
            states: &self.commons.states,
            cancel,
            deadline,
            producer: producer.as_ref(),
            replies: self.settings.reply_to.is_some(),
        };
        let context = Context { records, surroundings };
        let call = Call { context, layers: &self.commons.layers, handler: &self.settings.handler };
        let call = async {
            let outcome = AssertUnwindSafe(async { call.run().await }).catch_unwind().await;
            let outcome = outcome.unwrap_or_else(|panic| Outcome::Failed(Fault::panic(panic)));
            let mut outcome = checked(outcome, records.len());
            let ledger = producer.as_ref().map(Producer::end_call);
            let mut outputs =
                ledger.and_then(|ledger| self.outputs(ledger, records[0], &mut outcome));
            // A completed key is skipped next time, so nothing may be outstanding by then.
            if let Some(outputs) = outputs.take_if(|_| self.idempotency.is_some())
                && let Err((refusal, is_hopeless)) = self.await_outputs(&outputs).await
            {
                let remedy = if is_hopeless { Remedy::None } else { Remedy::Wait };
                outcome =
                    Outcome::Failed(Fault::new(FailureKind::Publish, refusal.error).with(remedy));
            }
            (outcome, outputs)
        };
        let abandoned = async {
            tokio::select! {
                () = reached(claims, Ending::Cancelled) => {}
                () = disowned => {}
            }
            cancel.cancel();
            reached(claims, Ending::Abandoned).await;
        };
        let ended = tokio::select! {
            biased;
            ended = call => ended,
            () = abandoned => return None,
        };
        let was_cancelled = || claims.iter().any(|claim| claim.is(Ending::Cancelled));
        (!matches!(ended.0, Outcome::Failed(_)) || !was_cancelled()).then_some(ended)
    }
}
