//! What a call has published. Its lane moves on, and its record waits for the confirmations.
//!
//! A claim's records are settled in the order in which their calls ended. So if one is left for
//! the next owner, those behind it are too, and will run again in order.

use std::ops::ControlFlow;
use std::slice;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::warn;

use super::claim::{Claim, Ending, unless};
use super::consumer::Consumer;
use super::item::{Fate, Item};
use super::route::Destination;
use crate::contracts::publish::message::{
    Blame, Confirmation, Message, Receipt, Refusal, answered,
};
use crate::contracts::publish::producer::{Ledger, Sink};
use crate::contracts::publish::reply::{REPLY_ERROR, ReplyTo};
use crate::decisions::lanes::Order;
use crate::words::failure::Stage;
use crate::words::outcome::{FailureKind, Fault, Outcome, Remedy};
use crate::words::record::Record;

const ERROR_BYTES: usize = 1024;

/// One call's writes, which all the records of its batch share.
pub(super) struct Outputs {
    writes: Vec<(Message, Mutex<Confirmation>)>,
    /// Those from here on are replies.
    first_reply: usize,
}

/// A claim's records that wait for confirmations.
#[derive(Default)]
pub(super) struct Unconfirmed {
    items: Vec<(Item, Fate)>,
    is_watched: bool,
    /// One was left.
    is_shut: bool,
}

impl Consumer {
    /// Refuses a request that could not be answered, before it is handled.
    pub(super) fn check_request(&self, request: Record<'_>) -> Result<(), Fault> {
        let refuse = |why| Fault::new(FailureKind::Decode, why).with(Remedy::None);
        self.reply_topic(request).transpose().map(drop).map_err(refuse)
    }

    fn reply_topic<'a>(&'a self, request: Record<'a>) -> Option<Result<&'a str, &'static str>> {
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

    /// Sends an accepted call's replies. One that has sent what cannot be encoded has failed.
    pub(super) fn outputs(
        &self,
        Ledger { mut sent, replies }: Ledger,
        request: Record<'_>,
        outcome: &mut Outcome,
    ) -> Option<Arc<Outputs>> {
        if !outcome.is_accepted() || (sent.is_empty() && replies.is_empty()) {
            return None;
        }
        let topic = self.reply_topic(request).and_then(Result::ok).unwrap_or_default();
        let replies: Vec<_> =
            replies.into_iter().map(|reply| reply.answering(request, topic)).collect();
        let mut all = sent.iter().map(|(message, _)| message).chain(&replies);
        if let Err(Refusal { error, .. }) = all.try_for_each(Message::check) {
            *outcome = Outcome::Failed(Fault::new(FailureKind::Publish, error).with(Remedy::None));
            return None;
        }
        let first_reply = sent.len();
        sent.extend(replies.into_iter().map(|reply| self.publish(reply)));
        let writes = sent.into_iter().map(|(message, pending)| (message, pending.into())).collect();
        Some(Arc::new(Outputs { writes, first_reply }))
    }

    fn publish(&self, message: Message) -> (Message, Confirmation) {
        let confirmation = self.outlet.send(&message, true);
        (message, confirmation)
    }

    /// The reply to a request that has failed for good.
    fn error_reply(&self, item: &Item) -> Option<Arc<Outputs>> {
        let (request, fault) = (item.record(), item.last_fault.as_ref());
        let topic = self.reply_topic(request)?.ok()?;
        let mut text = match fault {
            Some(fault) if self.settings.dlq.details().error_message => {
                format!("{}: {fault}", fault.kind())
            }
            Some(fault) => fault.kind().to_string(),
            None => "discarded".into(),
        };
        text.truncate(text.floor_char_boundary(ERROR_BYTES));
        let reply = Message::tombstone("").header(REPLY_ERROR, text).answering(request, topic);
        let (reply, pending) = self.publish(reply);
        Some(Arc::new(Outputs { writes: vec![(reply, pending.into())], first_reply: 0 }))
    }

    /// Waits for every write, and gives the first refusal and whether trying again is hopeless.
    pub(super) async fn await_outputs(&self, outputs: &Outputs) -> Result<(), (Refusal, bool)> {
        let is_named_by_request = matches!(self.settings.reply_to, Some(ReplyTo::Header(_)));
        for (at, (message, slot)) in outputs.writes.iter().enumerate() {
            let pending = slot.lock().clone();
            let mut answer = pending.wait().await.as_ref().map(drop).map_err(Refusal::clone);
            // A broker refuses a whole batch, so the record is blamed only if it fails alone.
            if let Err(Refusal { blame: Blame::Record | Blame::Backlog, .. }) = answer {
                answer = self.cluster.write(message.outgoing()).await;
                *slot.lock() = answered(answer.clone().map(|()| Receipt::default()));
            }
            if let Err(refusal) = answer {
                let is_askers = is_named_by_request && at >= outputs.first_reply;
                let is_hopeless = refusal.blame == Blame::Record
                    || (refusal.blame == Blame::NoSuchTopic && is_askers);
                return Err((refusal, is_hopeless));
            }
        }
        Ok(())
    }

    pub(super) fn settle_when_confirmed(self: &Arc<Self>, mut item: Item, fate: Fate) {
        item.outputs = match fate {
            Fate::Accepted => item.outputs.take(),
            Fate::DeadLettered | Fate::Discarded => self.error_reply(&item),
            Fate::Retried | Fate::Left => None,
        };
        let claim = item.claim.clone();
        let mut unconfirmed = claim.unconfirmed.lock();
        if !unconfirmed.is_watched && !unconfirmed.is_shut && item.outputs.is_none() {
            drop(unconfirmed);
            self.settle_now(item, fate);
            return;
        }
        unconfirmed.items.push((item, fate));
        if !std::mem::replace(&mut unconfirmed.is_watched, true) {
            drop(unconfirmed);
            self.commons.runtime.spawn(self.clone().watch_outputs(claim));
        }
    }

    async fn watch_outputs(self: Arc<Self>, claim: Arc<Claim>) {
        let mut confirmed: Option<Arc<Outputs>> = None;
        loop {
            let (items, mut is_shut) = {
                let mut unconfirmed = claim.unconfirmed.lock();
                unconfirmed.is_watched = !unconfirmed.items.is_empty();
                (std::mem::take(&mut unconfirmed.items), unconfirmed.is_shut)
            };
            if items.is_empty() {
                return;
            }
            for (mut item, fate) in items {
                let is_known =
                    |outputs: &Arc<_>| confirmed.iter().any(|last| Arc::ptr_eq(last, outputs));
                let finished = match item.outputs.take().filter(|outputs| !is_known(outputs)) {
                    _ if is_shut => self.settle_now(item, Fate::Left),
                    None => self.settle_now(item, fate),
                    Some(outputs) => match self.confirm(item, fate, &outputs).await {
                        Ok(()) => {
                            confirmed = Some(outputs);
                            true
                        }
                        Err(finished) => finished,
                    },
                };
                if !finished && self.settings.order != Order::None {
                    (is_shut, claim.unconfirmed.lock().is_shut) = (true, true);
                }
            }
        }
    }

    /// Settles `item`. A refused write is tried again without calling the handler. An error says
    /// whether the record has finished all the same.
    async fn confirm(
        self: &Arc<Self>,
        mut item: Item,
        fate: Fate,
        outputs: &Outputs,
    ) -> Result<(), bool> {
        let claim = item.claim.clone();
        let claims = slice::from_ref(&claim);
        loop {
            let (refusal, is_hopeless) =
                match unless(claims, Ending::Abandoned, self.await_outputs(outputs)).await {
                    None => return Err(self.settle_now(item, Fate::Left)),
                    Some(Ok(())) => {
                        self.settle_now(item, fate);
                        return Ok(());
                    }
                    Some(Err(refused)) => refused,
                };
            if is_hopeless && fate != Fate::Accepted {
                warn!(consumer = self.name(), "{} gets no reply: {}", item.record(), refusal.error);
                return Err(self.settle_now(item, fate));
            }
            let mut failure =
                item.fail(self, Fault::new(FailureKind::Publish, refusal.error).with(Remedy::Wait));
            failure.stage = Stage::Publish;
            self.report(&failure).await;
            if is_hopeless && self.may_dead_letter(&failure) {
                let (record, topic) =
                    (item.record(), self.topic_for(&item, Destination::DeadLetter));
                warn!(consumer = self.name(), "{record} is sent to {topic}: {}", failure.error());
                return Err(
                    Box::pin(self.clone().route(item, failure, Destination::DeadLetter)).await
                );
            }
            let delay = match self.dispose(&mut item, &failure).await {
                ControlFlow::Continue(delay) => delay,
                ControlFlow::Break(fate) => return Err(self.settle_now(item, fate)),
            };
            if unless(claims, Ending::Leaving, self.sleep(delay)).await.is_none() {
                return Err(self.settle_now(item, Fate::Left));
            }
            self.send_again(outputs);
        }
    }

    fn send_again(&self, outputs: &Outputs) {
        for (message, pending) in &outputs.writes {
            let mut pending = pending.lock();
            if matches!(pending.get(), Some(Err(_))) {
                *pending = self.outlet.send(message, true);
            }
        }
    }
}
