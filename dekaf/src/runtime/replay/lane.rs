//! Calls the handler for dead letters, in lanes that keep the consumer's `order`.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tracing::warn;

use super::outputs::Courier;
use crate::contracts::letter::Letter;
use crate::decisions::ladder::{Ladder, Rungs, Step};
use crate::decisions::lanes::Order;
use crate::runtime::claim::{Claim, Ending, unless};
use crate::runtime::consumer::Consumer;
use crate::runtime::hooks::Policies;
use crate::runtime::item::Item;
use crate::runtime::worker::Worker;
use crate::words::error::Error;
use crate::words::outcome::{FailureKind, Fault, Outcome, Remedy};
use crate::words::run::{Contents, Run, Slice};
use crate::words::text::Escaped;
use crate::words::topic::TopicPartition;

const MOST_LANES: usize = 1024;

/// What became of a dead letter. Only the first two finish it.
pub(super) enum Verdict {
    Accepted,
    Discarded,
    Released,
    Failed(Fault),
}

/// Every queue here holds slices of a scan, whose credit bounds them all.
pub(super) type Verdicts = UnboundedSender<(Slice, Verdict)>;

/// Dropping it lets each lane end once it has worked through its queue.
pub(super) struct Lanes {
    consumer: Arc<Consumer>,
    claim: Arc<Claim>,
    courier: Arc<Courier>,
    verdicts: Verdicts,
    queues: HashMap<u64, UnboundedSender<Slice>>,
    hasher: RandomState,
}

struct Lane {
    worker: Worker,
    claim: Arc<Claim>,
    courier: Arc<Courier>,
    verdicts: Verdicts,
}

impl Lanes {
    pub(super) fn new(
        consumer: Arc<Consumer>,
        claim: Arc<Claim>,
        verdicts: Verdicts,
    ) -> Result<Self, Error> {
        let (courier, (queues, hasher)) = (Courier::new(&consumer)?.into(), Default::default());
        Ok(Self { consumer, claim, courier, verdicts, queues, hasher })
    }

    /// `letter` is the one record of `slice`.
    pub(super) fn push(&mut self, slice: &Slice, letter: &Letter<'_>) {
        let (settings, record) = (&self.consumer.settings, letter.record);
        let source = letter.source().map(|(topic, partition, _)| (topic, partition));
        let hash = match settings.order {
            Order::Partition => self.hasher.hash_one(source),
            Order::Key => self.hasher.hash_one((source, record.key())),
            Order::None => self.hasher.hash_one((record.partition(), record.offset())),
        };
        let lanes = settings.concurrency.min(MOST_LANES) as u64;
        let queue = self.queues.entry(hash % lanes).or_insert_with(|| {
            let (queue, letters) = unbounded_channel();
            let worker = Worker::new(self.consumer.clone(), Default::default(), Vec::new());
            let (claim, courier) = (self.claim.clone(), self.courier.clone());
            let lane = Lane { worker, claim, courier, verdicts: self.verdicts.clone() };
            self.consumer.commons.runtime.spawn(lane.run(letters));
            queue
        });
        // A lane that has ended gives no verdict, so its dead letters remain.
        _ = queue.send(slice.clone());
    }
}

impl Lane {
    async fn run(mut self, mut queue: UnboundedReceiver<Slice>) {
        let settings = &self.worker.consumer.settings;
        let at_once = if settings.handler.takes_batch { settings.batch_size } else { 1 };
        let mut letters = Vec::new();
        while queue.recv_many(&mut letters, at_once).await > 0 {
            if self.decide(std::mem::take(&mut letters)).await.is_none() {
                return;
            }
            // Only a running service reports these, and they would pile up.
            self.claim.troubles.lock().clear();
        }
    }

    /// One attempt, and the confirmation of what it has published. `None` if it was interrupted.
    async fn call(&mut self, items: &mut [Item]) -> Option<Outcome> {
        let outcome = self.worker.attempt(items).await?;
        // Every accepted record of a batch has the same.
        let all = items.iter_mut().map(|item| std::mem::take(&mut item.outputs));
        let Some(outputs) = all
            .reduce(|one, other| if one.is_empty() { other } else { one })
            .filter(|it| !it.is_empty())
        else {
            return Some(outcome);
        };
        let delivery = self.courier.deliver(&self.worker.consumer, &outputs);
        Some(match unless(slice::from_ref(&self.claim), Ending::Abandoned, delivery).await? {
            Ok(()) => outcome,
            Err(error) => {
                Outcome::Failed(Fault::new(FailureKind::Publish, error).with(Remedy::None))
            }
        })
    }

    /// Gives a verdict on each of `letters`, unless it is interrupted.
    async fn decide(&mut self, letters: Vec<Slice>) -> Option<()> {
        let items = letters.iter().map(|letter| self.item(letter)).collect::<Option<Vec<_>>>()?;
        let mut agenda = vec![(letters, items)];
        while let Some((mut letters, mut items)) = agenda.pop() {
            let count = items.len();
            let each = match self.call(&mut items).await? {
                Outcome::Each(each) => each,
                Outcome::Failed(_) if count > 1 => {
                    agenda.push((letters.split_off(count / 2), items.split_off(count / 2)));
                    agenda.push((letters, items));
                    continue;
                }
                only if count == 1 => vec![only],
                Outcome::Accepted => items.iter().map(|_| Outcome::Accepted).collect(),
                Outcome::Discarded => items.iter().map(|_| Outcome::Discarded).collect(),
                _ => items.iter().map(|_| Outcome::Released).collect(),
            };
            // A batch's handler may release the records behind one that failed.
            let has_moved = each.iter().any(|outcome| {
                matches!(outcome, Outcome::Accepted | Outcome::Discarded | Outcome::Failed(_))
            });
            let (mut again, mut delay) = ((Vec::new(), Vec::new()), Duration::ZERO);
            for ((letter, mut item), outcome) in letters.into_iter().zip(items).zip(each) {
                let verdict = match outcome {
                    Outcome::Accepted => Some(Verdict::Accepted),
                    Outcome::Discarded => Some(Verdict::Discarded),
                    Outcome::Failed(fault) => match self.next_delay(&mut item, &fault).await {
                        Some(own) => {
                            delay = delay.max(own);
                            None
                        }
                        None => Some(Verdict::Failed(fault)),
                    },
                    _ => (!has_moved).then_some(Verdict::Released),
                };
                match verdict {
                    Some(verdict) => self.verdicts.send((letter, verdict)).ok()?,
                    None => again.extend([(letter, item)]),
                }
            }
            if !again.1.is_empty() {
                self.worker.wait(&mut again.1, delay).await?;
                agenda.push(again);
            }
        }
        Some(())
    }

    /// The record as the handler first saw it, with the dead letter's headers.
    fn item(&self, slice: &Slice) -> Option<Item> {
        let letter = Letter::read(slice.first());
        // Where the source is unknown the dead letter's own place stands in, which is as unique.
        let (partition, offset) = match letter.source() {
            Some((topic, partition, offset)) => (TopicPartition::new(topic, partition), offset),
            None => (slice.run.partition.clone(), letter.record.offset()),
        };
        let contents = Contents { offset, timestamp: letter.timestamp, ..letter.record.contents() };
        let record = Run::single(partition, contents).into();
        let mut item = self.worker.consumer.item(self.claim.clone(), record)?;
        item.ladder = Ladder::after_failures(letter.failures);
        Some(item)
    }

    /// The ladder's first step alone: a record that it gives up on is a dead letter already.
    async fn next_delay(&self, item: &mut Item, fault: &Fault) -> Option<Duration> {
        let consumer = &*self.worker.consumer;
        let failure = item.fail(consumer, fault.clone());
        consumer.report(&failure).await;
        if fault.1 == Remedy::Wait {
            warn!(consumer = consumer.name(), "{} waits: {}", failure.record(), Escaped(fault));
        }
        let rungs = Rungs {
            in_place: consumer.settings.in_place(),
            next_tier: None,
            dead_letter_after: None,
        };
        match item.ladder.next(rungs, fault.1, &mut Policies(consumer, &failure)) {
            Step::Retry(delay) => Some(delay),
            _ => None,
        }
    }
}
