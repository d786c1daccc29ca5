//! One attempt: the gates, the idempotency keys, the layers and the call.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;
use tracing::Instrument;

use super::claim::{Claim, Ending, distinct, reached, unless};
use super::consumer::Consumer;
use super::item::{Item, share_out};
use super::telemetry::Stopwatch;
use super::worker::Worker;
use crate::contracts::context::{Context, Surroundings};
use crate::contracts::handler::checked;
use crate::contracts::layer::Call;
use crate::contracts::publish::ledger::Callers;
use crate::contracts::publish::outputs::Outputs;
use crate::contracts::telemetry::{PLACE, Place};
use crate::words::outcome::{Fault, Outcome};
use crate::words::record::Record;

impl Worker {
    /// Calls the handler once for `items`. `None` if the end of a claim got in the way, which
    /// is no failure.
    pub(super) async fn attempt(&mut self, items: &mut [Item]) -> Option<Outcome> {
        let claims = distinct(items.iter().map(|item| &item.claim));
        if self.consumer.publishes
            && let Some(outcome) = self.consumer.forestall(items)
        {
            return Some(outcome);
        }
        let (mut outcome, was_probe) = if self.consumer.idempotency.is_some() {
            Box::pin(self.attempt_under_leases(items, &claims)).await?
        } else {
            let was_probe = self.pass_gates(items, &claims).await?;
            let mut trace = std::mem::take(&mut items[0].trace);
            let records: Vec<_> = items.iter().map(Item::record).collect();
            let (outcome, outputs) =
                self.consumer.call(&records, &claims, &mut trace, std::future::pending()).await?;
            items[0].trace = trace;
            share_out(&outputs, &outcome, items);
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
        trace: &mut Vec<u8>,
        disowned: impl Future<Output = ()>,
    ) -> Option<(Outcome, Outputs)> {
        let cancel = &claims[0].token(Ending::Cancelled).child_token();
        let deadline = self.settings.timeout.map(|timeout| Instant::now() + timeout);
        let callers = if records.len() > 1 { Callers::Batch } else { Callers::One };
        let opened = self.publishes.then(|| self.open_ledger(callers, records[0]));
        let ledger = opened.as_ref().map(|opened| &opened.0);
        let surroundings = &Surroundings { deadline, ledger, ..self.surroundings(cancel) };
        let context = Context { records, surroundings };
        let call = Call { context, layers: &self.commons.layers, handler: &self.settings.handler };
        let (span, stopwatch) = (self.span(records, trace), Stopwatch::start());
        let call = async {
            let call = AssertUnwindSafe(async { call.run().await })
                .catch_unwind()
                .instrument(span.clone());
            let call = pin!(PLACE.scope(Place::of(&self.settings.name, records[0]), call));
            let outcome = match ledger {
                Some(ledger) => ledger.around(call).await,
                None => call.await,
            };
            let outcome = outcome.unwrap_or_else(|panic| Outcome::Failed(Fault::panic(panic)));
            let outcome = checked(outcome, records.len());
            stopwatch.stop(1, &self.telemetry);
            #[cfg(feature = "otel")]
            crate::contracts::telemetry::otel::note_outcome(&span, &outcome);
            match ledger.filter(|_| outcome.is_accepted()) {
                Some(ledger) => self.conclude(outcome, ledger.take(1), records[0]).await,
                None => (outcome, Outputs::default()),
            }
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
