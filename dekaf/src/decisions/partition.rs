//! The lanes of one partition: which of its records may run next.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;

use foldhash::HashMap;

use super::checkpoint::Checkpoint;
use super::lanes::Order;
use super::window::Window;
use crate::words::run::Slice;
use crate::words::topic::Position;

/// Behind this many records, a record will wait long enough to be copied out of its run.
const LONG_QUEUE: usize = 16;

/// Names a lane within its partition. Keys whose hashes collide merely share a lane.
pub(super) type LaneId = u64;
/// Names the call or batch that holds a lane.
pub(crate) type Holder = u64;

#[derive(Default)]
struct Lane {
    holder: Option<Holder>,
    /// How many parts the holder has yet to give back.
    parts: usize,
    /// A record was left, so nothing behind it may run.
    blocked: bool,
    /// Records that are open in the window and wait for the lane, one in each slice.
    waiting: VecDeque<Slice>,
}

impl Lane {
    fn admits(&self, holder: Holder) -> bool {
        !self.blocked && self.holder.is_none_or(|current| current == holder)
    }

    fn give_to(&mut self, holder: Holder) {
        self.holder = Some(holder);
        self.parts += 1;
    }
}

/// In partition order whole slices are handed out, and only records in trouble enter the
/// window. In the other orders each record enters it as it leaves the intake.
pub(super) struct Partition {
    /// While a stretch is out this is partition order, and `usual_order` is the consumer's.
    order: Order,
    usual_order: Order,
    hasher: foldhash::fast::RandomState,
    intake: VecDeque<Slice>,
    /// Only lanes that are held, blocked or have records waiting.
    lanes: HashMap<LaneId, Lane>,
    /// Lanes that nobody holds and whose next record may run.
    ready: VecDeque<LaneId>,
    window: Window,
    /// The offset after the last one fetched.
    fetched: i64,
    /// The offset after the last one that left the intake.
    handed_out: i64,
    /// In partition order: the first offset that is out, and neither finished nor in the window.
    cursor: Option<i64>,
}

impl Partition {
    pub(super) fn new(order: Order, from: Checkpoint) -> Self {
        let start = from.position.offset;
        let (hasher, intake, lanes, ready) = Default::default();
        let window = Window::resume(from);
        let (fetched, handed_out, cursor) = (start, start, None);
        Self {
            order,
            usual_order: order,
            hasher,
            intake,
            lanes,
            ready,
            window,
            fetched,
            handed_out,
            cursor,
        }
    }

    pub(super) fn push(&mut self, mut records: Slice) {
        let entries = records.entries();
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else { return };
        self.window.note_epoch(first.offset, records.run.leader_epoch);
        self.fetched = self.fetched.max(last.offset.saturating_add(1));
        while !records.is_empty() && self.window.inherits(records.entries()[0].offset) {
            let record = records.split_front(1);
            if !self.window.finished_earlier(record.entries()[0].offset) {
                self.intake.push_back(record);
            }
        }
        if !records.is_empty() {
            self.intake.push_back(records);
        }
    }

    pub(super) fn advance(&mut self, to: Position) {
        if to.offset > self.fetched {
            // A commit here must name the epoch of what lies before it, or seem truncated.
            self.window.note_epoch(self.fetched, to.epoch);
            self.fetched = to.offset;
        }
    }

    pub(super) fn take(
        &mut self,
        limit: usize,
        may_stretch: bool,
        holder: Holder,
    ) -> Option<(LaneId, Slice)> {
        match self.order {
            Order::Partition => self.take_slice(limit, holder),
            _ if may_stretch && self.lanes.is_empty() => {
                let stretch = self.take_slice(limit, holder);
                match stretch {
                    Some(_) => self.order = Order::Partition,
                    None => self.lanes.clear(),
                }
                stretch
            }
            Order::Key | Order::None => self.take_ready(holder).or_else(|| self.take_new(holder)),
        }
    }

    pub(super) fn recall(&mut self) -> i64 {
        let first = self.intake.drain(..).next().map(|records| records.entries()[0].offset);
        first.unwrap_or(self.fetched)
    }

    pub(super) fn queued(&self) -> usize {
        self.intake.iter().map(Slice::len).sum()
    }

    pub(super) fn is_stretched(&self) -> bool {
        self.order != self.usual_order
    }

    /// Takes back what is unfinished of the stretch, and gives its holder the first one's lane.
    pub(super) fn narrow(&mut self, unfinished: Slice) -> LaneId {
        let holder = self.lanes.get(&0).and_then(|lane| lane.holder).unwrap_or_default();
        self.give_back(0, unfinished, false);
        let (id, _) = self.open_next();
        self.lanes.entry(id).or_default().give_to(holder);
        id
    }

    fn take_slice(&mut self, limit: usize, holder: Holder) -> Option<(LaneId, Slice)> {
        let lane = self.lanes.entry(0).or_default();
        let next = self.intake.front().filter(|_| lane.admits(holder))?.entries();
        let fits = |&count: &usize| self.window.has_room(count, next[count - 1].offset);
        let halves = |&count: &usize| (count > 1).then_some(count / 2);
        let count = std::iter::successors(Some(limit.min(next.len())), halves).find(fits)?;
        lane.give_to(holder);
        self.cursor.get_or_insert(next[0].offset);
        Some((0, self.pop_intake(count)))
    }

    /// Takes the next record of a lane that `holder` has or may have.
    pub(super) fn take_from(&mut self, id: LaneId, holder: Holder) -> Option<Slice> {
        let lane = self.lanes.get_mut(&id).filter(|lane| lane.admits(holder))?;
        let record = lane.waiting.pop_front()?;
        lane.give_to(holder);
        Some(record)
    }

    fn take_ready(&mut self, holder: Holder) -> Option<(LaneId, Slice)> {
        let id = self.ready.pop_front()?;
        Some((id, self.take_from(id, holder)?))
    }

    /// Sorts the intake into lanes until it meets a record whose lane is free.
    fn take_new(&mut self, holder: Holder) -> Option<(LaneId, Slice)> {
        loop {
            if !self.window.has_room(1, self.intake.front()?.entries()[0].offset) {
                return None;
            }
            let (id, record) = self.open_next();
            let lane = self.lanes.entry(id).or_default();
            if lane.admits(holder) && lane.waiting.is_empty() {
                lane.give_to(holder);
                return Some((id, record));
            }
            let long = lane.waiting.len() >= LONG_QUEUE;
            lane.waiting.push_back(if long { record.copy_out() } else { record });
        }
    }

    /// Moves the first record of the intake into the window, and names its lane.
    pub(super) fn open_next(&mut self) -> (LaneId, Slice) {
        let record = self.pop_intake(1);
        let offset = record.entries()[0].offset;
        self.window.open(offset);
        match self.order {
            Order::Key => (self.hasher.hash_one(record.first().key()), record),
            _ => (offset as u64, record),
        }
    }

    fn pop_intake(&mut self, count: usize) -> Slice {
        let whole = self.intake.pop_front_if(|next| next.len() <= count);
        let records = whole.unwrap_or_else(|| self.intake[0].split_front(count));
        self.handed_out = records.entries()[records.len() - 1].offset.saturating_add(1);
        records
    }

    /// Takes `count` finished records off the front of what was handed out.
    pub(super) fn settle(&mut self, records: &mut Slice, count: usize) {
        let Some(last) = records.entries()[..count].last() else { return };
        match self.order {
            Order::Partition => self.cursor = Some(last.offset.saturating_add(1)),
            _ => self.window.finish(last.offset),
        }
        records.skip(count);
    }

    /// Takes `count` records off what was handed out. Each stays open until `finish`.
    pub(super) fn detach(&mut self, records: &mut Slice, count: usize) -> Slice {
        let detached = records.split_front(count);
        for entry in detached.entries().iter().filter(|_| self.order == Order::Partition) {
            self.window.open(entry.offset);
            self.cursor = Some(entry.offset.saturating_add(1));
        }
        detached
    }

    pub(super) fn finish(&mut self, offset: i64) {
        self.window.finish(offset);
    }

    /// Takes a part back, with the records that were not started. A holder gives back its
    /// last part first.
    pub(super) fn give_back(&mut self, id: LaneId, unstarted: Slice, block: bool) {
        let Entry::Occupied(mut slot) = self.lanes.entry(id) else { return };
        let lane = slot.get_mut();
        lane.parts -= 1;
        lane.blocked |= block;
        if let Some(first) = unstarted.entries().first() {
            if self.order == Order::Partition {
                self.handed_out = first.offset;
                self.intake.push_front(unstarted);
            } else {
                lane.waiting.push_front(unstarted);
            }
        }
        if lane.parts > 0 {
            return;
        }
        (lane.holder, self.cursor, self.order) = (None, None, self.usual_order);
        match (lane.blocked, lane.waiting.is_empty()) {
            (true, _) => {}
            (false, true) => drop(slot.remove()),
            (false, false) => self.ready.push_back(id),
        }
    }

    /// The oldest record that is held and unfinished.
    pub(super) fn oldest(&self, progress: i64) -> Option<i64> {
        let waiting = || self.intake.front().map(|next| next.entries()[0].offset);
        self.window.first_open().or(self.cursor.map(|at| at.max(progress))).or_else(waiting)
    }

    /// `progress` is how far the holder of the partition's one lane says that it has come.
    pub(super) fn checkpoint(&mut self, progress: i64) -> Checkpoint {
        let frontier = match self.cursor {
            Some(cursor) => cursor.max(progress),
            // Stopping at the last record handed out keeps the span that `has_room` allowed.
            None if self.window.first_open().is_some() => self.handed_out,
            None => self.oldest(progress).unwrap_or(self.fetched),
        };
        self.window.checkpoint(frontier)
    }
}
