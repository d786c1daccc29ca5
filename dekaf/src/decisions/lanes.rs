//! Lanes: the one mechanism behind every order and behind batches.
//!
//! A lane is a partition, a partition and a key, or a single record. Its records never run at
//! once or out of order. Partitions take turns, and work leaves in parts: some records of one
//! lane. A batch is several parts with one holder.
//!
//! Sorting records by key costs more than a very quick call does. So while no lane of a partition
//! is busy, a part may be a stretch: consecutive records, which hold all of its lanes. A stretch
//! is narrowed to one record before anything waits.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::checkpoint::Checkpoint;
pub(crate) use super::partition::Holder;
use super::partition::{LaneId, Partition};
use crate::words::run::Slice;
use crate::words::topic::Position;

/// What never runs concurrently or out of order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Partition,
    Key,
    None,
}

/// Names one assignment of one partition. Ids are never reused, so the results of a former
/// assignment cannot touch a later one.
pub(crate) type ClaimId = u64;

/// Records of one lane, handed out. It must come back through [`Lanes::give_back`].
pub(crate) struct Part<T> {
    pub tag: T,
    pub records: Slice,
    /// How many of `records`, from the front, have finished.
    pub finished: usize,
    /// A record was left, and the lane stays shut for the rest of this assignment.
    pub blocks: bool,
    pub is_stretch: bool,
    claim: ClaimId,
    lane: LaneId,
}

struct Slot<T> {
    tag: T,
    partition: Partition,
    /// Parts that are out, and detached records that have no answer yet.
    out: usize,
    in_line: bool,
    halted: bool,
}

/// The lanes of all of a consumer's partitions, each with a tag that its parts carry.
pub(crate) struct Lanes<T> {
    slots: HashMap<ClaimId, Slot<T>>,
    /// Partitions that may have something to run.
    line: VecDeque<ClaimId>,
}

impl<T: Clone> Lanes<T> {
    pub(crate) fn new() -> Self {
        Self { slots: HashMap::default(), line: VecDeque::new() }
    }

    pub(crate) fn add(&mut self, claim: ClaimId, tag: T, order: Order, from: Checkpoint) {
        let partition = Partition::new(order, from);
        self.slots.insert(claim, Slot { tag, partition, out: 0, in_line: false, halted: false });
    }

    pub(crate) fn remove(&mut self, claim: ClaimId) {
        self.slots.remove(&claim);
    }

    pub(crate) fn tags(&self) -> impl Iterator<Item = &T> {
        self.slots.values().map(|slot| &slot.tag)
    }

    pub(crate) fn push(&mut self, claim: ClaimId, records: Slice) {
        self.change(claim, |slot| slot.partition.push(records));
    }

    /// Adds a record that no worker is to get. Its fate is told to [`Lanes::answer`].
    pub(crate) fn push_detached(&mut self, claim: ClaimId, record: Slice) {
        self.change(claim, |slot| {
            slot.out += 1;
            slot.partition.push(record);
            slot.partition.open_next();
        });
    }

    /// Drops the records that have never been handed out, and gives the offset that they begin at.
    pub(crate) fn recall(&mut self, claim: ClaimId) -> i64 {
        self.slots.get_mut(&claim).map_or(0, |slot| slot.partition.recall())
    }

    /// How many parts and detached records are out, and how many records wait to be handed out.
    pub(crate) fn load(&self) -> (usize, usize) {
        let queued = |slot: &Slot<T>| if slot.halted { 0 } else { slot.partition.queued() };
        self.slots.values().fold((0, 0), |all, slot| (all.0 + slot.out, all.1 + queued(slot)))
    }

    /// Notes that the log holds no more records below a position.
    pub(crate) fn advance(&mut self, claim: ClaimId, to: Position) {
        if let Some(slot) = self.slots.get_mut(&claim) {
            slot.partition.advance(to);
        }
    }

    /// Hands out nothing more of this partition.
    pub(crate) fn halt(&mut self, claim: ClaimId) {
        self.change(claim, |slot| slot.halted = true);
    }

    /// Takes up to `limit` records from the partition whose turn it is.
    pub(crate) fn take(
        &mut self,
        limit: usize,
        may_stretch: bool,
        holder: Holder,
    ) -> Option<Part<T>> {
        let part = self.take_first_in_line(limit, may_stretch, holder)?;
        self.line.rotate_left(1);
        Some(part)
    }

    /// Adds to `batch` until it has `size` records or nothing more may join it.
    pub(crate) fn fill(&mut self, batch: &mut Vec<Part<T>>, size: usize, holder: Holder) -> bool {
        let mut missing = size - batch.iter().map(|part| part.records.len()).sum::<usize>();
        // Others may have found these partitions busy and sent them out of line.
        batch.iter().for_each(|part| self.change(part.claim, |_| {}));
        let mut revisited = 0;
        while missing > 0 {
            // The batch's own lanes come first, so that a busy key works off its queue.
            let behind = batch[revisited..].iter().find_map(|part| {
                revisited += 1;
                self.take_behind(part, holder)
            });
            let more = behind.or_else(|| self.take_first_in_line(missing, false, holder));
            let Some(part) = more else { return false };
            missing -= part.records.len();
            batch.push(part);
        }
        self.line.rotate_left(self.line.len().min(1));
        true
    }

    fn take_first_in_line(
        &mut self,
        limit: usize,
        may_stretch: bool,
        holder: Holder,
    ) -> Option<Part<T>> {
        loop {
            let claim = *self.line.front()?;
            if let Some(slot) = self.slots.get_mut(&claim) {
                let taken = (!slot.halted)
                    .then(|| slot.partition.take(limit, may_stretch, holder))
                    .flatten();
                if let Some((lane, records)) = taken {
                    return Some(slot.hand_out(claim, lane, records));
                }
                slot.in_line = false;
            }
            self.line.pop_front();
        }
    }

    fn take_behind(&mut self, part: &Part<T>, holder: Holder) -> Option<Part<T>> {
        let slot = self.slots.get_mut(&part.claim).filter(|slot| !slot.halted)?;
        let records = slot.partition.take_from(part.lane, holder)?;
        Some(slot.hand_out(part.claim, part.lane, records))
    }

    /// Ends a stretch of which `finished` records have finished and the next has begun. That
    /// record is the part which takes its place, and the others are free again.
    pub(crate) fn narrow(&mut self, stretch: &Part<T>, finished: usize) -> Part<T> {
        let (mut records, mut lane) = (stretch.records.clone(), stretch.lane);
        if !self.slots.contains_key(&stretch.claim) {
            records.skip(finished);
        }
        self.change(stretch.claim, |slot| {
            slot.partition.settle(&mut records, finished);
            lane = slot.partition.narrow(records.clone());
        });
        let (tag, records) = (stretch.tag.clone(), records.split_front(1));
        Part {
            tag,
            records,
            finished: 0,
            blocks: false,
            is_stretch: false,
            claim: stretch.claim,
            lane,
        }
    }

    /// Takes the first unfinished record off `part`. Its fate is told to [`Lanes::answer`],
    /// which may be after the lane has moved on.
    pub(crate) fn detach(&mut self, part: &mut Part<T>) -> Slice {
        if part.is_stretch {
            *part = self.narrow(part, part.finished);
        }
        let finished = std::mem::take(&mut part.finished);
        let Some(slot) = self.slots.get_mut(&part.claim) else {
            part.records.skip(finished);
            return part.records.split_front(1);
        };
        slot.out += 1;
        slot.partition.settle(&mut part.records, finished);
        slot.partition.detach(&mut part.records, 1)
    }

    /// Takes the first `count` records off `part`, which has none that is finished. Each one's
    /// fate is told to [`Lanes::answer`], or that all have finished to [`Lanes::finish`].
    pub(crate) fn detach_many(&mut self, part: &mut Part<T>, count: usize) -> Slice {
        let Some(slot) = self.slots.get_mut(&part.claim) else {
            return part.records.split_front(count);
        };
        slot.out += count;
        slot.partition.detach(&mut part.records, count)
    }

    pub(crate) fn finish(&mut self, claim: ClaimId, records: &Slice) {
        self.change(claim, |slot| {
            slot.out -= records.len();
            records.entries().iter().for_each(|entry| slot.partition.finish(entry.offset));
        });
    }

    pub(crate) fn answer(&mut self, claim: ClaimId, offset: i64, finished: bool) {
        self.change(claim, |slot| {
            slot.out -= 1;
            if finished {
                slot.partition.finish(offset);
            }
        });
    }

    /// Takes back all the parts of one holder. What has not finished will be handed out again.
    pub(crate) fn give_back(&mut self, parts: &mut Vec<Part<T>>) {
        for part in parts.iter_mut().filter(|part| part.finished > 0) {
            if let Some(slot) = self.slots.get_mut(&part.claim) {
                slot.partition.settle(&mut part.records, part.finished);
            }
        }
        while let Some(part) = parts.pop() {
            self.change(part.claim, |slot| {
                slot.out -= 1;
                slot.partition.give_back(part.lane, part.records, part.blocks);
            });
        }
    }

    /// Whether none of the partition's records is out.
    pub(crate) fn is_quiet(&self, claim: ClaimId) -> bool {
        self.slots.get(&claim).is_none_or(|slot| slot.out == 0)
    }

    /// Whether the partition may still have records to hand out.
    pub(crate) fn is_in_line(&self, claim: ClaimId) -> bool {
        self.slots.get(&claim).is_some_and(|slot| slot.in_line && !slot.halted)
    }

    pub(crate) fn oldest(&self, claim: ClaimId, progress: i64) -> Option<i64> {
        self.slots.get(&claim)?.partition.oldest(progress)
    }

    pub(crate) fn checkpoint(&mut self, claim: ClaimId, progress: i64) -> Option<Checkpoint> {
        Some(self.slots.get_mut(&claim)?.partition.checkpoint(progress))
    }

    /// Changes a partition, and puts it in line since that may have freed a record.
    fn change(&mut self, claim: ClaimId, change: impl FnOnce(&mut Slot<T>)) {
        let Some(slot) = self.slots.get_mut(&claim) else { return };
        change(slot);
        if !std::mem::replace(&mut slot.in_line, true) {
            self.line.push_back(claim);
        }
    }
}

impl<T: Clone> Slot<T> {
    fn hand_out(&mut self, claim: ClaimId, lane: LaneId, records: Slice) -> Part<T> {
        self.out += 1;
        Part {
            tag: self.tag.clone(),
            records,
            finished: 0,
            blocks: false,
            is_stretch: self.partition.is_stretched(),
            claim,
            lane,
        }
    }
}
