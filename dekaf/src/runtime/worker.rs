//! A worker: a task that holds a handler slot and works through lanes until none is ready.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::claim::{Claim, Ending, distinct, unless};
use super::consumer::Consumer;
use super::item::Item;
use super::pool::{Parts, TIME_SLICE};
use super::telemetry::Stopwatch;
use crate::contracts::context::Surroundings;
use crate::contracts::handler::Pass;
use crate::contracts::telemetry::{PLACE, Place};
use crate::decisions::lanes::Holder;

pub(super) struct Worker {
    pub consumer: Arc<Consumer>,
    pub holder: Holder,
    pub parts: Parts,
    has_slot: bool,
    /// Its place among the pool's sleepers, once it has one.
    sleeper: Option<Holder>,
}

impl Worker {
    pub(super) fn new(consumer: Arc<Consumer>, holder: Holder, parts: Parts) -> Self {
        Self { consumer, holder, parts, has_slot: true, sleeper: None }
    }

    pub(super) async fn run(mut self) {
        let mut rested = Instant::now();
        let mut began = rested;
        loop {
            let records = self.parts[0].records.len();
            if self.consumer.publishes && self.consumer.outlet.backlog.is_full() {
                let claims = distinct(self.parts.iter().map(|part| &part.tag));
                Box::pin(unless(&claims, Ending::Halted, self.consumer.outlet.backlog.room()))
                    .await;
                began = Instant::now();
            }
            self.consumer.heed_deadline(&self.parts[0].tag, || began);
            let waited = if self.consumer.settings.handler.takes_batch {
                Box::pin(self.work_on_batch()).await;
                false
            } else {
                self.work_on_lane().await
            };
            let now = Instant::now();
            if !self.move_on(records, now - began) {
                return;
            }
            began = now;
            // A handler that never waits must not keep the thread from other tasks.
            if waited {
                rested = now;
            } else if now - rested >= TIME_SLICE {
                tokio::task::yield_now().await;
                rested = Instant::now();
                began = rested;
            }
        }
    }

    /// Works on the one part that a handler without a batch is given, and says whether that
    /// is known to have let other tasks run.
    async fn work_on_lane(&mut self) -> bool {
        let (consumer, part) = (&self.consumer, &mut self.parts[0]);
        if !consumer.is_plain_for(&part.tag) {
            Box::pin(self.one_by_one()).await;
            return false;
        }
        if consumer.publishes {
            return Box::pin(self.pass_and_publish()).await;
        }
        let claim = &part.tag;
        let (plain, wrapping) =
            (consumer.surroundings(claim.token(Ending::Cancelled)), &consumer.wrapping());
        let surroundings = &Surroundings { wrapping: Some(wrapping), ..plain };
        let (progress, interrupt, narrowed) = (&claim.progress, &claim.interrupt, &false.into());
        let (place, stopwatch) =
            (Place::of(&consumer.settings.name, part.records.first()), Stopwatch::start());
        let (records, current) = (&part.records, &place.offset);
        let pass = (wrapping.erased().pass)(Pass {
            records,
            surroundings,
            progress,
            current,
            interrupt,
            narrowed,
        });
        let mut pass = Box::pin(PLACE.scope(place.clone(), pass));
        // The call that waits is never among these, which matters in key order, where the
        // progress is also other lanes'.
        let accepted = || {
            let (entries, reached) = (part.records.entries(), progress.load(Ordering::Acquire));
            entries[..entries.len() - 1].partition_point(|entry| entry.offset < reached)
        };
        let (sleeper, holder, mut waited) = (&mut self.sleeper, self.holder, false);
        let mut rest_of_stretch = None;
        let (finished, outcome) = poll_fn(|cx| {
            let polled = pass.as_mut().poll(cx);
            if polled.is_ready() {
                return polled;
            }
            if !std::mem::replace(&mut waited, true) && part.is_stretch {
                narrowed.store(true, Ordering::Relaxed);
                let (before, mut schedule) = (accepted(), consumer.pool.lock());
                schedule.accept(part, before);
                rest_of_stretch = Some((before, schedule.lanes.narrow(part, before)));
                consumer.dispatch(schedule);
            }
            sleeper.get_or_insert_with(|| {
                consumer.pool.lock().sleepers.insert(holder, cx.waker().clone());
                holder
            });
            if !(interrupt.load(Ordering::Relaxed) && claim.is(Ending::Abandoned)) {
                return Poll::Pending;
            }
            // What the pass accepted stays finished.
            Poll::Ready((
                rest_of_stretch.as_ref().map_or_else(accepted, |&(before, _)| before),
                None,
            ))
        })
        .await;
        drop(pass);
        stopwatch.stop(finished + usize::from(outcome.is_some()), &consumer.telemetry);
        part.finished = finished;
        if let Some((before, single)) = rest_of_stretch {
            *part = single;
            part.finished = finished - before;
        }
        if outcome.is_some()
            && let Some(item) = self.detach(0)
        {
            self.parts[0].blocks = !Box::pin(self.climb(item, outcome)).await;
        }
        waited
    }

    /// For records that need something done around each call.
    async fn one_by_one(&mut self) {
        while !self.parts[0].records.is_empty() && !self.parts[0].blocks {
            if self.parts[0].tag.interrupt.load(Ordering::Relaxed) {
                return;
            }
            if let Some(item) = self.detach(0) {
                self.parts[0].blocks = !self.climb(item, None).await;
            }
        }
    }

    /// Takes the first unfinished record off a part, unless it is one that must be held.
    pub(super) fn detach(&mut self, part: usize) -> Option<Item> {
        let (part, mut schedule) = (&mut self.parts[part], self.consumer.pool.lock());
        schedule.accept(part, part.finished);
        let was_stretch = part.is_stretch;
        let record = schedule.lanes.detach(part);
        if was_stretch {
            self.consumer.dispatch(schedule)
        } else {
            drop(schedule)
        }
        self.consumer.item(part.tag.clone(), record)
    }

    /// Gives the parts back and takes the next, if there are any and a slot for them.
    fn move_on(&mut self, records: usize, elapsed: Duration) -> bool {
        let mut schedule = self.consumer.pool.lock();
        self.parts.iter().for_each(|part| schedule.accept(part, part.finished));
        schedule.lanes.give_back(&mut self.parts);
        schedule.free += usize::from(self.has_slot);
        schedule.pace(records, elapsed);
        let may_go_on = schedule.free > 0 && schedule.returning.is_empty();
        let next = may_go_on.then(|| schedule.take(&mut self.parts)).flatten();
        (self.has_slot, self.holder) = (next.is_some(), next.unwrap_or_default());
        schedule.free -= usize::from(self.has_slot);
        if let Some(sleeper) = self.sleeper.take_if(|_| next.is_none()) {
            schedule.sleepers.remove(&sleeper);
        }
        self.consumer.dispatch(schedule);
        self.has_slot
    }

    /// Frees the slot and the runs that `items` lie in, ahead of a wait. The lanes stay ours.
    pub(super) fn step_aside(&mut self, items: &mut [Item]) {
        items.iter_mut().for_each(|item| item.slice = item.slice.copy_out());
        for part in self.parts.iter_mut().filter(|part| part.records.is_empty()) {
            part.records = items[0].slice.split_front(0);
        }
        self.free_slot();
    }

    fn free_slot(&mut self) {
        if std::mem::take(&mut self.has_slot) {
            let mut schedule = self.consumer.pool.lock();
            schedule.free += 1;
            self.consumer.dispatch(schedule);
        }
    }

    /// Waits for a slot, unless it has one. `None` if a claim is halted first.
    pub(super) async fn regain_slot(&mut self, claims: &[Arc<Claim>]) -> Option<()> {
        if !self.has_slot {
            let (grant, mut granted) = oneshot::channel();
            self.consumer.dispatch({
                let mut schedule = self.consumer.pool.lock();
                schedule.returning.push_back(grant);
                schedule
            });
            let answer = unless(claims, Ending::Halted, &mut granted).await;
            // The slot may have been granted in the very moment of the halt.
            granted.close();
            self.has_slot = answer.is_some() || granted.try_recv().is_ok();
            answer?.ok()?;
        }
        Some(())
    }
}

/// Parts remain only if the task was dropped, or a destructor of the handler's panicked.
impl Drop for Worker {
    fn drop(&mut self) {
        if !self.parts.is_empty() {
            self.parts.iter().for_each(|part| part.tag.broken.store(true, Ordering::Relaxed));
            let mut schedule = self.consumer.pool.lock();
            schedule.free += usize::from(self.has_slot);
            self.sleeper.and_then(|sleeper| schedule.sleepers.remove(&sleeper));
            schedule.gathering.take_if(|holder| *holder == self.holder);
        }
    }
}
