//! Records that wait for what their calls have published, while their lanes move on.
//!
//! A claim's records are settled in the order in which their calls ended. So if one is left for
//! the next owner, those behind it are too, and their outputs are published again in order.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use dekaf_wire::produce::{Blame, Refusal};
use tracing::warn;

use crate::contracts::publish::outputs::Outputs;
use crate::contracts::publish::producer::{Sink, refused};
use crate::contracts::publish::reply::ReplyTo;
use crate::decisions::lanes::Order;
use crate::runtime::claim::{Claim, Ending, unless};
use crate::runtime::consumer::Consumer;
use crate::runtime::item::{Fate, Item};
use crate::runtime::route::Destination;
use crate::words::failure::Stage;
use crate::words::outcome::{FailureKind, Fault, Remedy};
use crate::words::record::Record;
use crate::words::run::Slice;

enum Waiter {
    Accepted(Slice, Outputs),
    One(Box<Item>, Fate),
}

/// A claim's records that wait for confirmations.
#[derive(Default)]
pub(in crate::runtime) struct Unconfirmed {
    waiters: VecDeque<Waiter>,
    is_watched: bool,
    /// All the rest are left.
    is_shut: bool,
}

impl Consumer {
    pub(super) fn accept_when_confirmed(
        self: &Arc<Self>,
        claim: &Arc<Claim>,
        records: Slice,
        outputs: Outputs,
    ) {
        match &claim.transaction {
            Some(transaction) => {
                let _whole = self.between_transactions();
                transaction.hold(claim, &records, outputs);
                self.accept_now(claim, &records);
            }
            None if outputs.is_empty() && !claim.has_waiters() => self.accept_now(claim, &records),
            None => self.wait_in_line(claim, Waiter::Accepted(records, outputs)),
        }
    }

    pub(in crate::runtime) fn settle_when_confirmed(self: &Arc<Self>, mut item: Item, fate: Fate) {
        if matches!(fate, Fate::DeadLettered | Fate::Discarded) {
            item.outputs.portions.extend(self.reply_with_error(&item).portions);
        }
        let claim = item.claim.clone();
        match &claim.transaction {
            Some(transaction) => {
                let _whole = self.between_transactions();
                transaction.hold(&claim, &item.slice, std::mem::take(&mut item.outputs));
                self.settle_now(item, fate);
            }
            None if item.outputs.is_empty() && !claim.has_waiters() => {
                _ = self.settle_now(item, fate)
            }
            None => self.wait_in_line(&claim, Waiter::One(item.into(), fate)),
        }
    }

    /// Whether the fault lies with the record, so that waiting is of no use.
    pub(in crate::runtime) fn is_hopeless(&self, refusal: &Refusal, request: Record<'_>) -> bool {
        let is_named_by_request = matches!(self.settings.reply_to, Some(ReplyTo::Header(_)))
            && self.reply_topic(request) == Some(Ok(&refusal.topic));
        refusal.blame() == Blame::Record
            || (refusal.blame() == Blame::NoSuchTopic && is_named_by_request)
    }

    fn accept_now(self: &Arc<Self>, claim: &Claim, records: &Slice) {
        let mut schedule = self.pool.lock();
        schedule.counts.accepted += records.len() as u64;
        claim.report(records.entries(), Fate::Accepted);
        schedule.lanes.finish(claim.id, records);
        self.dispatch(schedule);
    }

    fn wait_in_line(self: &Arc<Self>, claim: &Arc<Claim>, waiter: Waiter) {
        let mut unconfirmed = claim.unconfirmed.lock();
        unconfirmed.waiters.push_back(waiter);
        if !std::mem::replace(&mut unconfirmed.is_watched, true) {
            drop(unconfirmed);
            self.commons.runtime.spawn(self.clone().watch_outputs(claim.clone()));
        }
    }

    async fn watch_outputs(self: Arc<Self>, claim: Arc<Claim>) {
        let claims = slice::from_ref(&claim);
        while let Some((waiter, is_shut)) = claim.next_waiter() {
            match waiter {
                Waiter::Accepted(records, outputs) => {
                    if !is_shut
                        && let Some(Ok(())) =
                            unless(claims, Ending::Abandoned, outputs.stored()).await
                    {
                        self.accept_now(&claim, &records);
                        continue;
                    }
                    let items =
                        records.singles().filter_map(|record| self.item(claim.clone(), record));
                    let (items, waiters) =
                        (items.collect::<Vec<_>>(), &mut claim.unconfirmed.lock().waiters);
                    for mut item in items.into_iter().rev() {
                        item.outputs = outputs.of(item.offset()..item.offset() + 1);
                        waiters.push_front(Waiter::One(item.into(), Fate::Accepted));
                    }
                }
                Waiter::One(item, _) if is_shut => _ = self.leave(*item),
                Waiter::One(item, fate) => {
                    if !self.confirm(*item, fate).await && self.settings.order != Order::None {
                        claim.unconfirmed.lock().is_shut = true;
                        self.pool.end(&claim, Ending::Halted);
                    }
                }
            }
        }
    }

    /// Its outputs must not land after those of the partition's next owner.
    fn leave(self: &Arc<Self>, mut item: Item) -> bool {
        std::mem::take(&mut item.outputs).withdraw();
        self.settle_now(item, Fate::Left)
    }

    /// Settles `item`, and says whether those behind it may finish. A write that fails is tried
    /// again without calling the handler.
    async fn confirm(self: &Arc<Self>, mut item: Item, fate: Fate) -> bool {
        let (claim, mut was_overtaken) = (item.claim.clone(), false);
        let claims = slice::from_ref(&claim);
        loop {
            let refusal = match unless(claims, Ending::Abandoned, item.outputs.stored()).await {
                None => return self.leave(item),
                // Its batch's outputs were given up for a record of another claim.
                Some(Err(refusal)) if refusal.error == dekaf_wire::Error::Withdrawn => {
                    if claim.is(Ending::Leaving) {
                        return self.leave(item);
                    }
                    was_overtaken |= self.send_again(&item.outputs);
                    continue;
                }
                Some(Err(refusal)) => refusal,
                Some(Ok(())) => {
                    self.settle_now(item, fate);
                    // What came behind it is run again, so that the latest output is the last.
                    let must_repeat = was_overtaken && self.settings.order != Order::None;
                    claim.broken.fetch_or(must_repeat, Ordering::Relaxed);
                    return !must_repeat;
                }
            };
            let (is_hopeless, error) =
                (self.is_hopeless(&refusal, item.record()), refused(&refusal));
            if is_hopeless && fate != Fate::Accepted {
                warn!(consumer = self.name(), "{} gets no reply: {error}", item.record());
                item.outputs.withdraw();
                return self.settle_now(item, fate);
            }
            let mut failure =
                item.fail(self, Fault::new(FailureKind::Publish, error).with(Remedy::Wait));
            failure.stage = Stage::Publish;
            self.report(&failure).await;
            if is_hopeless && self.may_dead_letter(&failure) {
                let (record, topic) =
                    (item.record(), self.topic_for(&item, Destination::DeadLetter));
                warn!(consumer = self.name(), "{record} is sent to {topic}: {}", failure.error());
                item.outputs = Outputs::default();
                return Box::pin(self.clone().route(item, failure, Destination::DeadLetter)).await;
            }
            let delay = match self.dispose(&mut item, &failure).await {
                ControlFlow::Continue(delay) => delay,
                ControlFlow::Break(Fate::Left) => return self.leave(item),
                ControlFlow::Break(fate) => {
                    item.outputs.withdraw();
                    return self.settle_now(item, fate);
                }
            };
            if unless(claims, Ending::Leaving, self.sleep(delay)).await.is_none() {
                return self.leave(item);
            }
            was_overtaken |= self.send_again(&item.outputs);
        }
    }

    /// Says whether anything had lost its place in line.
    fn send_again(&self, outputs: &Outputs) -> bool {
        let reopened = outputs
            .portions
            .iter()
            .map(|(sent, range)| (sent, sent.shipment.reopen(range.clone())));
        let lost: Vec<_> = reopened.filter(|(_, indices)| !indices.is_empty()).collect();
        let any = !lost.is_empty();
        lost.into_iter().for_each(|(sent, indices)| self.outlet.clone().ship(sent, Some(indices)));
        any
    }
}

impl Claim {
    fn has_waiters(&self) -> bool {
        let unconfirmed = self.unconfirmed.lock();
        unconfirmed.is_watched || unconfirmed.is_shut
    }

    fn next_waiter(&self) -> Option<(Waiter, bool)> {
        let mut unconfirmed = self.unconfirmed.lock();
        unconfirmed.is_watched = !unconfirmed.waiters.is_empty();
        Some((unconfirmed.waiters.pop_front()?, unconfirmed.is_shut))
    }
}
