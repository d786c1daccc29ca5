//! A consumer's lanes and handler slots, behind one lock that is never held across a call.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, Semaphore, oneshot, watch};

use super::claim::{Claim, Ending};
use super::consumer::Consumer;
use super::item::Fate;
use super::worker::Worker;
use crate::contracts::config::settings::Settings;
use crate::contracts::status::Counts;
use crate::decisions::checkpoint::Checkpoint;
use crate::decisions::lanes::{Holder, Lanes, Part};
use crate::words::credit::{Account, Budget, Load};
use crate::words::run::Slice;

/// With `prefetch`, the bound on what a consumer holds. Each retry topic has a quarter more.
const WINDOW_BYTES: usize = 32 << 20;
/// A worker gives its slot and its thread to others about this often.
pub(super) const TIME_SLICE: Duration = Duration::from_millis(1);
const LONGEST_STRIDE: usize = 4096;
/// Calls so quick that this many fit in a time slice are not worth sorting by key.
const STRETCH_FROM: usize = 1024;
const WRITES_AT_ONCE: usize = 1024;

pub(super) type Parts = Vec<Part<Arc<Claim>>>;

pub(super) struct Pool {
    schedule: Mutex<Schedule>,
    paused: watch::Sender<bool>,
    /// Tells the worker that is gathering a batch that there may be more.
    pub more: Notify,
    /// One for the sources and one for each tier's delay, so that waiting holds up nothing else.
    budgets: Mutex<Vec<(Option<Duration>, Arc<Budget>)>>,
    window: Load,
    /// For copies that are written while their lane moves on.
    pub writes: Arc<Semaphore>,
}

pub(super) struct Schedule {
    pub lanes: Lanes<Arc<Claim>>,
    pub counts: Counts,
    /// Handler slots that nobody has.
    pub free: usize,
    /// Workers that gave up their slot to wait, and want one again. They go first.
    pub returning: VecDeque<oneshot::Sender<()>>,
    /// The holder of the one batch that is still being filled.
    pub gathering: Option<Holder>,
    /// Workers that have waited inside a pass. Waking them all when a claim is abandoned is far
    /// cheaper than each call listening for that.
    pub sleepers: foldhash::HashMap<Holder, Waker>,
    /// How long a call has taken lately.
    pub call_time: Duration,
    /// One for each member of a share group, which acquires more when there is room.
    bells: Vec<Arc<Notify>>,
    /// How many records of a lane fit in a time slice.
    stride: usize,
    batch_size: Option<usize>,
    last_holder: Holder,
    paused: bool,
}

impl Schedule {
    /// Puts the next work into `parts`, if there is any.
    pub(super) fn take(&mut self, parts: &mut Parts) -> Option<Holder> {
        if self.paused || self.gathering.is_some() {
            return None;
        }
        self.last_holder += 1;
        let holder = self.last_holder;
        match self.batch_size {
            None => {
                parts.push(self.lanes.take(self.stride, self.stride >= STRETCH_FROM, holder)?)
            }
            Some(size) if self.lanes.fill(parts, size, holder) => {}
            Some(_) if parts.is_empty() => return None,
            Some(_) => self.gathering = Some(holder),
        }
        Some(holder)
    }

    /// Notes that the handler accepted the first `count` records of `part`.
    pub(super) fn accept(&mut self, part: &Part<Arc<Claim>>, count: usize) {
        self.counts.accepted += count as u64;
        part.tag.report(&part.records.entries()[..count], Fate::Accepted);
    }

    /// Learns from `records` having taken `elapsed`.
    pub(super) fn pace(&mut self, records: usize, elapsed: Duration) {
        if records > 0 {
            let fit =
                records as u64 * TIME_SLICE.as_nanos() as u64 / (elapsed.as_nanos() as u64).max(1);
            self.stride = (fit as usize).clamp(1, LONGEST_STRIDE.min(self.stride * 4));
            self.call_time = (self.call_time * 7 + elapsed / records as u32) / 8;
        }
    }
}

impl Pool {
    pub(super) fn new(settings: &Settings) -> Self {
        let schedule = Schedule {
            lanes: Lanes::new(),
            counts: Counts::default(),
            free: settings.concurrency,
            returning: VecDeque::new(),
            gathering: None,
            sleepers: Default::default(),
            call_time: Duration::ZERO,
            bells: Vec::new(),
            stride: 1,
            batch_size: settings.handler.takes_batch.then_some(settings.batch_size),
            last_holder: 0,
            paused: false,
        };
        let window = Load { records: settings.prefetch, bytes: WINDOW_BYTES };
        let (paused, more, budgets) = Default::default();
        Self {
            schedule: Mutex::new(schedule),
            paused,
            more,
            budgets,
            window,
            writes: Arc::new(Semaphore::new(WRITES_AT_ONCE)),
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Schedule> {
        self.schedule.lock()
    }

    pub(super) fn count<T>(&self, change: impl FnOnce(&mut Counts) -> T) -> T {
        change(&mut self.lock().counts)
    }

    pub(super) fn open_account(&self, tier: Option<Duration>) -> Arc<Account> {
        let mut budgets = self.budgets.lock();
        if let Some((_, budget)) = budgets.iter().find(|(known, _)| *known == tier) {
            return budget.open_account();
        }
        let quarter =
            Load { records: self.window.records.div_ceil(4), bytes: self.window.bytes / 4 };
        let budget = Budget::new(if tier.is_some() { quarter } else { self.window });
        budgets.push((tier, budget.clone()));
        budget.open_account()
    }

    pub(super) fn add_bell(&self) -> Arc<Notify> {
        self.lock().bells.push_mut(Arc::default()).clone()
    }

    pub(super) fn remove_bell(&self, bell: &Arc<Notify>) {
        self.lock().bells.retain(|other| !Arc::ptr_eq(other, bell));
    }

    pub(super) fn is_paused(&self) -> bool {
        *self.paused.borrow()
    }

    pub(super) async fn resumed(&self) {
        _ = self.paused.subscribe().wait_for(|paused| !paused).await;
    }

    pub(super) fn end(&self, claim: &Claim, ending: Ending) {
        if !matches!(ending, Ending::Leaving) {
            let mut schedule = self.lock();
            schedule.lanes.halt(claim.id);
            claim.token(Ending::Halted).cancel();
            claim.interrupt.store(true, Ordering::Relaxed);
        }
        claim.token(ending).cancel();
        if matches!(ending, Ending::Abandoned) && !self.is_idle(claim) {
            let sleepers: Vec<_> = self.lock().sleepers.values().cloned().collect();
            sleepers.into_iter().for_each(Waker::wake);
        }
    }

    /// Whether none of the claim's records is running or about to.
    pub(super) fn is_idle(&self, claim: &Claim) -> bool {
        let schedule = self.lock();
        schedule.lanes.is_quiet(claim.id)
            && (schedule.paused || !schedule.lanes.is_in_line(claim.id))
    }

    pub(super) fn checkpoint(&self, claim: &Claim) -> Option<Checkpoint> {
        self.lock().lanes.checkpoint(claim.id, claim.progress.load(Ordering::Acquire))
    }

    pub(super) fn oldest(&self, claim: &Claim) -> Option<i64> {
        self.lock().lanes.oldest(claim.id, claim.progress.load(Ordering::Acquire))
    }
}

impl Consumer {
    pub(super) fn add_claim(&self, claim: &Arc<Claim>, from: Checkpoint) {
        let mut schedule = self.pool.lock();
        claim.interrupt.store(schedule.paused, Ordering::Relaxed);
        schedule.lanes.add(claim.id, claim.clone(), self.settings.order, from);
    }

    pub(super) fn push(self: &Arc<Self>, claim: &Claim, records: Slice) {
        let mut schedule = self.pool.lock();
        schedule.lanes.push(claim.id, records);
        self.dispatch(schedule);
    }

    pub(crate) fn set_paused(self: &Arc<Self>, paused: bool) {
        let mut schedule = self.pool.lock();
        schedule.paused = paused;
        self.pool.paused.send_replace(paused);
        for claim in schedule.lanes.tags() {
            claim.interrupt.store(paused || claim.is(Ending::Halted), Ordering::Relaxed);
        }
        self.dispatch(schedule);
    }

    /// Gives out the free slots, and then the lock.
    pub(super) fn dispatch(self: &Arc<Self>, mut schedule: MutexGuard<'_, Schedule>) {
        let was_gathering = schedule.gathering.is_some();
        let mut workers = Vec::new();
        while schedule.free > 0 {
            if let Some(waiter) = schedule.returning.pop_front() {
                schedule.free -= usize::from(waiter.send(()).is_ok());
                continue;
            }
            let mut parts = Parts::new();
            let Some(holder) = schedule.take(&mut parts) else { break };
            schedule.free -= 1;
            workers.push(Worker::new(self.clone(), holder, parts));
        }
        schedule.bells.iter().for_each(|bell| bell.notify_one());
        // A runtime that has shut down drops a worker on the spot, and that takes the lock.
        drop(schedule);
        if was_gathering {
            self.pool.more.notify_one();
        }
        for worker in workers {
            self.commons.runtime.spawn(worker.run());
        }
    }
}
