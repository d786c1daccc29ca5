//! An item: one record that is being followed on its own, until its fate is known.

use std::sync::Arc;

use tracing::error;

use super::claim::{Claim, Ending, Trouble};
use super::consumer::Consumer;
use super::route::Destination;
use crate::contracts::copy::History;
use crate::contracts::publish::outputs::Outputs;
use crate::decisions::breaker::Standing;
use crate::decisions::ladder::Ladder;
use crate::decisions::names::tier_after;
use crate::words::failure::{Failure, Stage};
use crate::words::outcome::{Fault, Outcome};
use crate::words::record::{Origin, Record};
use crate::words::run::Slice;
use crate::words::text::Escaped;
use crate::words::topic::TopicPartition;

/// It must end in [`Consumer::settle`].
pub(super) struct Item {
    pub claim: Arc<Claim>,
    pub slice: Slice,
    pub ladder: Ladder,
    pub next_tier: Option<usize>,
    pub standing: Standing,
    /// What must be stored before it has finished.
    pub outputs: Outputs,
    pub last_fault: Option<Fault>,
    /// The headers that name its first call's span, if there are traces.
    pub trace: Vec<u8>,
    origin: Option<Origin>,
    troubled: bool,
}

/// Every fate but `Left` is one of the reasons for which an offset may be committed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Accepted,
    /// The broker confirmed its copy in a retry topic.
    Retried,
    /// The broker confirmed its copy in the dead-letter topic.
    DeadLettered,
    /// The user's code chose to drop it.
    Discarded,
    /// It stays uncommitted, for the partition's next owner.
    Left,
}

impl Item {
    /// The record, as its next call will see it.
    pub(super) fn record(&self) -> Record<'_> {
        self.slice
            .first()
            .with_history(self.origin.as_ref(), self.ladder.failures().saturating_add(1))
    }

    /// Its offset in the topic that it was fetched from.
    pub(super) fn offset(&self) -> i64 {
        self.slice.entries()[0].offset
    }

    /// Counts a failed call, and describes it for hooks and policies.
    pub(super) fn fail(&mut self, consumer: &Consumer, fault: Fault) -> Failure {
        let record = self.record().detach();
        self.ladder.count(fault.1);
        self.last_fault = Some(fault.clone());
        self.note_trouble(fault.to_string(), false);
        Failure {
            consumer: consumer.settings.name.clone(),
            record,
            fault,
            attempt: self.ladder.failed_here().max(1),
            failures: self.ladder.failures(),
            stage: Stage::Handler,
            routing_error: None,
        }
    }

    /// Once a record is `stuck` it stays so until it is settled.
    pub(super) fn note_trouble(&mut self, cause: String, stuck: bool) {
        self.troubled = true;
        let mut troubles = self.claim.troubles.lock();
        let stuck = stuck || troubles.get(&self.offset()).is_some_and(|known| known.stuck);
        troubles.insert(self.offset(), Trouble { cause, stuck, failures: self.ladder.failures() });
    }
}

/// Has each record that a call accepted wait for what the call published.
pub(super) fn share_out(outputs: &Outputs, outcome: &Outcome, items: &mut [Item]) {
    for (at, item) in items.iter_mut().enumerate().filter(|_| !outputs.is_empty()) {
        if !matches!(outcome, Outcome::Each(each) if !each[at].is_accepted()) {
            item.outputs = outputs.clone();
        }
    }
}

impl Consumer {
    /// `None` for another consumer's copy in our retry topic, which is held for good.
    pub(super) fn item(self: &Arc<Self>, claim: Arc<Claim>, slice: Slice) -> Option<Item> {
        let (ladder, standing, outputs, last_fault) = Default::default();
        let next_tier = (!self.settings.tiers.is_empty()).then_some(0);
        let mut item = Item {
            claim,
            slice,
            ladder,
            next_tier,
            standing,
            outputs,
            last_fault,
            trace: Vec::new(),
            origin: None,
            troubled: false,
        };
        let Some(delay) = item.claim.role.tier else { return Some(item) };

        let source =
            TopicPartition::new(item.claim.role.source.clone(), item.claim.partition.partition);
        match History::read(item.slice.first(), &source, &self.settings.group) {
            Ok(History { origin, failures, tier }) => {
                let next_tier = tier_after(&self.settings.tiers, delay, tier);
                Some(Item {
                    origin: Some(origin),
                    ladder: Ladder::after_failures(failures),
                    next_tier,
                    ..item
                })
            }
            Err(owner) => {
                let cause = format!(
                    "it is a retry of {owner}, whose retry topic has the same name as ours; \
                     set `retry_topic_name` for one of the two"
                );
                error!(consumer = self.name(), "{} is held: {}", item.record(), Escaped(&cause));
                item.note_trouble(cause, true);
                self.settle(item, Fate::Left);
                None
            }
        }
    }

    /// Says whether the record's lane may move on.
    pub(super) fn settle(self: &Arc<Self>, item: Item, fate: Fate) -> bool {
        if !self.publishes || fate == Fate::Left {
            return self.settle_now(item, fate);
        }
        self.settle_when_confirmed(item, fate);
        true
    }

    /// Says whether the record has finished.
    pub(super) fn settle_now(self: &Arc<Self>, item: Item, fate: Fate) -> bool {
        let finished = fate != Fate::Left;
        if !finished && item.claim.is_last_delivery() && !item.claim.is(Ending::Cancelled) {
            // There is no next owner to leave it to.
            self.divert_item(item, Destination::DeadLetter);
            return false;
        }
        if finished && item.troubled {
            item.claim.troubles.lock().remove(&item.offset());
        }
        let mut schedule = self.pool.lock();
        let counts = &mut schedule.counts;
        match fate {
            Fate::Accepted => counts.accepted += 1,
            Fate::Retried => counts.retried += 1,
            Fate::DeadLettered => counts.dead_letters += 1,
            Fate::Discarded => counts.discarded += 1,
            Fate::Left => {}
        }
        item.claim.report(item.slice.entries(), fate);
        schedule.lanes.answer(item.claim.id, item.offset(), finished);
        self.dispatch(schedule);
        finished
    }
}
