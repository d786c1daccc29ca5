//! Lanes, the window and checkpoints together, under seeded schedules of calls, failures,
//! commits, crashes and clean hand-overs.

use std::collections::{BTreeMap, BTreeSet};

use super::checkpoint::{Beyond, Checkpoint};
use super::lanes::{Lanes, Order, Part};
use crate::words::run::{Contents, Draft};
use crate::words::topic::{Position, TopicPartition};

/// One partition's log, and the truth about it that the lanes are checked against.
struct Log {
    keys: BTreeMap<i64, u8>,
    end: i64,
    committed: (i64, String),
    fetched: i64,
    /// Finished by this owner, or saved as finished by the last.
    finished: BTreeSet<i64>,
    /// Finished by anyone.
    ever_finished: BTreeSet<i64>,
}

struct World {
    rng: fastrand::Rng,
    order: Order,
    batch: Option<usize>,
    logs: Vec<Log>,
    lanes: Lanes<usize>,
    holders: Vec<Vec<Part<usize>>>,
    next_holder: u64,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let order = [Order::Partition, Order::Key, Order::None][rng.usize(..3)];
        let batch = rng.bool().then(|| rng.usize(1..12));
        let logs = (0..rng.usize(1..4)).map(|_| Log::new(&mut rng)).collect();
        let (lanes, holders) = (Lanes::new(), Vec::new());
        let mut world = Self { rng, order, batch, logs, lanes, holders, next_holder: 0 };
        world.restart();
        world
    }

    fn restart(&mut self) {
        (self.lanes, self.holders) = (Lanes::new(), Vec::new());
        for (at, log) in self.logs.iter_mut().enumerate() {
            let from = log.stored();
            (log.fetched, log.finished) = (from.position.offset, log.finished_by(&from));
            self.lanes.add(at as u64, at, self.order, from);
        }
    }

    fn fetch(&mut self, at: usize) {
        let log = &mut self.logs[at];
        let mut run = Draft::default();
        for (&offset, key) in log.keys.range(log.fetched..).take(self.rng.usize(1..16)) {
            run.push(Contents { offset, key: Some(&[*key]), ..Contents::default() });
        }
        let run = run.finish(TopicPartition::new("t", 0), None);
        log.fetched = run.entries.last().map_or(log.end, |last| last.offset + 1);
        self.lanes.push(at as u64, run.into());
        self.lanes.advance(at as u64, Position { offset: log.fetched, epoch: None });
    }

    /// Starts a call, and checks that nothing before its records in their lanes is unfinished.
    fn start(&mut self) {
        self.next_holder += 1;
        let mut parts = Vec::new();
        match self.batch {
            Some(size) => _ = self.lanes.fill(&mut parts, size, self.next_holder),
            None => parts.extend(self.lanes.take(
                self.rng.usize(1..9),
                self.rng.bool(),
                self.next_holder,
            )),
        }
        let mut ahead = BTreeSet::new();
        for part in &parts {
            let log = &self.logs[part.tag];
            for offset in part.records.entries().iter().map(|entry| entry.offset) {
                assert!(!log.finished.contains(&offset), "{offset} was repeated");
                let same_lane = |key: u8| match self.order {
                    Order::Partition => true,
                    Order::Key => key == log.keys[&offset],
                    Order::None => false,
                };
                let mut before = log.keys.range(..offset).filter(|&(_, &key)| same_lane(key));
                let passed = |at| log.finished.contains(at) || ahead.contains(&(part.tag, *at));
                assert!(before.all(|(at, _)| passed(at)), "{offset} is out of order");
                assert!(ahead.insert((part.tag, offset)));
            }
        }
        self.holders.extend((!parts.is_empty()).then_some(parts));
    }

    /// Ends a call: its records finish in bulk or one by one, are left, or are never started.
    fn end(&mut self, may_leave: bool) {
        let Some(at) = self.rng.choice(0..self.holders.len()) else { return };
        let mut parts = self.holders.swap_remove(at);
        // A call of a stretch has to wait, and ends later.
        if parts[0].is_stretch && self.rng.bool() {
            let finished = self.rng.usize(..parts[0].records.len());
            let (log, done) =
                (&mut self.logs[parts[0].tag], &parts[0].records.entries()[..finished]);
            log.finished.extend(done.iter().map(|entry| entry.offset));
            log.ever_finished.extend(done.iter().map(|entry| entry.offset));
            return self.holders.push(vec![self.lanes.narrow(&parts[0], finished)]);
        }
        let one_by_one = self.rng.bool();
        'parts: for part in &mut parts {
            let log = &mut self.logs[part.tag];
            while part.finished < part.records.len() {
                let offset = part.records.entries()[part.finished].offset;
                if self.rng.u8(..12) == 0 {
                    break 'parts;
                }
                if one_by_one {
                    part.blocks = may_leave && self.rng.u8(..12) == 0;
                    self.lanes.detach(part);
                    self.lanes.answer(part.tag as u64, offset, !part.blocks);
                    if part.blocks {
                        break 'parts;
                    }
                } else {
                    part.finished += 1;
                }
                log.finished.insert(offset);
                log.ever_finished.insert(offset);
            }
        }
        self.lanes.give_back(&mut parts);
    }

    /// Commits, and checks that what is stored is exactly what has finished.
    fn commit(&mut self, at: usize) {
        let checkpoint = self.lanes.checkpoint(at as u64, 0).unwrap();
        let log = &mut self.logs[at];
        assert!(checkpoint.position.offset >= log.committed.0, "the commit moved back");
        log.committed = (checkpoint.position.offset, checkpoint.metadata());
        assert_eq!(log.finished_by(&log.stored()), log.finished);
    }

    fn step(&mut self, faults: bool) {
        let at = self.rng.usize(..self.logs.len());
        match self.rng.u8(..40) {
            0..8 => self.fetch(at),
            8..22 => self.start(),
            22..36 => self.end(faults),
            39 if faults => self.restart(),
            _ => self.commit(at),
        }
    }
}

impl Log {
    fn new(rng: &mut fastrand::Rng) -> Self {
        let (mut end, mut keys) = (0, BTreeMap::new());
        for _ in 0..rng.usize(..50) {
            keys.insert(end, rng.u8(..5));
            end += if rng.u8(..6) == 0 { rng.i64(2..1_000) } else { 1 };
        }
        let (committed, finished, ever_finished) = Default::default();
        Self { keys, end, committed, fetched: 0, finished, ever_finished }
    }

    fn stored(&self) -> Checkpoint {
        let (offset, metadata) = &self.committed;
        Checkpoint::read(Position { offset: *offset, epoch: None }, metadata.as_bytes())
    }

    fn finished_by(&self, stored: &Checkpoint) -> BTreeSet<i64> {
        let saved =
            |offset| offset < stored.beyond.end && !stored.beyond.unfinished.contains(&offset);
        self.keys.keys().copied().filter(|&at| at < stored.position.offset || saved(at)).collect()
    }
}

#[test]
fn no_schedule_loses_repeats_or_reorders_a_record() {
    for seed in 0..3_000 {
        let run = || {
            let mut world = World::new(seed);
            (0..120).for_each(|_| world.step(true));
            world.restart();
            let caught_up = |log: &Log| log.committed.0 == log.end;
            for _ in 0..20_000 {
                if world.logs.iter().all(caught_up) {
                    break;
                }
                world.step(false);
            }
            for log in &world.logs {
                assert!(caught_up(log), "the lag never reached zero");
                assert!(log.ever_finished.iter().eq(log.keys.keys()), "a record was lost");
            }
        };
        assert!(std::panic::catch_unwind(run).is_ok(), "seed {seed}");
    }
}

#[test]
fn intake_pauses_before_finished_offsets_outgrow_the_metadata() {
    let start = Position { offset: 0, epoch: None };
    let mut lanes = Lanes::new();
    lanes.add(0, (), Order::None, Checkpoint::at(start, None));
    let mut run = Draft::default();
    (0..200_000).for_each(|offset| run.push(Contents { offset, ..Contents::default() }));
    lanes.push(0, run.finish(TopicPartition::new("t", 0), None).into());

    let (mut stuck, mut taken) = (Vec::new(), 0);
    while let Some(mut part) = lanes.take(1, false, taken) {
        if taken % 20 == 0 {
            stuck.push(part);
        } else {
            part.finished = 1;
            lanes.give_back(&mut vec![part]);
        }
        taken += 1;
    }
    assert!((24_000..200_000).contains(&taken), "{taken} were taken");
    let saved = lanes.checkpoint(0, 0).unwrap();
    assert_eq!(saved.beyond.unfinished.len(), stuck.len());
    assert_eq!(Checkpoint::read(start, saved.metadata().as_bytes()), saved);
}

#[test]
fn records_written_after_a_truncation_are_not_taken_for_those_that_finished() {
    let beyond = Beyond { unfinished: vec![0], end: 6, epoch: Some(4) };
    let mut lanes = Lanes::new();
    lanes.add(
        0,
        (),
        Order::None,
        Checkpoint { beyond, ..Checkpoint::at(Position { offset: 0, epoch: None }, None) },
    );
    for (offsets, epoch) in [(0..3, 4), (3..7, 5)] {
        let mut run = Draft::default();
        offsets.for_each(|offset| run.push(Contents { offset, ..Contents::default() }));
        lanes.push(0, run.finish(TopicPartition::new("t", 0), Some(epoch)).into());
    }
    let taken =
        (0..).map_while(|holder| Some(lanes.take(1, false, holder)?.records.entries()[0].offset));
    assert_eq!(taken.collect::<Vec<_>>(), [0, 3, 4, 5, 6]);
}
