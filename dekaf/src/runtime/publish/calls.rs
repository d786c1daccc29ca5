//! Calls that publish: their ledger, their replies, and the hot path for them.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use futures_util::future::poll_immediate;

use crate::contracts::context::Surroundings;
use crate::contracts::handler::Pass;
use crate::contracts::publish::ledger::{Callers, Ledger};
use crate::contracts::publish::message::Message;
use crate::contracts::publish::outputs::Outputs;
use crate::contracts::publish::producer::refused;
use crate::contracts::publish::reply::{REPLY_ERROR, ReplyTo};
use crate::contracts::telemetry::{PLACE, Place};
use crate::runtime::claim::{Ending, unless};
use crate::runtime::consumer::Consumer;
use crate::runtime::item::Item;
use crate::runtime::telemetry::Stopwatch;
use crate::runtime::worker::Worker;
use crate::words::outcome::{FailureKind, Fault, Outcome, Remedy};
use crate::words::record::Record;

const ERROR_BYTES: usize = 1024;

/// Closes its ledger, however the calls end.
pub(in crate::runtime) struct Opened(pub Arc<Ledger>);

impl Drop for Opened {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Consumer {
    /// `first` is the first record of the calls.
    pub(in crate::runtime) fn open_ledger(&self, callers: Callers, first: Record<'_>) -> Opened {
        let topic = self.reply_topic(first).and_then(Result::ok).map(String::from);
        Opened(Ledger::new(self.outlet.clone(), callers, self.settings.transactional, topic))
    }

    /// The outcome of records that must not be called: a request that could not be answered, or
    /// one whose outputs a transaction has found to be hopeless.
    pub(in crate::runtime) fn forestall(&self, items: &[Item]) -> Option<Outcome> {
        if let Some(Err(why)) = self.reply_topic(items[0].record()) {
            return Some(Outcome::Failed(Fault::new(FailureKind::Decode, why).with(Remedy::None)));
        }
        items.iter().find_map(|item| item.verdict(items.len() == 1)).map(Outcome::Failed)
    }

    /// What comes of a call that was accepted, wholly or in part, and has published `outputs`.
    pub(in crate::runtime) async fn conclude(
        &self,
        mut outcome: Outcome,
        outputs: Outputs,
        first: Record<'_>,
    ) -> (Outcome, Outputs) {
        // A completed key is skipped next time, so nothing may be outstanding by then.
        if self.idempotency.is_some() {
            if let Err(refusal) = outputs.stored().await {
                outputs.withdraw();
                let remedy =
                    if self.is_hopeless(&refusal, first) { Remedy::None } else { Remedy::Wait };
                outcome = Outcome::Failed(
                    Fault::new(FailureKind::Publish, refused(&refusal)).with(remedy),
                );
            }
            return (outcome, Outputs::default());
        }
        // Nothing tells which records the outputs are for, so the accepted are called again.
        if let Outcome::Each(each) = &mut outcome
            && self.settings.transactional
            && !outputs.is_empty()
        {
            if each.iter().all(Outcome::is_accepted) {
                return (Outcome::Accepted, outputs);
            }
            each.iter_mut().filter(|one| one.is_accepted()).for_each(|one| *one = Outcome::Untried);
            return (outcome, Outputs::default());
        }
        (outcome, outputs)
    }

    pub(super) fn reply_topic<'a>(
        &'a self,
        request: Record<'a>,
    ) -> Option<Result<&'a str, &'static str>> {
        let (settings, reply_to) = (&self.settings, self.settings.reply_to.as_ref()?);
        // A wide pattern must not let a request feed the consumer, or forge a failed record.
        let is_own = |topic: &str| settings.reads(topic) || settings.could_write(topic);
        Some(reply_to.topic(request).and_then(|topic| match reply_to {
            ReplyTo::Header(_) if is_own(topic) => {
                Err("its `reply-to` header names one of the consumer's own topics")
            }
            _ => Ok(topic),
        }))
    }

    /// Publishes the reply to a request that has failed for good.
    pub(super) fn reply_with_error(&self, item: &Item) -> Outputs {
        let (request, fault) = (item.record(), item.last_fault.as_ref());
        let Some(Ok(topic)) = self.reply_topic(request) else { return Outputs::default() };
        if item.refusal_by(topic).is_some() {
            return Outputs::default();
        }
        let mut text = match fault {
            Some(fault) if self.settings.dlq.details().error_message => {
                format!("{}: {fault}", fault.kind())
            }
            Some(fault) => fault.kind().to_string(),
            None => "discarded".into(),
        };
        text.truncate(text.floor_char_boundary(ERROR_BYTES));
        let ledger = self.open_ledger(Callers::One, request);
        ledger.0.send(
            0,
            Message::tombstone("").header(REPLY_ERROR, text).answering(request, topic),
            true,
        );
        ledger.0.take(1)
    }
}

impl Worker {
    /// Calls the handler for the part's records, up to the first call that waits or is not
    /// accepted. Says whether one has waited.
    pub(in crate::runtime) async fn pass_and_publish(&mut self) -> bool {
        let (consumer, part) = (self.consumer.clone(), &self.parts[0]);
        let (claim, records) = (part.tag.clone(), part.records.clone());
        let opened = consumer.open_ledger(Callers::Pass, records.first());
        let ledger = &opened.0;
        let surroundings = consumer.surroundings(claim.token(Ending::Cancelled));
        let wrapping = &consumer.wrapping();
        let surroundings =
            &Surroundings { ledger: Some(ledger), wrapping: Some(wrapping), ..surroundings };
        // The claim's own progress would let commits overtake the confirmations.
        let (progress, narrowed) = (&AtomicI64::new(0), &AtomicBool::new(false));
        let (place, stopwatch) =
            (Place::of(&consumer.settings.name, records.first()), Stopwatch::start());
        let (current, interrupt) = (&place.offset, &claim.interrupt);
        let mut pass = (wrapping.erased().pass)(Pass {
            records: &records,
            surroundings,
            progress,
            current,
            interrupt,
            narrowed,
        });
        let mut pass = Box::pin(PLACE.scope(place.clone(), ledger.around(pass.as_mut())));

        let mut handed_over = 0;
        let mut hand_over = |worker: &mut Self| {
            let end = progress.load(Ordering::Acquire);
            let accepted = records.entries().partition_point(|entry| entry.offset < end);
            worker.hand_over(
                0,
                accepted - std::mem::replace(&mut handed_over, accepted),
                ledger.take(end),
            );
        };
        let mut ended = poll_immediate(&mut pass).await;
        let waited = ended.is_none();
        if waited {
            narrowed.store(true, Ordering::Relaxed);
            hand_over(self);
            if self.parts[0].is_stretch {
                let mut schedule = consumer.pool.lock();
                self.parts[0] = schedule.lanes.narrow(&self.parts[0], 0);
                consumer.dispatch(schedule);
            }
            ended = unless(slice::from_ref(&claim), Ending::Abandoned, &mut pass).await;
        }
        drop(pass);
        let calls =
            ended.as_ref().map_or(0, |(accepted, other)| accepted + usize::from(other.is_some()));
        stopwatch.stop(calls, &consumer.telemetry);
        hand_over(self);
        ledger.close();
        if let Some((_, outcome @ Some(_))) = ended
            && let Some(item) = self.detach(0)
        {
            self.parts[0].blocks = !Box::pin(self.climb(item, outcome)).await;
        }
        waited
    }

    /// Takes the first `count` records off a part. They finish once `outputs` are confirmed.
    pub(in crate::runtime) fn hand_over(&mut self, part: usize, count: usize, outputs: Outputs) {
        if count > 0 {
            let part = &mut self.parts[part];
            let records = self.consumer.pool.lock().lanes.detach_many(part, count);
            self.consumer.accept_when_confirmed(&part.tag, records, outputs);
        }
    }
}
