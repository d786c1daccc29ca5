//! Batches: gathering one, and finding the records in it that fail.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tracing::warn;

use super::claim::{Ending, distinct, unless};
use super::climb::RELEASE_DELAY;
use super::hooks::Policies;
use super::item::{Fate, Item, share_out};
use super::telemetry::Line;
use super::worker::Worker;
use crate::contracts::publish::outputs::Outputs;
use crate::decisions::ladder::{InPlace, Rungs, Step};
use crate::decisions::lanes::ClaimId;
use crate::words::outcome::{Fault, Outcome, Remedy};
use crate::words::text::Escaped;

/// What is still to be done for a batch in trouble, in the order of its records.
enum Task {
    /// Some records, with the outcome of their last call if it has not been acted on.
    Group(Vec<Item>, Option<Outcome>),
    /// One record, to go down the ladder.
    Single(Item, Option<Outcome>),
}

struct Agenda {
    tasks: VecDeque<Task>,
    /// Claims in which a record was left, so that nothing behind it may run.
    shut: Vec<ClaimId>,
    /// Halves get one call each, since the whole batch has had its retries.
    halved: bool,
}

impl Worker {
    pub(super) async fn work_on_batch(&mut self) {
        self.gather().await;
        let claims = distinct(self.parts.iter().map(|part| &part.tag));
        claims.iter().for_each(|claim| self.consumer.heed_deadline(claim, Instant::now));
        if claims.iter().any(|claim| claim.interrupt.load(Ordering::Relaxed)) {
            return;
        }
        let (mut outcome, mut outputs) = (None, Outputs::default());
        if claims.iter().all(|claim| self.consumer.is_plain_for(claim)) {
            let mut records =
                Vec::with_capacity(self.parts.iter().map(|part| part.records.len()).sum());
            self.parts.iter().for_each(|part| records.extend(part.records.records()));
            let ended = self
                .consumer
                .call(&records, &claims, &mut Vec::new(), std::future::pending())
                .await;
            match ended {
                None => return,
                Some((Outcome::Accepted, outputs)) => return self.accept_batch(&outputs),
                Some((other, published)) => (outcome, outputs) = (Some(other), published),
            }
        }

        let mut items = Vec::new();
        for part in 0..self.parts.len() {
            while !self.parts[part].records.is_empty() {
                items.extend(self.detach(part));
            }
        }
        if let Some(outcome) = &outcome {
            share_out(&outputs, outcome, &mut items);
        }
        let mut agenda =
            Agenda { tasks: [Task::Group(items, outcome)].into(), shut: Vec::new(), halved: false };
        while let Some(task) = agenda.tasks.pop_front() {
            match task {
                Task::Group(items, outcome) => {
                    self.work_on_group(items, outcome, &mut agenda).await
                }
                Task::Single(item, outcome) => {
                    self.work_on_single(item, outcome, &mut agenda).await
                }
            }
        }
        self.parts.iter_mut().for_each(|part| part.blocks = agenda.shut.contains(&part.tag.id));
    }

    fn accept_batch(&mut self, outputs: &Outputs) {
        if !self.consumer.publishes {
            return self.parts.iter_mut().for_each(|part| part.finished = part.records.len());
        }
        let consumer = self.consumer.clone();
        let _whole = consumer.between_transactions();
        for part in 0..self.parts.len() {
            self.hand_over(part, self.parts[part].records.len(), outputs.clone());
        }
    }

    /// Adds to a batch that is not full, until it is or has lingered long enough.
    async fn gather(&mut self) {
        let (consumer, holder) = (&self.consumer, self.holder);
        if consumer.pool.lock().gathering != Some(holder) {
            return;
        }
        let (claims, settings) =
            (distinct(self.parts.iter().map(|part| &part.tag)), &consumer.settings);
        let filling = async {
            while !consumer.pool.lock().lanes.fill(&mut self.parts, settings.batch_size, holder) {
                consumer.pool.more.notified().await;
            }
        };
        // A harness skips long delays, but records that are sent together should meet.
        let cap =
            if consumer.commons.skip_delays { Duration::from_millis(500) } else { Duration::MAX };
        unless(
            &claims,
            Ending::Leaving,
            tokio::time::timeout(settings.batch_linger.min(cap), filling),
        )
        .await;
        let mut schedule = consumer.pool.lock();
        schedule.gathering = None;
        consumer.dispatch(schedule);
    }

    async fn work_on_single(&mut self, item: Item, outcome: Option<Outcome>, agenda: &mut Agenda) {
        let claim = item.claim.id;
        let is_done = matches!(outcome, Some(Outcome::Accepted | Outcome::Discarded));
        if agenda.shut.contains(&claim) && !is_done {
            self.consumer.settle(item, Fate::Left);
        } else if !self.climb(item, outcome).await {
            agenda.shut.push(claim);
        }
    }

    async fn work_on_group(
        &mut self,
        mut items: Vec<Item>,
        mut outcome: Option<Outcome>,
        agenda: &mut Agenda,
    ) {
        if outcome.is_none() {
            for item in items.extract_if(.., |item| agenda.shut.contains(&item.claim.id)) {
                self.consumer.settle(item, Fate::Left);
            }
        }
        if items.len() <= 1 {
            return items
                .pop()
                .into_iter()
                .for_each(|item| agenda.tasks.push_front(Task::Single(item, outcome.take())));
        }
        let own_ladder = items[0].ladder.clone();
        loop {
            if outcome.is_none() {
                outcome = self.attempt(&mut items).await;
            }
            let delay = match outcome.take() {
                None => break,
                Some(Outcome::Each(each)) => return self.sort_out(items, each, agenda),
                Some(Outcome::Accepted) => {
                    let _whole = self.consumer.between_transactions();
                    return items
                        .into_iter()
                        .for_each(|item| _ = self.consumer.settle(item, Fate::Accepted));
                }
                Some(Outcome::Discarded) => {
                    let each = items.iter().map(|_| Outcome::Discarded).collect();
                    return self.sort_out(items, each, agenda);
                }
                Some(Outcome::Released | Outcome::Untried) => RELEASE_DELAY,
                Some(Outcome::Failed(fault)) => {
                    match self.retry_whole(&mut items, fault, agenda.halved).await {
                        Some(delay) => delay,
                        None => {
                            items[0].ladder = own_ladder;
                            agenda.halved = true;
                            agenda
                                .tasks
                                .push_front(Task::Group(items.split_off(items.len() / 2), None));
                            return agenda.tasks.push_front(Task::Group(items, None));
                        }
                    }
                }
            };
            if self.wait(&mut items, delay).await.is_none() {
                break;
            }
        }
        // A claim is ending. The records of the others go on without it.
        items[0].ladder = own_ladder;
        agenda.shut.extend(
            items.iter().filter(|item| item.claim.is(Ending::Leaving)).map(|item| item.claim.id),
        );
        agenda.shut.dedup();
        agenda.tasks.push_front(Task::Group(items, None));
    }

    /// Step 1 for a batch that failed as a whole, counted on its first record for the time being.
    async fn retry_whole(
        &self,
        items: &mut [Item],
        fault: Fault,
        halved: bool,
    ) -> Option<Duration> {
        let (consumer, remedy, count) = (&*self.consumer, fault.1, items.len());
        let failure = items[0].fail(consumer, fault);
        consumer.report(&failure).await;
        let in_place = if halved { InPlace::Never } else { consumer.settings.in_place() };
        let rungs = Rungs { in_place, next_tier: None, dead_letter_after: None };
        let step = items[0].ladder.next(rungs, remedy, &mut Policies(consumer, &failure));
        let delay = if let Step::Retry(delay) = step { Some(delay) } else { None };
        let next = if delay.is_some() { "trying again" } else { "halving it" };
        let (first, cause) = (failure.record(), Escaped(failure.error()));
        if consumer.may_log(Line::Failed) {
            warn!(
                consumer = consumer.name(),
                "a batch of {count} from {first} failed, {next}: {cause}"
            );
        }
        delay
    }

    /// Turns an answer for each record into tasks that keep each lane's order.
    fn sort_out(&self, items: Vec<Item>, each: Vec<Outcome>, agenda: &mut Agenda) {
        let settings = &self.consumer.settings;
        let has_way_out = settings.dlq.get().is_some() && settings.functions.dlq_policy.is_none();
        let (mut first, mut then) = (Vec::new(), Vec::new());
        for (item, outcome) in items.into_iter().zip(each) {
            match (outcome, then.last_mut()) {
                (Outcome::Untried, Some(Task::Group(group, None)))
                | (Outcome::Released, Some(Task::Group(group, Some(_)))) => group.push(item),
                (Outcome::Released, _) => {
                    then.push(Task::Group(vec![item], Some(Outcome::Released)))
                }
                (Outcome::Untried, _) => then.push(Task::Group(vec![item], None)),
                (done @ (Outcome::Accepted | Outcome::Discarded), _) => {
                    first.push(Task::Single(item, Some(done)))
                }
                // It will never be called, so it need not split the batch.
                (Outcome::Failed(fault), _) if has_way_out && fault.1 == Remedy::None => {
                    first.push(Task::Single(item, Some(Outcome::Failed(fault))));
                }
                (other, _) => then.push(Task::Single(item, Some(other))),
            }
        }
        first.sort_by_key(|task| matches!(task, Task::Single(_, Some(Outcome::Failed(_)))));
        // A layer may answer nothing but `Untried`, and that must not spin.
        if let ([], [Task::Group(_, outcome)]) = (&first[..], &mut then[..]) {
            *outcome = Some(Outcome::Released);
        }
        first.into_iter().chain(then).rev().for_each(|task| agenda.tasks.push_front(task));
    }
}
